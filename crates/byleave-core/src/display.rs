//! What every approval surface says about a request. It is drawn from the sealed terms, and every string is escaped.

use crate::Timestamp;
use crate::action::{Action, Confinement, ExhibitKind, Target};
use crate::effect::{Effect, Place};
use crate::push::RefChange;
use crate::request::{FullRequest, group_names};
use crate::seal::Terms;
use crate::text::{escape, is_plain, shorten};
use std::borrow::Cow;

/// How a line of the body is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Heading,
    Plain,
    Command,
    Added,
    Removed,
    Hunk,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sheet {
    pub title: String,
    pub confinement: Option<Confinement>,
    /// Labelled facts, most important first.
    pub facts: Vec<(&'static str, String)>,
    /// The parts of the command that need the approval, each as its words.
    pub marked: Vec<Vec<String>>,
    /// The complete command, change or input.
    pub body: Vec<(Tone, String)>,
}

pub fn where_it_runs(confinement: Confinement) -> &'static str {
    match confinement {
        Confinement::Sandbox => "in the sandbox",
        Confinement::Host => "ON THE HOST, with your rights",
    }
}

/// The time until the deadline, as `m:ss` or in hours.
pub fn time_left(deadline: Timestamp, now: Timestamp) -> String {
    match deadline.duration_since(now).as_secs().max(0) {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// For the most that a push does to any of its refs.
fn push_verb(effects: &[Effect]) -> &'static str {
    let does =
        |change| effects.iter().any(|it| matches!(it, Effect::Push(push) if push.change == change));
    if does(RefChange::Force) {
        "Force-push to"
    } else if does(RefChange::Delete) {
        "Delete from"
    } else {
        "Push to"
    }
}

/// Names the operation concretely.
pub fn title(terms: &Terms) -> String {
    let action = &terms.action;
    let writes = |wanted: &[Place]| {
        action
            .effects
            .iter()
            .any(|effect| matches!(effect, Effect::Write { place, .. } if wanted.contains(place)))
    };
    let reads = |wanted: &[Place]| {
        action
            .effects
            .iter()
            .any(|effect| matches!(effect, Effect::Read { place, .. } if wanted.contains(place)))
    };
    let named = action.effects.iter().find_map(|effect| match effect {
        Effect::Connect { domain, .. } => Some(format!("Connect to {domain}")),
        Effect::Socket { .. } => Some("Connect to a socket on the host".to_owned()),
        Effect::Push(push) => Some(format!("{} {}", push_verb(&action.effects), push.remote)),
        Effect::ApiCall { domain, credential, .. } => {
            Some(format!("Use {credential} to change something at {domain}"))
        }
        Effect::Tool { tool } | Effect::Talk { tool } => Some(format!("Use tool {tool}")),
        Effect::ServerNeed { server, .. } => Some(format!("Start the MCP server {server}")),
        Effect::Search { .. } => Some("Search the web".to_owned()),
        _ => None,
    });
    if let Some(language) = action.language() {
        return format!("Run submitted {language} code");
    }
    let title = match action.confinement() {
        Some(_) if action.tool == "write_stdin" => "Type into a running command",
        Some(Confinement::Host) => "Run shell command on the host",
        Some(Confinement::Sandbox) => "Run shell command",
        None if writes(&[Place::Outside, Place::System]) => "Write outside the project",
        None if writes(&[Place::Protected]) => "Change a protected file",
        None if writes(Place::ALL) && reads(&[Place::Secret]) => "Change a secret",
        None if writes(&[Place::Unkept]) => "Make a change that cannot be undone",
        None if writes(Place::ALL)
            && action.targets.iter().all(|target| {
                target.content.as_deref().is_none_or(|content| content == Target::ABSENT)
            }) =>
        {
            "Create file"
        }
        None if writes(Place::ALL) => "Change file",
        None if reads(&[Place::Secret]) => "Read a secret",
        None if reads(&[Place::Outside]) => "Read outside the project",
        None if reads(Place::ALL) => "Read file",
        None => named.as_deref().unwrap_or("Answer the agent's question"),
    };
    escape(title)
}

impl Sheet {
    pub fn new(full: &FullRequest) -> Self {
        let (terms, action) = (&full.terms, &full.terms.action);
        let line = action.line();
        let mut facts = Vec::new();
        if !full.request.second_person.is_empty() {
            let groups = group_names(&full.request.second_person);
            facts.push(("Needs", format!("the answer of someone else in {groups}")));
        }
        if let Some(profile) = action.profile() {
            facts.extend(profile.granted_write.iter().map(|path| ("May change", path.to_string())));
            facts.extend(profile.granted_read.iter().map(|path| ("May read", path.to_string())));
            facts.extend(profile.given_secrets.iter().map(|path| ("Gets", path.to_string())));
        }
        if action.described {
            facts.push(("Tool", action.tool.clone()));
        }
        for effect in
            action.effects.iter().filter(|_| action.described || action.language().is_some())
        {
            match effect {
                Effect::Read { .. } => facts.push(("May read", effect.part())),
                Effect::Write { .. } => facts.push(("May change", effect.part())),
                Effect::Connect { .. } => facts.push(("May reach", effect.part())),
                _ => {}
            }
        }
        facts.extend(terms.provenance.description().map(|flags| ("Session", flags.to_owned())));
        let mut marked = Vec::new();
        for reason in &full.request.reasons {
            let Some(effect) = action.effects.get(reason.effect) else { continue };
            let is_in_body = matches!(effect, Effect::Submit | Effect::ServerNeed { .. });
            let part = if is_in_body { String::new() } else { effect.part() };
            let says_no_more =
                part.is_empty() || Some(&part) == line.as_ref() || action.effects.len() == 1;
            let why = if says_no_more
                || terms.mode == crate::mode::Mode::AskAlways
                    && reason.why.starts_with("ask-always")
            {
                reason.why.clone()
            } else {
                format!("{}: {}", shorten(&part, 200), reason.why)
            };
            let is_destructive = matches!(effect, Effect::Push(push) if push.is_destructive());
            let fact = (if is_destructive { "Warning" } else { "Why" }, why);
            if !facts.contains(&fact) {
                facts.push(fact);
            }
            marked.extend(spellings(effect, terms));
        }

        facts.push(("Directory", action.cwd.to_string()));
        facts.extend(
            action
                .intent
                .iter()
                .map(|intent| ("Agent says", format!("“{}”", shorten(intent, 1000)))),
        );
        for (_, value) in &mut facts {
            *value = escape(value);
        }
        Self {
            title: title(terms),
            confinement: action.confinement(),
            facts,
            marked,
            body: body(action),
        }
    }
}

/// The ways in which an effect may be written in the command.
fn spellings(effect: &Effect, terms: &Terms) -> Vec<Vec<String>> {
    match effect {
        Effect::Command(command) => {
            vec![command.words.iter().map(|word| escape(&word.text)).collect()]
        }
        Effect::Opaque { text, .. } => vec![vec![escape(text)]],
        Effect::Read { path, .. } | Effect::Write { path, .. } => {
            let named = terms.action.targets.iter().filter(|target| target.resolved == *path);
            named
                .filter_map(|target| {
                    Some(vec![escape(&target.named.file_name()?.to_string_lossy())])
                })
                .collect()
        }
        _ => Vec::new(),
    }
}

/// A line of the body. Most lines of a large file need no escapes, and so no copy.
pub type BodyLine<'a> = (Tone, Cow<'a, str>);

/// With no tone, each line has that of its marker in a diff.
fn lines_of(tone: Option<Tone>, text: &str) -> impl Iterator<Item = BodyLine<'_>> {
    text.strip_suffix('\n').unwrap_or(text).split('\n').map(move |line| {
        let by_marker = || match line.as_bytes() {
            [b'+', ..] => Tone::Added,
            [b'-', ..] => Tone::Removed,
            [b'@', b'@', ..] => Tone::Hunk,
            [b'*', b'*', b'*', ..] => Tone::Heading,
            _ => Tone::Plain,
        };
        let shown = match tone {
            _ if is_plain(line) => line.into(),
            // To a shell, a tab and spaces can mean different things.
            Some(Tone::Command | Tone::Plain) => escape(line).into(),
            _ => escape(&line.replace('\t', "    ")).into(),
        };
        (tone.unwrap_or_else(by_marker), shown)
    })
}

fn copies_of_lines<'a>(tone: Tone, text: &str) -> impl Iterator<Item = BodyLine<'a>> {
    lines_of(Some(tone), text).map(|(tone, line)| (tone, line.into_owned().into()))
}

/// The complete command, change or input.
pub fn body(action: &Action) -> Vec<(Tone, String)> {
    body_lines(action).into_iter().map(|(tone, line)| (tone, line.into_owned())).collect()
}

/// As [`body`].
pub fn body_lines(action: &Action) -> Vec<BodyLine<'_>> {
    let line = action.line();
    let mut body = Vec::new();
    if let Some(line) = &line {
        body.extend(copies_of_lines(Tone::Command, line));
    }
    let exhibited =
        |path| action.exhibits.iter().any(|exhibit| exhibit.path.as_ref() == Some(path));
    for effect in action.effects.iter().filter(|_| line.is_none()) {
        let verb = match effect {
            Effect::Write { path, .. } if !exhibited(path) => "Write",
            Effect::Read { path, .. } if !exhibited(path) => "Read",
            _ => continue,
        };
        body.extend(copies_of_lines(Tone::Heading, &escape(&format!("{verb} {}", effect.part()))));
    }
    for target in action.targets.iter().filter(|target| {
        target.named != target.resolved && target.named != action.cwd && line.is_none()
    }) {
        body.extend(copies_of_lines(
            Tone::Plain,
            &escape(&format!("{} leads to {}", target.named, target.resolved)),
        ));
    }
    for exhibit in &action.exhibits {
        let path = escape(&exhibit.path.as_ref().map(ToString::to_string).unwrap_or_default());
        let count = exhibit.text.lines().count();
        let size = format!(
            "{count} line{}, {} bytes",
            if count == 1 { "" } else { "s" },
            exhibit.text.len()
        );
        let (heading, tone) = match exhibit.kind {
            ExhibitKind::Command => continue,
            ExhibitKind::NewFile => (format!("New file {path} ({size})"), Some(Tone::Added)),
            ExhibitKind::Replacement => {
                (format!("Replace all of {path} ({size})"), Some(Tone::Added))
            }
            ExhibitKind::Diff => (format!("Change {path}"), None),
            ExhibitKind::Patch => (String::new(), None),
            ExhibitKind::Explanation => (String::new(), Some(Tone::Plain)),
            ExhibitKind::Input => ("Input".into(), Some(Tone::Plain)),
            ExhibitKind::Script => (format!("Script {path} ({size})"), Some(Tone::Plain)),
        };
        if !heading.is_empty() {
            body.extend(copies_of_lines(Tone::Heading, &heading));
        }
        body.extend(lines_of(tone, &exhibit.text));
    }
    if line.is_none() && action.exhibits.is_empty() {
        for (name, value) in input_fields(&action.input) {
            if !action.targets.iter().any(|target| target.named.to_string() == value) {
                body.extend(copies_of_lines(Tone::Plain, &format!("{name}{value}")));
            }
        }
    }
    body
}

/// Each field of a tool's input, from the raw text so that numbers keep every digit.
fn input_fields(input: &str) -> Vec<(String, String)> {
    match serde_json::from_str::<std::collections::BTreeMap<String, &serde_json::value::RawValue>>(
        input,
    ) {
        Ok(fields) => fields
            .into_iter()
            .map(|(name, raw)| {
                (
                    format!("{}: ", escape(&name)),
                    serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned()),
                )
            })
            .collect(),
        Err(_) => vec![(String::new(), input.to_owned())],
    }
}

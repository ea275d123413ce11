//! Takes secrets out of what leaves the machine: the values in each session's secret files, and whatever looks like one.

use crate::state::Broker;
use crate::state::policies::LinkCheck;
use byleave_assess::secret_values::SecretValues;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::action::Action;
use byleave_core::effect::{Effect, Place};
use byleave_core::history::{Entry, Event};
use byleave_core::id::SessionId;
use byleave_core::request::Request;
use byleave_core::seal::Terms;
use byleave_core::settings::PathLists;
use byleave_core::strike::StruckText;
use byleave_core::{Result, redact};
use byleave_store::Durability;
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;

/// For one report, so that each sees the files as they are then.
pub(crate) struct Secrets<'b> {
    broker: &'b Broker,
    by_session: HashMap<Option<SessionId>, OfSession>,
}

struct OfSession {
    paths: SensitivePaths,
    /// `None` if they could not be found. No text of the session's can then be known to be free of them.
    values: Option<SecretValues>,
    /// The summaries of the commands that write a secret file.
    whole_commands: Vec<StruckText>,
}

/// An entry can be sent long after its action, when a secret in it has been changed or its project is gone. So this
/// stores which secrets an action holds, before it can run. The history has them as it is, in the action's own text.
pub(crate) fn remember(broker: &Broker, session: &SessionId, action: &Action) -> Result<()> {
    if broker.uplink.membership().is_none() || action.is_only_about_files() {
        return Ok(());
    }
    let (secrets, summary) = (OfSession::from_files(broker, Some(session))?, action.summary());
    let json = serde_json::json!([action, summary]);
    let mut found = Vec::new();
    if let Some(values) = &secrets.values {
        found.extend(texts_of(&json).into_iter().flat_map(|text| values.found_in(text)));
    }
    let mut granted = action.profile().into_iter().flat_map(|profile| &profile.granted_write);
    let granted = granted
        .find(|file| secrets.paths.is_secret(file, None))
        .map(|file| writes(&file.to_string()));
    // A summary lacks the middle of a long line.
    if let Some(replacement) = granted.or_else(|| secrets.in_place_of(&action.line()?)) {
        found.push(StruckText { text: summary, replacement, is_whole: true });
    }
    if found.is_empty() {
        return Ok(());
    }
    broker.change(Durability::Lazy, |store| {
        found.iter().try_for_each(|text| store.add_struck_text(session, text))
    })
}

fn writes(file: &str) -> String {
    format!("[hidden: a command that writes {file}]")
}

fn texts_of(json: &Value) -> Vec<&str> {
    match json {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_of).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_of).collect(),
        _ => Vec::new(),
    }
}

impl OfSession {
    fn read(broker: &Broker, session: Option<&SessionId>) -> Result<Self> {
        let mut secrets = Self::from_files(broker, session)?;
        let remembered =
            session.map(|id| broker.read(|store| store.struck_texts(id))).transpose()?;
        for struck in remembered.unwrap_or_default() {
            match &mut secrets.values {
                Some(values) if !struck.is_whole => values.add(&struck),
                _ => secrets.whole_commands.push(struck),
            }
        }
        Ok(secrets)
    }

    fn from_files(broker: &Broker, session: Option<&SessionId>) -> Result<Self> {
        let session = session.map(|id| broker.read(|store| store.session(id))).transpose()?;
        let Some(session) = session.flatten().filter(|session| !session.remote) else {
            let paths = SensitivePaths::new(&PathLists::default());
            return Ok(Self {
                paths,
                values: Some(SecretValues::default()),
                whole_commands: Vec::new(),
            });
        };
        // While a project's policy is broken, the user's and the organisation's lists have to do.
        let policy = broker.policy(&session, LinkCheck::Now);
        let settings =
            policy.map_or_else(|_| broker.policies.own_settings(), |it| it.settings.clone().into());
        let files = if session.workspace.exists() {
            broker.workspaces.hidden_files(&session, &settings)
        } else {
            Ok(Vec::new())
        };
        let values = files.ok().map(|files| {
            let mut values = SecretValues::of(&files);
            values.read_changed_files();
            values
        });
        Ok(Self {
            paths: SensitivePaths::new(&settings.guarded),
            values,
            whole_commands: Vec::new(),
        })
    }

    /// What stands for a command line that writes a secret file. Its values are not known before it has run.
    fn in_place_of(&self, line: &str) -> Option<String> {
        let written =
            redact::written_files(line).find(|file| self.paths.is_secret(Path::new(file), None));
        let remembered = self.whole_commands.iter().find(|command| command.text == line);
        written.map(writes).or(remembered.map(|command| command.replacement.clone()))
    }

    fn clean(&self, text: &str) -> String {
        match (self.in_place_of(text), &self.values) {
            (Some(replacement), _) => replacement,
            (None, Some(values)) => redact::text(&without_cut_words(&values.struck(text))),
            (None, None) => "[hidden: the project's secrets could not be read]".into(),
        }
    }

    fn holds_a_value(&self, json: &Value) -> bool {
        let is_struck =
            |text: &&str| self.values.as_ref().is_none_or(|it| it.struck(text) != **text);
        texts_of(json).iter().any(is_struck)
    }
}

/// A text that was shortened can have been cut in the middle of a value, whose rest would not be known.
fn without_cut_words(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace);
    words.map(|word| if word.contains('…') { "… " } else { word }).collect()
}

impl<'b> Secrets<'b> {
    pub fn new(broker: &'b Broker) -> Self {
        Self { broker, by_session: HashMap::new() }
    }

    fn of(&mut self, session: Option<&SessionId>) -> Result<&OfSession> {
        let key = session.cloned();
        if !self.by_session.contains_key(&key) {
            self.by_session.insert(key.clone(), OfSession::read(self.broker, session)?);
        }
        Ok(&self.by_session[&key])
    }

    pub fn strike_entry(&mut self, entry: &mut Entry) -> Result<()> {
        if entry.event == Event::Turn {
            // A prompt is the person's own words, and says nothing of what was done.
            entry.summary.clear();
        }
        if entry.session.is_none() && !entry.rules.is_empty() {
            // The rule's session is gone, and with it the knowledge of its project's secrets.
            entry.summary = Vec::from_iter(entry.rules.drain(..).map(|rule| rule.id)).join(", ");
        }
        let secrets = self.of(entry.session.as_ref())?;
        let hidden = entry.basis.take_if(|_| secrets.in_place_of(&entry.summary).is_some());
        redact::entry_with(entry, &|text| secrets.clean(text));
        // Or naming a secret file would keep any command from an auditor.
        for effect in hidden.iter().flat_map(|basis| &basis.effects) {
            if let Effect::Command(command) = effect
                && let Some(program) = command.words.first()
            {
                entry.summary += &format!(" {} …", secrets.clean(&program.text));
            }
        }
        Ok(())
    }

    pub fn strike_request(&mut self, request: &mut Request) -> Result<()> {
        let secrets = self.of(Some(&request.session))?;
        if secrets.in_place_of(&request.summary).is_some() {
            (request.effects, request.reasons) = Default::default();
        }
        redact::request_with(request, &|text| secrets.clean(text));
        Ok(())
    }

    pub fn strike_title(&mut self, request: &mut Request) -> Result<()> {
        request.session_title = self.of(Some(&request.session))?.clean(&request.session_title);
        Ok(())
    }

    /// Whether whoever is shown these terms would see what is, or is to be, in a secret file.
    pub fn are_shown_by(&mut self, terms: &Terms) -> Result<bool> {
        let (secrets, effects) = (self.of(Some(&terms.session))?, &terms.action.effects);
        let changes_one = |effect: &Effect| match effect {
            Effect::Write { path, place } => {
                *place == Place::Secret
                    || secrets.paths.is_secret(path, Some(&terms.workspace))
                    || effects.contains(&Effect::Read { path: path.clone(), place: Place::Secret })
            }
            _ => false,
        };
        let fills_one =
            terms.action.line().is_some_and(|line| secrets.in_place_of(&line).is_some());
        Ok(fills_one
            || effects.iter().any(changes_one)
            || secrets.holds_a_value(&serde_json::json!(terms.action)))
    }
}

//! The format of one policy file.

mod credentials;
mod examples;
mod organisation;

pub use organisation::{Author, OrganisationPart};

use super::pattern::{add_spellings, after_home, why_useless, with_home, without_oddities};
use byleave_core::mode::Mode;
use byleave_core::rule::{PathPattern, Rule, RuleSpec, Subject, Verdict};
use byleave_core::settings::{
    AgentSettings, Changes, Limits, Notify, PathLists, Quota, REGISTRIES, Retention, Settings, Work,
};
use byleave_core::text::OsText;
use byleave_core::user::{group_name, is_group_name};
use byleave_core::{Failure, Result};
use byleave_host::path::resolve_noting;
use credentials::WrittenCredential;
use organisation::{WrittenLocks, WrittenOrganisation};
use serde::Deserialize;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;
use toml::Spanned;

const HOW_TO_MEND_AN_EXAMPLE: &str =
    "correct the pattern or the example, which is one simple command, path, domain or tool";

type List = Vec<Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    mode: Option<Spanned<String>>,
    rule: Vec<Spanned<WrittenRule>>,
    credential: Vec<Spanned<WrittenCredential>>,
    sandbox: WrittenSandbox,
    secrets: WrittenChanges,
    protected: WrittenChanges,
    notify: Option<Spanned<Notify>>,
    history: Option<Spanned<Retention>>,
    jobs: Option<Spanned<Work>>,
    limits: WrittenLimits,
    agent: Option<Spanned<WrittenAgent>>,
    quota: Option<Spanned<Quota>>,
    organisation: Option<Spanned<WrittenOrganisation>>,
    lock: Option<Spanned<WrittenLocks>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenAgent {
    confine: Option<bool>,
    env: Vec<String>,
    read: List,
    state: List,
    host_servers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WrittenLimits {
    seconds: Option<NonZeroU64>,
    output_mib: Option<NonZeroU64>,
    processes: Option<NonZeroU64>,
    memory_mib: Option<NonZeroU64>,
    checkpoints_mib: Option<u64>,
}

/// Whether a file may widen access. The user's own always may, and a project's once `rules trust` has pinned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Untrusted,
}

impl WrittenLimits {
    /// Lowers each limit that this file sets and that the others have raised.
    pub(super) fn as_ceiling(self, limits: Limits) -> Limits {
        let lowered = self.over(limits, Trust::Untrusted);
        Limits { memory_mib: lowered.memory_mib.or(self.memory_mib.map(u64::from)), ..lowered }
    }

    /// Unless it is trusted, a file can only lower a job's limits.
    pub(super) fn over(self, base: Limits, trust: Trust) -> Limits {
        let trusted = trust == Trust::Trusted;
        let pick = |written: Option<NonZeroU64>, base: u64| {
            written.map(u64::from).filter(|written| trusted || *written < base)
        };
        Limits {
            seconds: pick(self.seconds, base.seconds).unwrap_or(base.seconds),
            output_mib: pick(self.output_mib, base.output_mib).unwrap_or(base.output_mib),
            processes: pick(self.processes, base.processes).unwrap_or(base.processes),
            memory_mib: pick(self.memory_mib, base.memory_mib.unwrap_or(0)).or(base.memory_mib),
            checkpoints_mib: self
                .checkpoints_mib
                .filter(|_| trusted)
                .unwrap_or(base.checkpoints_mib),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenRule {
    decision: Option<Spanned<String>>,
    command: List,
    read: List,
    write: List,
    domain: List,
    tool: List,
    socket: List,
    push: List,
    api: List,
    secrets: List,
    force: bool,
    except: List,
    message: Option<String>,
    matches: List,
    host: bool,
    second_person: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenSandbox {
    read: List,
    write: List,
    env: Vec<String>,
    ports: Option<Spanned<toml::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenChanges {
    paths: List,
    except: List,
}

#[derive(Clone, Debug, Default)]
pub struct PolicyFile {
    pub mode: Option<Mode>,
    pub rules: Vec<Rule>,
    pub settings: Settings,
    /// `None` unless an organisation has written it.
    pub organisation: Option<OrganisationPart>,
    pub(super) limits: WrittenLimits,
    pub(super) warnings: Vec<String>,
}

impl WrittenRule {
    /// The lists of patterns that it has.
    fn subjects(&self) -> impl Iterator<Item = (Subject, &List)> {
        let all = [
            (Subject::Command, &self.command),
            (Subject::Read, &self.read),
            (Subject::Write, &self.write),
            (Subject::Domain, &self.domain),
            (Subject::Tool, &self.tool),
            (Subject::Socket, &self.socket),
            (Subject::Push, &self.push),
            (Subject::Api, &self.api),
        ];
        all.into_iter().filter(|(_, patterns)| !patterns.is_empty())
    }
}

struct Loader<'a> {
    path: &'a Path,
    /// What the origins of its rules call the file.
    title: String,
    line_starts: Vec<usize>,
    workspace: &'a Path,
    home: &'a Path,
}

impl PolicyFile {
    /// A user's or a project's.
    pub fn parse(text: &str, path: &Path, workspace: &Path, home: &Path) -> Result<Self> {
        Self::parse_by(Author::User, text, path, workspace, home)
    }

    pub fn parse_by(
        author: Author,
        text: &str,
        path: &Path,
        workspace: &Path,
        home: &Path,
    ) -> Result<Self> {
        let mut loader = Loader {
            path,
            title: path.display().to_string(),
            line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(),
            workspace,
            home,
        };
        let written: Written = toml::from_str(text).map_err(|error| loader.explain(&error))?;
        let organisation = loader.organisation(author, &written)?;
        if let Some(part) = &organisation {
            loader.title = part.about.title();
        }
        let warnings = loader.check_useless_patterns(&written)?;
        let mut rules = Vec::new();
        for rule in &written.rule {
            rules.extend(loader.rules(rule)?);
        }
        let guarded = PathLists {
            secrets: loader.changes(&written.secrets)?,
            protected: loader.changes(&written.protected)?,
            denied: None,
        };
        let read = loader.roots(&written.sandbox.read)?;
        let write = loader.roots(&written.sandbox.write)?;

        let agent = loader.users_own("agent", written.agent)?;
        let settings = Settings {
            agent: AgentSettings {
                is_unconfined: agent.confine == Some(false),
                read: loader.roots(&agent.read)?,
                state: loader.roots(&agent.state)?,
                env: agent.env,
                host_servers: agent.host_servers,
            },
            read,
            write,
            env: written.sandbox.env,
            ports: loader.ports(written.sandbox.ports.as_ref())?,
            guarded,
            credentials: loader.credentials(&written.credential)?,
            notify: loader.users_own("notify", written.notify)?,
            history: loader.users_own("history", written.history)?,
            jobs: loader.users_own("jobs", written.jobs)?,
            quota: loader.users_own("quota", written.quota)?,
            ..Settings::default()
        };
        Ok(Self {
            organisation,
            mode: written.mode.map(|mode| loader.mode(&mode)).transpose()?,
            rules,
            settings,
            limits: written.limits,
            warnings,
        })
    }

    /// Whether anything but its mode gives more access than there would be without it.
    pub fn widens(&self) -> bool {
        let Settings { read, write, env, ports, guarded, .. } = &self.settings;
        self.rules.iter().any(|rule| rule.spec.decision == Verdict::Allow)
            || !read.is_empty()
            || !write.is_empty()
            || !env.is_empty()
            || !ports.is_empty()
            || !guarded.secrets.except.is_empty()
            || !guarded.protected.except.is_empty()
    }
}

fn nearest<'n>(given: &str, known: impl IntoIterator<Item = &'n str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(name) > 0.75 => format!("did you mean `{name}`?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}

impl Loader<'_> {
    /// A table that a project has no say in.
    fn users_own<T: Default>(&self, name: &str, table: Option<Spanned<T>>) -> Result<T> {
        match table {
            Some(table) if self.path == super::project_file(self.workspace) => Err(self
                .error(&table.span(), format!("a project cannot set [{name}]"))
                .hint("move it to your own policy")),
            table => Ok(table.map(Spanned::into_inner).unwrap_or_default()),
        }
    }

    fn line(&self, span: &Range<usize>) -> usize {
        1 + self.line_starts.partition_point(|start| *start <= span.start)
    }

    fn error(&self, span: &Range<usize>, problem: impl std::fmt::Display) -> Failure {
        Failure::new(format!("{}:{}: {problem}", self.path.display(), self.line(span)))
            .hint("correct the file; nothing runs under a broken policy")
    }

    fn explain(&self, error: &toml::de::Error) -> Failure {
        let span = error.span().unwrap_or_default();
        let message = error.message();
        let mut quoted = message.split('`').skip(1).step_by(2);
        match quoted.next() {
            Some(key) if message.starts_with("unknown field") => {
                self.error(&span, format!("unknown key `{key}`")).hint(nearest(key, quoted))
            }
            _ if message.contains("invalid type: string") && message.ends_with("a sequence") => {
                self.error(&span, "this has to be a list").hint("put it in brackets: [\"…\"]")
            }
            _ if message.contains("invalid type: map") && message.ends_with("a sequence") => {
                self.error(&span, "rules are a list of tables").hint("start each with [[rule]]")
            }
            _ => self.error(&span, message),
        }
    }

    fn mode(&self, name: &Spanned<String>) -> Result<Mode> {
        match name.get_ref().parse() {
            Ok(Mode::FullAccess) => Err(self
                .error(&name.span(), "a file cannot select full-access")
                .hint("pass --mode full-access, and accept its warning")),
            Ok(mode) => Ok(mode),
            Err(_) => Err(self
                .error(&name.span(), format!("unknown mode `{}`", name.get_ref()))
                .hint(nearest(name.get_ref(), Mode::ALL.iter().map(|mode| mode.name())))),
        }
    }

    /// A pattern that can never match is an error where it was meant to restrict. Elsewhere it only causes prompts,
    /// and an earlier release accepted it, so it gets a warning.
    fn check_useless_patterns(&self, written: &Written) -> Result<Vec<String>> {
        let mut lists = Vec::new();
        for rule in written.rule.iter().map(Spanned::get_ref) {
            let allows = rule
                .decision
                .as_ref()
                .is_some_and(|name| name.get_ref().parse() == Ok(Verdict::Allow));
            for (subject, patterns) in rule.subjects() {
                lists.extend([(subject, patterns, !allows), (subject, &rule.except, allows)]);
            }
        }
        for changes in [&written.secrets, &written.protected] {
            lists.extend([
                (Subject::Read, &changes.paths, true),
                (Subject::Read, &changes.except, false),
            ]);
        }
        let mut warnings = Vec::new();
        for (subject, patterns, restricts) in lists {
            for pattern in patterns {
                let Some(problem) = why_useless(subject, &self.readings(subject, pattern)[0])
                else {
                    continue;
                };
                let error = self.error(
                    &pattern.span(),
                    format!("the pattern `{}` {problem}", pattern.get_ref()),
                );
                if restricts {
                    return Err(error);
                }
                warnings.push(error.cause);
            }
        }
        Ok(warnings)
    }

    /// A pattern as it was meant, and also as it was written if that differs, since a name can have odd characters.
    fn readings(&self, subject: Subject, pattern: &Spanned<String>) -> Vec<String> {
        let written = pattern.get_ref();
        let mut readings = vec![without_oddities(written)];
        if matches!(subject, Subject::Read | Subject::Write | Subject::Socket) {
            readings[0] = with_home(&readings[0], self.home);
            let literal = with_home(written, self.home);
            if PathPattern::new(&literal).is_ok() {
                readings.push(literal);
            }
        } else if subject == Subject::Command && !written.is_ascii() {
            readings.push(written.clone());
        }
        readings.dedup();
        if subject == Subject::Domain && readings[0].eq_ignore_ascii_case("@registries") {
            return REGISTRIES.iter().map(|domain| (*domain).to_owned()).collect();
        }
        readings
    }

    fn all_readings(&self, subject: Subject, patterns: &List) -> Vec<String> {
        patterns.iter().flat_map(|pattern| self.readings(subject, pattern)).collect()
    }

    fn absolute(&self, path: &str) -> std::path::PathBuf {
        match after_home(path) {
            Some(rest) => self.home.join(rest.trim_start_matches('/')),
            None => self.workspace.join(path),
        }
    }

    fn roots(&self, paths: &List) -> Result<Vec<OsText>> {
        let root = |path: &Spanned<String>| {
            let mut through_workspace = false;
            let root = resolve_noting(&self.absolute(path.get_ref()), &mut |link, _| {
                through_workspace |= link.starts_with(self.workspace)
            });
            let problem = if path.get_ref().contains('*') {
                "is a pattern, but sandbox paths are plain files or directories"
            } else if self.home.starts_with(&root) {
                "holds your whole home directory; name the directories in it that commands need"
            } else if through_workspace {
                "leads through a link in the workspace, which a command could change; name its target"
            } else {
                return Ok(root.into());
            };
            Err(self.error(&path.span(), format!("`{}` {problem}", path.get_ref())))
        };
        paths.iter().map(root).collect()
    }

    fn ports(&self, written: Option<&Spanned<toml::Value>>) -> Result<Vec<u16>> {
        let Some(written) = written else { return Ok(Vec::new()) };
        let refuse = |problem: String| {
            self.error(&written.span(), problem)
                .hint("list numbers from 1 to 65535, without quotes: ports = [3000, 5173]")
        };
        let Some(values) = written.get_ref().as_array() else {
            return Err(refuse("`ports` has to be a list".into()));
        };
        let mut ports = Vec::new();
        for value in values {
            match value.as_integer().map(u16::try_from) {
                Some(Ok(port)) if port != 0 => ports.push(port),
                _ => return Err(refuse(format!("{value} is not a port"))),
            }
        }
        Ok(ports)
    }

    fn changes(&self, written: &WrittenChanges) -> Result<Changes> {
        for pattern in written.paths.iter().chain(&written.except) {
            let text = self.readings(Subject::Read, pattern).swap_remove(0);
            let inner = text.trim_start_matches("**/").trim_end_matches("/**");
            let problem = PathPattern::new(&text).err().or(inner
                .contains("**")
                .then(|| "has `**` in the middle; list the last parts of the path".into()));
            if let Some(problem) = problem {
                let problem = format!("the pattern `{}` {problem}", pattern.get_ref());
                return Err(self.error(&pattern.span(), problem));
            }
        }
        // The lists restrict as a deny rule does, and have the same other spellings.
        let mut lists = RuleSpec {
            decision: Verdict::Deny,
            subject: Subject::Read,
            patterns: self.all_readings(Subject::Read, &written.paths),
            except: self.all_readings(Subject::Read, &written.except),
            ..RuleSpec::default()
        };
        add_spellings(&mut lists, self.workspace, self.home);
        Ok(Changes { paths: lists.patterns, except: lists.except })
    }

    fn rules(&self, spanned: &Spanned<WrittenRule>) -> Result<Vec<Rule>> {
        let (span, written) = (spanned.span(), spanned.get_ref());
        let name = written.decision.as_ref().ok_or_else(|| {
            self.error(&span, "this rule has no decision")
                .hint("add decision = \"allow\", \"ask\" or \"deny\"")
        })?;
        let unknown = |_| {
            self.error(&name.span(), format!("unknown decision `{}`", name.get_ref()))
                .hint(nearest(name.get_ref(), ["allow", "ask", "deny"]))
        };
        let decision = name.get_ref().parse().map_err(unknown)?;
        if written.host && (written.command.is_empty() || decision != Verdict::Allow) {
            return Err(self
                .error(&span, "`host` only means something on a rule that allows commands")
                .hint("remove it; deny and ask rules always cover the host"));
        }
        if !written.secrets.is_empty() && (written.command.is_empty() || decision != Verdict::Allow)
        {
            return Err(self
                .error(&span, "`secrets` only means something on a rule that allows commands")
                .hint("add the commands that are to get them: command = [\"npm run dev\"]"));
        }
        if written.force && written.push.is_empty() {
            return Err(self
                .error(&span, "`force` only means something beside `push`")
                .hint("remove it"));
        }
        let second_person = written.second_person.as_deref().map(group_name);
        if second_person
            .as_ref()
            .is_some_and(|group| !is_group_name(group) || decision != Verdict::Ask)
        {
            return Err(self
                .error(&span, "`second_person` names a group, on a rule that asks")
                .hint("write decision = \"ask\" and second_person = \"GROUP\""));
        }
        let mut rules = Vec::new();
        for (subject, patterns) in written.subjects() {
            let secrets = match subject {
                Subject::Command => self.all_readings(Subject::Read, &written.secrets),
                _ => Vec::new(),
            };
            let mut spec = RuleSpec {
                decision,
                subject,
                patterns: self.all_readings(subject, patterns),
                except: self.all_readings(subject, &written.except),
                message: written.message.clone(),
                host: written.host && subject == Subject::Command,
                secrets,
                force: written.force && subject == Subject::Push,
                second_person: second_person.clone(),
                origin: format!("{}:{}", self.title, self.line(&span)),
                ..RuleSpec::default()
            };
            add_spellings(&mut spec, self.workspace, self.home);
            rules.push(Rule::new(spec).map_err(|error| {
                let culprit = patterns
                    .iter()
                    .chain(&written.except)
                    .find(|pattern| self.readings(subject, pattern).contains(&error.pattern));
                self.error(&culprit.map_or(span.clone(), Spanned::span), error)
            })?);
        }
        if rules.is_empty() {
            return Err(self
                .error(&span, "this rule covers nothing")
                .hint("add command, read, write, domain, tool, socket, push or api"));
        }
        for example in &written.matches {
            if !rules.iter().any(|rule| self.covers(rule, example.get_ref())) {
                let problem =
                    format!("the rule does not match its example `{}`", example.get_ref());
                return Err(self.error(&example.span(), problem).hint(HOW_TO_MEND_AN_EXAMPLE));
            }
        }
        Ok(rules)
    }
}

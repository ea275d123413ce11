//! Takes secrets out of what leaves the machine: the values in each session's secret files, and whatever looks like one.

use crate::state::Broker;
use crate::state::policies::LinkCheck;
use byleave_assess::secret_values::SecretValues;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::effect::{Effect, Place};
use byleave_core::history::{Entry, Event};
use byleave_core::id::SessionId;
use byleave_core::request::Request;
use byleave_core::seal::Terms;
use byleave_core::settings::PathLists;
use byleave_core::{Result, redact};
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;

/// For one report, so that each sees the files as they are then.
pub(super) struct Secrets<'b> {
    broker: &'b Broker,
    by_session: HashMap<Option<SessionId>, OfSession>,
}

struct OfSession {
    paths: SensitivePaths,
    /// `None` if they could not be found. No text of the session's can then be known to be free of them.
    values: Option<SecretValues>,
}

impl OfSession {
    fn read(broker: &Broker, session: Option<&SessionId>) -> Result<Self> {
        let session = session.map(|id| broker.read(|store| store.session(id))).transpose()?;
        let Some(session) = session.flatten().filter(|session| !session.remote) else {
            let paths = SensitivePaths::new(&PathLists::default());
            return Ok(Self { paths, values: Some(SecretValues::default()) });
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
        Ok(Self { paths: SensitivePaths::new(&settings.guarded), values })
    }

    /// The secret file that a command line writes, if it writes one. Its values are not known before it has run.
    fn written_by<'l>(&self, line: &'l str) -> Option<&'l str> {
        redact::written_files(line).find(|file| self.paths.is_secret(Path::new(file), None))
    }

    fn clean(&self, text: &str) -> String {
        match (self.written_by(text), &self.values) {
            (Some(file), _) => format!("[hidden: a command that writes {file}]"),
            (None, Some(values)) => redact::text(&without_cut_words(&values.struck(text))),
            (None, None) => "[hidden: the project's secrets could not be read]".into(),
        }
    }

    fn holds_a_value(&self, json: &Value) -> bool {
        match json {
            Value::String(text) => self.values.as_ref().is_none_or(|it| it.struck(text) != *text),
            Value::Array(items) => items.iter().any(|item| self.holds_a_value(item)),
            Value::Object(fields) => fields.values().any(|field| self.holds_a_value(field)),
            _ => false,
        }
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
        let secrets = self.of(entry.session.as_ref())?;
        entry.basis.take_if(|_| secrets.written_by(&entry.summary).is_some());
        redact::entry_with(entry, &|text| secrets.clean(text));
        Ok(())
    }

    pub fn strike_request(&mut self, request: &mut Request) -> Result<()> {
        let secrets = self.of(Some(&request.session))?;
        if secrets.written_by(&request.summary).is_some() {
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
        let fills_one = terms.action.line().is_some_and(|line| secrets.written_by(&line).is_some());
        Ok(fills_one
            || effects.iter().any(changes_one)
            || secrets.holds_a_value(&serde_json::json!(terms.action)))
    }
}

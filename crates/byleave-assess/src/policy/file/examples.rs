//! Checks a rule against the examples that are written beside it.

use super::Loader;
use byleave_core::effect::{Command, Effect, Place, Word};
use byleave_core::push::{Push, RefChange};
use byleave_core::rule::{Match, Rule, Subject};
use byleave_proxy::Destination;

fn push(example: &str, is_forced: bool) -> Option<Effect> {
    let (remote, name) = example.rsplit_once(':')?;
    Some(Effect::Push(Push {
        remote: remote.into(),
        url: String::new(),
        reference: if name.starts_with("refs/") {
            name.into()
        } else {
            format!("refs/heads/{name}")
        },
        old: String::new(),
        new: String::new(),
        change: if is_forced { RefChange::Force } else { RefChange::Advance },
        options: Vec::new(),
    }))
}

fn api_call(example: &str) -> Option<Effect> {
    let (method, address) = example.split_once(' ')?;
    let (host, path) = address.split_at(address.find('/')?);
    let Destination { host: domain, port } = Destination::parse(host)?;
    Some(Effect::ApiCall {
        method: method.into(),
        domain,
        port,
        path: path.into(),
        credential: String::new(),
    })
}

impl Loader<'_> {
    /// The broker loads policies and parses no shell, so a command example is only split into words.
    pub(super) fn covers(&self, rule: &Rule, example: &str) -> bool {
        let path = self.absolute(example).into();
        let place = Place::Workspace;
        let effects = match rule.spec.subject {
            Subject::Command => {
                let words: Vec<Word> = shlex::split(example)
                    .unwrap_or_default()
                    .into_iter()
                    .take(100)
                    .map(Word::literal)
                    .collect();
                let is_wrapped = words.first().is_some_and(|word| {
                    word.text.contains('=') || byleave_shell::is_starter(&word.text)
                });
                let starts = 0..if is_wrapped { words.len() } else { 1 };
                starts
                    .map(|start| {
                        Effect::Command(Command {
                            words: words[start..].to_vec(),
                            needs_rule: true,
                            ..Command::default()
                        })
                    })
                    .collect()
            }
            Subject::Read => vec![Effect::Read { path, place }],
            Subject::Write => vec![Effect::Write { path, place }],
            Subject::Domain => {
                let (domain, port) = example
                    .rsplit_once(':')
                    .and_then(|(domain, port)| Some((domain, port.parse().ok()?)))
                    .unwrap_or((example, 443));
                vec![Effect::Connect { domain: domain.to_ascii_lowercase(), port }]
            }
            Subject::Tool => vec![Effect::Tool { tool: example.into() }],
            Subject::Socket => vec![Effect::Socket { path }],
            Subject::Push => Vec::from_iter(push(example, rule.spec.force)),
            Subject::Api => Vec::from_iter(api_call(example)),
        };
        effects.iter().any(|effect| rule.matches(effect, self.workspace) == Match::Yes)
    }
}

//! The variables that a confined agent gets. Agents and their hooks read too many for a list of them to be whole, so
//! it gets all of the user's but those that look like a secret.

use super::needs::Needs;
use crate::environment::{add_routes, set};
use crate::view::Plan;
use byleave_assess::logins;
use byleave_core::credential::Credential;
use byleave_core::text::OsText;
use byleave_host::caller::Variables;
use byleave_host::os::confinement::STAND_INS;
use std::collections::BTreeSet;

/// A variable is a secret if one of the words in its name ends like this.
const SECRET_ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "KEY",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTH",
    "COOKIE",
];
const SECRET_WORDS: &[&str] = &["PAT", "PASS", "DSN", "WEBHOOK", "JWT", "PRIVATE"];

pub fn looks_like_secret(name: &str) -> bool {
    let is_telling = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|it| word.ends_with(it))
    };
    name.to_uppercase().split(['_', '-', '.', ':']).any(is_telling)
}

pub struct Environment {
    /// As the agent would have it on the host.
    unconfined: Variables,
    pub confined: Variables,
    /// Those in which the two differ, each with its value in the sandbox.
    changed: Vec<(OsText, Option<OsText>)>,
}

fn value_in<'v>(variables: &'v Variables, name: &OsText) -> Option<&'v OsText> {
    variables.iter().find(|(other, _)| other == name).map(|(_, value)| value)
}

impl Environment {
    /// `own` are the variables that the launch has added to the user's.
    pub fn new(
        users: Variables,
        own: &Variables,
        needs: &Needs,
        credentials: &[Credential],
        plan: &Plan,
    ) -> Self {
        let mut confined = Variables::new();
        for (name, value) in &users {
            let text = name.to_string();
            if needs.takes_variable(&text) {
                confined.push((name.clone(), value.clone()));
            } else if !looks_like_secret(&text) {
                let redacted = value
                    .to_str()
                    .map(|value| logins::redact_urls(value, credentials).as_ref().into());
                confined.push((name.clone(), redacted.unwrap_or_else(|| value.clone())));
            }
        }
        let is_for_others = |credential: &&Credential| !needs.takes_variable(&credential.env);
        add_routes(
            &mut confined,
            &Vec::from_iter(credentials.iter().filter(is_for_others).cloned()),
            plan,
        );
        let mut unconfined = users;
        for (name, value) in own {
            set(&mut unconfined, &name.to_string(), value.clone());
            set(&mut confined, &name.to_string(), value.clone());
        }
        for (name, value) in &needs.env {
            set(&mut confined, name, value.as_str().into());
        }
        let path = value_in(&confined, &"PATH".into()).map(|path| path.as_os_str().to_owned());
        let mut with_stand_ins = std::ffi::OsString::from(format!("{STAND_INS}:"));
        with_stand_ins.push(path.unwrap_or("/usr/bin:/bin".into()));
        set(&mut confined, "PATH", with_stand_ins.into());
        let names = BTreeSet::from_iter(unconfined.iter().chain(&confined).map(|(name, _)| name));
        let changed = names
            .into_iter()
            .filter(|name| value_in(&unconfined, name) != value_in(&confined, name))
            .map(|name| (name.clone(), value_in(&confined, name).cloned()))
            .collect();
        Self { unconfined, confined, changed }
    }

    /// The variables of one of the agent's processes, as it would have them if the agent were not confined.
    pub fn as_if_unconfined(&self, mut claimed: Variables) -> Variables {
        for (name, given) in &self.changed {
            if value_in(&claimed, name) == given.as_ref() {
                claimed.retain(|(other, _)| other != name);
                let unconfined = value_in(&self.unconfined, name);
                claimed.extend(unconfined.map(|value| (name.clone(), value.clone())));
            }
        }
        claimed
    }
}

#[cfg(test)]
mod tests {
    use super::looks_like_secret;

    #[test]
    fn a_secret_is_known_by_a_word_of_its_name() {
        for name in [
            "GH_TOKEN",
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "npm_config__authToken",
            "SSH_AUTH_SOCK",
            "GH_PAT",
        ] {
            assert!(looks_like_secret(name), "{name}");
        }
        for name in
            ["PATH", "PWD", "GIT_AUTHOR_NAME", "MAX_THINKING_TOKENS", "KEYTIMEOUT", "TERM_PROGRAM"]
        {
            assert!(!looks_like_secret(name), "{name}");
        }
    }
}

//! Finds the user's tokens, by their names alone, and the hosts that each is for.

use super::{Proposal, is_on_path};
use byleave_core::credential::{FORGES, policy_lines};
use byleave_supervisor::agent::looks_like_secret;

const COMMENT: &str =
    "# Commands can use this login without seeing it. Whatever would change something asks.\n";

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// The variable and the host of each line like `//npm.example.com/:_authToken=${NPM_TOKEN}`.
fn npm_tokens(settings: &str) -> impl Iterator<Item = (&str, &str)> {
    settings.lines().filter_map(|line| {
        let (key, value) = line.trim().strip_prefix("//")?.split_once('=')?;
        let variable = value.trim().trim_matches('"').strip_prefix("${")?.strip_suffix('}')?;
        key.trim().ends_with(":_authToken").then_some((variable, key.split('/').next()?))
    })
}

pub(super) fn survey(proposal: &mut Proposal) {
    let mut usable =
        Vec::from_iter(proposal.present.settings.credentials.iter().map(|it| it.env.clone()));
    let mut found = Vec::new();
    for forge in FORGES {
        let variable = forge.variables.iter().find(|variable| is_set(variable));
        let has_login =
            is_on_path(forge.program) && proposal.user_home.join(forge.login_file).exists();
        if variable.is_none() && !has_login {
            continue;
        }
        found.push(
            variable.map_or_else(|| format!("the login of {}", forge.program), ToString::to_string),
        );
        if !forge.variables.iter().any(|variable| usable.iter().any(|it| it == variable)) {
            proposal.paragraphs.push(format!("{COMMENT}{}", forge.policy_lines(is_set)));
        }
        usable.extend(forge.variables.iter().map(ToString::to_string));
    }
    let settings = proposal.read_all(&[".npmrc"]);
    let tokens = Vec::from_iter(npm_tokens(&settings).filter(|(variable, _)| is_set(variable)));
    for (variable, _) in &tokens {
        if !found.iter().any(|it| it == variable) {
            found.push(variable.to_string());
        }
        if !usable.iter().any(|it| it == variable) {
            let hosts = tokens.iter().filter(|(other, _)| other == variable).map(|(_, host)| host);
            proposal
                .paragraphs
                .push(format!("{COMMENT}{}", policy_lines(variable, &Vec::from_iter(hosts))));
            usable.push(variable.to_string());
        }
    }
    proposal.report("Tokens", &found, "none that byleave knows the hosts of");
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let mut hidden =
        Vec::from_iter(names.filter(|name| looks_like_secret(name) && !usable.contains(name)));
    hidden.sort();
    if !hidden.is_empty() {
        proposal
            .findings
            .push(("Kept hidden", format!("{}; no command gets these", hidden.join(", "))));
    }
}

//! Codex's `.rules` files: the user's, which are translated, and byleave's, which lets claims out of Codex's sandbox.

use crate::translation::Translation;
use byleave_assess::home::Home;
use byleave_core::decide::Verdict;
use byleave_core::rule::RuleSpec;
use byleave_core::text::quote;
use byleave_core::{Doing, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};

const HEADER: &str = "# Lets byleave claim approved commands, which it runs in its own sandbox. `byleave uninstall codex` removes this.\n";
const MAX_ALTERNATIVES: usize = 1000;

pub(crate) fn own_file(user_home: &Path) -> PathBuf {
    super::config_directory(user_home).join("rules/byleave.rules")
}

/// Codex takes rules only from files. Returns whether the rule had to be added.
pub(crate) fn allow_claims(home: &Home, user_home: &Path) -> Result<bool> {
    let file = own_file(user_home);
    let rule = format!(
        "prefix_rule(pattern={}, decision=\"allow\")\n",
        serde_json::json!(super::claim_prefix(home)?)
    );
    let present = crate::install::read(&file)?.unwrap_or_else(|| HEADER.into());
    if present.contains(&rule) {
        return Ok(false);
    }
    crate::install::write(&file, Some(&format!("{}\n{rule}", present.trim_end()))).map(|()| true)
}

pub(crate) fn files(workspace: &Path, home: &Path) -> Vec<PathBuf> {
    crate::translation::files_in(
        &[super::config_directory(home).join("rules"), workspace.join(".codex/rules")],
        "rules",
        &own_file(home),
    )
}

pub(crate) fn add_file(translation: &mut Translation, file: &Path) -> Result<()> {
    let text = byleave_assess::pin::read_text(file, 4 << 20)
        .doing(format_args!("read {}", file.display()))?;
    let origin = file.to_string_lossy();
    for (source, json) in statements(text.trim_start_matches('\u{feff}')) {
        let call = json.strip_prefix("\"prefix_rule\"").and_then(|arguments| {
            jsonc_parser::parse_to_serde_value::<Value>(arguments, &Default::default()).ok()
        });
        let decision = match call.as_ref().map(|call| call["decision"].as_str()) {
            Some(None | Some("allow")) => Verdict::Allow,
            Some(Some("prompt")) => Verdict::Ask,
            _ => Verdict::Deny,
        };
        let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
        translation.add(
            &source,
            decision,
            &origin,
            call.as_ref()
                .and_then(translate)
                .ok_or("only `prefix_rule` with literal, named arguments is understood"),
        );
    }
    Ok(())
}

fn translate(call: &Value) -> Option<RuleSpec> {
    let mut patterns = vec![String::new()];
    for word in call["pattern"].as_array().filter(|words| !words.is_empty())? {
        let choices = word
            .as_array()
            .map_or(std::slice::from_ref(word), Vec::as_slice)
            .iter()
            .map(|choice| choice.as_str().map(quote))
            .collect::<Option<Vec<_>>>()?;
        if patterns.len() * choices.len() > MAX_ALTERNATIVES {
            return None;
        }
        patterns = patterns
            .iter()
            .flat_map(|start| choices.iter().map(move |choice| format!("{start}{choice} ")))
            .collect();
    }
    let patterns = patterns.into_iter().map(|prefix| prefix + "*").collect();
    Some(RuleSpec {
        patterns,
        message: call["justification"].as_str().map(str::to_owned),
        ..RuleSpec::default()
    })
}

/// Splits Starlark into statements, each also with its call rewritten as a JSON5 object. A name that is not a keyword
/// argument's or the function's is left bare, which makes that JSON invalid.
fn statements(text: &str) -> Vec<(String, String)> {
    let mut statements = Vec::new();
    let (mut source, mut json, mut depth) = (String::new(), String::new(), 0);
    let mut chars = text.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        let mut token = String::from(c);
        match c {
            '#' => {
                while chars.next_if(|c| *c != '\n').is_some() {}
                continue;
            }
            '"' | '\'' => {
                while let Some(inner) = chars.next() {
                    token.push(inner);
                    match inner {
                        '\\' => token.extend(chars.next()),
                        _ if inner == c => break,
                        _ => {}
                    }
                }
            }
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            _ => token.extend(std::iter::from_fn(|| {
                chars.next_if(|next| c.is_alphabetic() && (next.is_alphanumeric() || *next == '_'))
            })),
        }
        source += &token;
        json += match token.as_str() {
            "(" => "{",
            ")" => "}",
            "=" => ":",
            "prefix_rule" => "\"prefix_rule\"",
            other => other,
        };
        if c == '\n' && depth <= 0 {
            let (source, json) = (std::mem::take(&mut source), std::mem::take(&mut json));
            statements.extend((!source.trim().is_empty()).then_some((source, json)));
        }
    }
    statements.extend((!source.trim().is_empty()).then_some((source, json)));
    statements
}

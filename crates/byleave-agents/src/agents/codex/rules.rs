//! Codex's `.rules` files: the user's, which are translated, and byleave's, which lets claims out of Codex's sandbox.

use super::settings;
use crate::project::Project;
use crate::settings::{files_in, read, write};
use crate::translation::Translation;
use crate::wrapper;
use byleave_core::rule::{RuleSpec, Verdict};
use byleave_core::text::quote;
use byleave_core::{Context, Result};
use byleave_host::home::Home;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/etc/codex";
const HEADER: &str = "# Lets byleave claim approved commands, which it runs in its own sandbox. \
    `byleave uninstall codex` removes this.\n";
const MAX_ALTERNATIVES: usize = 1000;

pub fn own_file(user_home: &Path) -> PathBuf {
    settings::directory(user_home).join("rules/byleave.rules")
}

/// Codex takes rules only from files, and lets a line out of its sandbox only if they allow each command in it.
/// Returns the file if it had to change.
pub fn allow_wrappers(home: &Home, user_home: &Path) -> Result<Option<PathBuf>> {
    let file = own_file(user_home);
    let present = read(&file)?.unwrap_or_else(|| HEADER.into());
    let missing: String = [json!(wrapper::labelled_prefix(home)?), json!([wrapper::LABEL])]
        .iter()
        .map(|pattern| format!("prefix_rule(pattern={pattern}, decision=\"allow\")\n"))
        .filter(|rule| !present.contains(rule))
        .collect();
    if missing.is_empty() {
        return Ok(None);
    }
    write(&file, Some(&format!("{}\n{missing}", present.trim_end())))?;
    Ok(Some(file))
}

pub fn files(project: &Project) -> Vec<PathBuf> {
    let mut layers = vec![settings::directory(&project.home), SYSTEM.into()];
    layers.extend(project.directories().iter().map(|directory| directory.join(".codex")));
    let mut files: Vec<PathBuf> =
        layers.iter().flat_map(|layer| files_in(&layer.join("rules"), "rules")).collect();
    files.retain(|file| *file != own_file(&project.home));
    files.push(Path::new(SYSTEM).join("requirements.toml"));
    files
}

/// An organisation's rules, in which each word of a pattern is `{ token = … }` or `{ any_of = […] }`.
fn add_requirements(translation: &mut Translation, text: &str, origin: &str) -> Result<()> {
    let requirements: Value = toml::from_str(text).doing(format_args!("read {origin}"))?;
    for rule in requirements["rules"]["prefix_rules"].as_array().into_iter().flatten() {
        let words = rule["pattern"].as_array().into_iter().flatten();
        let pattern: Vec<&Value> =
            words.map(|word| word.get("token").unwrap_or(&word["any_of"])).collect();
        let call = json!({ "pattern": pattern, "justification": rule["justification"] });
        let decision = if rule["decision"] == "prompt" { Verdict::Ask } else { Verdict::Deny };
        let translated = translate(&call).ok_or("its pattern is not understood");
        translation.add(&call["pattern"].to_string(), decision, origin, translated);
    }
    Ok(())
}

pub fn add_file(translation: &mut Translation, file: &Path) -> Result<()> {
    let text = byleave_host::file::read_text(file, 4 << 20)
        .doing(format_args!("read {}", file.display()))?;
    if file.extension() == Some("toml".as_ref()) {
        return add_requirements(translation, &text, &file.to_string_lossy());
    }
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
    let mut source = String::new();
    let mut json = String::new();
    let mut depth = 0;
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
            let source = std::mem::take(&mut source);
            let json = std::mem::take(&mut json);
            if !source.trim().is_empty() {
                statements.push((source, json));
            }
        }
    }
    if !source.trim().is_empty() {
        statements.push((source, json));
    }
    statements
}

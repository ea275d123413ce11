//! The scripts by which OpenCode and Pi call the hook. Each holds the hook's words in a constant.

use serde_json::json;

/// The script's text, given the words of its hook.
pub fn with_words(template: &str, words: &[String]) -> String {
    template.replace("[/* HOOK */]", &json!(words).to_string())
}

/// Undoes [`with_words`].
pub fn words_in(script: &str) -> Option<Vec<String>> {
    let words =
        script.lines().find_map(|line| line.strip_prefix("const HOOK = ")?.strip_suffix(';'))?;
    serde_json::from_str(words).ok()
}

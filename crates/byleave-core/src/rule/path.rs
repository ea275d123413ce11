//! Patterns for `read` and `write` rules.

use super::Matching;
use glob::{MatchOptions, Pattern};
use std::path::Path;

/// Absolute, or relative to the workspace. As in `.gitignore`, a pattern without a slash matches a name at any
/// depth, and one that matches a directory covers what is in it.
#[derive(Clone, Debug)]
pub struct PathPattern {
    glob: Pattern,
    anchor: Anchor,
    /// `dir/*` means what is directly in the directory, and any other pattern covers a whole tree.
    is_shallow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Anchor {
    Root,
    Workspace,
    AnyDepth,
}

impl PathPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.starts_with('~') {
            return Err(
                "starts with `~`; write `~/` for your home directory, or an absolute path".into()
            );
        }
        if text.split('/').any(|part| part == "..") {
            return Err(
                "has `..` in it; write an absolute path, or one that starts with `~/`".into()
            );
        }
        if text.contains('{') && text.contains(',') {
            return Err("has braces in it; list each alternative as a pattern of its own".into());
        }
        let anchor = match text.trim_end_matches('/') {
            _ if text.starts_with('/') => Anchor::Root,
            inner if inner.starts_with("**/") || !inner.contains('/') => Anchor::AnyDepth,
            _ => Anchor::Workspace,
        };
        let inner = text.trim_start_matches("./").trim_end_matches('/').trim_end_matches("/**");
        let whole = match (anchor, inner) {
            (Anchor::Root, "") => "/".to_owned(),
            (_, "" | ".") => "**".to_owned(),
            (Anchor::AnyDepth, _) => format!("**/{inner}"),
            _ => inner.to_owned(),
        };
        let glob = Pattern::new(&whole).map_err(|error| format!("is not a glob: {}", error.msg))?;
        let is_shallow = whole.ends_with("/*") && !text.trim_end_matches('/').ends_with("/**");
        Ok(Self { glob, anchor, is_shallow })
    }

    /// The pattern that matches this path and no other beside it.
    pub fn exact(path: &Path) -> Option<String> {
        Some(Pattern::escape(path.to_str()?))
    }

    /// Matching loosely ignores letter case, and finds a bare name outside the workspace too.
    pub fn matches(&self, path: &Path, workspace: &Path, matching: Matching) -> bool {
        let loosely = matching == Matching::Loose;
        let candidate = match (self.anchor, path.strip_prefix(workspace)) {
            (Anchor::Root, _) => path,
            (_, Ok(relative)) => relative,
            (Anchor::AnyDepth, Err(_)) if loosely && self.glob.as_str() != "**/**" => path,
            (_, Err(_)) => return false,
        };
        let options = MatchOptions {
            case_sensitive: !loosely,
            require_literal_separator: true,
            require_literal_leading_dot: false,
        };
        let depth = if self.is_shallow && !loosely { 1 } else { usize::MAX };
        candidate
            .ancestors()
            .take(depth)
            .any(|path| self.glob.matches_with(&path.to_string_lossy(), options))
    }
}

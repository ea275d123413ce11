//! An agent's own files, which its sandbox shares with the host, and which of them could run something there later.

use byleave_core::rule::wildcard_match;
use byleave_host::path::resolve;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// In a key's pattern, this stands for the path of a directory that the agent was given to work in.
const WORKSPACE: &str = "$workspace";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentState {
    /// What is in them changes unasked, unless one of the lists below names it.
    pub directories: Vec<PathBuf>,
    /// Plugins, hooks and the like, which are protected. A `*` in a path is any text.
    pub code: Vec<PathBuf>,
    /// The data among those.
    pub not_code: Vec<PathBuf>,
    pub settings: Vec<SettingsFile>,
    /// What the agent tidies or rewrites in passing, and does without if it cannot. It is not worth a question.
    pub left_alone: Vec<PathBuf>,
    /// Directories in which it installs packages at each start, unless `access` says that it cannot.
    pub seeming_read_only: Vec<PathBuf>,
}

/// A JSON or TOML file that is judged by its keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingsFile {
    pub path: PathBuf,
    /// `None` if every key is risky that is not listed as harmless.
    risky: Option<Vec<String>>,
    harmless: Vec<String>,
}

fn owned(patterns: &[&str]) -> Vec<String> {
    patterns.iter().map(|pattern| (*pattern).to_owned()).collect()
}

fn holder<'p>(patterns: &[PathBuf], path: &'p Path) -> Option<&'p Path> {
    let is_listed = |above: &&Path| {
        let above = above.to_string_lossy();
        patterns.iter().any(|pattern| wildcard_match(&pattern.to_string_lossy(), &above))
    };
    path.ancestors().filter(is_listed).last()
}

impl AgentState {
    /// As the guard meets the paths, with no link in them. A protected path counts both as a link and where that leads.
    #[must_use]
    pub fn with_real_paths(&self) -> Self {
        let both = |path: &PathBuf| {
            let in_real_directory =
                path.parent().zip(path.file_name()).map(|(above, name)| resolve(above).join(name));
            in_real_directory.into_iter().chain([resolve(path)])
        };
        let all =
            |paths: &[PathBuf]| Vec::from_iter(BTreeSet::from_iter(paths.iter().flat_map(both)));
        let settings = |file: &SettingsFile| {
            Vec::from_iter(both(&file.path).map(|path| SettingsFile { path, ..file.clone() }))
        };
        Self {
            directories: self.directories.iter().map(|directory| resolve(directory)).collect(),
            code: all(&self.code),
            not_code: all(&self.not_code),
            settings: self.settings.iter().flat_map(settings).collect(),
            left_alone: all(&self.left_alone),
            seeming_read_only: all(&self.seeming_read_only),
        }
    }

    pub fn settings_at(&self, path: &Path) -> Option<&SettingsFile> {
        self.settings.iter().find(|file| file.path == path)
    }

    /// The protected file or directory that a path belongs to.
    pub fn protector_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let settings = path.ancestors().find(|above| self.settings_at(above).is_some());
        settings
            .or_else(|| holder(&self.code, path).filter(|_| holder(&self.not_code, path).is_none()))
    }

    /// Whether protected files could be found through a link at this path.
    pub fn leads_to_protected(&self, path: &Path) -> bool {
        self.code
            .iter()
            .chain(self.settings.iter().map(|file| &file.path))
            .any(|it| it.starts_with(path))
    }

    pub fn leaves_alone(&self, path: &Path) -> bool {
        holder(&self.left_alone, path).is_some()
    }

    /// On the host the agent would follow any other link, and the next launch would show where it leads. A
    /// relative one would lead elsewhere once it is moved.
    pub fn is_harmless_link(&self, link: &Path, target: &Path) -> bool {
        let is_ordinary =
            |path: &Path| self.protector_of(path).is_none() && !self.leads_to_protected(path);

        !target.iter().any(|part| part == "..")
            && self.directories.iter().any(|directory| target.starts_with(directory))
            && is_ordinary(link)
            && is_ordinary(target)
    }
}

/// A value that holds no others, by the keys that lead to it.
type Leaves<'v> = BTreeMap<Vec<String>, &'v Value>;

fn add_leaves<'v>(value: &'v Value, keys: &mut Vec<String>, leaves: &mut Leaves<'v>) {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    if inner.is_empty() && !keys.is_empty() {
        leaves.insert(keys.clone(), value);
    }
    for (key, value) in inner {
        keys.push(key);
        add_leaves(value, keys, leaves);
        keys.pop();
    }
}

fn leaves(document: &Value) -> Leaves<'_> {
    let mut leaves = Leaves::new();
    add_leaves(document, &mut Vec::new(), &mut leaves);
    leaves
}

/// A pattern covers all that is below the keys that it names. One that starts with `**.` names a key at any depth. One
/// that goes on with `=` covers only the texts that fit the rest.
fn matches(pattern: &str, keys: &[String], value: &Value, workspaces: &[PathBuf]) -> bool {
    let fits = |(part, text): (&str, &str)| match part {
        WORKSPACE => {
            workspaces.iter().any(|it| Path::new(text).starts_with(it)) && !text.contains("/..")
        }
        _ => wildcard_match(part, text),
    };
    if let Some((pattern, wanted)) = pattern.split_once('=') {
        return value.as_str().is_some_and(|text| fits((wanted, text)))
            && matches(pattern, keys, value, workspaces);
    }
    if let Some(key) = pattern.strip_prefix("**.") {
        return keys.iter().any(|it| wildcard_match(key, &it.to_lowercase()));
    }
    pattern.split('.').count() <= keys.len()
        && pattern.split('.').zip(keys.iter().map(String::as_str)).all(fits)
}

impl SettingsFile {
    /// For a file that the user writes, and in which the agent changes a few choices, such as the model.
    pub fn with_harmless_keys(path: PathBuf, harmless: &[&str]) -> Self {
        Self { path, risky: None, harmless: owned(harmless) }
    }

    /// For a file of the agent's own records, whose keys are too many to list. In it, an empty or false value counts
    /// as none.
    pub fn with_risky_keys(path: PathBuf, risky: &[&str], except: &[&str]) -> Self {
        Self { path, risky: Some(owned(risky)), harmless: owned(except) }
    }

    /// `None` if it cannot be understood.
    pub fn parse(&self, content: &[u8]) -> Option<Value> {
        let text = std::str::from_utf8(content).ok()?.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            Some(Value::Object(Default::default()))
        } else if self.path.extension().is_some_and(|extension| extension == "toml") {
            toml::from_str(text).ok()
        } else {
            jsonc_parser::parse_to_serde_value(text, &Default::default())
                .ok()
                .filter(Value::is_object)
        }
    }

    pub fn is_harmless_change(&self, old: &[u8], new: &[u8], workspaces: &[PathBuf]) -> bool {
        let Some((old, new)) = self.parse(old).zip(self.parse(new)) else { return false };
        self.risky_leaves(&old, workspaces) == self.risky_leaves(&new, workspaces)
    }

    /// The keys that could run something, each with its value, for a person to compare.
    pub fn risky_part(&self, document: &Value, workspaces: &[PathBuf]) -> String {
        let leaves = self.risky_leaves(document, workspaces).into_iter();
        leaves.map(|(keys, value)| format!("{} = {value}\n", keys.join("."))).collect()
    }

    /// The texts in the file that the agent cannot change unasked, each with the keys that lead to it.
    pub fn users_texts(&self) -> Vec<(Vec<String>, String)> {
        let text = byleave_host::file::read_text(&self.path, 16 << 20).unwrap_or_default();
        let document = self.parse(text.as_bytes()).unwrap_or_default();
        // An earlier launch had another workspace.
        let leaves = self.risky_leaves(&document, &["/".into()]).into_iter();
        leaves.filter_map(|(keys, value)| Some((keys, value.as_str()?.to_owned()))).collect()
    }

    fn risky_leaves<'v>(&self, document: &'v Value, workspaces: &[PathBuf]) -> Leaves<'v> {
        let mut leaves = leaves(document);
        leaves.retain(|keys, value| {
            let lists = |patterns: &[String]| {
                patterns.iter().any(|it| matches(it, keys, value, workspaces))
            };
            let is_empty_table = value.as_object().is_some();
            let is_unset = value.is_null() || value.is_array() || **value == false;
            let is_risky = self.risky.as_deref().is_none_or(|risky| lists(risky) && !is_unset);
            is_risky && !is_empty_table && !lists(&self.harmless)
        });
        leaves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_harmless(file: &SettingsFile, old: &str, new: &str) -> bool {
        file.is_harmless_change(old.as_bytes(), new.as_bytes(), &["/h/w".into()])
    }

    #[test]
    fn only_the_listed_keys_of_a_users_settings_change_unasked() {
        let file = SettingsFile::with_harmless_keys("/h/s.json".into(), &["model", "ui.*"]);
        let old = "\u{feff}// Mine\r\n{\"deny\": [\"a\"], \"model\": \"x\",}";
        assert!(is_harmless(&file, old, r#"{"model": "y", "ui": {"theme": 1}, "deny": ["a"]}"#));
        assert!(is_harmless(&file, "", r#"{"model": "y", "hooks": {}}"#));
        for new in [
            r#"{"model": "y"}"#,
            r#"{"deny": ["a"], "hooks": {"Stop": ["x"]}}"#,
            r#"{"deny": ["a"], "sandbox": false}"#,
            r#"{"deny": ["a"], "model.x": 1}"#,
            r#"{"deny": ["a"], "deny": []}"#,
            r#"["a"]"#,
            "{",
        ] {
            assert!(!is_harmless(&file, old, new), "{new}");
        }
    }

    #[test]
    fn trust_is_harmless_only_for_the_workspace() {
        let file =
            SettingsFile::with_harmless_keys("/h/c.toml".into(), &["projects.$workspace.trust"]);
        let trusts =
            |path: &str| is_harmless(&file, "", &format!("[projects.'{path}']\ntrust = true"));
        assert_eq!(
            ["/h/w", "/h/w/in", "/h", "/h/w2", "/h/w/../x"].map(trusts),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn among_records_only_the_risky_keys_ask() {
        let file = SettingsFile::with_risky_keys(
            "/h/r.json".into(),
            &["p.*.servers", "**.*command*"],
            &[],
        );
        assert!(is_harmless(
            &file,
            "{}",
            r#"{"count": 2, "p": {"/x": {"servers": [], "cost": 1}}}"#
        ));
        assert!(!is_harmless(&file, "{}", r#"{"p": {"/x": {"servers": {"s": {"url": "u"}}}}}"#));
        assert!(!is_harmless(&file, "{}", r#"{"a": [{"preCommand": "x"}]}"#));
    }

    #[test]
    fn a_link_may_lead_only_from_and_to_ordinary_state() {
        let state = AgentState {
            directories: vec!["/h/.a".into()],
            code: vec!["/h/.a/in/plugins".into()],
            ..AgentState::default()
        };
        let is_harmless =
            |(link, target)| state.is_harmless_link(Path::new(link), Path::new(target));
        assert!(is_harmless(("/h/.a/debug/latest", "/h/.a/debug/1")));
        let others = [
            ("/h/.a/l", "/h/.ssh"),
            ("/h/.a/l", "../.ssh"),
            ("/h/.a/in", "/h/.a/x"),
            ("/h/.a/l", "debug"),
            ("/h/.a/l", "/h/.a/in/plugins/p"),
        ];
        assert!(!others.into_iter().any(is_harmless));
    }

    #[test]
    fn only_a_change_to_a_risky_key_counts() {
        let users = SettingsFile::with_harmless_keys(
            "a.toml".into(),
            &["model", "projects.$workspace.trust"],
        );
        let records = SettingsFile::with_risky_keys(
            "a.json".into(),
            &["trusted", "**.*command", "*=!*"],
            &["trusted.*=$workspace"],
        );
        for (file, new, is_harmless) in [
            (&users, "\u{feff}# A comment\r\nmodel = 'b'\r\n", true),
            (&users, "[projects.'/w/inner']\ntrust = true", true),
            (&users, "[projects.'/w/../x']\ntrust = true", false),
            (&users, "notify = ['x']", false),
            (&users, "model = ", false),
            (&records, "{\"count\": 2, /* none */ \"trusted\": []}", true),
            (&records, r#"{"trusted": ["/w"], "a": {"key": "plain"}}"#, true),
            (&records, r#"{"trusted": ["/w2"]}"#, false),
            (&records, r#"{"a": {"key": "!evil"}}"#, false),
            (&records, r#"{"a": [{"startCommand": "evil"}]}"#, false),
            (&records, "[]", false),
        ] {
            assert_eq!(
                file.is_harmless_change(b"", new.as_bytes(), &["/w".into()]),
                is_harmless,
                "{new}"
            );
        }
    }
}

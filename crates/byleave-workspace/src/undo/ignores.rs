//! The files that git would ignore.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MAX_IGNORE_FILE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Ignores {
    root: PathBuf,
    /// These apply at the root, below its `.gitignore`.
    excludes: [PathBuf; 2],
    /// By directory: the text of its ignore files, and their rules.
    rules: BTreeMap<PathBuf, (String, Gitignore)>,
}

impl Ignores {
    pub fn new(root: &Path, home: &Path) -> Self {
        let excludes = [home.join(".config/git/ignore"), root.join(".git/info/exclude")];
        Self { root: root.to_owned(), excludes, rules: BTreeMap::new() }
    }

    /// Reads a directory's rules, and says whether they have changed.
    pub fn reload(&mut self, directory: &Path) -> bool {
        let excludes = if directory == self.root { &self.excludes[..] } else { &[] };
        let mut text = String::new();
        for file in excludes.iter().chain([&directory.join(".gitignore")]) {
            if let Ok(lines) = byleave_host::file::read_text(file, MAX_IGNORE_FILE) {
                text += lines.trim_start_matches('\u{feff}');
                text.push('\n');
            }
        }
        if self.rules.get(directory).map_or("", |(known, _)| known) == text {
            return false;
        }
        let mut builder = GitignoreBuilder::new(directory);
        for line in text.lines() {
            // Git passes over a pattern that it cannot read, too.
            let _ = builder.add_line(None, line);
        }
        let rules = builder.build().unwrap_or_else(|_| Gitignore::empty());
        self.rules.insert(directory.to_owned(), (text, rules));
        true
    }

    /// Whether the path is ignored, or a directory above it.
    pub fn hide(&self, path: &Path) -> bool {
        let mut inside = path.ancestors().take_while(|above| *above != self.root);
        inside.any(|it| self.in_directory(it.parent().unwrap_or(it)).cover(it, it != path))
    }

    pub fn in_directory(&self, directory: &Path) -> DirectoryIgnores<'_> {
        let found = directory.ancestors().filter_map(|above| self.rules.get(above));
        DirectoryIgnores(found.map(|(_, rules)| rules).collect())
    }
}

/// The nearest rules come first.
pub struct DirectoryIgnores<'a>(Vec<&'a Gitignore>);

impl DirectoryIgnores<'_> {
    pub fn cover(&self, path: &Path, is_directory: bool) -> bool {
        let mut verdicts = self.0.iter().map(|rules| rules.matched(path, is_directory));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

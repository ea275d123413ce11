//! The format of the `apply_patch` tool, as far as it names files.

use crate::payload::Payload;
use byleave_assess::assessor::Assessor;
use byleave_core::action::{Exhibit, ExhibitKind};
use byleave_core::{Failure, Result};
use std::path::Path;

/// Each with whether it may create a file.
const MARKERS: &[(&str, bool)] = &[
    ("*** Add File:", true),
    ("*** Move to:", true),
    ("*** Update File:", false),
    ("*** Delete File:", false),
];

/// Every path that the patch could touch. Agents are lenient about spaces, so this takes each reading of a header.
pub(crate) fn paths(patch: &str) -> Vec<(&str, bool)> {
    let mut paths = Vec::new();
    for line in patch.lines().map(str::trim_start) {
        for (rest, is_new) in MARKERS
            .iter()
            .filter_map(|(marker, is_new)| Some((line.strip_prefix(marker)?, *is_new)))
        {
            let path = rest.strip_prefix(' ').unwrap_or(rest);
            paths.extend([(path.trim_end(), is_new), (path.trim(), false), (path, false)]);
        }
    }
    paths.retain(|(path, _)| !path.is_empty());
    paths
}

/// The patch file by file, in an order of their own, so that two patches can be compared as sets.
pub(crate) fn sections(patch: &str) -> Vec<Vec<&str>> {
    let mut sections: Vec<Vec<&str>> = Vec::new();
    for line in
        patch.trim().lines().filter(|line| !["*** Begin Patch", "*** End Patch"].contains(line))
    {
        match sections.last_mut() {
            Some(section) if !line.starts_with("*** ") || !line.contains(" File: ") => {
                section.push(line)
            }
            _ => sections.push(vec![line]),
        }
    }
    // Stable, since the order of two changes to one file matters.
    sections.sort_by_key(|section| section[0].split_once(" File: ").map(|(_, path)| path));
    sections
}

/// A shell line that is `apply_patch` with a here-document, perhaps after one `cd`, and nothing else.
pub(crate) struct PatchLine<'a> {
    /// Empty if the line has no `cd`.
    pub directory: &'a str,
    pub patch: &'a str,
    /// Whether a shell would expand some of the patch, and so might run commands in it.
    pub expands: bool,
}

fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./@+,".contains(c))
}

fn inside_quotes(word: &str) -> Option<&str> {
    ['\'', '"'].iter().find_map(|quote| word.strip_prefix(*quote)?.strip_suffix(*quote))
}

impl<'a> PatchLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        // To a shell, any other kind of space is part of a word.
        let (first, rest) = line.trim_matches([' ', '\t', '\n']).split_once('\n')?;
        let (command, delimiter) = first.split_once("<<")?;
        let command = command.trim_end_matches(' ');
        let before = command.strip_suffix("apply_patch").or(command.strip_suffix("applypatch"))?;
        let directory = match before {
            "" => "",
            before => Self::directory_of(before)?,
        };
        let delimiter = delimiter.trim_matches(' ');
        let quoted = inside_quotes(delimiter);
        let name = quoted.unwrap_or(delimiter);
        let (patch, last) = rest.rsplit_once('\n')?;
        let patch = patch.trim_matches('\n');
        let is_whole = is_plain(name)
            && !name.starts_with('-')
            && last == name
            && patch.split('\n').all(|line| line != name)
            && patch.starts_with("*** Begin Patch\n")
            && patch.ends_with("\n*** End Patch");
        let expands = quoted.is_none() && patch.contains(['$', '`', '\\']);
        is_whole.then_some(Self { directory, patch, expands })
    }

    /// Reads `cd DIRECTORY && `, if the shell would expand nothing in it.
    fn directory_of(text: &str) -> Option<&str> {
        let word = text.strip_prefix("cd ")?.trim_end_matches(' ').strip_suffix("&&")?;
        let word = word.trim_matches(' ');
        match inside_quotes(word) {
            // Codex may take this for the home directory, though a shell would not.
            Some(inside) if inside.starts_with('~') => None,
            Some(inside) => (!inside.contains(['\'', '"', '$', '`', '\\'])).then_some(inside),
            None => is_plain(word).then_some(word),
        }
    }
}

pub(crate) fn add(payload: &Payload, text: &str, assessor: &mut Assessor<'_>) -> Result<()> {
    let paths = paths(text);
    if paths.is_empty() {
        return Err(Failure::refusal("the patch names no file"));
    }
    // A leading `~` may or may not be expanded.
    for (path, _) in &paths {
        assessor.add_write(&payload.cwd.join(path))?;
        assessor.add_write(Path::new(path))?;
    }
    if assessor.needs_exhibits {
        let exhibit = Exhibit { kind: ExhibitKind::Patch, path: None, text: text.to_owned() };
        assessor.action.exhibits.push(exhibit);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_as_a_patch_only_if_it_is_nothing_else() {
        let patch = "*** Begin Patch\n*** Add File: a\n+$x\n*** End Patch";
        let read = |first: &str, last: &str| {
            let line = format!("{first}\n{patch}\n{last}");
            PatchLine::parse(&line).map(|line| (line.directory.to_owned(), line.expands))
        };
        assert_eq!(read("apply_patch <<'EOF'", "EOF\n"), Some(("".into(), false)));
        assert_eq!(read("applypatch <<\"END\"", "\nEND"), Some(("".into(), false)));
        assert_eq!(read("cd @a/café && apply_patch <<EOF", "EOF"), Some(("@a/café".into(), true)));
        assert_eq!(read("cd 'a b' && apply_patch <<'EOF'", "EOF"), Some(("a b".into(), false)));
        for start in [
            "\u{a0}",
            "x",
            "true; ",
            "cd \"$(id)\" && ",
            "cd 'a'; id 'b' && ",
            "cd ~ && ",
            "cd '~/a' && ",
        ] {
            assert_eq!(read(&format!("{start}apply_patch <<'EOF'"), "EOF"), None, "{start}");
        }
        assert_eq!(read("apply_patch <<'EOF'; id", "EOF"), None);
        assert_eq!(read("apply_patch <<'EOF'", "EOF\nid\n*** End Patch\nEOF"), None);
    }
}

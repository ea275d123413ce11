//! What undo has to know about the files in a git directory.

use std::path::Path;

/// The outermost git directory that is this path, or holds it.
pub fn directory_of(path: &Path) -> Option<&Path> {
    let is_one = |above: &&Path| above.as_os_str().as_encoded_bytes().ends_with(b".git");
    path.ancestors().filter(is_one).last()
}

/// The store of objects that is this path, or holds it.
pub fn objects_of(path: &Path) -> Option<&Path> {
    let git = directory_of(path)?;
    let inside = path.ancestors().take_while(|above| *above != git);
    inside.filter(|above| above.ends_with("objects")).last()
}

pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && directory_of(path).is_some()
}

/// Whether a person would want to read its changes: the configuration, and the hooks that are no samples.
pub fn is_worth_showing(path: &Path) -> bool {
    let is_hook = path.parent().is_some_and(|parent| parent.ends_with("hooks"));
    path.ends_with("config") || (is_hook && path.extension().is_none_or(|it| it != "sample"))
}

/// An index's entries, without the times and sizes that git notes of the files. `None` if it is not understood.
pub fn staged_in(mut index: Vec<u8>) -> Option<Vec<u8>> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (version, count) = (number(&index, 4)?, number(&index, 8)?);
    let mut start = 12;
    for _ in 0..count {
        // Forty bytes of status, with the mode at 24; the object's name; flags, perhaps more of them; the path.
        let entry = index.get_mut(start..).filter(|entry| entry.len() > 64)?;
        entry[..24].fill(0);
        entry[28..40].fill(0);
        let mut path = if entry[60] & 0x40 == 0 { 62 } else { 64 };
        if version == 4 {
            path += entry[path..].iter().position(|byte| byte & 0x80 == 0)? + 1;
        }
        let length = path + entry[path..].iter().position(|byte| *byte == 0)? + 1;
        start += if version == 4 { length } else { length.next_multiple_of(8) };
    }
    // A split index has most of its entries in another file.
    let is_whole = index.starts_with(b"DIRC") && !index.get(start..)?.starts_with(b"link");
    index.truncate(start);
    is_whole.then_some(index)
}

//! Tells the user of an agent that is newer than those tested.

use crate::facts::Facts;
use byleave_host::home::{self, Home};

pub type Version = Vec<u64>;

/// The first thing in the text that looks like `1.2.3`. A full stop may follow it.
pub(crate) fn parse(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .map(|word| word.trim_end_matches('.'))
        .filter_map(|word| word.split('.').map(|number| number.parse().ok()).collect())
        .find(|version: &Version| version.len() >= 3)
}

pub fn shown(version: &Version) -> String {
    version.iter().map(u64::to_string).collect::<Vec<_>>().join(".")
}

pub fn notice(facts: &Facts, version: Option<&Version>) -> Option<String> {
    let title = facts.title;
    let Some(version) = version else {
        return Some(format!(
            "{title} does not say which version it is, so it may not be a tested one"
        ));
    };
    let tested: Vec<Version> =
        facts.tested_versions.iter().filter_map(|text| parse(text)).collect();
    let nearest = tested.iter().find(|tested| tested[0] == version[0]).or(tested.last())?;
    (version > nearest).then(|| {
        format!(
            "{title} {} is newer than {}, which byleave was tested with. A tool that \
             byleave does not know yet will ask; update byleave if something differs",
            shown(version),
            shown(nearest)
        )
    })
}

/// As [`notice`], but only the first time for each version.
pub(crate) fn new_notice(facts: &Facts, version: Option<&Version>, own: &Home) -> Option<String> {
    let notice = notice(facts, version)?;
    is_first_notice(own, &format!("{}-{}", facts.name, version.map(shown).unwrap_or_default()))
        .then_some(notice)
}

/// Whether the user has not had the notice of this name. From now on they have.
pub(crate) fn is_first_notice(own: &Home, name: &str) -> bool {
    let directory = own.state.join("noticed-versions");
    let is_new = !directory.join(name).exists();
    // If this fails the user is only told again.
    if home::make_private(&directory).is_ok() {
        let _ = std::fs::write(directory.join(name), "");
    }
    is_new
}

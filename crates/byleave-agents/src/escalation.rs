//! A model's request for more than its profile, written as `byleave exec …`.

use byleave_assess::assessor::{Assessor, ExtraAccess};
use byleave_core::action::{Confinement, Program};
use byleave_core::text::base_name;
use byleave_core::{Failure, Result};

/// Adds an agent's shell line to the action, as the command that it asks for. `place` is where the agent's own flag
/// for leaving its sandbox would have it run.
pub fn add_line(assessor: &mut Assessor<'_>, line: &str, place: Confinement) -> Result<()> {
    if line.len() > byleave_shell::MAX_LINE || line.contains('\0') {
        return Err(Failure::refusal(
            "a shell cannot be given a command of 128 KiB or more, or one with a NUL character",
        )
        .hint("write it to a file, and run that"));
    }
    let mut start = line.split_whitespace();
    if (start.next().map(base_name), start.next()) != (Some("byleave"), Some("exec")) {
        let extra_access =
            ExtraAccess { host: place == Confinement::Host, ..ExtraAccess::default() };
        return assessor.run(Program::Line(line.to_owned()), &extra_access);
    }
    let misused = || {
        Failure::refusal("`byleave exec` has to be the whole command, with plain words").hint(
            "byleave exec [--host] [--read PATH] [--write PATH] [--secret FILE] [--intent TEXT] -- bash -c '…'",
        )
    };
    // Agents show both streams anyway.
    let line = line.trim().trim_end_matches(" 2>&1");
    let mut words = byleave_shell::plain_words(line, &assessor.places.session.home)
        .ok_or_else(misused)?
        .into_iter()
        .skip(2)
        .peekable();
    let mut extra_access = ExtraAccess::default();
    while let Some(option) = words.next_if(|word| word.starts_with('-')) {
        let (option, joined) = option
            .split_once('=')
            .map_or((option.as_str(), None), |(option, value)| (option, Some(value.to_owned())));
        let mut value = || joined.clone().or_else(|| words.next()).ok_or_else(misused);
        match option {
            "--" => break,
            "--host" => extra_access.host = true,
            "--read" => extra_access.read.push(value()?.into()),
            "--write" => extra_access.write.push(value()?.into()),
            "--secret" => extra_access.secrets.push(value()?.into()),
            "--intent" => assessor.action.intent = Some(value()?),
            _ => return Err(misused()),
        }
    }
    words.peek().ok_or_else(misused)?;
    assessor.run(Program::Argv(words.map(Into::into).collect()), &extra_access)
}

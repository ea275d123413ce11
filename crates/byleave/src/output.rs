//! Prints for people and for scripts. Text from agents is escaped here, whatever its source did.

use byleave_core::display::Tone;
use byleave_core::text::{escape, escape_json, escape_lines, shorten};
use byleave_core::{Context, Result, Timestamp};
use std::fmt::Display;
use std::io::{IsTerminal, Write};

pub use byleave_host::terminal::note;

/// On a terminal, no column is cut shorter than this, which is more than any id has.
const MIN_COLUMN: usize = 12;
const MIN_MAIN_COLUMN: usize = 40;
const MAX_NAMED: usize = 5;

/// A reader that has seen enough, such as `head`, is no error.
pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", escape_lines(&text.to_string()));
}

/// As [`say`], for what a person has to see even if the output goes to a file.
pub fn say_aside(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", escape_lines(&text.to_string()));
}

/// Escaped, but for the tabs and line breaks that are its layout.
pub fn harmless(text: &str) -> String {
    text.split('\t').map(escape_lines).collect::<Vec<_>>().join("\t")
}

/// One line of a file, in which a tab is layout.
pub fn say_with_tabs(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", harmless(line));
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        escape_json(&serde_json::to_string(value).doing("write JSON")?)
    );
    Ok(())
}

/// Columns under their headings, or `empty` if there is no row.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) {
    let rows: Vec<[String; N]> = [headings.map(str::to_owned)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(|cell| shorten(&escape(&cell), 160))))
        .collect();
    if rows.len() == 1 {
        return say(empty);
    }
    let mut widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let room =
        rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col.into());
    let below = if room == 0 { None } else { fit(&mut widths, room) };
    for row in &rows {
        let cells = row.iter().zip(widths).enumerate().filter(|(column, _)| Some(*column) != below);
        let cells = cells.map(|(_, (cell, width))| format!("{:width$}  ", shorten(cell, width)));
        say(String::from_iter(cells).trim_end());
        if let Some(cell) = below.map(|column| &row[column]).filter(|cell| !cell.is_empty()) {
            say(format!("    {}", shorten(cell, room.saturating_sub(4).max(MIN_COLUMN))));
        }
    }
}

/// Narrows the widest columns until a row fits a terminal. If that would leave too little of the widest of all, it
/// returns that column, which then needs a line of its own.
fn fit(widths: &mut [usize], room: usize) -> Option<usize> {
    let widest = |widths: &[usize]| (0..widths.len()).max_by_key(|column| widths[*column]);
    let needed = |widths: &[usize]| widths.iter().map(|width| width + 2).sum::<usize>() - 2;
    let main = widest(widths)?;
    let mut others = widths.to_vec();
    let for_main = std::mem::take(&mut others[main]).min(MIN_MAIN_COLUMN);
    let narrowest = Vec::from_iter(others.iter().map(|width| *width.min(&MIN_COLUMN)));
    let is_below = needed(&narrowest) + for_main > room;
    let for_others = if is_below { room + 2 } else { room - for_main };
    while needed(&others) > for_others
        && let Some(column) = widest(&others).filter(|column| others[*column] > MIN_COLUMN)
    {
        others[column] -= 1;
    }
    others[main] = widths[main].min(room.saturating_sub(needed(&others)));
    widths.copy_from_slice(&others);
    is_below.then_some(main)
}

/// Lists the first names, and counts the rest.
pub fn first_few(names: impl ExactSizeIterator<Item: ToString>) -> String {
    let others = names.len().saturating_sub(MAX_NAMED);
    let first = Vec::from_iter(names.take(MAX_NAMED).map(|name| name.to_string())).join(", ");
    if others == 0 { first } else { format!("{first} and {others} more") }
}

pub fn agent_and_subagent(agent: &str, subagent: Option<&str>) -> String {
    subagent.map_or_else(|| agent.to_owned(), |subagent| format!("{agent} › {subagent}"))
}

/// Only the time, if it is today's.
pub fn short_time(at: Timestamp) -> String {
    let (whole, now) = (local_time(at), local_time(Timestamp::now()));
    let today = now.split_inclusive(' ').next().unwrap_or_default();
    whole.strip_prefix(today).unwrap_or(&whole).to_owned()
}

/// A line of a file or a command behind a bar, so that it cannot pass for byleave's own. It is escaped already.
pub fn say_quoted(tone: Tone, line: &str) {
    say(format!("  {} {line}", if tone == Tone::Heading { '■' } else { '│' }));
}

pub fn local_time(at: Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Whether this process has a terminal to itself, and one that can show a dock.
pub fn can_draw() -> bool {
    byleave_host::terminal::is_interactive()
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

pub fn has_person() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub fn confirm(question: &str) -> Result<bool> {
    // What was typed before the question appeared is no answer to it.
    let _ = rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
    let _ = write!(std::io::stderr(), "{} [y/N] ", escape_lines(question));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).doing("read the answer")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

//! Prints for people and for scripts. Text from agents is escaped here, whatever its source did.

use byleave_core::display::Tone;
use byleave_core::text::{escape, escape_json, escape_lines, shorten};
use byleave_core::{Context, Result, Timestamp};
use std::fmt::Display;
use std::io::{IsTerminal, Write};

pub use byleave_host::terminal::note;

/// A reader that has seen enough, such as `head`, is no error.
pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", escape_lines(&text.to_string()));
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
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in &rows {
        say(row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end());
    }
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

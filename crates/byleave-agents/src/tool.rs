//! What the tools of several agents have in common.

use crate::payload::Payload;
use byleave_assess::assessor::Assessor;
use byleave_assess::pin;
use byleave_core::action::{Confinement, Exhibit, ExhibitKind, Program};
use byleave_core::effect::Effect;
use byleave_core::{Context, Failure, Result};
use std::path::{Path, PathBuf};

/// What a tool does to a file.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Content(&'a str),
    Replace { old: &'a str, new: &'a str, all: bool },
}

impl<'a> Change<'a> {
    /// From the named fields of a tool's input: the old text, the new, and whether to replace all.
    pub fn replacing(payload: &'a Payload, [old, new, all]: [&str; 3]) -> Result<Self> {
        Ok(Self::Replace {
            old: payload.field(old)?,
            new: payload.field(new)?,
            all: payload.input[all] == true,
        })
    }
}

/// Returns the file's real path.
pub(crate) fn add_change(
    assessor: &mut Assessor<'_>,
    path: &str,
    change: Change<'_>,
) -> Result<PathBuf> {
    let file = assessor.add_write(Path::new(path))?;
    if !assessor.needs_exhibits {
        return Ok(file);
    }
    let whole = |kind, text: &str| Exhibit {
        kind,
        path: Some(file.as_path().into()),
        text: text.to_owned(),
    };
    let exhibit = match (change, pin::present_text(&assessor.action, &file)) {
        (Change::Content(content), Some(present)) if present != content => {
            pin::diff(&file, &present, content)
        }
        (Change::Content(content), _) if !file.is_file() => whole(ExhibitKind::NewFile, content),
        (Change::Content(content), present) => {
            if present.is_none() {
                assessor.action.exhibits.push(pin::loss(&file)?);
            }
            whole(ExhibitKind::Replacement, content)
        }
        (Change::Replace { old, new, all }, Some(present))
            if !old.is_empty() && present.contains(old) =>
        {
            pin::diff(
                &file,
                &present,
                &present.replacen(old, new, if all { usize::MAX } else { 1 }),
            )
        }
        (Change::Replace { old, new, .. }, _) => {
            pin::diff(&file, &format!("{old}\n"), &format!("{new}\n"))
        }
    };
    assessor.action.exhibits.push(exhibit);
    Ok(file)
}

/// Adds a command that the agent runs itself, outside byleave's sandbox.
pub(crate) fn add_host_line(assessor: &mut Assessor<'_>, line: &str) -> Result<()> {
    assessor.action.exhibits.push(Exhibit {
        kind: ExhibitKind::Command,
        path: None,
        text: line.to_owned(),
    });
    assessor.command(&Program::Line(line.to_owned()), Confinement::Host)
}

/// Adds a shell line that runs in a directory of the model's choosing.
pub(crate) fn add_line_in(
    assessor: &mut Assessor<'_>,
    directory: Option<&str>,
    line: &str,
) -> Result<()> {
    if let Some(directory) = directory {
        assessor.action.cwd =
            byleave_host::path::resolve(&assessor.absolute(Path::new(directory))).into();
    }
    crate::escalation::add_line(assessor, line, Confinement::Sandbox)
}

/// Adds the listing of the names that match a pattern.
pub(crate) fn add_listing(
    assessor: &mut Assessor<'_>,
    directory: Option<&str>,
    pattern: Option<&str>,
) -> Result<()> {
    let fixed: PathBuf = Path::new(pattern.unwrap_or_default())
        .iter()
        .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{']))
        .collect();
    assessor.add_read(&Path::new(directory.unwrap_or(".")).join(fixed)).map(drop)
}

pub(crate) fn connection(address: Option<&str>) -> Result<Effect> {
    let url = url::Url::parse(address.unwrap_or_default()).doing("read the address")?;
    let (domain, port) = url
        .host_str()
        .zip(url.port_or_known_default())
        .ok_or_else(|| Failure::refusal("the address names no host and port"))?;
    Ok(Effect::Connect { domain: domain.trim_end_matches('.').to_owned(), port })
}

/// Adds the reading of an MCP server's resource. Like a search, it brings outside content in and changes nothing.
pub(crate) fn add_resource(assessor: &mut Assessor<'_>, payload: &Payload) -> Result<()> {
    add_resource_at(assessor, &payload.tool_name, payload.field("uri")?)
}

/// As [`add_resource`], given the resource's address.
pub(crate) fn add_resource_at(
    assessor: &mut Assessor<'_>,
    tool: &str,
    address: &str,
) -> Result<()> {
    assessor.add(Effect::Search { tool: tool.to_owned() });
    let is_clear = match url::Url::parse(address) {
        Ok(url) if url.scheme() == "file" => match url.to_file_path() {
            Ok(file) => {
                assessor.add_read(&file)?;
                // A server that only cuts the scheme off would come to another file.
                !address.contains(['?', '#']) && !address.contains("/..")
            }
            Err(()) => false,
        },
        // A server may fetch a web address, and take what has no scheme for a path.
        Ok(url) => !url.scheme().starts_with("http"),
        Err(_) => false,
    };
    if !is_clear {
        assessor.add(Effect::Tool { tool: tool.to_owned() });
    }
    Ok(())
}

/// The file, if it is one in which an agent keeps a command's long output for the model to read. Such a file lies
/// directly in the directory for temporary files.
pub(crate) fn long_output_file(file: &Path, is_its_name: fn(&str) -> bool) -> Option<PathBuf> {
    let name = file.file_name()?.to_str().filter(|name| is_its_name(name))?;
    let temporary = byleave_host::caller::variable("TMPDIR").unwrap_or("/tmp".into());
    // The name itself is not resolved, so that a link of that name gains nothing.
    Some(byleave_host::path::resolve(Path::new(&temporary)).join(name))
}

//! `byleave submit`

use super::jobs;
use crate::flags::Format;
use crate::local::current_directory;
use crate::output::{self, note, say};
use byleave_assess::code::{self, Reachable};
use byleave_core::code::{Access, Capabilities, Language, MAX_SOURCE, Submission};
use byleave_core::request::MAX_WAIT_SECONDS;
use byleave_core::session::Options;
use byleave_core::text::digest;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{Home, user_home};
use byleave_protocol::Client;
use byleave_protocol::call::{Open, Origin, Probe, Queue, Show};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Submit {
    /// python or shell [default: by the file's extension]
    #[arg(long)]
    language: Option<Language>,
    /// Why, for the person who is asked
    #[arg(long, value_name = "TEXT")]
    intent: Option<String>,
    /// What the code may do in the workspace
    #[arg(long, value_name = "none|read|write", default_value = "none")]
    access: Access,
    /// A host that the code may connect to, at port 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]")]
    connect: Vec<String>,
    /// Submitting again with this key gives the same job
    #[arg(long)]
    key: Option<String>,
    /// Submit in this session, which is created on first use [default: one for this workspace]
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// How long the request waits for an answer [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_WAIT_SECONDS)))]
    wait: Option<u32>,
    /// Print the job's output as it comes, and exit as the job does
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    #[command(flatten)]
    format: Format,
    /// The source, or - for standard input
    file: PathBuf,
}

fn read_source(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let doing = format!("read {}", file.display());
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).doing(&doing)?)
    };
    source.take(MAX_SOURCE as u64 + 1).read_to_end(&mut bytes).doing(&doing)?;
    String::from_utf8(bytes)
        .doing(doing)
        .map_err(|failure| failure.hint("source is UTF-8 text of up to 1 MiB"))
}

impl Submit {
    pub fn run(self, home: &Home) -> Result<u8> {
        let extension =
            self.file.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let language = match (self.language, extension.as_deref()) {
            (Some(language), _) => language,
            (None, Some("py")) => Language::Python,
            (None, Some("sh" | "bash")) => Language::Shell,
            _ => {
                return Err(Failure::new("the code's language is not known")
                    .hint("pass --language python or --language shell"));
            }
        };
        let capabilities = Capabilities { workspace: self.access, hosts: self.connect };
        let submission = Submission {
            language,
            source: read_source(&self.file)?,
            intent: self.intent,
            capabilities,
        };
        let client = Client::start(home)?;
        let workspace = crate::local::workspace()?;
        client.call(&Probe { language })?;
        let usual = || format!("submit-{}", &digest(workspace.as_os_str().as_encoded_bytes())[..8]);
        let opened = client.call(&Open {
            agent_process: None,
            agent: "submit".into(),
            name: Some(self.session.unwrap_or_else(usual)),
            cwd: current_directory()?.into(),
            home: user_home()?.into(),
            origin: Origin::Command {
                options: Options::default(),
                turn: byleave_host::id::random_id(10)?.into(),
            },
            continues: false,
            process: std::process::id(),
        })?;
        if opened.session.workspace.path() != workspace {
            let cause = format!(
                "the session {} works in {}",
                opened.session.name, opened.session.workspace
            );
            return Err(Failure::new(cause).hint("submit there, or use another session"));
        }
        let (job, is_new) = client.call(&Queue::new(
            &submission,
            &opened.session,
            self.key,
            self.wait,
            |job| {
                code::action(
                    job,
                    &submission,
                    &opened.session,
                    &opened.settings,
                    Reachable::AnyHost,
                )
            },
        )?)?;
        match &job.request {
            _ if self.format.json => output::json(&job)?,
            _ if !is_new => {
                note(format!("this key was submitted before; job {} is {}", job.id, job.state))
            }
            Some(request) => {
                let (request, _) = client.call(&Show { request: request.clone() })?;
                note(format!("job {} waits for approval; {}", job.id, request.how_to_answer()))
            }
            None => {}
        }
        if self.follow {
            return jobs::print_output(home, &job.id, true);
        }
        if !self.format.json {
            say(&job.id);
        }
        Ok(0)
    }
}

//! `byleave jobs` and `byleave cancel`

use crate::flags::Format;
use crate::output::{self, say, short_time, table};
use byleave_core::job::{Job, JobState, Port};
use byleave_core::{Code, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};
use std::io::{IsTerminal, Write};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Jobs {
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    logs: Option<Logs>,
}

#[derive(clap::Subcommand)]
enum Logs {
    /// Print what a service or a submitted job has printed
    Logs {
        job: String,
        /// Go on until the job ends, and exit as it does
        #[arg(long, short)]
        follow: bool,
    },
}

impl Jobs {
    pub fn run(self, home: &Home) -> Result<u8> {
        if let Some(Logs::Logs { job, follow }) = self.logs {
            return print_output(home, &job, follow);
        }
        let jobs = crate::local::fetch(home, &call::Jobs {})?;
        if self.format.json {
            return output::json(&jobs).map(|()| 0);
        }
        let first_shown = jobs.len().saturating_sub(20);
        let shown = jobs
            .into_iter()
            .enumerate()
            .filter(|(index, job)| *index >= first_shown || job.state.is_open());
        let rows = shown.map(|(_, job)| {
            [
                job.id.to_string(),
                short_time(job.created_at),
                state_of(&job),
                job.whose(),
                job.confinement.to_string(),
                job.ports.iter().map(port_shown).collect::<Vec<_>>().join(", "),
                job.summary,
            ]
        });
        table(
            ["ID", "CREATED", "STATE", "WHOSE", "WHERE", "PORTS", "COMMAND"],
            rows,
            "There are no jobs. Each command that runs through byleave is one.",
        );
        Ok(0)
    }
}

fn state_of(job: &Job) -> String {
    if job.service && job.state == JobState::Running {
        "service".into()
    } else {
        job.state.to_string()
    }
}

fn port_shown(port: &Port) -> String {
    match port.opened_as {
        Some(opened) => format!("{} at http://localhost:{opened}", port.number),
        None => port.number.to_string(),
    }
}

/// Returns the job's status if it was followed to its end.
pub fn print_output(home: &Home, job: &str, follow: bool) -> Result<u8> {
    let (mut client, mut offset) = (Client::start(home)?, 0);
    loop {
        let next = call::Output { job: job.into(), offset, seconds: if follow { 60 } else { 0 } };
        let mut reply = client.call(&next);
        // The job outlives a restart of the broker or the database.
        for _ in 0..if follow { 120 } else { 1 } {
            if !reply.as_ref().is_err_and(|failure| failure.code == Code::Unavailable) {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(500));
            reply = Client::start(home).and_then(|restarted| {
                client = restarted;
                client.call(&next)
            });
        }
        let (job, bytes) = reply?;
        if !job.submitted && !job.service {
            return Err(Failure::new(
                "this job's output went to whoever ran it; only that of services and submitted code is stored",
            ));
        }
        let bytes = bytes.as_os_str().as_encoded_bytes();
        offset += bytes.len() as u64;
        let mut out = std::io::stdout();
        let written = if out.is_terminal() {
            out.write_all(output::harmless(&String::from_utf8_lossy(bytes)).as_bytes())
        } else {
            out.write_all(bytes)
        };
        match job.state {
            _ if written.and_then(|()| out.flush()).is_err() => return Ok(0),
            _ if !bytes.is_empty() => {}
            _ if !follow => return Ok(0),
            state if state.is_open() => {}
            JobState::Cancelled | JobState::Lost => {
                let cause =
                    format!("the job was {}: {}", job.state, job.reason.unwrap_or_default());
                return Err(if job.state == JobState::Lost {
                    Failure::new(cause).hint("it may have run in part, and is not run again")
                } else {
                    Failure::refusal(cause)
                });
            }
            _ => {
                return Ok(job.status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX));
            }
        }
    }
}

pub fn cancel(home: &Home, job: String) -> Result<()> {
    say(format!(
        "Cancelled job {}.",
        Client::start(home)?.call(&call::Cancel { job: job.into() })?.id
    ));
    Ok(())
}

//! How a job's processes came to an end, and what its asker is told of that.

use super::prepare;
use byleave_core::action::{Program, Run};
use byleave_host::relay::KILLED;
use byleave_sandbox::Breach;

pub enum Ending {
    Exited {
        status: u8,
        was_signalled: bool,
        left_processes: bool,
    },
    Cancelled,
    LeaseLost,
    AskerLeft,
    /// With the scripts, for a message.
    ScriptChanged(String),
    TooMuchOutput,
    Breach(Breach),
    /// A command of the session has killed or stopped its monitor, or the sandbox had to go.
    MonitorLost,
}

impl Ending {
    /// For a signal that comes while the output is still on its way, when the command would still have been writing it.
    pub fn interrupted_by(signal: i32) -> Self {
        Self::Exited { status: 128 + signal as u8, was_signalled: true, left_processes: false }
    }

    pub fn status(&self) -> u8 {
        if let Self::Exited { status, .. } = self { *status } else { KILLED }
    }

    /// What the model has to know.
    pub fn note(&self, run: &Run) -> Option<String> {
        let is_submitted = matches!(run.program, Program::Source { .. });
        let killed = |why: &str| Some(format!("the command was killed, because {why}"));
        let limits = &run.limits;
        let (what, key, value) = match self {
            Self::Exited { .. } | Self::AskerLeft => return None,
            Self::Cancelled => {
                return Some(
                    "the command was cancelled, by the user or because its session ended".into(),
                );
            }
            Self::LeaseLost => return killed("its lease could not be renewed"),
            Self::MonitorLost => return killed("the byleave process that watched over it was"),
            Self::ScriptChanged(scripts) => {
                return killed(&format!(
                    "{scripts} was changed while it ran, and the approval covered only what was shown; \
                     ask again, and if the line itself changes it, split that into a command of its own"
                ));
            }
            Self::Breach(Breach::Uncovered) => {
                return killed("it got at a secret or protected file just as that was saved");
            }
            Self::TooMuchOutput if is_submitted => {
                let most = limits.output_mib;
                return Some(format!(
                    "the job was killed, because its output passed the {most} MiB that are stored"
                ));
            }
            Self::TooMuchOutput => ("output", "output_mib", limits.output_mib),
            Self::Breach(Breach::Time) => ("time", "seconds", limits.seconds),
            Self::Breach(Breach::Processes) => ("processes", "processes", limits.processes),
            Self::Breach(Breach::Memory) => ("memory", "memory_mib", prepare::memory_mib(run)),
        };
        Some(format!(
            "the command was killed at its limit on {what} ({key} = {value}); \
             the user can raise that under [limits] in the policy"
        ))
    }
}

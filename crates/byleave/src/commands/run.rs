//! `byleave run`

use crate::cli::{SessionFlags, current_directory};
use crate::output::note;
use crate::{job, local};
use byleave_agents::Agent;
use byleave_agents::hook::Hook;
use byleave_agents::launch::{self, Launcher};
use byleave_agents::translation::Translation;
use byleave_assess::home::{Home, user_home};
use byleave_core::mode::Mode;
use byleave_core::{Failure, Result};
use byleave_dock::Docked;
use byleave_protocol::Client;
use byleave_protocol::call::Register;
use byleave_sandbox::{Child, Confinement, Spec};
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Run {
    /// claude, codex, opencode or gemini [default: the program's name]
    #[arg(long)]
    agent: Option<Agent>,
    #[command(flatten)]
    session: SessionFlags,
    /// The agent's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn note_lost_rules(rules: &Translation) {
    for skipped in rules.skipped.iter().filter(|skipped| skipped.restricts) {
        note(format!("cannot apply `{}` in {}: {}", skipped.rule, skipped.origin, skipped.why));
    }
}

impl Run {
    pub fn run(mut self, home: Home) -> Result<u8> {
        let (cwd, name) = (current_directory()?, self.command.remove(0));
        let unknown = || {
            Failure::new(format!("{} is not an agent that byleave knows", name.display())).hint(
                "name it with --agent claude, codex, opencode or gemini; for one command, use `byleave exec`",
            )
        };
        let agent = self
            .agent
            .or_else(|| Path::new(&name).file_stem()?.to_str()?.parse().ok())
            .ok_or_else(unknown)?;
        let launcher = Launcher::new(agent, Path::new(&name), self.command, &cwd)?;
        self.session.add_dir.extend(launcher.add_dirs.clone());
        let mut options = self.session.options(&cwd)?;
        options.rules = launcher.rules.restricting();

        // What would fail every call is better said once, before the agent takes the screen.
        let workspace =
            byleave_assess::git::workspace(&cwd, options.workspace.as_deref(), &user_home()?)?;
        let policy =
            local::policy(&home, &workspace, &local::stored_rules(&home, &workspace)?, None)?;
        if policy.awaits_trust {
            note(local::AWAITS_TRUST);
        }
        if let Some(warning) = local::exposure(&workspace, &policy.settings)? {
            note(warning);
        }
        if options.mode != Some(Mode::FullAccess) {
            super::doctor::try_sandbox()
                .unwrap_or_else(|failure| note(format!("commands will be refused: {failure}")));
        }
        launcher.dropped.iter().for_each(|flag| {
            note(format!("left out {flag}; choose what runs unasked with byleave's --mode"))
        });
        note_lost_rules(&launcher.rules);

        let launch = Client::start(&home)?.call(&Register { options })?;
        let mut env: Vec<_> = std::env::vars_os().collect();
        env.push((launch::VARIABLE.into(), format!("{agent}:{launch}").into()));
        let ready = launcher.finish(&Hook {
            agent,
            home: home.clone(),
            launch: Some(launch.clone()),
            relay: false,
            name_file: None,
        })?;
        env.extend(ready.env.clone());
        if let Some(file) = &ready.wrote {
            note(format!(
                "wrote {}, which lets Codex hand commands to byleave; `byleave uninstall codex` removes it",
                file.display()
            ));
        }
        let spec = Spec {
            env,
            own_terminal: self.session.has_dock(),
            ..Spec::new(ready.argv.clone(), cwd, Confinement::Agent)
        };
        let child = Child::prepare(spec).map_err(job::explain)?;
        let ended = if child.has_terminal() {
            child.run(&mut Docked::new(home, move |request| {
                request.launch.as_ref() == Some(&launch)
            }))
        } else {
            child.run(&mut ())
        };
        let exit = ended.map_err(job::explain)?;
        drop(ready);
        Ok(job::status(exit))
    }
}

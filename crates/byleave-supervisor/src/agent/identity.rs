//! In whose name a confined agent's own questions are asked: which session's, and which of its processes'.

use super::needs::{Needs, is_host};
use crate::gate::{self, Gate};
use crate::job::questions::{ConfinedAgent, HostStanding};
use crate::lock;
use byleave_core::Result;
use byleave_core::id::{CallId, SessionId};
use byleave_core::mode::Mode;
use byleave_core::rule::wildcard_match;
use byleave_core::session::Session;
use byleave_core::text::base_name;
use byleave_core::text::{OsText, quote_all, shorten};
use byleave_host::caller;
use byleave_host::home::Home;
use byleave_host::os::{process, program};
use byleave_protocol::Client;
use byleave_protocol::call::{AgentProcess, CallContext, Open, Origin};
use byleave_proxy::Destination;
use std::sync::Mutex;

/// A host that a tool call may fetch from, for as long as it lasts.
pub struct PermittedHost {
    pub call: CallId,
    pub host: (String, u16),
    pub is_approved: bool,
}

pub struct Identity {
    pub home: Home,
    pub launch: String,
    pub needs: Needs,
    pub started_in: OsText,
    /// The directories that it was given to work in.
    pub roots: Mutex<Vec<OsText>>,
    /// Those among them in which it may have sessions.
    pub workspaces: Mutex<Vec<OsText>>,
    pub first_mode: Mode,
    /// The one that was last heard of.
    pub session: Mutex<Option<SessionId>>,
    pub permitted_hosts: Mutex<Vec<PermittedHost>>,
}

impl Identity {
    /// The gate of the agent's session. Before its first, and between two, the launch has one under its own id.
    pub fn gate(&self) -> Result<Gate> {
        let last = lock(&self.session).clone();
        if let Some(session) = last {
            let gate = Gate::join(Client::start(&self.home)?, &self.home, &session)?;
            if self.hosts(&gate.opened.session) {
                return Ok(gate);
            }
        }
        // An editor may have started it outside any workspace.
        let workspaces = lock(&self.workspaces).clone();
        let is_inside = workspaces.iter().any(|it| self.started_in.starts_with(it));
        let cwd = workspaces.first().filter(|_| !is_inside).unwrap_or(&self.started_in).clone();
        let origin = Origin::Launch(self.launch.clone().into());
        let opening = gate::opening(&self.needs.name, Some(self.launch.clone()), cwd, origin)?;
        Gate::open(&self.home, &Open { agent_process: Some(self.process()), ..opening })
    }

    pub fn process(&self) -> AgentProcess {
        AgentProcess::Confined { workspaces: lock(&self.workspaces).clone(), mode: self.first_mode }
    }

    /// Another launch can resume the same conversation.
    pub fn hosts(&self, session: &Session) -> bool {
        !session.ended && session.launch.as_deref() == Some(&self.launch)
    }

    /// An agent starts its own program again, or behind an adapter or an interpreter with options.
    fn is_its_program(&self, line: &[String]) -> bool {
        let mut words = line.iter().filter(|word| !word.starts_with('-')).map(std::path::Path::new);
        let first = words.next();
        let program =
            if first.is_some_and(|it| it.ends_with("node")) { words.next() } else { first };
        // An installer may name the program after its version, as in `NAME/versions/1.2`.
        let is_named = |path: &std::path::Path| {
            path.file_stem().is_some_and(|it| it == self.needs.name.as_str())
        };
        program.is_some_and(|it| is_named(it) || it.ancestors().nth(2).is_some_and(is_named))
    }

    /// The name of the MCP server that has this command line. A runner such as `npx` passes the arguments on.
    fn server_with(&self, line: &[String]) -> Option<&str> {
        let line = format!(" {} ", line.join(" "));
        let has = |word: &String| {
            let name = word.rsplit('/').next().unwrap_or(word);
            word.starts_with('-') || line.contains(&format!("{name} "))
        };
        let found = self.needs.servers.iter().filter(|server| match &server.argv[..] {
            [] => false,
            [program] => has(program),
            [_, arguments @ ..] => {
                arguments.iter().all(has) && arguments.iter().any(|it| !it.starts_with('-'))
            }
        });
        found.max_by_key(|server| server.argv.len()).map(|server| server.name.as_str())
    }
}

/// Whether a process's command line starts with this text, wherever its program is.
fn starts_as(words: &[String], start: &str) -> bool {
    let [program, arguments @ ..] = words else { return false };
    // A process that sets its own title, as npm does, has all of its line in the first word.
    program.starts_with(start)
        || format!("{} {}", base_name(program), arguments.join(" ")).starts_with(start)
}

impl ConfinedAgent for Identity {
    fn asking(&self) -> Result<CallContext> {
        let gate = self.gate()?;
        let turn = gate.opened.session.turn.as_deref().unwrap_or(&self.launch).to_owned();
        Ok(CallContext { of_job: true, ..gate.asking(turn, self.launch.clone()) })
    }

    fn asker(&self, destination: Option<&Destination>) -> String {
        let title = &self.needs.title;
        let inside = process::lineage(caller::pid()).take_while(|found| found.name != "byleave");
        let mut lines =
            Vec::from_iter(inside.map(|found| program::command_line(found.process.pid)));
        // The last is the agent's own.
        lines.pop();
        lines.retain(|line| !self.is_its_program(line));
        let remote = || {
            let serves = |host: &(String, u16)| destination.is_some_and(|it| is_host(host, it));
            let server =
                self.needs.servers.iter().find(|server| server.host.as_ref().is_some_and(serves));
            server.map(|server| server.name.as_str())
        };
        // A process can choose its own command line, so that is shown beside the name.
        let process = lines
            .first()
            .map(|line| shorten(&quote_all(line.iter().filter(|it| !it.is_empty())), 200));
        match (lines.iter().find_map(|line| self.server_with(line)).or_else(remote), process) {
            (Some(server), Some(process)) => {
                format!("the MCP server {server} of {title} (`{process}`)")
            }
            (Some(server), None) => format!("the MCP server {server} of {title}"),
            (None, Some(process)) => format!("`{process}`, which {title} has started"),
            (None, None) => format!("{title} itself"),
        }
    }

    fn end_of_answers(&self) -> &'static str {
        if self.needs.has_turns { "its turn ends" } else { "it ends" }
    }

    fn is_acting_in_passing(&self) -> bool {
        let words = program::command_line(caller::pid());
        self.needs.commands_in_passing.iter().any(|start| starts_as(&words, start))
    }

    fn standing_of(&self, destination: &Destination) -> HostStanding {
        if self.needs.has_host(destination) {
            return HostStanding::Own;
        }
        if let Some(permitted) =
            lock(&self.permitted_hosts).iter().find(|it| is_host(&it.host, destination))
        {
            return HostStanding::Permitted { is_approved: permitted.is_approved };
        }
        let words = program::command_line(caller::pid());
        // A connection to the proxy is not traced to its process.
        let is_agent = caller::pid() == std::process::id() || self.is_its_program(&words);
        let is_listed = |name: &String| is_agent && wildcard_match(name, &destination.host);
        if self.needs.hosts_in_passing.iter().any(is_listed) || self.is_acting_in_passing() {
            return HostStanding::TriedInPassing;
        }
        HostStanding::Unknown
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_is_known_by_its_words_or_by_its_title() {
        let starts_as = |words: &[&str], start| {
            super::starts_as(&Vec::from_iter(words.iter().map(ToString::to_string)), start)
        };
        assert!(starts_as(&["/my tools/tmux", "show", "-g"], "tmux show"));
        assert!(starts_as(&["npm view @scope/name version", "", ""], "npm view @scope/"));
        assert!(!starts_as(&["npm install @scope/name", ""], "npm view @scope/"));
        assert!(!starts_as(&["/bin/tmux", "new", "tmux show"], "tmux show"));
        assert!(!starts_as(&[], "tmux show"));
    }
}

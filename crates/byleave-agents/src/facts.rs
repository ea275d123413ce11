//! What byleave has to know of an agent, as far as that is not code.

pub struct Facts {
    /// The name of the agent's program, which is also its name on byleave's command line.
    pub name: &'static str,
    /// What its makers call it.
    pub title: &'static str,
    /// The newest version that the tests run, for each major version that they run. The oldest comes first.
    pub tested_versions: &'static [&'static str],
    /// The tools that take a shell line as their `command`.
    pub shell_tools: &'static [&'static str],
    /// The variables by which it makes itself known to the programs that it starts.
    pub variables: &'static [&'static str],
    /// What its model is told at the start, beside what every model is.
    pub briefing: &'static str,
    /// What byleave cannot see of it, for `doctor`.
    pub unseen: &'static [&'static str],
    /// What it cannot see besides, with `install` instead of `run`.
    pub unseen_when_installed: &'static str,
    pub in_editor: InEditor,
}

/// How an agent behaves under the Agent Client Protocol.
pub struct InEditor {
    /// The programs and npm packages that speak the protocol for it.
    pub programs: &'static [&'static str],
    /// Without hooks, byleave sees only the permissions that it asks the editor for.
    pub has_hooks: bool,
    /// Whether it asks the editor about a call that its hook has allowed.
    pub asks_again: bool,
    /// Whether it tells the editor of a call only after the hook has answered.
    pub announces_calls_late: bool,
    /// The mode of its own that each session is put in, if its first one will not do.
    pub own_mode: Option<&'static str>,
}

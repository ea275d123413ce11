//! How much a session may do unasked.

crate::named_enum! {
    #[derive(Default)]
    Mode {
        AskAlways = "ask-always",
        ReadOnly = "read-only",
        Ask = "ask",
        #[default]
        Sandbox = "sandbox",
        FullAccess = "full-access",
    }
}

crate::named_enum! {
    /// Where a command, or an agent's own process, runs.
    Confinement { Sandbox = "sandbox", Host = "host" }
}

impl Mode {
    pub const FULL_ACCESS_WARNING: &str = "full-access runs every command on the host, with your \
        rights, and asks only where a rule says so";

    /// Whether this mode runs nothing unasked that `other` would ask about.
    /// `read-only` and `ask` are not ordered: each runs something that the other asks about.
    pub fn is_within(self, other: Self) -> bool {
        self == other
            || self == Self::AskAlways
            || other == Self::FullAccess
            || (other == Self::Sandbox && self != Self::FullAccess)
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::AskAlways => "Ask every time, even to read",
            Self::ReadOnly => "Read and run commands; ask to change anything",
            Self::Ask => "Read freely; ask for commands and changes",
            Self::Sandbox => "Work freely in the sandbox; ask to leave it",
            Self::FullAccess => "Run everything on the host, unasked",
        }
    }
}

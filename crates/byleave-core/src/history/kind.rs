//! What sort of thing a row of history is. One row can be of several kinds.

use crate::action::Confinement;
use crate::effect::{Effect, Place};

crate::named_enum! {
    /// In the order in which they say what a row is. Those from `Host` on deserve a look.
    #[derive(PartialOrd, Ord)]
    Kind {
        /// The user's prompt.
        Turn = "turn",
        Command = "command",
        Write = "write",
        Read = "read",
        Network = "network",
        Tool = "tool",
        Host = "host",
        Secret = "secret",
        Credential = "credential",
        Push = "push",
        /// The project's first connection to this host.
        NewHost = "new-host",
        Protected = "protected",
        Outside = "outside",
        /// It raised a request.
        Asked = "asked",
        Undo = "undo",
        /// A change of a mode, a rule, a user or a device.
        Setting = "setting",
    }
}

impl Kind {
    pub fn of(effects: &[Effect], confinement: Option<Confinement>) -> Vec<Self> {
        let mut kinds: Vec<Self> = effects.iter().flat_map(Self::of_effect).copied().collect();
        kinds.extend(confinement.map(|_| Self::Command));
        kinds.extend((confinement == Some(Confinement::Host)).then_some(Self::Host));
        kinds.sort();
        kinds.dedup();
        kinds
    }

    fn of_effect(effect: &Effect) -> &'static [Self] {
        match effect {
            Effect::Command(_) | Effect::Opaque { .. } | Effect::Submit => &[Self::Command],
            Effect::Read { place: Place::Secret, .. } => &[Self::Read, Self::Secret],
            Effect::Read { place: Place::Outside | Place::Own, .. } => &[Self::Read, Self::Outside],
            Effect::Read { .. } => &[Self::Read],
            Effect::Write { place, .. } => match place {
                Place::Secret => &[Self::Write, Self::Secret],
                Place::Protected => &[Self::Write, Self::Protected],
                Place::Outside | Place::System | Place::Own => &[Self::Write, Self::Outside],
                Place::Workspace | Place::Scratch | Place::Unkept => &[Self::Write],
            },
            Effect::GivenSecret { .. } => &[Self::Secret],
            Effect::Connect { .. } => &[Self::Network],
            Effect::Socket { .. } => &[Self::Network, Self::Outside],
            Effect::Push(_) => &[Self::Network, Self::Push],
            Effect::ApiCall { .. } => &[Self::Network, Self::Credential],
            Effect::Talk { .. }
            | Effect::Search { .. }
            | Effect::Tool { .. }
            | Effect::ServerNeed { .. }
            | Effect::Question => &[Self::Tool],
        }
    }

    pub fn deserves_a_look(self) -> bool {
        self >= Self::Host
    }
}

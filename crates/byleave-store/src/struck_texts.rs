//! The secrets that stood in a joined machine's actions, for as long as its history may have them.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::Result;
use byleave_core::id::SessionId;
use byleave_core::strike::StruckText;
use byleave_core::text::digest;

const ADD: &str = "INSERT INTO struck_texts VALUES (?1, ?2, ?3, ?4) ON CONFLICT (session, digest) DO UPDATE SET at = excluded.at";
/// A day later than its action's first entry, since a command's last entry comes when it ends.
const PRUNE: &str = "DELETE FROM struck_texts WHERE at + 86400000 < (SELECT at FROM history ORDER BY number LIMIT 1)";

impl Store {
    pub fn add_struck_text(&self, session: &SessionId, struck: &StruckText) -> Result<()> {
        self.guarded(ADD, values![session, &digest(&struck.text), self.now()?, &json(struck)?])
    }

    pub fn struck_texts(&self, session: &SessionId) -> Result<Vec<StruckText>> {
        self.all("SELECT body FROM struck_texts WHERE session = ?1", values![session])
    }

    pub(crate) fn prune_struck_texts(&self) -> Result<()> {
        self.write(PRUNE, &[]).map(drop)
    }
}

//! A server's users, and the digests of their tokens.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::Result;
use byleave_core::event::Topic;
use byleave_core::user::{Token, User};

impl Store {
    pub fn user(&self, name: &str) -> Result<Option<User>> {
        self.one("SELECT body FROM users WHERE name = ?1", values![name])
    }

    pub fn users(&self) -> Result<Vec<User>> {
        self.all("SELECT body FROM users ORDER BY name", &[])
    }

    pub fn put_user(&self, user: &User) -> Result<()> {
        self.note(Topic::User, &user.name, "", user.role.name());
        self.write("DELETE FROM members WHERE member = ?1", values![&user.name])?;
        for group in &user.groups {
            let add = "INSERT INTO members VALUES (?1, ?2) ON CONFLICT DO NOTHING";
            self.write(add, values![&user.name, group])?;
        }
        self.guarded(
            "INSERT INTO users VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = ?2",
            values![&user.name, &json(user)?],
        )
    }

    pub fn members_of(&self, group: &str) -> Result<Vec<User>> {
        let query = "SELECT body FROM users WHERE name IN (SELECT member FROM members WHERE members.name = ?1)";
        self.all(query, values![group])
    }

    /// With their tokens, and what was shared with them.
    pub fn remove_user(&self, name: &str) -> Result<()> {
        self.write("DELETE FROM tokens WHERE member = ?1", values![name])?;
        self.write("DELETE FROM shares WHERE member = ?1", values![name])?;
        self.write("DELETE FROM members WHERE member = ?1", values![name])?;
        self.guarded("DELETE FROM users WHERE name = ?1", values![name])
    }

    pub fn token(&self, digest: &str) -> Result<Option<Token>> {
        self.one("SELECT body FROM tokens WHERE digest = ?1", values![digest])
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.all("SELECT body FROM tokens ORDER BY member, id", &[])
    }

    pub fn add_token(&self, token: &Token, digest: &str) -> Result<()> {
        self.guarded(
            "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING",
            values![&token.id, digest, &token.user, &json(token)?, token.expires_at],
        )
    }

    pub fn remove_token(&self, token: &Token) -> Result<()> {
        self.note(Topic::User, &token.user, "", "tokens");
        self.guarded("DELETE FROM tokens WHERE id = ?1", values![&token.id])
    }
}

//! Signs a commit or a tag as the user's git would, and nothing else.

use super::Visit;
use crate::messages::{Outcome, SignatureFormat};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::programs::{output_of, run};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

pub(super) fn is_commit_or_tag(payload: &[u8]) -> bool {
    let text = String::from_utf8_lossy(payload);
    let header = text.split_once("\n\n").map_or(&*text, |(header, _)| header);
    let mut fields = header.split('\n').map(|line| line.split_once(' ').unwrap_or((line, "")));
    let Some((first, id)) = fields.next() else { return false };
    let names =
        Vec::from_iter(fields.map(|(name, _)| name).filter(|name| *name != "parent").take(3));
    let is_id = matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_id
        && matches!(
            (first, &names[..]),
            ("tree", ["author", "committer", ..]) | ("object", ["type", "tag", "tagger"])
        )
}

pub fn outcome_of(program: &mut Command, input: &[u8]) -> Result<Outcome> {
    let output = run(program, input)?;
    let text = |bytes: &[u8]| OsText::from(OsStr::from_bytes(bytes));
    Ok(Outcome {
        status: u8::from(!output.status.success()),
        output: text(&output.stdout),
        errors: text(&output.stderr),
    })
}

impl Visit<'_> {
    fn signing_program(&self, format: SignatureFormat) -> Result<Command> {
        let (older_key, usual) = match format {
            SignatureFormat::OpenPgp => (self.config.get("gpg.program"), "gpg"),
            SignatureFormat::X509 => (None, "gpgsm"),
            SignatureFormat::Ssh => (None, "ssh-keygen"),
        };
        let program =
            self.config.get(&format!("gpg.{format}.program")).or(older_key).unwrap_or(usual);
        Ok(if program.contains('/') {
            self.config.command(self.config.path(program)?)
        } else {
            self.config.command(self.config.check(program)?)
        })
    }

    pub(super) fn sign(
        &self,
        format: SignatureFormat,
        wanted: Option<&str>,
        payload: &[u8],
    ) -> Result<Outcome> {
        if !is_commit_or_tag(payload) {
            return Err(Failure::refusal(
                "byleave signs only commits and tags with the user's key",
            ));
        }
        let config = &self.config;
        let configured = config.get("user.signingkey");
        // Without a key of its own, git names the committer. A command must not choose a key by changing that.
        let email = configured.is_none().then(|| config.get_global("user.email")).flatten();
        let identity = email.map(|email| format!("<{email}>"));
        let key = configured
            .map(str::to_owned)
            .or(identity.clone().filter(|_| format != SignatureFormat::Ssh));
        let is_usual_key = wanted == configured
            || (configured.is_none()
                && wanted.zip(identity).is_some_and(|(wanted, it)| wanted.ends_with(&it)));
        if !is_usual_key || config.get("gpg.format").unwrap_or("openpgp") != format.name() {
            return Err(Failure::refusal("byleave signs only with the key that the user's own git is set to use in this workspace")
                .hint("the user can set gpg.format and user.signingkey, or the command can ask for `byleave exec --host -- …`"));
        }
        let mut program = self.signing_program(format)?;
        match (format, key) {
            (SignatureFormat::Ssh, key) => self.sign_with_ssh(program, key, payload),
            (_, Some(key)) => outcome_of(program.args(["--status-fd=2", "-bsau", &key]), payload),
            (_, None) => Err(no_key()),
        }
    }

    fn sign_with_ssh(
        &self,
        mut program: Command,
        key: Option<String>,
        payload: &[u8],
    ) -> Result<Outcome> {
        let key = match key {
            Some(key) => key,
            None => {
                let line = self
                    .config
                    .check(self.config.get("gpg.ssh.defaultkeycommand").ok_or_else(no_key)?)?;
                let keys = output_of(self.config.command("sh").args(["-c", line]), b"")?;
                String::from_utf8_lossy(&keys).lines().next().ok_or_else(no_key)?.to_owned()
            }
        };
        let directory = self.temporary_directory()?;
        let [file, signature, public_key] =
            ["payload", "payload.sig", "key.pub"].map(|name| directory.path().join(name));
        program.args(["-Y", "sign", "-n", "git", "-f"]);
        match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
            Some(literal) => std::fs::write(&public_key, literal)
                .map(|()| program.arg(public_key).arg("-U"))
                .doing("save the public key")?,
            None => program.arg(self.config.path(&key)?),
        };
        std::fs::write(&file, payload).doing("save the commit")?;
        let outcome = outcome_of(program.arg(file), b"")?;
        Ok(Outcome {
            output: std::fs::read_to_string(signature).unwrap_or_default().into(),
            ..outcome
        })
    }

    /// The sandbox has no keyring, not even the public one.
    pub(super) fn verify(
        &self,
        format: SignatureFormat,
        signature: &OsText,
        payload: &OsText,
    ) -> Result<Outcome> {
        let options: &[&str] = match format {
            // A signature can name a server to fetch its key from.
            SignatureFormat::OpenPgp => {
                &["--keyid-format=long", "--disable-dirmngr", "--no-auto-key-import"]
            }
            SignatureFormat::X509 => &["--disable-dirmngr"],
            SignatureFormat::Ssh => {
                return Err(Failure::new("an SSH signature is verified in the sandbox"));
            }
        };
        let directory = self.temporary_directory()?;
        let file = directory.path().join("signature");
        std::fs::write(&file, signature.as_os_str().as_bytes()).doing("save the signature")?;
        let mut program = self.signing_program(format)?;
        outcome_of(
            program.args(options).args(["--status-fd=1", "--verify"]).arg(file).arg("-"),
            payload.as_os_str().as_bytes(),
        )
    }
}

fn no_key() -> Failure {
    Failure::refusal("the user's git has no key to sign with").hint("they can set user.signingkey")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_or_a_tag_is_signed() {
        let id = "a".repeat(40);
        assert!(is_commit_or_tag(
            format!("tree {id}\nparent {id}\nauthor a\ncommitter c\n\nm").as_bytes()
        ));
        assert!(is_commit_or_tag(
            format!("object {id}\ntype commit\ntag v1\ntagger t\n\nm").as_bytes()
        ));
        for other in [
            "I owe you".into(),
            "certificate version 0.1\npusher x".into(),
            format!("Release\ntree {id}\nauthor a\ncommitter c\n"),
            format!("treehouse\ntree {id}\nauthor a\ncommitter c\n"),
            format!("tree {id}\nI-owe-you\nauthor a\ncommitter c\n"),
            format!("tree {id}\n\nauthor a\ncommitter c"),
        ] {
            assert!(!is_commit_or_tag(other.as_bytes()), "{other}");
        }
    }
}

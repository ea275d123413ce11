//! Stands in for `gpg`, `gpgsm` and `ssh-keygen`.

use super::{ask_git, await_outcome, hand_over};
use crate::messages::{Outcome, SignatureFormat, Task};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn read(mut source: impl Read) -> Result<OsText> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).doing("read what is to be signed")?;
    Ok(OsStr::from_bytes(&bytes).into())
}

fn read_file(path: &str) -> Result<OsText> {
    read(std::fs::File::open(path).doing(format_args!("open {path}"))?)
}

/// Also passes on what the program has said.
fn carry_out(task: &Task) -> Result<Outcome> {
    let outcome = await_outcome(&hand_over(task, &[])?)?;
    let _ = std::io::stderr().write_all(outcome.errors.as_os_str().as_bytes());
    Ok(outcome)
}

/// Git passes `--status-fd=2 -bsau KEY`, or `… --verify SIGNATURE -`.
pub fn gpg(name: &str, words: &[String]) -> Result<u8> {
    let format = if name == "gpg" { SignatureFormat::OpenPgp } else { SignatureFormat::X509 };
    let after =
        |option: &str| words.windows(2).find(|pair| pair[0] == option).map(|pair| pair[1].clone());
    let payload = read(std::io::stdin())?;
    let task = match after("--verify") {
        Some(file) => Task::Verify { format, signature: read_file(&file)?, payload },
        None => Task::Sign { format, key: after("-bsau"), payload },
    };
    let outcome = carry_out(&task)?;
    std::io::stdout()
        .write_all(outcome.output.as_os_str().as_bytes())
        .doing("pass the signature on")?;
    Ok(outcome.status)
}

/// Git passes `-Y sign -n git -f KEY FILE`, and expects `FILE.sig`. Verifying needs no secret.
pub fn ssh_keygen(words: &[String]) -> Result<u8> {
    let file = match words {
        [option, sign, .., file] if option == "-Y" && sign == "sign" => file,
        _ => {
            return Err(Failure::new(format!(
                "cannot run ssh-keygen: {}",
                Command::new("ssh-keygen").args(words).exec()
            )));
        }
    };
    let key = ask_git(&["config", "user.signingkey"]);
    let outcome =
        carry_out(&Task::Sign { format: SignatureFormat::Ssh, key, payload: read_file(file)? })?;
    std::fs::write(format!("{file}.sig"), outcome.output.as_os_str().as_bytes())
        .doing("save the signature")?;
    Ok(outcome.status)
}

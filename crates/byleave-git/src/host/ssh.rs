//! A remote over SSH, reached by the user's own `ssh`.

use super::Visit;
use super::packets::{self, FLUSH};
use super::push::{Target, Verdict};
use crate::address::{Address, Scheme};
use crate::messages::Outcome;
use byleave_core::text::quote;
use byleave_core::{Context, Failure, Result};
use byleave_host::os::running::Running;
use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};

/// The status with which `ssh` says that it has failed itself.
const SSH_FAILED: u8 = 255;

/// `git-receive-pack` on the remote.
struct Receiver {
    ssh: Running,
    input: PipeWriter,
    output: BufReader<PipeReader>,
}

impl Visit<'_> {
    pub(super) fn ssh(
        &self,
        address: &Address,
        service: &str,
        wants_version_2: bool,
        streams: [OwnedFd; 3],
    ) -> Result<Outcome> {
        let [input, output, errors] = streams.map(File::from);
        let status = match service {
            _ if address.scheme != Scheme::Ssh => return Err(super::not_an_address()),
            "git-upload-pack" | "git-upload-archive" => {
                let mut ssh = self.ssh_command(address, service, &errors)?;
                ssh.envs(wants_version_2.then_some(("GIT_PROTOCOL", "version=2")));
                let running = Running::start(ssh.stdin(input).stdout(output))?;
                drop(ssh);
                running.wait_while_open(self.helper.as_fd())?
            }
            "git-receive-pack" => self.push_over_ssh(address, input, output, &errors)?,
            _ => {
                return Err(Failure::refusal(format!(
                    "with the user's key, git can only fetch and push, and not run `{service}`"
                )));
            }
        };
        if status == SSH_FAILED {
            self.gate.report(&format!(
                "ssh ran outside the sandbox, with the user's keys, and could not ask them anything. If it lacks a \
                 passphrase or the host's key, the user can run `ssh-add` and then `git ls-remote {}` themselves",
                quote(&address.to_string())
            ));
        }
        Ok(Outcome { status, ..Outcome::default() })
    }

    fn ssh_command(&self, address: &Address, service: &str, errors: &File) -> Result<Command> {
        let destination = self.admit(address)?;
        let mut ssh = self.config.command("sh");
        ssh.args([
            "-c",
            &format!("{} \"$@\"", self.config.ssh_command()?),
            "ssh",
            "-T",
            "-o",
            "SendEnv=GIT_PROTOCOL",
        ]);
        ssh.args(address.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        let user = address.user.as_ref().map_or(String::new(), |user| format!("{user}@"));
        // `git-shell` takes only this form, which is git's own.
        let path = address.path.replace('\'', r"'\''").replace('!', r"'\!'");
        // An alias in the user's configuration of ssh can have capitals.
        let host = if address.host.eq_ignore_ascii_case(&destination.host) {
            address.host.trim_matches(['[', ']'])
        } else {
            destination.bare_host()
        };
        ssh.args([format!("{user}{host}"), format!("{service} '{path}'")])
            .env_remove("GIT_PROTOCOL");
        ssh.stderr(Stdio::from(errors.try_clone().doing("pass the streams on")?));
        Ok(ssh)
    }

    /// Also returns the refs that it has. If it gives none, it has said why itself.
    fn open_receiver(
        &self,
        address: &Address,
        errors: &File,
    ) -> Result<(Receiver, Option<Vec<Vec<u8>>>)> {
        let ((its_input, input), (output, its_output)) =
            (io::pipe().doing("make a pipe")?, io::pipe().doing("make a pipe")?);
        let ssh = Running::start(
            self.ssh_command(address, "git-receive-pack", errors)?
                .stdin(its_input)
                .stdout(its_output),
        )?;
        let mut output = BufReader::new(output);
        let advertisement = packets::read_section(&mut output).ok();
        Ok((Receiver { ssh, input, output }, advertisement))
    }

    fn push_over_ssh(
        &self,
        address: &Address,
        from_git: File,
        mut to_git: File,
        errors: &File,
    ) -> Result<u8> {
        let (mut receiver, advertisement) = self.open_receiver(address, errors)?;
        let Some(mut advertisement) = advertisement else { return receiver.finish(self) };
        packets::forbid_thin_pack(&mut advertisement);
        to_git.write_all(&packets::write_section(&advertisement)?).doing("answer git")?;
        let remote = Target { address, first_address: address, name: self.config.name_of(address) };
        let push = match self.review_push(&remote, from_git)? {
            Verdict::Approved(push) => push,
            Verdict::Rejected(report) => {
                to_git.write_all(&report).doing("answer git")?;
                let _ = receiver.input.write_all(FLUSH);
                return receiver.finish(self).map(|_| 0);
            }
        };
        // A forge hangs up on a client that keeps it waiting for a person.
        if receiver.ssh.has_ended() {
            (receiver, _) = self.open_receiver(address, errors)?;
        }
        let Receiver { ssh, mut input, mut output } = receiver;
        let (mut content, _) = push.open().doing("read the push")?;
        std::thread::scope(|scope| {
            scope.spawn(move || io::copy(&mut content, &mut input));
            scope.spawn(move || io::copy(&mut output, &mut to_git));
            ssh.wait_while_open(self.helper.as_fd())
        })
    }
}

impl Receiver {
    fn finish(self, visit: &Visit<'_>) -> Result<u8> {
        drop(self.input);
        self.ssh.wait_while_open(visit.helper.as_fd())
    }
}

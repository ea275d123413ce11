//! Stands in for `ssh` and for `git-remote-https`.

use super::{await_outcome, hand_over};
use crate::address::{Address, Scheme};
use crate::messages::Task;
use byleave_core::text::digest;
use byleave_core::{Context, Failure, Result};
use byleave_host::id::random_id;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Git passes `[-o SendEnv=…] [-4|-6] [-p PORT] [USER@]HOST "SERVICE 'PATH'"`.
pub fn ssh(words: &[String]) -> Result<u8> {
    let misused = || Failure::refusal("this stands in for ssh only where git fetches or pushes");
    let [options @ .., login, command] = words else { return Err(misused()) };
    if words.iter().any(|word| word.starts_with("git-lfs-")) {
        // It tries this first, and then turns to its agent.
        return Ok(1);
    }
    let [service, path] = shlex::split(command)
        .and_then(|it| <[String; 2]>::try_from(it).ok())
        .ok_or_else(misused)?;
    let port = options
        .windows(2)
        .find(|pair| pair[0] == "-p")
        .map(|pair| pair[1].parse().map_err(|_| misused()));
    let (user, host) = login
        .rsplit_once('@')
        .map_or((None, login.as_str()), |(user, host)| (Some(user.to_owned()), host));
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let address =
        Address { scheme: Scheme::Ssh, user, password: None, host, port: port.transpose()?, path };
    let wants_version_2 = std::env::var("GIT_PROTOCOL").is_ok_and(|it| it.contains("version=2"));
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    Ok(await_outcome(&hand_over(&Task::Ssh { address, service, wants_version_2 }, &streams)?)?
        .status)
}

/// Where a sandbox has the program that byleave's covers in one of git's directories. It may look for its libraries
/// in `../../lib`.
pub fn real_http_helper(git_core: &Path) -> PathBuf {
    let installation = &digest(git_core.as_os_str().as_encoded_bytes())[..8];
    Path::new("/run/byleave/git").join(installation).join("libexec/git-core/git-remote-http")
}

/// Runs git's own helper against the supervisor, which passes its requests on.
pub fn http(words: &[String]) -> Result<u8> {
    let (remote, url) =
        words.first().zip(words.last()).ok_or_else(|| Failure::new("git has named no remote"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("listen")?;
    // The session's other jobs can reach the port, and must not get through on this one's approvals.
    let prefix = random_id(26)?;
    let local = format!("http://{}/{prefix}/", listener.local_addr().doing("listen")?);
    let supervisor = hand_over(&Task::Http { url: url.clone(), prefix }, &[listener.as_fd()])?;
    drop(listener);
    await_outcome(&supervisor)?;
    std::thread::spawn(move || await_outcome(&supervisor));

    let own = std::env::current_exe().doing("find git's own helper")?;
    let mut real = Command::new(real_http_helper(own.parent().unwrap_or(&own)));
    let status = real
        .args([remote, &local])
        .env("no_proxy", "*")
        .env("GIT_HTTP_MAX_REQUESTS", "1")
        .status()
        .doing("run git's own helper")?;
    Ok(status.code().map_or(1, |code| code as u8))
}

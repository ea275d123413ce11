//! Finds out whether this machine can build a sandbox, and says what to do if it cannot.

use byleave_core::{Context, Failure, Result};
use byleave_host::os::attributes::Attributes;
use byleave_host::os::machine::kernel_setting;
use byleave_host::path::resolve;
use byleave_host::relay::{self, Attachment};
use byleave_sandbox::{Confinement, Error, Mount, Spawner, Spec, Streams, View};
use std::path::Path;

pub fn explain(error: Error) -> Failure {
    let remedy = match error {
        Error::Setup(_) => "nothing ran; `byleave doctor` checks this machine",
        _ if kernel_setting("kernel.apparmor_restrict_unprivileged_userns") == Some(1) => {
            "AppArmor restricts them here; `byleave doctor` prints a profile that lets byleave use them"
        }
        _ if kernel_setting("user.max_user_namespaces") == Some(0) => {
            "run `sudo sysctl user.max_user_namespaces=15000`"
        }
        _ if kernel_setting("kernel.unprivileged_userns_clone") == Some(0) => {
            "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        _ => {
            "in a container, start it with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`, \
             and where the host uses AppArmor also with `--security-opt apparmor=unconfined`"
        }
    };
    Failure::new(error).hint(remedy)
}

/// Builds a real sandbox, and runs a command in it that succeeds only if a write is refused. This process must have one
/// thread.
pub fn try_sandbox() -> Result<()> {
    let doing = "try the sandbox";
    let system =
        byleave_assess::toolchain::SYSTEM.iter().map(Path::new).filter(|path| path.exists());
    let view: View = system
        .map(|path| (path.to_owned(), Mount::Bind { source: resolve(path), writable: false }))
        .collect();
    let argv = ["/bin/sh", "-c", "test ! -w /etc && test ! -e /home"].map(Into::into).into();
    let attributes = Attributes::of_this_process().doing(doing)?;
    let spec = Spec::new(argv, "/".into(), Confinement::Sandbox, attributes);
    let streams = Streams::of_this_process().doing(doing)?;
    let spawner = Spawner::start().map_err(explain)?;
    let program = spawner.sandbox(Vec::new()).and_then(|it| it.prepare_alone(view, spec, streams));
    match relay::run(&mut program.map_err(explain)?, Attachment::Detached, &mut ())
        .doing(doing)?
        .status
    {
        0 => Ok(()),
        status => {
            Err(Failure::new(format!("a trial command in the sandbox ended with status {status}")))
        }
    }
}

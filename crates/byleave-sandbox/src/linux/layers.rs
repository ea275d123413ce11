//! Lays a sandbox's own changes over a directory of the user's, which stays as it is.

use super::root;
use crate::view::Layered;
use rustix::fs::{CWD, Mode};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// For a mount namespace that has the host's mounts.
pub fn mount(layered: &Layered) -> io::Result<()> {
    let hold = |path: &std::path::Path| root::locate(CWD, path);
    // A name would have to be escaped, and could be too long.
    let name = |directory: &OwnedFd| format!("/proc/self/fd/{}", directory.as_raw_fd());
    let below = layered.below.iter().map(|path| hold(path)).collect::<Result<Vec<_>, _>>()?;
    let (changes, work) = (hold(&layered.changes)?, hold(&layered.work)?);

    let context = mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_flag(&context, "userxattr")?;
    // Otherwise the end of each sandbox would flush the whole file system.
    mount::fsconfig_set_flag(&context, "volatile")?;
    mount::fsconfig_set_string(
        &context,
        "lowerdir",
        Vec::from_iter(below.iter().map(name)).join(":"),
    )?;
    mount::fsconfig_set_string(&context, "upperdir", name(&changes))?;
    mount::fsconfig_set_string(&context, "workdir", name(&work))?;
    mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
    let tree = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;

    // The kernel leaves a mark that would refuse the next mount, in a directory that the user could not remove.
    let kernels = layered.work.join("work");
    rustix::fs::chmod(&kernels, Mode::RWXU)?;
    std::fs::remove_dir_all(kernels.join("incompat"))?;
    root::attach(&tree, &hold(&layered.merged)?)
}

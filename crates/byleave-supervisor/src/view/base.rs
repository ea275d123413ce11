//! What every sandbox has: the system, the user's toolchains, temporary space and a name server.

use super::planner::{Access, Planner};
use byleave_assess::toolchain;
use byleave_core::Result;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_host::home;
use byleave_host::path::resolve;
use byleave_sandbox::Mount;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

/// Debian gives the machine's own name the second.
const OWN_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1))];

impl Planner<'_> {
    pub fn add_system_and_toolchains(&mut self, session: &Session) {
        let toolchains = toolchain::directories(&session.home, |path| self.is_in_root(path));
        let system = toolchain::SYSTEM.iter().map(Path::new);
        for path in system.chain(toolchains.iter().map(PathBuf::as_path)) {
            self.link(path);
            let real = resolve(path);
            if self.access(&real).is_none() {
                self.bind(&real, Access::Read);
            }
        }
    }

    /// Leads every name to the session's name server, but for those of the machine itself.
    pub fn add_name_server(&mut self) {
        self.add_copy(&resolve(Path::new("/etc/resolv.conf")), "nameserver 127.0.0.1\n".into());
        let file = resolve(Path::new("/etc/hosts"));
        let hosts = byleave_host::file::read_text(&file, 64 << 20).unwrap_or_default();
        let is_kept = |line: &&str| {
            let address =
                line.split_whitespace().next().and_then(|word| word.parse::<IpAddr>().ok());
            address.is_none_or(|it| {
                it.is_unspecified()
                    || it.is_ipv6() && it.is_loopback()
                    || OWN_ADDRESSES.contains(&it)
            })
        };
        let kept = String::from_iter(hosts.split_inclusive('\n').filter(is_kept));
        if kept != hosts {
            self.add_copy(&file, kept);
        }
    }

    pub fn add_scratch(&mut self) -> Result<()> {
        self.view.insert("/var/tmp".into(), Mount::Temporary);
        self.view.insert("/tmp".into(), Mount::Temporary);
        if let Some(scratch) = &self.profile.scratch {
            home::make_private(&home::scratch_root())?;
            home::make_private(scratch)?;
            for place in [Path::new("/tmp"), scratch] {
                let mount = Mount::Bind { source: scratch.to_path_buf(), writable: true };
                self.view.insert(place.to_owned(), mount);
            }
        }
        Ok(())
    }

    /// The directories of the user's own scripts on `PATH`. One of those is often a project too, with secrets.
    pub fn personal_directories(&self, session: &Session) -> Vec<OsText> {
        let is_personal = |directory: &PathBuf| {
            directory.starts_with(&session.home)
                && (directory.parent() == Some(&session.home)
                    || !["bin", "shims"].iter().any(|name| directory.ends_with(name)))
        };
        toolchain::on_path()
            .map(|directory| resolve(&directory))
            .filter(|it| is_personal(it) && it.is_dir() && self.access(it) == Some(Access::Read))
            .map(OsText::from)
            .collect()
    }
}

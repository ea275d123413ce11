//! Finds the hosts that the user's toolchains install from, and that this project's git fetches from.

use super::{Proposal, is_on_path};
use byleave_git::Address;

struct Toolchain {
    programs: &'static [&'static str],
    registries: &'static [&'static str],
    /// The variables that can name a mirror instead.
    variables: &'static [&'static str],
    /// The files in the home that can, and the keys under which they do.
    files: &'static [&'static str],
    keys: &'static [&'static str],
}

const PUBLIC_ONLY: Toolchain =
    Toolchain { programs: &[], registries: &[], variables: &[], files: &[], keys: &[] };

const TOOLCHAINS: &[Toolchain] = &[
    Toolchain {
        programs: &["npm", "pnpm", "yarn", "bun"],
        registries: &["registry.npmjs.org", "registry.yarnpkg.com"],
        variables: &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
        files: &[".npmrc"],
        keys: &["registry"],
    },
    Toolchain {
        programs: &["pip", "pip3", "uv", "poetry"],
        registries: &["pypi.org", "files.pythonhosted.org"],
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"],
        files: &[".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"],
        keys: &["index-url", "index_url", "url"],
    },
    Toolchain {
        programs: &["cargo"],
        registries: &["index.crates.io", "static.crates.io"],
        files: &[".cargo/config.toml"],
        keys: &["registry", "index"],
        ..PUBLIC_ONLY
    },
    Toolchain {
        programs: &["go"],
        registries: &["proxy.golang.org", "sum.golang.org"],
        variables: &["GOPROXY"],
        files: &[".config/go/env"],
        keys: &["goproxy"],
    },
    Toolchain {
        programs: &["mvn", "gradle"],
        registries: &[
            "repo.maven.apache.org",
            "repo1.maven.org",
            "plugins.gradle.org",
            "services.gradle.org",
        ],
        ..PUBLIC_ONLY
    },
    Toolchain {
        programs: &["bundle", "gem"],
        registries: &["rubygems.org", "index.rubygems.org"],
        ..PUBLIC_ONLY
    },
    Toolchain { programs: &["dotnet"], registries: &["api.nuget.org"], ..PUBLIC_ONLY },
    Toolchain { programs: &["composer"], registries: &["repo.packagist.org"], ..PUBLIC_ONLY },
];

/// As a `domain` rule names it. A login in the address is left behind.
fn host_of(address: &str) -> Option<String> {
    let destination = Address::parse(address)?.destination()?;
    let is_usual = destination.port == 443 && !byleave_core::rule::is_localhost(&destination.host);
    Some(if is_usual {
        destination.host
    } else {
        format!("{}:{}", destination.host, destination.port)
    })
}

impl Toolchain {
    fn mirrors(&self, proposal: &Proposal) -> Vec<String> {
        let settings = proposal.read_all(self.files);
        let lines = settings.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
        let is_ours =
            |key: &str| self.keys.iter().any(|it| key.trim().to_lowercase().ends_with(it));
        let from_files =
            lines.filter_map(|line| line.split_once('=')).filter(|(key, _)| is_ours(key));
        let from_variables = self.variables.iter().filter_map(|name| std::env::var(name).ok());
        let values = from_files.map(|(_, value)| value.to_owned()).chain(from_variables);
        let values = Vec::from_iter(values).join(" ");
        let words = values
            .split([' ', '\t', ',', '|', '"', '\''])
            .map(|it| it.trim_start_matches("sparse+"));
        words.filter(|word| word.starts_with("http")).filter_map(host_of).collect()
    }
}

pub(super) fn survey_toolchains(proposal: &mut Proposal) {
    let (mut programs, mut registries, mut mirrors) = (Vec::new(), Vec::new(), Vec::new());
    for toolchain in TOOLCHAINS {
        let found = Vec::from_iter(toolchain.programs.iter().filter(|it| is_on_path(it)));
        if !found.is_empty() {
            programs.extend(found.into_iter().map(ToString::to_string));
            registries.extend(toolchain.registries.iter().map(ToString::to_string));
            mirrors.extend(toolchain.mirrors(proposal));
        }
    }
    mirrors.retain(|mirror| !registries.contains(mirror));
    proposal.report("Toolchains", &programs, "none that byleave knows");
    proposal
        .allow_hosts(registries, "Install packages from the public registries of your toolchains.");
    proposal.allow_hosts(mirrors, "Install them from the mirrors that your own settings name.");
}

pub(super) fn survey_remotes(proposal: &mut Proposal) {
    let listed =
        byleave_assess::git::output(&proposal.here, &proposal.user_home, ["remote", "--verbose"]);
    let listed = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
    let (mut remotes, mut hosts) = (Vec::new(), Vec::new());
    for line in listed.lines() {
        let Some((name, address)) =
            line.strip_suffix(" (fetch)").and_then(|it| it.split_once('\t'))
        else {
            continue;
        };
        if let Some(host) = host_of(address) {
            remotes.push(format!("{name} at {host}"));
            hosts.push(host);
        }
    }
    proposal.report("Git remotes", &remotes, "none here; run this in a project to add its own");
    proposal.allow_hosts(
        hosts,
        "Fetch from your git server. A push still asks. Any command can reach this host.",
    );
}

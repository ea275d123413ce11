//! The files that a program is made of, and those that its command line names.

use super::Confining;
use crate::launch::{Launch, find_program};
use crate::needs::{host_of, https};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_assess::toolchain::SYSTEM;
use byleave_host::caller;
use byleave_host::path::{resolve, resolve_noting};
use byleave_supervisor::agent::Needs;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// They fetch the program that they are given, or take it from the project.
const RUNNERS: &[&str] = &["npx", "bunx", "pnpx"];
const PACKAGE_FILES: [&str; 2] = ["package.json", "pyproject.toml"];

pub fn is_in_roots(path: &Path, confining: &Confining) -> bool {
    let Confining { session, settings } = confining;
    let mut roots =
        [&session.workspace].into_iter().chain(&session.options.add_dirs).chain(&settings.write);
    roots.any(|root| root.is_absolute() && path.starts_with(root))
}

/// Whether it is neither in the workspace nor above it or the home, nor one of the system's.
pub fn is_apart(path: &Path, confining: &Confining) -> bool {
    let (path, session) = (resolve(path), &confining.session);
    let is_systems = SYSTEM.iter().any(|system| path.starts_with(system))
        || byleave_host::os::paths::is_kernels(&path);
    path.is_absolute()
        && !is_systems
        && !is_in_roots(&path, confining)
        && !session.home.starts_with(&path)
        && !session.workspace.starts_with(&path)
}

fn is_runner(program: &OsString) -> bool {
    RUNNERS.iter().any(|runner| Path::new(program).ends_with(runner))
}

/// Whether no sandbox can have changed what these words run.
pub fn is_users_own(words: &[OsString], confining: &Confining) -> bool {
    let is_changeable = |word: &OsString| {
        let path = confining.session.started_in.join(word);
        path.is_file() && (is_in_roots(&path, confining) || is_in_roots(&resolve(&path), confining))
    };
    !words.first().is_some_and(is_runner) && !words.iter().any(is_changeable)
}

/// The program that a script's first line names, by its path or through `env`.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(byleave_host::file::open_regular(script).ok()?.take(512))
        .read_line(&mut line)
        .ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    find_program(Path::new(words.find(|word| !word.ends_with("/env") && !word.starts_with('-'))?))
}

/// The virtual environment of a Python script, as pipx makes one.
fn environment_of(script: &Path) -> Option<PathBuf> {
    Some(interpreter_of(script)?.ancestors().nth(2)?.to_owned())
        .filter(|it| it.join("pyvenv.cfg").exists())
}

/// The program's interpreter, or else itself, with the libraries beside that. If it were missing, another one on `PATH`
/// could take its place.
pub fn runtime_of(program: &Path, home: &Path) -> Vec<PathBuf> {
    let runtime = interpreter_of(program).unwrap_or_else(|| program.to_owned());
    let real = resolve(&runtime);
    let prefix = real
        .parent()
        .filter(|it| it.ends_with("bin"))
        .and_then(Path::parent)
        .filter(|it| !home.starts_with(it));
    prefix.map(|prefix| prefix.join("lib")).into_iter().chain([runtime]).collect()
}

/// All that a program or a script may load: its package with the dependencies beside that, or else the file alone.
pub fn package_of(program: &Path, home: &Path) -> PathBuf {
    let real = resolve(program);
    let mut above = real.ancestors().skip(1).take_while(|it| !home.starts_with(it));
    let modules = above.clone().filter(|it| it.ends_with("node_modules")).last();
    let package = modules
        .or_else(|| above.find(|it| PACKAGE_FILES.iter().any(|file| it.join(file).exists())));
    environment_of(&real).or(package.map(Path::to_owned)).unwrap_or(real.clone())
}

/// The existing path that a word names, alone or after `=`.
pub fn path_in(word: &str, cwd: &Path, home: &Path) -> Option<PathBuf> {
    let text =
        word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, value)| value);
    let path = text.strip_prefix("~/").map_or_else(|| cwd.join(text), |inner| home.join(inner));
    (!text.is_empty() && path.exists()).then_some(path)
}

pub fn add(needs: &mut Needs, launch: &Launch, argv: &[OsString], confining: &Confining) {
    let (cwd, home) = (&launch.project.started_in, &launch.project.home);
    let is_interpreter = |word: &OsString| {
        ["node", "bun", "python", "python3"].iter().any(|it| Path::new(word).ends_with(it))
    };
    let script = argv.get(1).filter(|_| is_interpreter(&argv[0])).map(|script| cwd.join(script));
    let programs =
        [&argv[0], &launch.program[0]].into_iter().filter_map(|it| find_program(Path::new(it)));
    for program in programs.chain(script) {
        let package = package_of(&program, home);
        needs.state.code.push(package.clone());
        // A directory of the user's own may hold secrets, which have to be looked for.
        let is_installed = package.ends_with("node_modules")
            || package.is_file()
            || package.join("pyvenv.cfg").exists();
        if is_installed {
            needs.readable.push(package)
        } else if can_be_granted(&package, launch, confining) {
            needs.granted.push(package)
        }
        needs.readable.extend(runtime_of(&program, home));
        needs.readable.push(program);
    }
    if is_runner(&argv[0]) {
        needs.hosts.extend(https(&["registry.npmjs.org"]));
        needs
            .hosts
            .extend(caller::text_variable("npm_config_registry").as_deref().and_then(host_of));
    }
    let named = argv[1..].iter().filter_map(|word| path_in(word.to_str()?, cwd, home));
    needs.granted.extend(named.filter(|path| can_be_granted(path, launch, confining)));
}

/// Whether a path that the user's command line or settings name may be shown.
pub fn can_be_granted(path: &Path, launch: &Launch, confining: &Confining) -> bool {
    // A link in the workspace may be a command's work.
    let mut is_redirected = false;
    let real = resolve_noting(path, &mut |link, _| is_redirected |= is_in_roots(link, confining));
    let sensitive = SensitivePaths::new(&confining.settings.guarded_in(&confining.session));
    let is_byleaves = launch
        .hook
        .home
        .directories()
        .iter()
        .any(|own| real.starts_with(own) || own.starts_with(&real));
    let is_closed =
        is_byleaves || sensitive.names_secret(&real) || sensitive.is_denied(&real, real.is_dir());
    is_apart(&real, confining) && !is_closed && !is_redirected && real != Path::new("/tmp")
}

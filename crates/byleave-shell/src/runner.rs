//! Project runners, such as `uv run`, which start a command in a project's environment.
//!
//! Their options change too often to list, so each word that could be the command's name counts as one. That is safe,
//! since only deny and ask rules see what a runner starts.

use super::Argument;
use super::walk::Walker;

struct Runner {
    program: &'static str,
    /// The words that can announce the command. Empty if it follows the program's own options.
    subcommands: &'static [&'static str],
}

const RUNNERS: &[Runner] = &[
    Runner { program: "bun", subcommands: &["run", "x"] },
    Runner { program: "bundle", subcommands: &["exec"] },
    Runner { program: "bunx", subcommands: &[] },
    Runner { program: "composer", subcommands: &["exec"] },
    Runner { program: "conda", subcommands: &["run"] },
    Runner { program: "corepack", subcommands: &[] },
    Runner { program: "devbox", subcommands: &["run"] },
    Runner { program: "direnv", subcommands: &["exec"] },
    Runner { program: "dotenv", subcommands: &[] },
    Runner { program: "hatch", subcommands: &["run"] },
    Runner { program: "mamba", subcommands: &["run"] },
    Runner { program: "micromamba", subcommands: &["run"] },
    Runner { program: "mise", subcommands: &["exec", "x"] },
    Runner { program: "nix", subcommands: &["-c", "--command"] },
    Runner { program: "npm", subcommands: &["exec", "x"] },
    Runner { program: "npx", subcommands: &[] },
    Runner { program: "pdm", subcommands: &["run"] },
    Runner { program: "pipenv", subcommands: &["run"] },
    Runner { program: "pipx", subcommands: &["run"] },
    Runner { program: "pixi", subcommands: &["run", "exec"] },
    Runner { program: "pnpm", subcommands: &["exec", "dlx"] },
    Runner { program: "pnpx", subcommands: &[] },
    Runner { program: "poetry", subcommands: &["run"] },
    Runner { program: "pyenv", subcommands: &["exec"] },
    Runner { program: "python", subcommands: &["-m"] },
    Runner { program: "rbenv", subcommands: &["exec"] },
    Runner { program: "rye", subcommands: &["run"] },
    Runner { program: "uv", subcommands: &["run"] },
    Runner { program: "uvx", subcommands: &[] },
    Runner { program: "yarn", subcommands: &["exec", "dlx", "run"] },
];

/// Each guess is walked in full, so this and [`MAX_NESTED`] bound the work.
const MAX_GUESSES: usize = 8;
const MAX_NESTED: usize = 3;

/// `python3.12` is `python`.
fn find(program: &str) -> Option<&'static Runner> {
    let name = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    RUNNERS.iter().find(|runner| runner.program == name)
}

pub(super) fn is_runner(program: &str) -> bool {
    find(program).is_some()
}

impl Runner {
    /// The positions at which the started command may begin.
    fn possible_starts(&self, arguments: &[Argument]) -> Vec<usize> {
        let announces = |argument: &Argument| self.subcommands.contains(&argument.text());
        let first = match arguments.iter().position(announces) {
            // direnv takes a directory first.
            Some(position) if self.program == "direnv" => position + 2,
            Some(position) => position + 1,
            None if self.subcommands.is_empty() => 0,
            None => return Vec::new(),
        };
        let mut starts = Vec::new();
        let mut may_be_value = false;
        for (position, argument) in arguments.iter().enumerate().skip(first) {
            let text = argument.text();
            if text.starts_with('-') {
                may_be_value = text != "--" && !text.contains('=');
                continue;
            }
            starts.push(position);
            // mise lists tools before `--`.
            let lists_tools = self.program == "mise" && arguments[position - 1].text() != "--";
            if !may_be_value && !lists_tools {
                break;
            }
            may_be_value = false;
        }
        // The last guesses are the likeliest, as the others follow an option.
        starts.split_off(starts.len().saturating_sub(MAX_GUESSES))
    }
}

/// `twine@5` and `twine==5` name the program `twine`.
fn without_version(name: &str) -> &str {
    let name = name.split_once("==").map_or(name, |(name, _)| name);
    name.rsplit_once('@').map(|(name, _)| name).filter(|name| !name.is_empty()).unwrap_or(name)
}

impl Walker<'_> {
    /// Visits what the program starts, if it is a runner.
    pub(super) fn runner(&mut self, program: &str, arguments: &[Argument]) {
        let Some(runner) = find(program) else { return };
        if self.scope.runners >= MAX_NESTED {
            return self.add_opaque(program, "nests too many project runners");
        }
        for start in runner.possible_starts(arguments) {
            let mut command = arguments[start..].to_vec();
            let Some(name) = &command[0].value else { continue };
            command[0] = Argument::literal(without_version(name));
            self.deeper(program, |walker| {
                walker.scope.started = true;
                walker.scope.runners += 1;
                walker.command(&command);
            });
        }
    }
}

//! What one simple command does besides running: start another, change directory, or assign.

use super::walk::Walker;
use super::{Argument, Part, Role};
use byleave_core::text::base_name;
use std::path::PathBuf;

/// A program whose operands are a command.
struct Starter {
    name: &'static str,
    /// The options that leave the command's meaning alone. `None` if the program always needs a rule of its own.
    flags: Option<&'static [&'static str]>,
    with_value: &'static [&'static str],
    /// Operands before the command.
    operands: usize,
}

const fn wrapper(
    name: &'static str,
    flags: &'static [&'static str],
    with_value: &'static [&'static str],
    operands: usize,
) -> Starter {
    Starter { name, flags: Some(flags), with_value, operands }
}

const fn starter(
    name: &'static str,
    with_value: &'static [&'static str],
    operands: usize,
) -> Starter {
    Starter { name, flags: None, with_value, operands }
}

#[rustfmt::skip]
const STARTERS: &[Starter] = &[
    wrapper("env", &["-", "-i", "--ignore-environment", "-u", "--unset"],
        &["-u", "--unset", "-C", "--chdir", "-a"], 0),
    wrapper("time", &["-p", "-v", "--verbose", "-f", "--format"], &["-f", "--format", "-o", "--output"], 0),
    wrapper("timeout", &["-k", "--kill-after", "-s", "--signal", "-v", "--verbose", "--foreground",
        "--preserve-status"],
        &["-k", "--kill-after", "-s", "--signal"], 1),
    wrapper("nice", &["-n", "--adjustment"], &["-n", "--adjustment"], 0),
    wrapper("nohup", &[], &[], 0),
    wrapper("command", &["-p"], &[], 0),
    wrapper("stdbuf", &["-i", "-o", "-e", "--input", "--output", "--error"],
        &["-i", "-o", "-e", "--input", "--output", "--error"], 0),
    starter("sudo", &["-u", "-g", "-h", "-p", "-C", "-D", "-R", "-T", "-U", "-r", "-t", "--user",
        "--group", "--chdir"], 0),
    starter("doas", &["-u", "-C"], 0),
    starter("xargs", &["-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s", "--arg-file", "--delimiter", "--max-args",
        "--max-procs", "--max-chars"], 0),
    starter("exec", &["-a"], 0),
    starter("builtin", &[], 0),
    starter("noglob", &[], 0),
    starter("nocorrect", &[], 0),
    starter("setsid", &[], 0),
    starter("busybox", &[], 0),
    starter("ionice", &["-c", "-n"], 0),
    starter("watch", &["-n", "--interval"], 0),
    starter("flock", &["-w", "-E"], 1),
    starter("taskset", &[], 1),
];

/// Whether a program's operands are a command.
pub fn is_starter(program: &str) -> bool {
    STARTERS.iter().any(|starter| starter.name == program) || super::runner::is_runner(program)
}

/// Builtins that change how later words are read or found, or run text as a callback.
const REDEFINING: &[&str] = &[
    "alias",
    "enable",
    "hash",
    "shopt",
    "fc",
    "bind",
    "complete",
    "compgen",
    "mapfile",
    "readarray",
    "select",
    "coproc",
];

/// Whether this spelling means the system's program of that name. `./env` is whatever the project says it is.
fn is_standard(program: &Argument) -> bool {
    let directory = program.text().strip_suffix(base_name(program.text()));
    matches!(directory, Some("" | "/bin/" | "/usr/bin/"))
}

impl Walker<'_> {
    pub(super) fn command(&mut self, arguments: &[Argument]) {
        let Some((program, rest)) = arguments.split_first() else { return };
        let name = base_name(program.text());
        let index = self.parts.len();
        let scope = &self.scope;
        self.parts.push(Part::Command {
            arguments: arguments.to_vec(),
            role: Role::Started,
            fed: scope.fed,
            cwd: scope.cwd.clone(),
        });
        let role = match name {
            _ if program.value.is_none() || (name.starts_with('{') && name.ends_with('}')) => {
                self.add_opaque(program.text(), "runs a program whose name is computed");
                Role::Started
            }
            "true" | "false" | ":" if is_standard(program) => Role::Wrapper,
            "cd" if program.text() == name => self.cd(rest),
            "bash" | "sh" | "dash" | "zsh" | "ksh" => self.shell(program, rest),
            _ => match STARTERS.iter().find(|starter| starter.name == name) {
                Some(starter) => self.start(starter, program, rest),
                None => {
                    self.builtin(name, rest);
                    self.runner(name, rest);
                    Role::Program
                }
            },
        };
        if !self.scope.started
            && let Some(Part::Command { role: slot, .. }) = self.parts.get_mut(index)
        {
            *slot = role;
        }
    }

    fn cd(&mut self, arguments: &[Argument]) -> Role {
        let operands: Vec<_> = arguments
            .iter()
            .filter(|argument| !["-L", "-P", "--"].contains(&argument.text()))
            .collect();
        let target = match operands.as_slice() {
            [] => Some(self.home.to_owned()),
            [only] if only.text() != "-" => only.value.as_ref().map(PathBuf::from),
            _ => None,
        };
        let cwd = self.scope.cwd.take();
        self.scope.cwd = target
            .and_then(
                |target| if target.is_absolute() { Some(target) } else { Some(cwd?.join(target)) },
            )
            .filter(|cwd| cwd.as_os_str().len() < 4096);
        Role::Cd(self.scope.cwd.clone())
    }

    fn start(&mut self, starter: &Starter, spelled: &Argument, mut arguments: &[Argument]) -> Role {
        let mut looks_through = is_standard(spelled) && starter.flags.is_some();
        let mut operands = starter.operands;
        while let Some((first, rest)) = arguments.split_first() {
            let text = first.text();
            if text.starts_with('-') {
                let (option, has_value) = option_in(text, starter.with_value);
                if (starter.name == "command" && text.contains(['v', 'V']))
                    || ["--help", "--version"].contains(&text)
                {
                    return Role::Program;
                }
                if starter.name == "env"
                    && (text.contains('S') || text.starts_with("--s"))
                    && !text.starts_with("-u")
                {
                    self.add_opaque(text, "has env split a command line");
                }
                let is_priority = starter.name == "nice" && text.parse::<i8>().is_ok();
                looks_through &= text == "--"
                    || is_priority
                    || starter.flags.is_some_and(|flags| flags.contains(&option.as_str()));
                let values =
                    usize::from(starter.with_value.contains(&option.as_str()) && !has_value)
                        .min(rest.len());
                looks_through &=
                    arguments[..=values].iter().all(|argument| argument.word.is_literal());
                arguments = &rest[values..];
            } else if operands > 0 {
                looks_through &= first.word.is_literal();
                operands -= 1;
                arguments = rest;
            } else if text.contains('=') && ["env", "sudo"].contains(&starter.name) {
                self.assign(text);
                // Unquoted, its value could split into a program's name.
                looks_through &= first.value.is_some();
                arguments = rest;
            } else {
                break;
            }
        }
        let Some(program) = arguments.first() else { return Role::Program };
        let mut cwd = None;
        self.deeper(program.text(), |walker| {
            walker.scope.started |= !looks_through;
            walker.command(arguments);
            cwd = walker.scope.cwd.take();
        });
        if ["command", "builtin"].contains(&starter.name) {
            self.scope.cwd = cwd;
        }
        if looks_through { Role::Wrapper } else { Role::Program }
    }

    fn shell(&mut self, program: &Argument, arguments: &[Argument]) -> Role {
        let name = base_name(program.text());
        let mut has_code = false;
        let mut is_plain = is_standard(program);
        let mut rest = arguments.iter();
        let operand = loop {
            match rest.next() {
                Some(option) if option.text().starts_with("--") => {
                    is_plain &= ["--", "--login", "--norc", "--noprofile"].contains(&option.text())
                }
                Some(option) if option.text().starts_with(['-', '+']) => {
                    let letters = &option.text()[1..];
                    has_code |= letters.contains('c');
                    is_plain &= option.word.is_literal()
                        && letters.chars().all(|letter| "celuxo".contains(letter));
                    for _ in letters.matches(['o', 'O']) {
                        is_plain &= rest.next().is_some_and(|value| {
                            ["pipefail", "errexit", "nounset", "xtrace"].contains(&value.text())
                        });
                    }
                }
                operand => break operand,
            }
        };
        match operand {
            Some(code) if has_code => {
                // Other shells read these differently.
                let is_portable = name != "zsh"
                    && name != "ksh"
                    && !["$'", "[[", "&>", "time ", "=(", "+=", "]="]
                        .iter()
                        .any(|syntax| code.text().contains(syntax))
                    && code.text().matches("((").count() == code.text().matches("$((").count();
                is_plain &= code.word.is_literal() && (name == "bash" || is_portable);
                let role = if is_plain { Role::Wrapper } else { Role::Program };
                self.text_as_code(std::slice::from_ref(code), role.clone());
                role
            }
            None => {
                if let Some(input) = self.scope.input.take() {
                    self.text_as_code(&[Argument::literal(input)], Role::Program);
                }
                Role::Program
            }
            Some(script) => {
                let started: Vec<Argument> = [script].into_iter().chain(rest).cloned().collect();
                self.parts.push(Part::Command {
                    arguments: started,
                    role: Role::Started,
                    fed: self.scope.fed,
                    cwd: None,
                });
                Role::Program
            }
        }
    }

    /// `runner` is the role of the command that runs the text.
    fn text_as_code(&mut self, arguments: &[Argument], runner: Role) {
        let code = arguments.iter().map(Argument::text).collect::<Vec<_>>().join(" ");
        if !arguments.iter().all(|argument| argument.word.is_literal()) {
            self.add_opaque(&code, "runs computed text as code");
        }
        self.deeper(&code, |walker| {
            walker.scope.started |= runner != Role::Wrapper;
            walker.line(&code);
        });
    }

    fn builtin(&mut self, name: &str, arguments: &[Argument]) {
        let operands = || arguments.iter().filter(|argument| !argument.text().starts_with('-'));
        let has_option = |letters: &[char]| {
            arguments.iter().any(|argument| {
                argument.text().starts_with('-') && argument.text().contains(letters)
            })
        };
        let after = |option: &'static str| {
            arguments.windows(2).filter(move |pair| pair[0].text() == option).map(|pair| &pair[1])
        };
        match name {
            "eval" => {
                let code = arguments.strip_prefix(&[Argument::literal("--")]).unwrap_or(arguments);
                self.text_as_code(code, Role::Program);
            }
            "trap" => {
                if let Some(code) = operands().next() {
                    self.text_as_code(std::slice::from_ref(code), Role::Program);
                }
            }
            "find" => {
                let is_exec = |argument: &Argument| {
                    ["-exec", "-execdir", "-ok", "-okdir"].contains(&argument.text())
                };
                for after_exec in arguments.split(is_exec).skip(1) {
                    let command = after_exec
                        .split(|argument| [";", "+"].contains(&argument.text()))
                        .next()
                        .unwrap_or_default();
                    self.deeper(name, |walker| {
                        walker.scope.started = true;
                        walker.command(command);
                    });
                }
            }
            "pushd" | "popd" => self.scope.cwd = None,
            "let" => {
                for argument in arguments {
                    self.lifts.variables.evaluate(argument.text());
                }
            }
            "declare" | "typeset" | "local" if has_option(&['n', 'i', 'a', 'A']) => {
                self.add_opaque(name, "declares a variable whose value is evaluated")
            }
            "set"
                if has_option(&['k', 'H'])
                    || after("-o").any(|value| {
                        ["keyword", "posix", "histexpand"].contains(&value.text())
                    }) =>
            {
                self.add_opaque(name, "changes how the shell reads commands")
            }
            "export" | "declare" | "typeset" | "local" | "readonly" | "unset" | "getopts" => {
                for argument in operands() {
                    self.assign(argument.text());
                }
            }
            "read" => {
                let values: Vec<_> = ["-p", "-d", "-t", "-n", "-N", "-u", "-rp", "-rd"]
                    .into_iter()
                    .flat_map(after)
                    .collect();
                for operand in operands() {
                    if !values.iter().any(|value| std::ptr::eq(*value, operand)) {
                        self.assign(operand.text());
                    }
                }
            }
            "printf" => {
                let joined = arguments
                    .first()
                    .and_then(|first| first.text().strip_prefix("-v"))
                    .filter(|name| !name.is_empty());
                for name in after("-v").map(Argument::text).chain(joined) {
                    self.assign(name);
                }
            }
            "wait" => {
                for argument in after("-p") {
                    self.assign(argument.text());
                }
            }
            "test" | "[" => {
                for argument in after("-v") {
                    self.lifts.variables.evaluate(argument.text());
                }
            }
            _ if REDEFINING.contains(&name) => {
                self.add_opaque(name, "changes how the shell finds or runs commands")
            }
            _ => {}
        }
    }
}

/// The option in a word that decides whether a value follows, and whether the word holds that value itself.
fn option_in(text: &str, with_value: &[&str]) -> (String, bool) {
    if text.starts_with("--") {
        return text
            .split_once('=')
            .map_or((text.to_owned(), false), |(option, _)| (option.to_owned(), true));
    }
    let mut letters = text
        .char_indices()
        .skip(1)
        .map(|(at, letter)| (format!("-{letter}"), at + letter.len_utf8() < text.len()));
    letters
        .find(|(option, _)| with_value.contains(&option.as_str()))
        .unwrap_or((text.to_owned(), false))
}

//! The ways in which a variable changes what a line runs.

use byleave_core::action::Confinement;
use std::collections::BTreeSet;

/// Variables that choose a program, load code, or move the files that do.
const STEERING: &[&str] = &[
    "*PATH",
    "LD_*",
    "BASH*",
    "ENV",
    "IFS",
    "HOME",
    "SHELL",
    "SHELLOPTS",
    "PS4",
    "PROMPT_COMMAND",
    "GLOBIGNORE",
    "EXECIGNORE",
    "POSIXLY_CORRECT",
    "ZDOTDIR",
    "XDG_CONFIG*",
    "*EDITOR",
    "VISUAL",
    "*PAGER",
    "BROWSER",
    "*ASKPASS",
    "LESSOPEN",
    "LESSCLOSE",
    "GIT_SSH*",
    "GIT_CONFIG*",
    "GIT_EXTERNAL_DIFF",
    "GIT_PROXY_COMMAND",
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_TEMPLATE_DIR",
    "NODE_OPTIONS",
    "NPM_CONFIG_*",
    "PYTHONSTARTUP",
    "PYTHONHOME",
    "PYTHONWARNINGS",
    "PYTHONUSERBASE",
    "PYTHONBREAKPOINT",
    "PYTEST_PLUGINS",
    "PYTEST_ADDOPTS",
    "PERL5*",
    "PERLLIB",
    "RUBYOPT",
    "RUBYLIB",
    "*JAVA*_OPTIONS",
    "JAVA_HOME",
    "GOFLAGS",
    "GOROOT",
    "RUSTC*",
    "RUSTDOC",
    "RUSTUP_HOME",
    "CARGO_HOME",
    "CARGO_BUILD_RUST*",
    "CARGO_*_RUNNER",
    "CARGO_*_LINKER",
    "CC",
    "CXX",
    "LD",
    "MAKE",
    "MAKEFLAGS",
    "MAKEFILES",
    "TAR_OPTIONS",
];

/// On the host any program's own variables can do harm, so there only these are looked through.
const HARMLESS: &[&str] = &[
    "CI",
    "TZ",
    "LANG",
    "LC_*",
    "TERM",
    "COLUMNS",
    "*COLOR",
    "DEBUG",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "GIT_TERMINAL_PROMPT",
];

/// Whether assigning this variable can change what runs.
pub fn steers(name: &str, confinement: Confinement) -> bool {
    let on_host = confinement == Confinement::Host;
    // By convention a script's own variables are in lower case. These few are read by programs all the same.
    let lower_case = name != name.to_ascii_uppercase()
        && !name.starts_with("npm_config_")
        && !name.ends_with("_proxy");
    let listed = |list: &[&str]| {
        list.iter()
            .any(|pattern| byleave_core::rule::wildcard_match(pattern, &name.to_ascii_uppercase()))
    };
    let npm = name.to_ascii_lowercase().starts_with("npm_config_");
    npm || (!lower_case && (listed(STEERING) || (on_host && !listed(HARMLESS))))
}

/// The variable name at the start of the text.
pub(super) fn name_at(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    if text.starts_with(|c: char| c.is_ascii_digit()) { "" } else { &text[..end] }
}

/// Arithmetic evaluates a variable's value as an expression, and a subscript in that can run commands. So it is
/// understood only over variables to which the line assigns nothing but numbers.
#[derive(Default)]
pub(super) struct Variables {
    pub assigned: BTreeSet<String>,
    hold_text: BTreeSet<String>,
    evaluated: BTreeSet<String>,
    evaluates_unknown_text: bool,
}

impl Variables {
    pub fn assign(&mut self, name: &str, value: Option<&str>) {
        let is_number = |value: &str| {
            let is_one_expression = value.starts_with("$((")
                && value.ends_with("))")
                && value.matches("))").count() == 1;
            is_one_expression
                || value == "$?"
                || value.chars().all(|c| c.is_ascii_digit() || "-{}.".contains(c))
        };
        self.assigned.insert(name.to_owned());
        if !value.is_some_and(is_number) {
            self.hold_text.insert(name.to_owned());
        }
    }

    pub fn evaluate(&mut self, expression: &str) {
        let is_unnamed = |after: &str| {
            after
                .trim_start_matches('{')
                .starts_with(|c: char| c.is_ascii_digit() || "(@*'!".contains(c))
        };
        // Two pieces side by side can spell a name that the text does not show.
        let splices = expression.match_indices('$').any(|(at, _)| {
            expression[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || "_}".contains(c))
        });
        self.evaluates_unknown_text |=
            splices || expression.contains('`') || expression.split('$').skip(1).any(is_unnamed);
        let words = expression.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for name in words.map(name_at).filter(|name| !name.is_empty()) {
            self.evaluated.insert(name.to_owned());
            if expression.contains('=') || expression.contains("++") || expression.contains("--") {
                self.assigned.insert(name.to_owned());
            }
        }
    }

    /// Takes note of the inside of `${…}`. `None` if it may run code or is not known syntax.
    pub fn expand(&mut self, text: &str) -> Option<()> {
        let lists_keys = text.ends_with("[@]")
            && text.strip_prefix('!').is_some_and(|rest| name_at(rest).len() + 3 == rest.len());
        let text = text.strip_prefix('#').filter(|rest| !rest.is_empty()).unwrap_or(text);
        let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
        let special = usize::from(text.starts_with(['@', '*', '#', '?', '-', '$']));
        let (name, mut rest) = text.split_at(name_at(text).len().max(digits).max(special));
        if name.is_empty() {
            return (lists_keys || text == "!").then_some(());
        }
        if let Some(subscripted) = rest.strip_prefix('[') {
            let (subscript, after) = subscripted
                .split_once(']')
                .filter(|(subscript, _)| !subscript.contains(['[', '"', '\'', '\\']))?;
            self.evaluate(subscript);
            rest = after;
        }
        match rest.strip_prefix(':') {
            _ if rest == "@P" => return None,
            _ if rest.starts_with('=') || rest.starts_with(":=") => self.assign(name, None),
            Some(range) if !range.starts_with(['-', '+', '?']) => self.evaluate(range),
            _ => {}
        }
        Some(())
    }

    pub fn arithmetic_may_run_code(&self) -> bool {
        let set_by_bash = |name: &str| {
            name.starts_with("BASH")
                || ["_", "REPLY", "MAPFILE", "OPTARG", "PWD", "OLDPWD", "FUNCNAME", "DIRSTACK"]
                    .contains(&name)
        };
        self.evaluates_unknown_text
            || self.evaluated.iter().any(|name| self.hold_text.contains(name) || set_by_bash(name))
    }
}

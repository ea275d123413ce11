//! Lines are analysed as bash reads them. This finds those in which zsh could run or write something else.

use super::Part;
use byleave_core::text::base_name;

/// Expansions that can run code or make a glob, and redirections whose target bash takes for an argument.
const OWN_SYNTAX: &[&str] = &[
    "${(", "${~", "$~", "${=", "$=", "${^", "$^", "${+", "$+", "::=", ">!", ">&!", ">&|", ">>|",
    "&!",
];

/// Variables by which zsh, but not bash, finds or starts programs.
const STEERING: &[&str] = &[
    "path",
    "fpath",
    "cdpath",
    "module_path",
    "commands",
    "functions",
    "aliases",
    "options",
    "NULLCMD",
    "READNULLCMD",
    "STTY",
];

/// Builtins that read an argument as arithmetic, in which a subscript can run a command.
const CALCULATING: &[&str] =
    &["printf", "print", "read", "exit", "return", "shift", "break", "continue"];

/// Whether an expansion is followed by a subscript, as in `$list[1]`.
fn has_subscript(line: &str) -> bool {
    line.split('$').skip(1).any(|rest| {
        let is_in_name = |c: char| c.is_alphanumeric() || "_{#@*".contains(c);
        rest.trim_start_matches(is_in_name).starts_with('[')
    })
}

fn is_read_differently(part: &Part) -> bool {
    // A glob's qualifier can hold code, and `=name` is the path of a program.
    let is_special = |argument: &super::Argument| {
        let text = argument.text();
        let is_qualified = !argument.word.is_literal()
            && text.matches('(').count() > text.matches("$(").count()
            && !text.starts_with("$(");
        is_qualified
            || text.strip_prefix('=').is_some_and(|name| name.starts_with(char::is_alphabetic))
    };
    match part {
        Part::Assignment { name } => STEERING.contains(&name.as_str()),
        Part::Redirect { target, .. } => is_special(target),
        Part::Command { arguments, .. } => {
            let calculates = CALCULATING.contains(&base_name(arguments[0].text()))
                && arguments.iter().any(|argument| {
                    !argument.word.is_literal() || argument.text().contains(['$', '`'])
                });
            calculates || arguments.iter().any(is_special)
        }
        Part::Opaque { .. } => false,
    }
}

/// Erring towards yes only means that no rule allows the line.
pub(super) fn may_differ(line: &str, parts: &[Part]) -> bool {
    let joined = line.replace("\\\n", "");
    OWN_SYNTAX.iter().any(|syntax| joined.contains(syntax))
        || has_subscript(&joined)
        || parts.iter().any(is_read_differently)
}

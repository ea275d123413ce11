//! Finds every simple command and redirection in a bash line, or says that it could not.
//!
//! `lift` takes the expansions and here-documents out, `parse` gives what remains to brush-parser within limits,
//! `walk` visits the tree, and `program` and `runner` look through the programs that start others.
#![forbid(unsafe_code)]

mod lift;
pub mod operands;
mod parse;
mod program;
mod runner;
mod variable;
mod walk;
mod word;
mod zsh;

pub use program::is_starter;
pub use variable::steers;
pub use word::Argument;

use std::path::{Path, PathBuf};

/// Linux passes no longer argument to a shell.
pub const MAX_LINE: usize = 128 * 1024 - 256;

/// Why some code was not understood.
type Unanalysable = &'static str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// `cwd` is a best guess, and `None` after a `cd` to a computed directory.
    Command {
        arguments: Vec<Argument>,
        role: Role,
        fed: bool,
        cwd: Option<PathBuf>,
    },
    Redirect {
        target: Argument,
        writes: bool,
        cwd: Option<PathBuf>,
    },
    Assignment {
        name: String,
    },
    Opaque {
        text: String,
        why: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Needs a rule.
    Program,
    /// Needs no rule: it does nothing, or what it starts is a part of its own.
    Wrapper,
    /// Started by a command that needs a rule itself, so that only deny and ask rules see it.
    Started,
    /// `cd`, with where it leads if that is known.
    Cd(Option<PathBuf>),
}

pub fn analyse_line(line: &str, cwd: &Path, home: &Path) -> Vec<Part> {
    let mut walker = walk::Walker::new(cwd, home);
    walker.line(line);
    walker.finish()
}

/// For a line that zsh will run.
pub fn analyse_zsh_line(line: &str, cwd: &Path, home: &Path) -> Vec<Part> {
    let mut parts = analyse_line(line, cwd, home);
    if zsh::may_differ(line, &parts) {
        let text = byleave_core::text::shorten(line, 300);
        parts.push(Part::Opaque { text, why: "has syntax that zsh reads in its own way".into() });
    }
    parts
}

/// For a program that is started without a shell, but may be one.
pub fn analyse_argv(argv: &[String], cwd: &Path, home: &Path) -> Vec<Part> {
    let mut walker = walk::Walker::new(cwd, home);
    walker.command(&argv.iter().map(Argument::literal).collect::<Vec<_>>());
    walker.finish()
}

/// The words of a line that is one simple command with nothing to expand but `~`.
pub fn plain_words(line: &str, home: &Path) -> Option<Vec<String>> {
    let mut lifts = lift::Lifts::default();
    let tokens = parse::tokens(&lifts.code(line).ok()?).ok()?;
    let words = tokens.iter().map(|token| match token {
        brush_parser::Token::Word(text, _) => Argument::new(text, &lifts, home).value,
        brush_parser::Token::Operator(..) => None,
    });
    words.collect()
}

/// The words of the simple command with which a line ends, less its leading assignments.
pub fn last_command(line: &str) -> Vec<String> {
    let code = lift::Lifts::default().code(line).ok();
    let tokens = code.and_then(|code| parse::tokens(&code).ok()).unwrap_or_default();
    let mut depth = 0;
    // What stands in parentheses, as in `diff <(a; b) c`, is part of its command.
    let separates = |token: &brush_parser::Token| match token {
        brush_parser::Token::Operator(text, _) => {
            depth += i32::from(text == "(") - i32::from(text == ")");
            depth == 0 && !text.contains(['<', '>', ')'])
        }
        brush_parser::Token::Word(..) => false,
    };
    let last =
        tokens.split(separates).filter(|command| !command.is_empty()).last().unwrap_or_default();
    let words = last.iter().map(|token| token.to_str().to_owned());
    words.skip_while(|word| word.contains('=')).collect()
}

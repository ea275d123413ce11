//! `byleave describe`: everything that is generated from the command line's definition.

use byleave_core::{Context, Result};
use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;
use std::path::Path;

const INTRODUCTION: &str = "# Commands

<!-- Generated from the command line's definition by scripts/commands. -->

What `--help` prints for each command. The options of `byleave` itself go with every command.
";

/// A copy without the hidden commands and flags, which completions would offer too, and without what building added.
/// A flag that it has from its parent is left to that one.
fn visible(command: &Command, parent: Option<&Command>) -> Command {
    let is_own = |argument: &&Arg| {
        let is_added = matches!(argument.get_action(), ArgAction::Help | ArgAction::Version);
        let mut parents = parent.into_iter().flat_map(Command::get_arguments);
        let is_inherited =
            argument.is_global_set() && parents.any(|other| other.get_id() == argument.get_id());
        !argument.is_hide_set() && !is_added && !is_inherited
    };
    let is_shown = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    let mut shown = Command::new(command.get_name().to_owned())
        .disable_help_subcommand(true)
        .subcommand_required(command.is_subcommand_required_set())
        .args(command.get_arguments().filter(is_own))
        .subcommands(
            command.get_subcommands().filter(is_shown).map(|it| visible(it, Some(command))),
        );
    if let Some(about) = command.get_about() {
        shown = shown.about(about.clone());
    }
    if let Some(after) = command.get_after_help() {
        shown = shown.after_help(after.clone());
    }
    if let Some(version) = command.get_version() {
        shown = shown.version(version.to_owned());
    }
    shown
}

fn sections(command: &mut Command) -> String {
    let help = command.render_help().to_string();
    let help: String = help.lines().map(|line| format!("{}\n", line.trim_end())).collect();
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let own = format!("\n## {name}\n\n```text\n{help}```\n");
    [own].into_iter().chain(command.get_subcommands_mut().map(sections)).collect()
}

pub fn run(mut whole: Command, directory: &Path) -> Result<()> {
    let mut write = || {
        std::fs::create_dir_all(directory)?;
        whole.build();
        let mut command = visible(&whole, None);
        clap_mangen::generate_to(command.clone(), directory)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut command, "byleave", directory)?;
        }
        let mut command = visible(&whole, None).mut_args(|argument| argument.global(false));
        command.build();
        std::fs::write(
            directory.join("commands.md"),
            INTRODUCTION.to_owned() + &sections(&mut command),
        )
    };
    write().doing(format_args!("write to {}", directory.display()))
}

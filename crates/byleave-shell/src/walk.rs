//! Visits every command that a line can run, whichever branch is taken.

use super::lift::{Lifts, TOO_DEEP};
use super::variable::name_at;
use super::word::{Argument, placeholders};
use super::{MAX_LINE, Part, Role, Unanalysable, parse};
use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound,
    IoFileRedirectKind as Kind, IoFileRedirectTarget as Target,
};
use byleave_core::text::shorten;
use std::path::{Path, PathBuf};

/// How many programs may start one another, substitutions included.
const MAX_LEVELS: usize = 16;

/// What a subshell changes only for itself.
#[derive(Clone)]
pub(super) struct Scope {
    pub cwd: Option<PathBuf>,
    pub fed: bool,
    /// The here-document or here-string on standard input.
    pub input: Option<String>,
    /// Whether a command that needs a rule starts the commands here.
    pub started: bool,
    /// How many project runners stand above the commands here.
    pub runners: usize,
    level: usize,
}

pub(super) struct Walker<'h> {
    pub parts: Vec<Part>,
    pub lifts: Lifts,
    pub scope: Scope,
    pub home: &'h Path,
    spent: usize,
}

impl<'h> Walker<'h> {
    pub fn new(cwd: &Path, home: &'h Path) -> Self {
        let scope = Scope {
            cwd: Some(cwd.to_owned()),
            fed: false,
            input: None,
            started: false,
            runners: 0,
            level: 0,
        };
        Self { parts: Vec::new(), lifts: Lifts::default(), scope, home, spent: 0 }
    }

    pub fn finish(mut self) -> Vec<Part> {
        if self.lifts.variables.arithmetic_may_run_code() {
            self.add_opaque("$((…))", "does arithmetic on text, which can run commands");
        }
        self.parts.extend(
            self.lifts.variables.assigned.into_iter().map(|name| Part::Assignment { name }),
        );
        self.parts
    }

    pub fn add_opaque(&mut self, text: &str, why: Unanalysable) {
        self.parts.push(Part::Opaque { text: shorten(text, 300), why: why.to_owned() });
    }

    /// Runs `visit` as a subshell would.
    pub fn in_subshell(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.scope.clone();
        visit(self);
        self.scope = outer;
    }

    /// As [`Self::in_subshell`], for recursion that the parser's limits do not bound.
    pub fn deeper(&mut self, text: &str, visit: impl FnOnce(&mut Self)) {
        if self.scope.level >= MAX_LEVELS {
            return self.add_opaque(text, TOO_DEEP);
        }
        self.in_subshell(|walker| {
            walker.scope.level += 1;
            visit(walker);
        });
    }

    pub fn line(&mut self, line: &str) {
        let first = self.lifts.all.len();
        let lifted = if line.len() > MAX_LINE {
            Err("is too long to analyse")
        } else {
            self.lifts.code(line)
        };
        let last = self.lifts.all.len();
        match lifted {
            Ok(code) => self.code(&code, line),
            Err(why) => self.give_up(line, why),
        }
        // Wherever an expansion stands, it is judged.
        for index in (first..last).rev() {
            self.visit_lift(index);
        }
    }

    fn code(&mut self, lifted: &str, source: &str) {
        match parse::program(lifted, &mut self.spent) {
            Ok(program) => {
                for list in &program.complete_commands {
                    self.list(list);
                }
            }
            Err(why) => self.give_up(source, why),
        }
    }

    /// Bash runs what comes before an error, so deny rules still get to see whatever looks like a command.
    fn give_up(&mut self, source: &str, why: Unanalysable) {
        const KEYWORDS: &[&str] = &[
            "{", "!", "if", "then", "elif", "else", "while", "until", "do", "sudo", "env", "time",
            "exec", "eval", "command", "xargs", "nohup",
        ];
        self.add_opaque(source, why);
        let mut seen = std::collections::BTreeSet::new();
        let pieces = source.split(['\n', ';', '&', '|', '(', ')', '`']);
        for piece in pieces.filter(|piece| seen.insert(*piece)).take(MAX_LINE / 8) {
            let words = piece
                .split_whitespace()
                .skip_while(|word| KEYWORDS.contains(word) || word.contains('='));
            let arguments: Vec<_> =
                words.map(|word| Argument::literal(word.replace(['\'', '"', '\\'], ""))).collect();
            if !arguments.is_empty() {
                self.parts.push(Part::Command {
                    arguments,
                    role: Role::Started,
                    fed: false,
                    cwd: None,
                });
            }
        }
    }

    fn visit_lift(&mut self, index: usize) {
        let Some(lift) = self.lifts.all.get_mut(index).filter(|lift| !lift.visited) else { return };
        lift.visited = true;
        let lift = lift.clone();
        if let Some(code) = &lift.code {
            self.deeper(&lift.source, |walker| walker.code(code, &lift.source));
        }
        for index in lift.nested.rev() {
            self.visit_lift(index);
        }
    }

    fn word(&mut self, word: &ast::Word) -> Argument {
        for index in placeholders(&word.value) {
            self.visit_lift(index);
        }
        Argument::new(&word.value, &self.lifts, self.home)
    }

    fn list(&mut self, list: &ast::CompoundList) {
        for (_, pipeline) in list.0.iter().flat_map(|item| item.0.iter()) {
            for (position, command) in pipeline.seq.iter().enumerate() {
                if pipeline.seq.len() == 1 {
                    self.any_command(command);
                } else {
                    self.in_subshell(|walker| {
                        walker.scope.fed |= position > 0;
                        walker.any_command(command);
                    });
                }
            }
        }
    }

    fn any_command(&mut self, command: &ast::Command) {
        let (fed, input) = (self.scope.fed, self.scope.input.take());
        let redirects = match command {
            ast::Command::Simple(_) => &None,
            ast::Command::Compound(_, redirects) | ast::Command::ExtendedTest(_, redirects) => {
                redirects
            }
            ast::Command::Function(function) => &function.body.1,
        };
        if let Some(redirects) = redirects {
            for redirect in &redirects.0 {
                self.redirect(redirect);
            }
        }
        match command {
            ast::Command::Simple(simple) => self.simple(simple),
            ast::Command::Compound(compound, _) => self.compound(compound),
            ast::Command::Function(function) => {
                self.in_subshell(|walker| walker.compound(&function.body.0))
            }
            ast::Command::ExtendedTest(test, _) => self.test(&test.expr),
        }
        self.scope.fed = fed;
        self.scope.input = input;
    }

    fn compound(&mut self, compound: &Compound) {
        match compound {
            // What the lifter did not take for arithmetic is subshells to bash, although the parser calls it so.
            Compound::Arithmetic(command) if !is_one_placeholder(&command.expr.value) => {
                self.give_up(&command.expr.value, "mixes subshells and arithmetic")
            }
            Compound::Arithmetic(_) => {}
            Compound::ArithmeticForClause(clause) => self.list(&clause.body.list),
            Compound::BraceGroup(group) => self.list(&group.list),
            Compound::Subshell(subshell) => self.in_subshell(|walker| walker.list(&subshell.list)),
            Compound::ForClause(clause) => {
                if clause.values.is_none() {
                    self.lifts.variables.assign(&clause.variable_name, None);
                }
                for value in clause.values.iter().flatten() {
                    let value = self.word(value);
                    self.lifts.variables.assign(&clause.variable_name, Some(value.text()));
                }
                self.list(&clause.body.list);
            }
            Compound::CaseClause(clause) => {
                for list in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    self.list(list);
                }
            }
            Compound::IfClause(clause) => {
                self.list(&clause.condition);
                self.list(&clause.then);
                for other in clause.elses.iter().flatten() {
                    if let Some(condition) = &other.condition {
                        self.list(condition);
                    }
                    self.list(&other.body);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
            Compound::Coprocess(coprocess) => {
                self.add_opaque("coproc", "starts a coprocess");
                self.deeper("coproc", |walker| walker.any_command(&coprocess.body));
            }
        }
    }

    fn test(&mut self, whole: &ast::ExtendedTestExpr) {
        use ast::ExtendedTestExpr as Test;
        let mut tests = vec![whole];
        while let Some(test) = tests.pop() {
            let (operator, operands) = match test {
                Test::And(left, right) | Test::Or(left, right) => {
                    tests.extend([&**left, &**right]);
                    continue;
                }
                Test::Not(inner) | Test::Parenthesized(inner) => {
                    tests.push(inner);
                    continue;
                }
                Test::UnaryTest(operator, word) => (operator.to_string(), vec![word]),
                Test::BinaryTest(operator, left, right) => {
                    (operator.to_string(), vec![left, right])
                }
            };
            for operand in operands {
                let argument = self.word(operand);
                if ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v", "-R"]
                    .contains(&operator.as_str())
                {
                    self.lifts.variables.evaluate(argument.text());
                }
                if operand.value.contains("<(") || operand.value.contains(">(") {
                    self.add_opaque(argument.text(), "may start a process inside a test");
                }
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) {
        let mut arguments = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, word) => {
                    self.assignment(assignment, word);
                }
                other => arguments.extend(self.item(other)),
            }
        }
        arguments.extend(simple.word_or_name.iter().map(|word| self.word(word)));
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            arguments.extend(self.item(item));
        }
        self.check_named_descriptors(simple);
        self.command(&arguments);
    }

    /// In `{PATH}>file` the parser sees an argument, but the shell assigns a descriptor's number to the variable.
    fn check_named_descriptors(&mut self, simple: &ast::SimpleCommand) {
        let mut previous = simple.word_or_name.as_ref();
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            if let (Some(word), Item::IoRedirect(_)) = (previous, item)
                && let Some(inner) = word.value.strip_prefix('{')
                && let name = name_at(inner)
                && !name.is_empty()
                && inner[name.len()..].starts_with(['}', '['])
            {
                self.add_opaque(&word.value, "assigns to a variable by a redirection");
            }
            previous = match item {
                Item::Word(word) => Some(word),
                _ => None,
            };
        }
    }

    fn item(&mut self, item: &Item) -> Option<Argument> {
        match item {
            Item::IoRedirect(redirect) => {
                self.redirect(redirect);
                None
            }
            Item::AssignmentWord(assignment, word)
                if matches!(assignment.value, ast::AssignmentValue::Array(_)) =>
            {
                Some(self.assignment(assignment, word))
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(self.word(word)),
            Item::ProcessSubstitution(_, subshell) => {
                self.substituted_process(subshell);
                Some(Argument::computed("<(…)"))
            }
        }
    }

    fn substituted_process(&mut self, subshell: &ast::SubshellCommand) {
        self.in_subshell(|walker| {
            walker.scope.fed = true;
            walker.list(&subshell.list);
        });
    }

    fn assignment(&mut self, assignment: &ast::Assignment, word: &ast::Word) -> Argument {
        let argument = self.word(word);
        self.assign(argument.text());
        if let ast::AssignmentValue::Array(elements) = &assignment.value
            && elements.iter().any(|(key, _)| key.is_some())
        {
            self.lifts.variables.evaluate(argument.text());
        }
        argument
    }

    /// Takes note of `NAME`, `NAME=value` or `NAME[subscript]=value`.
    pub fn assign(&mut self, text: &str) {
        let name = name_at(text);
        let rest = &text[name.len()..];
        let hides_substitution = rest
            .split_once('[')
            .is_some_and(|(_, after)| after.contains("$(") || after.contains('`'));
        if name.is_empty()
            || hides_substitution
            || !(rest.is_empty() || rest.starts_with(['=', '+', '[']))
        {
            self.add_opaque(text, "assigns in a way that can run commands");
        } else if rest.starts_with('[') {
            self.lifts
                .variables
                .evaluate(rest.rsplit_once(']').map_or(rest, |(subscript, _)| subscript));
        }
        self.lifts.variables.assign(name, rest.strip_prefix('='));
    }

    fn redirect(&mut self, redirect: &ast::IoRedirect) {
        let (word, writes) = match redirect {
            ast::IoRedirect::File(_, _, Target::Fd(_)) => return,
            ast::IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                self.scope.fed = true;
                return self.substituted_process(subshell);
            }
            ast::IoRedirect::File(_, _, Target::Duplicate(word))
                if word.value.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                return;
            }
            ast::IoRedirect::File(_, _, Target::Duplicate(word)) => {
                // Bash expands the target of `>&` twice.
                let target = self.word(word);
                if target.value.is_none() || target.text().contains(['$', '`', '(']) {
                    self.add_opaque(target.text(), "redirects to a name that is expanded twice");
                }
                (word, true)
            }
            ast::IoRedirect::File(_, kind, Target::Filename(word)) => {
                (word, !matches!(kind, Kind::Read))
            }
            ast::IoRedirect::OutputAndError(word, _) => (word, true),
            ast::IoRedirect::HereString(_, word) => {
                let argument = self.word(word);
                let is_document = placeholders(&word.value)
                    .any(|index| self.lifts.all.get(index).is_some_and(|lift| lift.is_document));
                self.scope.fed = true;
                self.scope.input =
                    Some(argument.word.text).filter(|_| is_document || argument.value.is_some());
                return;
            }
            ast::IoRedirect::HereDocument(..) => {
                return self.add_opaque("<<", "has a here-document in an unusual place");
            }
        };
        let target = self.word(word);
        self.scope.fed |= !writes && target.text() != "/dev/null";
        self.parts.push(Part::Redirect { target, writes, cwd: self.scope.cwd.clone() });
    }
}

fn is_one_placeholder(text: &str) -> bool {
    text.trim()
        .strip_prefix("${_")
        .and_then(|rest| rest.strip_suffix('}'))
        .is_some_and(|index| index.parse::<usize>().is_ok())
}

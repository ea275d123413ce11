//! Replaces each expansion and here-document with a placeholder, `${_N}`.
//!
//! These are what make bash's grammar recursive inside words, where brush-parser can overflow its stack, stall, or
//! end a construct elsewhere than bash does. Wherever bash's reading depends on context, this refuses to guess.

use super::Unanalysable;
use super::variable::{Variables, name_at};
use std::ops::Range;

pub(super) const MAX_DEPTH: usize = 8;
pub(super) const TOO_DEEP: Unanalysable = "is nested too deeply to analyse";
const UNCLOSED: Unanalysable = "has a quote or bracket that is never closed";
const AMBIGUOUS: Unanalysable = "uses shell syntax that byleave does not analyse";

#[derive(Clone, Debug, Default)]
pub(super) struct Lift {
    /// The text as it was written. For a here-document, that is the body.
    pub source: String,
    /// The lifted commands of a substitution.
    pub code: Option<String>,
    /// The lifts inside this one.
    pub nested: Range<usize>,
    pub is_document: bool,
    pub visited: bool,
}

#[derive(Default)]
pub(super) struct Lifts {
    pub all: Vec<Lift>,
    pub variables: Variables,
}

impl Lifts {
    pub fn code(&mut self, text: &str) -> Result<String, Unanalysable> {
        if text.contains('\0') {
            return Err("has a NUL character in it");
        }
        Scanner { rest: text, lifts: self, depth: 0 }.code(Until::EndOfText)
    }
}

struct Scanner<'t, 'l> {
    rest: &'t str,
    lifts: &'l mut Lifts,
    depth: usize,
}

/// Where a list of commands ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    EndOfText,
    /// The `)` that closes a substitution or a subshell.
    Parenthesis,
}

/// Whether an expansion stands where double quotes' rules apply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Bare,
    Quoted,
}

struct Document {
    lift: usize,
    delimiter: String,
    expands: bool,
    strips_tabs: bool,
}

fn ends_word(c: char) -> bool {
    " \t\n;&|()<>".contains(c)
}

impl<'t> Scanner<'t, '_> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next()?;
        self.rest = chars.as_str();
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Result<&'t str, Unanalysable> {
        let (inside, rest) = self.rest.split_once(end).ok_or(UNCLOSED)?;
        self.rest = rest;
        Ok(inside)
    }

    fn since(&self, start: &'t str) -> &'t str {
        &start[..start.len() - self.rest.len()]
    }

    fn within<'s>(&'s mut self, text: &'s str) -> Scanner<'s, 's> {
        Scanner { rest: text, lifts: self.lifts, depth: self.depth }
    }

    /// Lifts a list of commands.
    fn code(&mut self, until: Until) -> Result<String, Unanalysable> {
        let substituted = until == Until::Parenthesis;
        let mut out = String::new();
        let mut documents: Vec<Document> = Vec::new();
        let mut parens = 0_usize;
        let mut word_start = 0;
        let mut in_array = false;
        let mut saw_test = false;
        loop {
            let start = self.rest;
            let Some(c) = self.next() else {
                return if substituted { Err(UNCLOSED) } else { Ok(out) };
            };
            let at_word_start = word_start == out.len();
            let before = out.chars().next_back().unwrap_or(' ');
            // A pattern in `[[ … ]]` makes plain text of what is an operator elsewhere.
            let maybe_pattern = saw_test && (parens > 0 || before == '|');
            match c {
                '\\' if self.eat("\n") => {
                    if "<>(".contains(before) {
                        return Err(AMBIGUOUS);
                    }
                    continue;
                }
                '\\' => out.extend([c, self.next().unwrap_or(c)]),
                '\'' => out += &format!("'{}'", self.until('\'')?),
                '"' => self.double_quoted(&mut out)?,
                '$' | '`' => self.expansion(start, Quoting::Bare, &mut out)?,
                '#' if at_word_start => {
                    if before == ')' || maybe_pattern {
                        return Err(AMBIGUOUS);
                    }
                    self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
                    continue;
                }
                '[' => {
                    saw_test |= before == '[';
                    let word = &out[word_start..];
                    // Bash reads a subscript to its `]`, whatever is in it.
                    if (in_array && at_word_start) || (!at_word_start && name_at(word) == word) {
                        let end = self.rest.find(|c: char| ends_word(c) || "[]'\"\\`{".contains(c));
                        if end.is_none_or(|end| !self.rest[end..].starts_with(']')) {
                            return Err(AMBIGUOUS);
                        }
                    }
                    out.push(c);
                }
                '(' if !"<>=".contains(before) && self.eat("(") => {
                    let start = self.rest;
                    out += "((";
                    self.lift(start, &mut out, |scanner| scanner.arithmetic().map(|()| None))?;
                    out += if self.since(start).contains(';') { " ; ; ))" } else { "))" };
                }
                '(' => {
                    in_array |= before == '=';
                    parens += 1;
                    out.push(c);
                }
                ')' if substituted && parens == 0 => {
                    return if documents.is_empty() { Ok(out) } else { Err(AMBIGUOUS) };
                }
                // If text follows an array at once, bash reads the parentheses as part of a longer word.
                ')' if in_array && self.rest.starts_with(|c| !ends_word(c)) => {
                    return Err(AMBIGUOUS);
                }
                ')' => {
                    in_array = false;
                    parens = parens.saturating_sub(1);
                    out.push(c);
                }
                '<' if self.eat("<<") => out += "<<<",
                '<' if self.eat("<") => {
                    if maybe_pattern || in_array {
                        return Err(AMBIGUOUS);
                    }
                    let document = self.announce_document()?;
                    out += &format!("<<<${{_{}}}", document.lift);
                    documents.push(document);
                }
                '\n' => {
                    out.push(c);
                    let around = if parens > 0 { Until::Parenthesis } else { until };
                    for document in documents.drain(..) {
                        self.document(&document, around)?;
                    }
                }
                _ => out.push(c),
            }
            if ends_word(c) {
                word_start = out.len();
            }
            let opens_code = c == '(' && "<>=".contains(before);
            if !documents.is_empty() && (opens_code || self.since(start).contains('\n')) {
                return Err(AMBIGUOUS);
            }
        }
    }

    fn double_quoted(&mut self, out: &mut String) -> Result<(), Unanalysable> {
        out.push('"');
        loop {
            let start = self.rest;
            match self.next().ok_or(UNCLOSED)? {
                '\\' if self.eat("\n") => {}
                '\\' => out.extend(['\\', self.next().ok_or(UNCLOSED)?]),
                '$' | '`' => self.expansion(start, Quoting::Quoted, out)?,
                '"' => break,
                c => out.push(c),
            }
        }
        out.push('"');
        Ok(())
    }

    /// Scans one construct, and writes its placeholder.
    fn lift(
        &mut self,
        start: &'t str,
        out: &mut String,
        scan: impl FnOnce(&mut Self) -> Result<Option<String>, Unanalysable>,
    ) -> Result<(), Unanalysable> {
        if self.depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let first = self.lifts.all.len();
        self.depth += 1;
        let code = scan(self)?;
        self.depth -= 1;
        let index = self.lifts.all.len();
        let source = self.since(start).to_owned();
        self.lifts.all.push(Lift { source, code, nested: first..index, ..Lift::default() });
        *out += &format!("${{_{index}}}");
        Ok(())
    }

    /// What follows the `$` or backquote at `start`.
    fn expansion(
        &mut self,
        start: &'t str,
        quoting: Quoting,
        out: &mut String,
    ) -> Result<(), Unanalysable> {
        if start.starts_with('`') {
            return self.lift(start, out, |scanner| scanner.backquoted(quoting).map(Some));
        }
        let name = name_at(self.rest);
        if self.eat("((") {
            self.lift(start, out, |scanner| scanner.arithmetic().map(|()| None))
        } else if self.eat("(") {
            self.lift(start, out, |scanner| scanner.code(Until::Parenthesis).map(Some))
        } else if self.eat("{") {
            self.lift(start, out, |scanner| scanner.parameter().map(|()| None))
        } else if quoting == Quoting::Bare && self.eat("'") {
            self.lift(start, out, |scanner| {
                loop {
                    match scanner.next().ok_or(UNCLOSED)? {
                        '\\' => {
                            scanner.next();
                        }
                        '\'' => return Ok(None),
                        _ => {}
                    }
                }
            })
        } else if !name.is_empty()
            || self.rest.starts_with(|c: char| c.is_ascii_digit() || "@*#?-$!".contains(c))
        {
            self.rest = &self.rest[name.len().max(1)..];
            // Where `$$(` begins a substitution differs between bash's parser and its expander.
            if self.rest.starts_with("\\\n")
                || (start.starts_with("$$") && self.rest.starts_with(['(', '{', '[', '\'']))
            {
                return Err(AMBIGUOUS);
            }
            self.lift(start, out, |_| Ok(None))
        } else if self.rest.starts_with('[')
            || self.rest.starts_with("\\\n")
            || (quoting == Quoting::Bare && self.rest.starts_with('"'))
        {
            Err(AMBIGUOUS)
        } else {
            *out += "\\$";
            Ok(())
        }
    }

    fn backquoted(&mut self, quoting: Quoting) -> Result<String, Unanalysable> {
        let mut text = String::new();
        loop {
            match self.next().ok_or(UNCLOSED)? {
                '`' => return self.within(&text).code(Until::EndOfText),
                '\\' => match self.next().ok_or(UNCLOSED)? {
                    c @ ('$' | '`' | '\\') => text.push(c),
                    '\n' => {}
                    '"' if quoting == Quoting::Quoted => return Err(AMBIGUOUS),
                    c => text.extend(['\\', c]),
                },
                c => text.push(c),
            }
        }
    }

    fn arithmetic(&mut self) -> Result<(), Unanalysable> {
        let (whole, mut parens) = (self.rest, 0_usize);
        loop {
            let start = self.rest;
            match self.next().ok_or(UNCLOSED)? {
                '$' | '`' => self.expansion(start, Quoting::Quoted, &mut String::new())?,
                '(' => parens += 1,
                ')' if parens > 0 => parens -= 1,
                ')' if self.eat(")") => break,
                ')' | '\'' | '"' | '\\' => return Err(AMBIGUOUS),
                _ => {}
            }
        }
        // `((` opens two subshells where a command cannot start, so only what is harmless either way may be skipped.
        let text = self.since(whole);
        if text.contains('\n') || text.contains(" #") {
            return Err(AMBIGUOUS);
        }
        self.lifts.variables.evaluate(text);
        Ok(())
    }

    fn parameter(&mut self) -> Result<(), Unanalysable> {
        let whole = self.rest;
        loop {
            let start = self.rest;
            match self.next().ok_or(UNCLOSED)? {
                '}' => break,
                '\\' if self.next() == Some('\n') => return Err(AMBIGUOUS),
                '"' => self.double_quoted(&mut String::new())?,
                // Whether single quotes protect depends on the operator and on the quotes around the expansion.
                '\'' if self.until('\'')?.contains(['$', '`', '"', '}', '\\', '(']) => {
                    return Err(AMBIGUOUS);
                }
                '$' if self.rest.starts_with('\'') => return Err(AMBIGUOUS),
                '$' | '`' => self.expansion(start, Quoting::Quoted, &mut String::new())?,
                '<' | '>' if self.rest.starts_with('(') => return Err(AMBIGUOUS),
                _ => {}
            }
        }
        let text = self.since(whole);
        self.lifts.variables.expand(&text[..text.len() - 1]).ok_or(AMBIGUOUS)
    }

    fn announce_document(&mut self) -> Result<Document, Unanalysable> {
        let strips_tabs = self.eat("-");
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        let (mut delimiter, mut expands) = (String::new(), true);
        while self.rest.starts_with(|c| !ends_word(c)) {
            match self.next().ok_or(UNCLOSED)? {
                c @ ('\'' | '"') => {
                    delimiter += self.until(c)?;
                    expands = false;
                }
                '\\' => {
                    delimiter.extend(self.next());
                    expands = false;
                }
                c => delimiter.push(c),
            }
        }
        if delimiter.is_empty()
            || delimiter.starts_with(['#', '\t'])
            || delimiter.contains(['$', '`', '\\', '\n'])
            || self.rest.starts_with("<(")
            || self.rest.starts_with(">(")
        {
            return Err(AMBIGUOUS);
        }
        self.lifts.all.push(Lift { is_document: true, ..Lift::default() });
        Ok(Document { lift: self.lifts.all.len() - 1, delimiter, expands, strips_tabs })
    }

    /// `around` says where the commands end in which the document stands.
    fn document(&mut self, document: &Document, around: Until) -> Result<(), Unanalysable> {
        let mut body = String::new();
        while !self.rest.is_empty() {
            let mut line = String::new();
            while let Some(c) = self.next().filter(|c| *c != '\n') {
                match c {
                    '\\' if document.expands && self.eat("\n") => {}
                    '\\' if document.expands => line.extend([c].into_iter().chain(self.next())),
                    _ => line.push(c),
                }
            }
            let line = if document.strips_tabs { line.trim_start_matches('\t') } else { &line };
            match line.strip_prefix(&document.delimiter) {
                Some("") => break,
                // In a substitution, bash also ends the document at `EOF)`.
                Some(rest) if around == Until::Parenthesis && rest.contains(')') => {
                    return Err(AMBIGUOUS);
                }
                _ => body.extend([line, "\n"]),
            }
        }
        let first = self.lifts.all.len();
        let mut scanner = self.within(if document.expands { &body } else { "" });
        loop {
            let start = scanner.rest;
            match scanner.next() {
                Some('\\') => {
                    scanner.next();
                }
                Some('$' | '`') => scanner.expansion(start, Quoting::Quoted, &mut String::new())?,
                Some(_) => {}
                None => break,
            }
        }
        let nested = first..self.lifts.all.len();
        self.lifts.all[document.lift] =
            Lift { source: body, nested, is_document: true, ..Lift::default() };
        Ok(())
    }
}

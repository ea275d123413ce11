//! Calls brush-parser, but only on input that it is known to finish quickly and within its stack.

use super::Unanalysable;
use super::lift::{MAX_DEPTH, TOO_DEEP};
use brush_parser::{ParserOptions, Token, TokenizerOptions, ast};

const INVALID: Unanalysable = "is not valid bash, as far as byleave can tell";
/// The parser backtracks, so each level of nesting can multiply the work on a token.
const MAX_COST: usize = 600_000;
/// Each `!` and `elif` may be a level of recursion.
const MAX_CHAINED: usize = 200;

pub(super) fn tokens(lifted: &str) -> Result<Vec<Token>, Unanalysable> {
    let options =
        TokenizerOptions { enable_extended_globbing: false, posix_mode: false, sh_mode: false };
    std::panic::catch_unwind(|| brush_parser::uncached_tokenize_str(lifted, &options).ok())
        .ok()
        .flatten()
        .ok_or(INVALID)
}

/// `spent` is the cost of the line so far.
pub(super) fn program(lifted: &str, spent: &mut usize) -> Result<ast::Program, Unanalysable> {
    let tokens = tokens(lifted)?;
    check_cost(&tokens, spent)?;
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    std::panic::catch_unwind(|| brush_parser::parse_tokens(&tokens, &options).ok())
        .ok()
        .flatten()
        .ok_or(INVALID)
}

/// Overestimates nesting: a word opens wherever it might, and closes only where it must.
fn check_cost(tokens: &[Token], spent: &mut usize) -> Result<(), Unanalysable> {
    const LEADS_COMMAND: &[&str] = &[
        "!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "coproc", "in",
        "]]",
    ];
    let mut open: Vec<&str> = Vec::new();
    let mut may_open = true;
    let mut may_close = false;
    let mut chained = 0;
    let (mut before, mut adjacent_to) = ("", None);
    for token in tokens {
        let text = token.to_str();
        let is_operator = matches!(token, Token::Operator(..));
        let closes = open.last() == Some(&text) && (is_operator || may_close || text == "]]");
        match text {
            _ if closes => {
                open.pop();
            }
            "(" => open.push(")"),
            "{" => open.push("}"),
            "[[" if may_open => open.push("]]"),
            "if" if may_open => open.push("fi"),
            "case" if may_open => open.push("esac"),
            "for" | "while" | "until" if may_open => open.push("done"),
            "!" | "coproc" | "function" => chained += 1,
            _ => {}
        }
        // The parser panics on a descriptor number that overflows.
        let is_long_number = is_operator
            && text.starts_with(['<', '>'])
            && !before.is_empty()
            && before.bytes().all(|byte| byte.is_ascii_digit())
            && before.parse::<i32>().is_err()
            && adjacent_to == Some(token.location().start.index);
        adjacent_to = Some(token.location().end.index);
        let brackets = text.matches('[').count().min(64);
        *spent += (1 + text.len() / 64)
            << (open.len() * 3 / 2
                + if text.starts_with(['\'', '"']) { 0 } else { brackets.min(20) / 2 });
        if is_long_number {
            return Err(INVALID);
        }
        if open.len() > MAX_DEPTH || chained > MAX_CHAINED || *spent > MAX_COST {
            return Err(TOO_DEEP);
        }
        may_open = is_operator
            || closes
            || LEADS_COMMAND.contains(&text)
            || ["function", "coproc", "time"].contains(&before);
        may_close = closes || (is_operator && [";", "\n", "&", ";;", ";&", ";;&"].contains(&text));
        before = text;
    }
    Ok(())
}

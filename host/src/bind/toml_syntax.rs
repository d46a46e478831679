//! Syntax errors of TOML, at the line where they can be mended.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::Error;

/// The parser's own message quotes the line, however long.
const MAX_QUOTING_BYTES: usize = 1000;

pub(super) fn explain(text: &str, error: &toml::de::Error) -> Error {
    let line_at = |at: usize| text.as_bytes()[..at.min(text.len())].split(|&byte| byte == b'\n').count();
    let noticed = error.span().map_or(0, |span| span.start);
    let quoting = error.to_string();
    let cause = match unclosed_bracket(text) {
        // The parser notices only where the list can go on no longer.
        Some(at) if line_at(at) < line_at(noticed) => {
            format!("line {}: this `{}` is never closed", line_at(at), &text[at..=at])
        }
        _ if quoting.len() < MAX_QUOTING_BYTES => quoting,
        _ => format!("line {}: {}", line_at(noticed), error.message()),
    };
    Error::usage(format!("not valid TOML: {}", cause.trim()))
}

/// Where the innermost bracket or brace opens that has no partner.
fn unclosed_bracket(text: &str) -> Option<usize> {
    let mut open = Vec::new();
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::LeftSquareBracket => open.push((TokenKind::RightSquareBracket, token.span().start())),
            TokenKind::LeftCurlyBracket => open.push((TokenKind::RightCurlyBracket, token.span().start())),
            closing @ (TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket) => match open.pop() {
                Some((awaited, at)) if awaited != closing => return Some(at),
                _ => {}
            },
            _ => {}
        }
    }
    open.pop().map(|(_, at)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unclosed_bracket_is_reported_where_it_opens() {
        for (text, expected) in [
            ("[fields.a]\noffsets = [0, 1\n\n[fields.b]\nwidth = 2\n", "line 2: this `[` is never closed"),
            ("a = 1 # [\nb = \"[\"\ncrop = { size = [1, 2]\n\n[fields.b]\n", "line 3: this `{` is never closed"),
            ("a = [\n  1,\n  = 2,\n]\n", "at line 3"),
            ("a = = 1\nb = [1\n", "at line 1"),
        ] {
            let message = explain(text, &toml::from_str::<toml::Table>(text).unwrap_err()).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}

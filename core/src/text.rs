//! Users' text, made harmless for a terminal or a line-based report.

use std::borrow::Cow;

/// Spells out the characters that a terminal would obey, or that reorder what it shows.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_with(text, |c| c.escape_default().to_string())
}

pub fn escape_with(text: &str, spell: fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { spell(c) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_obeys_is_escaped() {
        assert_eq!(escape("a b%+=日本\\"), "a b%+=日本\\");
        assert_eq!(escape("\x1b[2J\n\u{9b}\u{202e}é"), r"\u{1b}[2J\n\u{9b}\u{202e}é");
    }
}

//! Makes text from a cluster safe to show.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use clap::ColorChoice;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(crate) const CYAN: Style = AnsiColor::Cyan.on_default();
pub(crate) const MAGENTA: Style = AnsiColor::Magenta.on_default();

/// Whether standard output gets colours.
#[derive(Clone, Copy)]
pub(crate) struct Colours(bool);

impl Colours {
    pub(crate) fn for_stdout(choice: ColorChoice) -> Self {
        if choice != ColorChoice::Auto {
            return Self(choice == ColorChoice::Always);
        }
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|value| value == "dumb");
        Self(!refused && std::io::IsTerminal::is_terminal(&std::io::stdout()))
    }

    /// Escapes `text` and styles it.
    pub(crate) fn with(self, style: Style, text: &str) -> String {
        if self.0 { format!("{style}{}{style:#}", escape(text)) } else { escape(text).into_owned() }
    }
}

/// Whether a terminal would act on the character, or reorder or break the line because of it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells unsafe characters as JSON and YAML strings do, so a line of compact JSON keeps its meaning.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' => escaped.push_str("\\n"),
            c if is_unsafe(c) => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    Cow::Owned(escaped)
}

/// `1 Pop`, `2 Pops`.
pub(crate) fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn c0_c1_and_bidi_controls_are_spelled_out_and_json_keeps_its_meaning() {
        let hostile = "é\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2066}\r\n";
        assert_eq!(escape(hostile), r"é\u001b[2J\u007f\u009b\u202e\u2066\u000d\n");
        let json = serde_json::to_string(hostile).unwrap();
        assert_eq!(serde_json::from_str::<String>(&escape(&json)).unwrap(), hostile);
    }
}

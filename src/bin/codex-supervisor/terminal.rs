//! All printing. An agent's text can hold escape sequences, so nothing goes out unfiltered.

use std::io::{self, Write};

use serde::Serialize;

/// Control characters, and those that reorder or break a line.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        if is_unsafe(character) {
            safe.push_str(&escape(character))
        } else {
            safe.push(character)
        }
        safe
    })
}

/// One line that is safe to show.
pub(crate) fn printable(text: &str) -> String {
    escaped(text, |character| if character == '\t' { "    ".into() } else { character.escape_default().collect() })
}

pub(crate) fn print(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

/// JSON itself escapes only some of them.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let json = escaped(&serde_json::to_string(value)?, |character| format!("\\u{:04x}", u32::from(character)));
    writeln!(io::stdout(), "{json}")
}

/// A line on stderr. If that is closed, there is nobody to tell.
pub(crate) fn tell(line: &str) {
    let _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

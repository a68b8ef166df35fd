//! All printing. An agent's text can hold escape sequences, so nothing goes out unfiltered.

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::sync::LazyLock;

use indicatif::MultiProgress;
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::Serialize;

/// The rows that a run keeps at the bottom of a terminal. They make way for each printed line.
pub(crate) static BOARD: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// This is remembered, because a terminal that has been closed no longer says that it is one.
static STDOUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

const MAX_QUEUED_WARNINGS: usize = 100;

/// Control characters, and those that reorder or break a line.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe.push_str(&escape(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// One line that is safe to show.
pub(crate) fn printable(text: &str) -> String {
    escaped(text, |character| match character {
        '\t' => "    ".to_owned(),
        _ => character.escape_default().collect(),
    })
}

pub(crate) fn print(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

/// JSON itself escapes only some of the unsafe characters, so the rest are escaped here.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let json = escaped(&serde_json::to_string(value)?, |character| {
        format!("\\u{:04x}", u32::from(character))
    });
    clear_board();
    writeln!(io::stdout(), "{json}")
}

/// A line on stderr. If that is closed, there is nobody to tell.
pub(crate) fn tell(line: &str) {
    clear_board();
    let _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

/// The next redraw brings the board back. `MultiProgress::suspend` would do both, but it panics
/// once the terminal has been closed.
fn clear_board() {
    let _ = BOARD.clear();
}

/// To be called first. It collects the library's warnings from then on.
pub(crate) fn set_up() {
    LazyLock::force(&STDOUT_IS_TERMINAL);
    tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .with_writer(|| WarningWriter)
        .init();
}

pub(crate) fn tell_warnings() {
    let warnings = mem::take(&mut *WARNINGS.lock());
    for warning in warnings {
        tell(&format!("warning: {}", warning.trim()));
    }
}

/// Each write is one whole warning. It is only queued, because stderr can block, and the library's
/// threads must not.
struct WarningWriter;

impl Write for WarningWriter {
    fn write(&mut self, warning: &[u8]) -> io::Result<usize> {
        let mut warnings = WARNINGS.lock();
        if warnings.len() < MAX_QUEUED_WARNINGS {
            warnings.push(String::from_utf8_lossy(warning).into_owned());
        }
        Ok(warning.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether nobody reads stdout any more. A terminal that has been closed gives `EIO`.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    match error
        .downcast_ref::<io::Error>()
        .and_then(Errno::from_io_error)
    {
        Some(Errno::PIPE) => true,
        Some(Errno::IO) => *STDOUT_IS_TERMINAL,
        _ => false,
    }
}

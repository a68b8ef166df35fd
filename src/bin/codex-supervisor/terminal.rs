//! All printing. An agent's text can hold escape sequences, so nothing goes out unfiltered.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, mem};

use console::Term;
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::Serialize;
use tokio::sync::Notify;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::hints::with_flags;

static IS_BOARD_DRAWN: AtomicBool = AtomicBool::new(false);
/// This is remembered, because a terminal that has been closed no longer says that it is one.
static STDOUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
static LOGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
static LOG_IS_QUEUED: Notify = Notify::const_new();
static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";
const CURSOR_RIGHT: &str = "\x1b[C";
const CURSOR_UP: &str = "\x1b[A";

const MAX_QUEUED_WARNINGS: usize = 200;
/// It is lower, so that there is always room for a warning.
const MAX_QUEUED_PROGRESS: usize = 100;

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

pub(crate) fn stdout_is_terminal() -> bool {
    *STDOUT_IS_TERMINAL
}

pub(crate) fn print(line: &str) -> io::Result<()> {
    clear_board();
    write_to_stdout((printable(line) + "\n").as_bytes())
}

/// A terminal gets safe lines. Anything else gets every byte, or the patch would not apply.
pub(crate) fn print_patch(patch: &[u8]) -> io::Result<()> {
    if !*STDOUT_IS_TERMINAL {
        return write_to_stdout(patch);
    }
    String::from_utf8_lossy(patch).lines().try_for_each(print)
}

/// JSON itself escapes only some of the unsafe characters, so the rest are escaped here.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let json = escaped(&serde_json::to_string(value)?, |character| {
        format!("\\u{:04x}", u32::from(character))
    });
    clear_board();
    write_to_stdout((json + "\n").as_bytes())
}

/// A line on stderr. If that is closed, there is nobody to tell.
pub(crate) fn tell(line: &str) {
    clear_board();
    let _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

/// Whether stderr can show lines that are drawn over and over.
pub(crate) fn can_draw_board() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// The columns and rows that a board may fill now.
pub(crate) fn board_size() -> (usize, usize) {
    let (rows, columns) = Term::stderr().size();
    (
        usize::from(columns).saturating_sub(1),
        usize::from(rows).saturating_sub(1),
    )
}

/// Draws lines below what has been printed, in place of those drawn before.
///
/// The cursor is left at their start. A terminal that is resized may wrap them anew, so that their
/// number of rows is no longer known, but all that is below the cursor is still the board.
pub(crate) fn draw_board(lines: &[String]) {
    let (columns, rows) = board_size();
    let fit = |line: &String| console::truncate_str(&printable(line), columns, "…").into_owned();
    let lines: Vec<_> = lines.iter().take(rows).map(fit).collect();
    let body = lines.join(&format!("{CLEAR_REST_OF_LINE}\n"));
    let back = CURSOR_UP.repeat(lines.len().saturating_sub(1));
    IS_BOARD_DRAWN.store(true, Ordering::Relaxed);
    let _ = io::stderr().write_all(format!("\r{body}{CLEAR_REST_OF_SCREEN}\r{back}").as_bytes());
}

/// The board makes way for each printed line, and the next redraw brings it back.
fn clear_board() {
    if IS_BOARD_DRAWN.swap(false, Ordering::Relaxed) {
        // If it were cleared from its very corner, tmux would keep the screen in its history.
        let clear = format!("\r{CLEAR_REST_OF_LINE}{CURSOR_RIGHT}{CLEAR_REST_OF_SCREEN}\r");
        let _ = io::stderr().write_all(clear.as_bytes());
    }
}

/// To be called first. From then on it collects the library's warnings, and its word on set-ups and
/// checks unless the board shows those.
pub(crate) fn set_up() {
    LazyLock::force(&STDOUT_IS_TERMINAL);
    let notes = (|| LogWriter::NOTE)
        .with_filter(|log| log.target().starts_with("codex_supervisor::tasks::list"));
    let writer = (|| LogWriter::WARNING)
        .with_max_level(Level::WARN)
        .or_else(notes.or_else(|| LogWriter::PROGRESS));
    let mut filter = Targets::new()
        .with_default(Level::WARN)
        // Temporal's SDK would tell of every retry. The library tells what matters of them.
        .with_target("temporalio", LevelFilter::OFF)
        .with_target("codex_supervisor::tasks", Level::INFO);
    if can_draw_board() {
        filter = filter.with_target("codex_supervisor::tasks::step", Level::WARN);
    }
    tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(writer)
        .finish()
        .with(filter)
        .init();
}

/// Waits until [`tell_logs`] has something to tell. It is cancel safe.
pub(crate) async fn log_is_queued() {
    LOG_IS_QUEUED.notified().await;
}

pub(crate) fn tell_logs() {
    let lines = mem::take(&mut *LOGS.lock());
    for line in lines {
        tell(&with_flags(&line));
    }
}

/// Each write is one whole line. It is only queued, because stderr can block, and the library's
/// threads must not.
struct LogWriter {
    prefix: &'static str,
    max_queued: usize,
}

impl LogWriter {
    const WARNING: Self = Self {
        prefix: "warning: ",
        max_queued: MAX_QUEUED_WARNINGS,
    };
    const NOTE: Self = Self {
        prefix: "note: ",
        max_queued: MAX_QUEUED_PROGRESS,
    };
    const PROGRESS: Self = Self {
        prefix: "",
        max_queued: MAX_QUEUED_PROGRESS,
    };
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = LOGS.lock();
        if lines.len() < self.max_queued {
            lines.push(format!(
                "{}{}",
                self.prefix,
                String::from_utf8_lossy(line).trim()
            ));
        }
        LOG_IS_QUEUED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a write has shown that nobody reads stdout any more.
pub(crate) fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// All that goes to stdout goes through here. A terminal that has been closed gives `EIO`.
pub(crate) fn write_to_stdout(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).inspect_err(|error| {
        let is_closed = match Errno::from_io_error(error) {
            Some(Errno::PIPE) => true,
            Some(Errno::IO) => *STDOUT_IS_TERMINAL,
            _ => false,
        };
        IS_STDOUT_CLOSED.fetch_or(is_closed, Ordering::Relaxed);
    })
}

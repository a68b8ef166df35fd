//! What the CLI's exit status and stderr say.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::Signal;

use crate::error::{Error, ErrorKind, FailureReason};
use crate::resume::Milestone;
use crate::secrets::{Secrets, shorten};
use crate::shortage::Shortage;
use crate::transport::wording::reason_for_start_up;

/// How much of a message of the CLI's is quoted in an error.
pub(in crate::transport) const MAX_MESSAGE_CHARS: usize = 2000;
const TAIL_BYTES: usize = 16 << 10;

/// The CLI says these on resuming, on forking, and for a thread whose CLI was killed while it wrote
/// the first line of its file.
const NO_SUCH_THREAD: [&str; 3] = ["no rollout found", "Session not found", ".jsonl is empty"];

/// How the CLI, Node.js and the shells say that they could not start. "Too many open files" is not
/// among them, because that limit is each process's own and waiting would not help.
const SHORTAGES: [(&str, Shortage); 10] = [
    ("Resource temporarily unavailable", Shortage::Processes),
    ("thread startup task stopped", Shortage::Processes),
    ("Cannot fork", Shortage::Processes),
    ("EAGAIN", Shortage::Processes),
    ("uv_thread_create", Shortage::Processes),
    ("Cannot allocate memory", Shortage::Memory),
    ("(os error 12)", Shortage::Memory),
    ("memory allocation of", Shortage::Memory),
    ("ENOMEM", Shortage::Memory),
    ("Too many open files in system", Shortage::SystemFiles),
];

/// `None` for a clean exit.
pub(in crate::transport) fn error_for(
    status: &io::Result<ExitStatus>,
    stderr: &str,
    progress: Milestone,
    working_directory: Option<&Path>,
) -> Option<Error> {
    let status = match status {
        Ok(status) if status.success() => return None,
        Ok(status) => status,
        Err(cause) => {
            let message = format!(
                "cannot learn how codex exited ({cause}): \
                 does the host ignore SIGCHLD, or reap every child?"
            );
            return Some(Error::new(ErrorKind::Internal, message));
        }
    };

    let logs = stderr.split("Stack backtrace:").next().unwrap_or_default();
    let has_started = progress != Milestone::NotStarted;
    let mut message = format!("codex ended with {status}");
    if let Some(explanation) = explanation(logs, has_started) {
        message += &format!(": {}", shorten(&explanation, MAX_MESSAGE_CHARS));
    }
    if !has_started && is_thread_lost(logs) {
        return Some(Error::new(ErrorKind::ThreadNotFound, message));
    }

    // For this the CLI says only "No such file or directory". The folder may be made while a turn
    // waits, so it is not checked beforehand.
    if let Some(directory) = working_directory
        && !directory.is_dir()
    {
        message += &format!("; the working directory {directory:?} is not a folder");
    }
    let error = Error::new(ErrorKind::Exit, message);
    if has_started {
        return Some(error);
    }
    Some(
        error
            .with_reason(start_up_reason(logs))
            .with_shortage(shortage(*status, logs)),
    )
}

pub(in crate::transport) fn is_thread_lost(logs: &str) -> bool {
    // An error of the operating system's may pass, but a file that makes no sense stays so.
    let is_damaged = logs
        .lines()
        .any(|line| line.contains("failed to read thread") && !line.contains("os error"));
    is_damaged || NO_SUCH_THREAD.iter().any(|phrase| logs.contains(phrase))
}

/// What to quote from stderr. Once a turn has begun, most of it is not about the exit.
fn explanation(logs: &str, has_started: bool) -> Option<String> {
    if !has_started && let Some(error) = start_up_error(logs) {
        return Some(error);
    }
    let mut lines = logs
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("Reading prompt"));
    let last_error = lines.clone().rfind(|line| begins_an_error(line));
    last_error.or(lines.next_back()).map(str::to_owned)
}

/// A CLI that fails to start prints no events, and explains itself on stderr among its logs. The
/// cause and the place can be on different lines.
fn start_up_error(logs: &str) -> Option<String> {
    let lines = without_routine_lines(logs);
    let whole = lines.join("\n");
    if whole.is_empty() {
        return None;
    }
    if whole.chars().count() <= MAX_MESSAGE_CHARS {
        return Some(whole);
    }
    // The end will be cut off, so whatever a launcher printed first must not crowd out the error.
    let last_error = lines.iter().rposition(|line| begins_an_error(line));
    let first_kept = last_error.unwrap_or(lines.len() - 1);
    Some(lines[first_kept..].join("\n"))
}

fn begins_an_error(line: &str) -> bool {
    line.starts_with("Error") || line.starts_with("error")
}

/// Leaves out what a CLI that starts well prints too.
fn without_routine_lines(logs: &str) -> Vec<&str> {
    let mut kept = Vec::new();
    let mut is_in_warning = false;
    for line in logs.lines().map(str::trim_end) {
        // A warning can go on with a list of remedies.
        is_in_warning = line.starts_with("WARNING: ") || (is_in_warning && line.starts_with("- "));
        let is_routine = is_in_warning
            || line.is_empty()
            || line.starts_with("Reading prompt")
            || is_log_record(line);
        if !is_routine {
            kept.push(line);
        }
    }
    kept
}

/// A record begins with a time and a level, as in `2026-01-31T09:00:00.000000Z ERROR`.
fn is_log_record(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let time = words.next().unwrap_or_default();
    let level = words.next().unwrap_or_default();
    time.starts_with(|c: char| c.is_ascii_digit())
        && time.ends_with('Z')
        && matches!(level, "ERROR" | "WARN" | "INFO" | "DEBUG" | "TRACE")
}

/// The logs may mention any failure in passing, so only the error that stopped the CLI is believed.
fn start_up_reason(logs: &str) -> Option<FailureReason> {
    reason_for_start_up(&start_up_error(logs)?)
}

fn shortage(status: ExitStatus, logs: &str) -> Option<Shortage> {
    if let Some((_, shortage)) = SHORTAGES.iter().find(|(phrase, _)| logs.contains(phrase)) {
        return Some(*shortage);
    }
    // Node.js aborts without a word when it cannot start a thread.
    let has_aborted = status.signal() == Some(Signal::ABORT.as_raw());
    has_aborted.then_some(Shortage::Processes)
}

/// The end of stderr.
#[derive(Default)]
pub(in crate::transport) struct StderrTail(Vec<u8>);

impl StderrTail {
    pub(in crate::transport) fn push(&mut self, chunk: &[u8]) {
        // Twice the tail is kept, so that a key that straddles its start is still whole when it is
        // redacted.
        const KEPT_BYTES: usize = 2 * TAIL_BYTES;
        let chunk = &chunk[chunk.len().saturating_sub(KEPT_BYTES)..];
        let excess = (self.0.len() + chunk.len()).saturating_sub(KEPT_BYTES);
        self.0.drain(..excess);
        self.0.extend_from_slice(chunk);
    }

    pub(in crate::transport) fn text(&self, secrets: &Secrets) -> String {
        let mut text = String::from_utf8_lossy(&self.0).into_owned();
        secrets.redact(&mut text);
        let mut start = text.len().saturating_sub(TAIL_BYTES);
        while !text.is_char_boundary(start) {
            start += 1;
        }
        text.split_off(start)
    }
}

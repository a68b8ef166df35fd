//! How a set-up or a check has ended, and what its output shows.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Signal;

use super::excerpt::{Excerpt, last_bytes};
use super::failure_signs::summary_of;
use crate::process::Captured;
use crate::secrets::Secrets;
use crate::{Error, ErrorKind, FailureReason};

/// How much of an output is kept.
const OUTPUT_BYTES: usize = 8 * 1024;
/// This much more is read, so that a key is still whole when it is redacted.
const MARGIN_BYTES: usize = 8 * 1024;
pub(crate) const READ_BYTES: usize = OUTPUT_BYTES + MARGIN_BYTES;
/// An error quotes a longer output only after a summary of it.
const SHORT_OUTPUT_BYTES: usize = 160;

/// A program does not bring these on itself, as it does the signal of a crash.
const SIGNALS_FROM_OUTSIDE: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM];
/// A shell or a sandbox whose child was ended by a signal exits with this plus the signal's number.
const SIGNAL_BASE: i32 = 128;
/// Cargo and Make have exit codes of their own, and end their last line so if a child was killed.
const LAST_WORDS_ON_KILL: [&str; 6] = [
    "(signal: 9, SIGKILL: kill)",
    "(signal: 15, SIGTERM: termination signal)",
    "] Killed",
    "] Terminated",
    "] Error 137",
    "] Error 143",
];

/// A sandbox without the network refuses these calls.
const SOCKET_WORDS: [&str; 7] = [
    "bind", "connect", "dial ", "listen", "sock", "tcp", "urlopen",
];
const REFUSALS: [&str; 3] = ["operation not permitted", "eperm", "permissiondenied"];
/// The first two are Rust's words for a refused call, and those of Node's test runner for a child that
/// it cannot hear from. The others are of a failed look-up.
const OTHER_SIGNS: [&str; 10] = [
    "os { code: 1, kind: permissiondenied",
    "error: 'test failed'",
    "could not resolve host",
    "couldn't resolve host",
    "eai_again",
    "enotfound",
    "failed to lookup address",
    "network is unreachable",
    "temporary failure in name resolution",
    "unknownhostexception",
];

#[derive(Default)]
pub(crate) struct ScriptEnd {
    pub(crate) exit_code: Option<i32>,
    /// Stdout and stderr together, without any key. Of a long output, it has the end and the lines
    /// that say what failed.
    pub(crate) output: String,
    /// Such as "failed with exit code 1". `None` if it succeeded.
    pub(crate) problem: Option<String>,
    /// A signal that the host did not send has ended it, so it says nothing about the files.
    pub(crate) was_killed: bool,
    pub(crate) has_timed_out: bool,
}

impl ScriptEnd {
    pub(super) fn of(
        captured: &Captured,
        excerpt: &mut Excerpt,
        timeout: Duration,
        secrets: &Secrets,
    ) -> Self {
        let problem = match (captured.status, captured.exit_code()) {
            (_, Some(0)) => None,
            (_, Some(code)) => Some(format!("failed with exit code {code}")),
            (Some(status), None) => Some(format!("was ended by a {status}")),
            (None, None) => Some(format!(
                "did not end within {}",
                humantime::format_duration(timeout)
            )),
        };
        // The script's own stderr goes to its stdout, so this is the sandbox's or the shell's. The
        // CLI's warnings about itself say nothing of the script.
        let lines = captured.stderr.split_inclusive(|&byte| byte == b'\n');
        let errors = lines.filter(|line| !line.starts_with(b"WARNING: "));
        let output: Vec<u8> = errors.flatten().chain(&captured.stdout).copied().collect();
        let mut output = end_of(&output, secrets);
        if problem.is_some() {
            output = excerpt.join_with_end(output, OUTPUT_BYTES);
        }
        Self {
            exit_code: captured.exit_code(),
            // The host gives up its wait before it sends a signal, so it then has no status.
            was_killed: captured.status.is_some_and(|it| shows_kill(it, &output)),
            has_timed_out: captured.status.is_none(),
            output,
            problem,
        }
    }

    /// What went wrong and what the output says, for an error message.
    pub(crate) fn failure_in_words(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        Some(match self.output.trim() {
            "" => problem.clone(),
            output if output.len() <= SHORT_OUTPUT_BYTES || !output.contains('\n') => {
                format!("{problem}: {output}")
            }
            output => format!("{problem}: {}\n{output}", summary_of(output).join("; ")),
        })
    }

    /// For a check that was run again after a kill, and killed again. It fails the task, and no agent hears of it.
    pub(crate) fn error_for_second_kill(self) -> Error {
        let problem = self.problem.unwrap_or_default();
        let message = format!(
            "the check was killed from outside twice, perhaps for want of memory (it {problem}): \
             lower RunOptions::check_jobs, or find what kills it"
        );
        Error::new(ErrorKind::CheckFailed, message).with_reason(Some(FailureReason::Killed))
    }
}

/// With these exit codes, a shell says that it could not execute a command, or not find it.
pub(crate) fn is_no_command(exit_code: Option<i32>) -> bool {
    matches!(exit_code, Some(126 | 127))
}

fn shows_kill(status: ExitStatus, output: &str) -> bool {
    let signal = status
        .signal()
        .or(status.code().map(|code| code - SIGNAL_BASE));
    let is_from_outside = SIGNALS_FROM_OUTSIDE
        .iter()
        .any(|it| Some(it.as_raw()) == signal);
    let tells_of_kill = LAST_WORDS_ON_KILL
        .iter()
        .any(|words| output.trim_end().ends_with(words));
    is_from_outside || (tells_of_kill && !status.success())
}

/// Whether that output is what programs print if they may not use sockets.
pub(crate) fn shows_want_of_network(output: &str) -> bool {
    let output = output.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    // `ModuleNotFoundError` has `enotfound` in it, and `FilePermission` has `eperm`.
    let begins_word =
        |(start, _): (usize, &str)| !output[..start].ends_with(|it: char| it.is_ascii_alphabetic());
    let has_word = |phrases: &[&str]| {
        phrases
            .iter()
            .any(|phrase| output.match_indices(phrase).any(begins_word))
    };
    has_word(&OTHER_SIGNS) || (has_word(&REFUSALS) && has_any(&SOCKET_WORDS))
}

fn end_of(output: &[u8], secrets: &Secrets) -> String {
    let mut text = String::from_utf8_lossy(output).into_owned();
    secrets.redact(&mut text);
    let mut max_bytes = OUTPUT_BYTES;
    // Redacting shortens the text, which must not bring the cut end of a key into view.
    if output.len() >= READ_BYTES {
        max_bytes = max_bytes.min(text.len().div_ceil(2));
    }
    last_bytes(&text, max_bytes).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_want_of_sockets_is_told_from_other_failures() {
        for output in [
            "sock = socket.socket()\nPermissionError: [Errno 1] Operation not permitted",
            "Error: listen EPERM: operation not permitted 127.0.0.1",
            r#"Os { code: 1, kind: PermissionDenied, message: "Operation not permitted" }"#,
            "not ok 1 - a.test.js\n  exitCode: 1\n  error: 'test failed'",
            "curl: (6) Could not resolve host: example.com",
        ] {
            assert!(shows_want_of_network(output), "{output}");
        }
        for output in [
            "chown: Operation not permitted",
            "test_listen failed: 1 != 2",
            "ModuleNotFoundError: No module named 'yaml'",
            "test_connect failed: bad FilePermissions",
        ] {
            assert!(!shows_want_of_network(output), "{output}");
        }
    }
}

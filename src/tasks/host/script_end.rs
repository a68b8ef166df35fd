//! How a set-up or a check has ended, and what its output shows.

use std::time::Duration;

use crate::process::Captured;
use crate::secrets::Secrets;

/// How much of the end of an output is kept.
const OUTPUT_BYTES: usize = 8 * 1024;
/// This much more is read, so that a key is still whole when it is redacted.
const MARGIN_BYTES: usize = 8 * 1024;
pub(crate) const READ_BYTES: usize = OUTPUT_BYTES + MARGIN_BYTES;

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
    /// The end of stdout and stderr together, without any key.
    pub(crate) output: String,
    /// Such as "failed with exit code 1". `None` if it succeeded.
    pub(crate) problem: Option<String>,
}

impl ScriptEnd {
    pub(crate) fn of(captured: &Captured, timeout: Duration, secrets: &Secrets) -> Self {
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
        Self {
            exit_code: captured.exit_code(),
            output: end_of(&output, secrets),
            problem,
        }
    }

    /// What went wrong and how the output ends, for an error message.
    pub(crate) fn failure_in_words(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        Some(match self.output.trim() {
            "" => problem.clone(),
            output => format!("{problem}: {output}"),
        })
    }
}

/// Whether that output is what programs print if they may not use sockets.
pub(crate) fn shows_want_of_network(output: &str) -> bool {
    let output = output.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    has_any(&OTHER_SIGNS) || (has_any(&REFUSALS) && has_any(&SOCKET_WORDS))
}

fn end_of(output: &[u8], secrets: &Secrets) -> String {
    let mut text = String::from_utf8_lossy(output).into_owned();
    secrets.redact(&mut text);
    let mut start = text.len().saturating_sub(OUTPUT_BYTES);
    // Redacting shortens the text, which must not bring the cut end of a key into view.
    if output.len() >= READ_BYTES {
        start = start.max(text.len() / 2);
    }
    while !text.is_char_boundary(start) {
        start += 1;
    }
    text.split_off(start)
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
        ] {
            assert!(!shows_want_of_network(output), "{output}");
        }
    }
}

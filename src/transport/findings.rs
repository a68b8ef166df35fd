//! Signs that a turn which the CLI calls completed has not done its work.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::edits::Edits;
use crate::error::{Error, ErrorKind, FailureReason};
use crate::protocol::item::{CommandExecution, McpToolCall, Status};
use crate::protocol::{Event, Item, Usage};
use crate::resume::Milestone;
use crate::secrets::shorten;
use crate::warning::Warning;

/// An agent can name any number of tools, and a turn's memory must not grow with them.
const MAX_WARNINGS: usize = 16;
const MAX_NAME_CHARS: usize = 100;
const MAX_CAUSE_CHARS: usize = 500;

/// What a command prints if the sandbox does not let it write.
pub(super) const READ_ONLY_ERROR: &str = "Read-only file system";

/// How the output of a command starts if the sandbox itself could not, on Linux and on macOS.
const SANDBOX_FAILURES: [&str; 3] = ["bwrap: ", "error running landlock", "sandbox-exec: "];

/// What the CLI logs of refusals for which there is no item, or only one that says "failed".
const LOGGED_REFUSALS: [(&str, Warning); 4] = [
    (
        "file change approval is not supported",
        Warning::PatchRefused,
    ),
    ("error=patch rejected", Warning::PatchRefused),
    ("; reject command", Warning::CommandRefused),
    (
        "CreateProcess { message: \"Rejected(",
        Warning::CommandRefused,
    ),
];
/// This is more than the length of any of them.
const LOG_OVERLAP_BYTES: usize = 64;

/// Finds refusals in the CLI's stderr.
#[derive(Default)]
pub(super) struct LogScanner {
    /// The end of the logs so far, for a phrase that two reads have split.
    overlap: Vec<u8>,
}

impl LogScanner {
    /// The refusals whose phrase ends in this chunk.
    pub(super) fn refusals_in(&mut self, chunk: &[u8]) -> Vec<Warning> {
        let logs = [&self.overlap, chunk].concat();
        let mut refusals = Vec::new();
        for (phrase, warning) in LOGGED_REFUSALS {
            let start = self.overlap.len().saturating_sub(phrase.len() - 1);
            if memmem::find(&logs[start..], phrase.as_bytes()).is_some() {
                refusals.push(warning);
            }
        }
        self.overlap = logs[logs.len().saturating_sub(LOG_OVERLAP_BYTES)..].to_vec();
        refusals
    }
}

/// What one attempt's events and logs have shown.
#[derive(Default)]
pub(crate) struct Findings {
    warnings: Vec<Warning>,
    warnings_taken: usize,
    model_answered: bool,
    sandbox_failure: Option<String>,
    pub(crate) edits: Edits,
}

impl Findings {
    pub(crate) fn observe(&mut self, event: &Event) {
        self.model_answered |= Milestone::shown_by(event) == Milestone::ModelAnswered;
        let Event::ItemCompleted { item } = event else {
            return;
        };
        match item {
            Item::CommandExecution(command) => self.observe_command(command),
            Item::McpToolCall(call) => self.observe_mcp_call(call),
            Item::FileChange(patch) => match patch.status {
                Status::Completed => self.edits.has_applied_patch = true,
                Status::Declined => self.warn(Warning::PatchRefused),
                _ => {}
            },
            _ => {}
        }
    }

    fn observe_command(&mut self, command: &CommandExecution) {
        let output = &command.aggregated_output;
        if command.exit_code == Some(0) {
            self.edits.has_run_command = true;
            if shows_refused_write(output) {
                self.observe_refused_write();
            }
        } else if let Some(cause) = sandbox_failure(command) {
            self.sandbox_failure = Some(shorten(cause, MAX_CAUSE_CHARS));
        } else if output.contains(READ_ONLY_ERROR) {
            self.observe_refused_write();
        } else if command.status == Status::Declined {
            self.warn(Warning::CommandRefused);
        }
    }

    pub(super) fn observe_refused_write(&mut self) {
        self.edits.has_refusal = true;
        self.warn(Warning::CommandRefused);
    }

    fn observe_mcp_call(&mut self, call: &McpToolCall) {
        let Some(error) = &call.error else {
            return;
        };
        // A server's own error can mention approval too, but the CLI puts other words before it.
        let is_refused = (error.message.starts_with("MCP tool call")
            && error.message.contains("approval"))
            || error.message.starts_with("user cancelled MCP tool call")
            || error.message.starts_with("user rejected MCP tool call");
        if is_refused {
            self.warn(Warning::McpCallRefused {
                server: shorten(&call.server, MAX_NAME_CHARS),
                tool: shorten(&call.tool, MAX_NAME_CHARS),
            });
        }
    }

    pub(super) fn warn(&mut self, warning: Warning) {
        self.edits.has_refusal |= warning == Warning::PatchRefused;
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The warnings that have been found since the last call.
    pub(super) fn take_new_warnings(&mut self) -> Vec<Warning> {
        let new = self.warnings[self.warnings_taken..].to_vec();
        self.warnings_taken = self.warnings.len();
        new
    }

    /// A CLI that has not asked the model reports a total of zero, even on a resumed thread.
    pub(super) fn model_was_not_asked(&self, reported_total: Usage) -> bool {
        !self.model_answered && reported_total == Usage::default()
    }

    /// The error for a turn that was reported as completed, if nothing can have happened in it.
    pub(crate) fn failure(&self, reported_total: Usage) -> Option<Error> {
        let (message, reason) = if self.model_was_not_asked(reported_total) {
            let message = "codex ended the turn without asking the model: \
                           a UserPromptSubmit or SessionStart hook has probably blocked it";
            (message.to_owned(), FailureReason::PromptBlocked)
        } else if let Some(cause) = &self.sandbox_failure
            && !self.edits.has_run_command
            && !self.edits.has_applied_patch
        {
            let message = format!(
                "the sandbox cannot start, so no command could run: allow user namespaces, or in a \
                 container use the sandbox mode danger-full-access ({cause})"
            );
            (message, FailureReason::SandboxUnavailable)
        } else {
            return None;
        };
        Some(Error::new(ErrorKind::TurnFailed, message).with_reason(Some(reason)))
    }
}

/// Whether a part of a command that has succeeded could not write, as in `echo >file; ls`. Only the
/// form of a program's own error counts, since the command may have printed any text.
fn shows_refused_write(output: &str) -> bool {
    static FINDER: LazyLock<Finder<'_>> =
        LazyLock::new(|| Finder::new(": Read-only file system\n"));
    FINDER.find(output.as_bytes()).is_some()
}

/// The sandbox's own complaint, if that is why the command failed.
fn sandbox_failure(command: &CommandExecution) -> Option<&str> {
    // An agent may run these programs itself, and their failure is then its own.
    if command.command.contains("bwrap") || command.command.contains("sandbox-exec") {
        return None;
    }
    let first_line = command.aggregated_output.lines().next()?;
    let is_the_sandboxes = SANDBOX_FAILURES
        .iter()
        .any(|start| first_line.starts_with(start));
    is_the_sandboxes.then_some(first_line)
}

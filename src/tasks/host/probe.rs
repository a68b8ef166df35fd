//! What a trial run of `codex sandbox` shows, and what follows from it for agents and checks.

use super::script_end::ScriptEnd;
use crate::transport::{Permissions, SandboxSyntax};
use crate::{Error, ErrorKind, FailureReason, Result};

pub(crate) const PROBE_SCRIPT: &str = "echo the sandbox works";
const PROBE_OUTPUT: &str = "the sandbox works";
/// With this code, the CLI refuses its arguments.
const BAD_USAGE: i32 = 2;

#[derive(Clone)]
pub(crate) enum Probe {
    Works(SandboxSyntax),
    /// The program has no such command, as a stand-in for the CLI may not.
    NoCommand,
    /// How the probe ended, such as "failed with exit code 1: bwrap: …".
    Fails(String),
}

impl Probe {
    pub(crate) fn of(end: &ScriptEnd, syntax: SandboxSyntax) -> Self {
        match end.failure_in_words() {
            None if end.output.contains(PROBE_OUTPUT) => Self::Works(syntax),
            Some(failure) if end.exit_code != Some(BAD_USAGE) => Self::Fails(failure),
            _ => Self::NoCommand,
        }
    }

    /// Fails if none of the agent's commands could start.
    pub(crate) fn check_for_agent(&self) -> Result<()> {
        match self {
            // The turn will meet the same fault, and report it as what it is.
            Self::Fails(failure) if is_about_config(failure) => Ok(()),
            Self::Fails(failure) => Err(unavailable(format!(
                "the sandbox cannot start, so the agent could run no command: allow user \
                 namespaces and writing to the working directory, or in a container use the \
                 sandbox mode danger-full-access (`codex sandbox` {failure})"
            ))),
            Self::Works(_) | Self::NoCommand => Ok(()),
        }
    }

    /// How to run a check. `None` says that it needs no sandbox, and that the CLI cannot run it.
    pub(crate) fn syntax_for_check(
        &self,
        permissions: &Permissions,
    ) -> Result<Option<SandboxSyntax>> {
        let failure = match self {
            Self::Works(syntax) => return Ok(Some(*syntax)),
            _ if permissions.is_full_access() && !Permissions::may_be_overruled() => {
                return Ok(None);
            }
            Self::NoCommand => "runs no command",
            Self::Fails(failure) => failure,
        };
        Err(unavailable(format!(
            "the check cannot run, as `codex sandbox` {failure}"
        )))
    }
}

fn is_about_config(failure: &str) -> bool {
    let is_error = |line: &str| line.contains("Error: ") || line.contains("Error loading");
    let names_a_file = failure.contains("config") || failure.contains("instructions");
    failure.lines().any(is_error) && names_a_file
}

fn unavailable(message: String) -> Error {
    Error::new(ErrorKind::Spawn, message).with_reason(Some(FailureReason::SandboxUnavailable))
}

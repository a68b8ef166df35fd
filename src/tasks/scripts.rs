//! Runs the user's shell commands: set-ups, and checks in their sandbox.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::programs::{Program, Programs, stopped};
use crate::secrets::Secrets;
use crate::transport::{SandboxSyntax, Shell};
use crate::{Codex, Error, ErrorKind, FailureReason, Result, ThreadOptions};

/// How much of the end of an output is kept.
const OUTPUT_BYTES: usize = 8 * 1024;
/// This much more is read, so that a key is still whole when it is redacted.
const MARGIN_BYTES: usize = 8 * 1024;
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
/// With this code, the CLI refuses its arguments.
const BAD_USAGE: i32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Script<'a> {
    pub(super) text: &'a str,
    /// They give the environment and the sandbox.
    pub(super) options: &'a ThreadOptions,
    pub(super) directory: &'a Path,
    pub(super) timeout: Duration,
    pub(super) stop: &'a CancellationToken,
}

#[derive(Default)]
pub(super) struct ScriptEnd {
    pub(super) exit_code: Option<i32>,
    /// The end of stdout and stderr together, without any key.
    pub(super) output: String,
    /// Such as "failed with exit code 1". `None` if it succeeded.
    pub(super) problem: Option<String>,
}

impl ScriptEnd {
    /// What went wrong and how the output ends, for an error message.
    pub(super) fn failure_in_words(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        Some(match self.output.trim() {
            "" => problem.clone(),
            output => format!("{problem}: {output}"),
        })
    }
}

pub(super) struct Scripts {
    codex: Codex,
    programs: Programs,
    slots: Semaphore,
    slot_count: Mutex<usize>,
    /// It is known once a sandbox has been seen to start.
    sandbox_syntax: OnceCell<SandboxSyntax>,
}

impl Scripts {
    pub(super) fn new(codex: Codex, programs: Programs, max_running: usize) -> Self {
        let scripts = Self {
            codex,
            programs,
            slots: Semaphore::new(0),
            slot_count: Mutex::new(0),
            sandbox_syntax: OnceCell::new(),
        };
        scripts.allow_at_least(max_running);
        scripts
    }

    pub(super) fn allow_at_least(&self, max_running: usize) {
        let mut count = self.slot_count.lock();
        let more = max_running
            .min(Semaphore::MAX_PERMITS)
            .saturating_sub(*count);
        self.slots.add_permits(more);
        *count += more;
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.slots.available_permits() > 0
    }

    /// A script is to run only while its task holds one of these.
    pub(super) async fn wait_for_slot(
        &self,
        stop: &CancellationToken,
    ) -> Result<SemaphorePermit<'_>> {
        let slot = stop.run_until_cancelled(self.slots.acquire()).await;
        slot.and_then(|slot| slot.ok()).ok_or_else(stopped)
    }

    pub(super) async fn run_unsandboxed(&self, script: Script<'_>) -> Result<ScriptEnd> {
        self.run(script, None).await
    }

    /// A sandbox that cannot start is an error, so that it is not taken for a failed script.
    pub(super) async fn run_sandboxed(&self, script: Script<'_>) -> Result<ScriptEnd> {
        if !Shell::has_sandbox(script.options) {
            return self.run(script, None).await;
        }
        let syntax = self
            .sandbox_syntax
            .get_or_try_init(|| self.probe_sandbox(script))
            .await?;
        self.run(script, Some(*syntax)).await
    }

    async fn probe_sandbox(&self, script: Script<'_>) -> Result<SandboxSyntax> {
        let probe = Script {
            text: "true",
            timeout: PROBE_TIMEOUT,
            ..script
        };
        let mut syntax = SandboxSyntax::Plain;
        let mut end = self.run(probe, Some(syntax)).await?;
        if end.exit_code == Some(BAD_USAGE) {
            syntax = SandboxSyntax::WithPlatform;
            end = self.run(probe, Some(syntax)).await?;
        }
        let Some(failure) = end.failure_in_words() else {
            return Ok(syntax);
        };
        let message = format!("the check cannot run, as `codex sandbox` {failure}");
        Err(Error::new(ErrorKind::Spawn, message)
            .with_reason(Some(FailureReason::SandboxUnavailable)))
    }

    async fn run(&self, script: Script<'_>, sandbox: Option<SandboxSyntax>) -> Result<ScriptEnd> {
        let shell = Shell::new(&self.codex.client.options, script.options)?;
        let secrets = shell.secrets.clone();
        let program = Program {
            command: Box::new(self.command(shell, script, sandbox)),
            input: Vec::new(),
            max_output_bytes: OUTPUT_BYTES + MARGIN_BYTES,
            timeout: script.timeout,
            stop: script.stop.clone(),
        };
        let captured = self.programs.run(program).await?;

        let problem = match (captured.status, captured.exit_code()) {
            (_, Some(0)) => None,
            (_, Some(code)) => Some(format!("failed with exit code {code}")),
            (Some(status), None) => Some(format!("was ended by a {status}")),
            (None, None) => Some(format!(
                "did not end within {}",
                humantime::format_duration(script.timeout)
            )),
        };
        // The script's own stderr goes to its stdout, so this is the sandbox's or the shell's.
        let output = [&captured.stderr[..], &captured.stdout[..]].concat();
        Ok(ScriptEnd {
            exit_code: captured.exit_code(),
            output: end_of(&output, &secrets),
            problem,
        })
    }

    fn command(
        &self,
        shell: Shell,
        script: Script<'_>,
        sandbox: Option<SandboxSyntax>,
    ) -> impl Fn() -> Command + use<> {
        let text = script.text.to_owned();
        let directory = script.directory.to_owned();
        let cli = self.codex.client.connector.cli_path().to_owned();
        move || match sandbox {
            Some(syntax) => shell.sandboxed(&text, &directory, &cli, syntax),
            None => shell.unsandboxed(&text, &directory),
        }
    }
}

fn end_of(output: &[u8], secrets: &Secrets) -> String {
    let mut text = String::from_utf8_lossy(output).into_owned();
    secrets.redact(&mut text);
    let mut start = text.len().saturating_sub(OUTPUT_BYTES);
    // Redacting shortens the text, which must not bring the cut end of a key into view.
    if output.len() >= OUTPUT_BYTES + MARGIN_BYTES {
        start = start.max(text.len() / 2);
    }
    while !text.is_char_boundary(start) {
        start += 1;
    }
    text.split_off(start)
}

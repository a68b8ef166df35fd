//! Runs the user's shell commands: set-ups, and checks in their sandbox.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::excerpt::Excerpt;
use super::probe::{PROBE_SCRIPT, Probe};
use super::programs::{Program, Programs, stopped};
use super::script_end::{READ_BYTES, ScriptEnd};
use crate::secrets::Secrets;
use crate::transport::{Permissions, Sandbox, SandboxSyntax, Shell};
use crate::{Codex, Error, ErrorKind, Result, ThreadOptions};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Script<'a> {
    pub(crate) text: &'a str,
    /// They give the working directory, the environment and the sandbox.
    pub(crate) options: &'a ThreadOptions,
    /// Scripts with the same one share what has been found out about their sandbox. Worktrees of one
    /// folder are alike in that.
    pub(crate) task_folder: &'a TaskFolder,
    pub(crate) timeout: Duration,
    pub(crate) stop: &'a CancellationToken,
}

/// A task's working directory in the user's own files, and whether it works in a copy of that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TaskFolder {
    pub(crate) directory: PathBuf,
    pub(crate) is_copied: bool,
}

pub(crate) struct Scripts {
    codex: Codex,
    programs: Programs,
    slots: Semaphore,
    slot_count: Mutex<usize>,
    trials: Mutex<HashMap<TrialKey, Arc<Trial>>>,
}

/// A task's folder, the CLI's home, and the permissions as the options and the files have them.
type TrialKey = (TaskFolder, PathBuf, Permissions);

/// What has been found out about one sandbox.
#[derive(Default)]
struct Trial {
    told_permissions: OnceCell<Option<Permissions>>,
    /// A failure is not kept, so that a worker which lives on sees when the machine is mended.
    probe: tokio::sync::Mutex<Option<Probe>>,
}

impl Scripts {
    pub(crate) fn new(codex: Codex, programs: Programs, max_running: usize) -> Self {
        let scripts = Self {
            codex,
            programs,
            slots: Semaphore::new(0),
            slot_count: Mutex::new(0),
            trials: Mutex::default(),
        };
        scripts.allow_at_least(max_running);
        scripts
    }

    pub(crate) fn allow_at_least(&self, max_running: usize) {
        let mut count = self.slot_count.lock();
        let more = max_running
            .min(Semaphore::MAX_PERMITS)
            .saturating_sub(*count);
        self.slots.add_permits(more);
        *count += more;
    }

    pub(crate) fn has_free_slot(&self) -> bool {
        self.slots.available_permits() > 0
    }

    /// A script is to run only while its task holds one of these.
    pub(crate) async fn wait_for_slot(
        &self,
        stop: &CancellationToken,
    ) -> Result<SemaphorePermit<'_>> {
        let slot = stop.run_until_cancelled(self.slots.acquire()).await;
        slot.and_then(|slot| slot.ok()).ok_or_else(stopped)
    }

    pub(crate) async fn run_setup(&self, script: Script<'_>) -> Result<ScriptEnd> {
        let shell = Shell::new(&self.codex.client.options, script.options)?;
        let secrets = shell.secrets.clone();
        let command = move |text: &str, directory: &Path| shell.command(text, directory);
        self.run(script, command, &secrets).await
    }

    /// A sandbox that cannot start is an error, so that it is not taken for a failed check.
    pub(crate) async fn run_check(&self, script: Script<'_>) -> Result<ScriptEnd> {
        let (sandbox, syntax) = self.sandbox_for_check(script).await?;
        self.run_in(&sandbox, syntax, script).await
    }

    /// Fails unless this check could run.
    pub(crate) async fn try_check(&self, script: Script<'_>) -> Result<()> {
        self.sandbox_for_check(script).await.map(drop)
    }

    /// Fails if an agent that may write could run no command. The script's text is not run.
    pub(crate) async fn try_agents_sandbox(&self, script: Script<'_>) -> Result<()> {
        // If only a check could not have these settings, the agent's turn is left to show its faults.
        let Ok(sandbox) = Sandbox::new(&self.codex.client.options, script.options, None) else {
            return Ok(());
        };
        if !sandbox.permissions.is_sandbox_for_writing() || sandbox.mismatch.is_some() {
            return Ok(());
        }
        let trial = self.trial_of(&sandbox, script);
        let probe = self.probe_once(&trial, &prepared(sandbox)?, script).await?;
        probe.check_for_agent()
    }

    async fn sandbox_for_check(
        &self,
        script: Script<'_>,
    ) -> Result<(Arc<Sandbox>, Option<SandboxSyntax>)> {
        let client = &self.codex.client.options;
        let mut sandbox = Sandbox::new(client, script.options, None)?;
        let trial = self.trial_of(&sandbox, script);
        if !sandbox.is_named {
            let ask = || self.programs.ask_permissions(script.options, script.stop);
            let told = trial.told_permissions.get_or_try_init(ask).await?;
            if told.as_ref().is_some_and(|it| *it != sandbox.permissions) {
                sandbox = Sandbox::new(client, script.options, told.clone())?;
            }
        }
        if let Some(error) = sandbox.mismatch.take() {
            return Err(error);
        }
        let sandbox = prepared(sandbox)?;
        let probe = self.probe_once(&trial, &sandbox, script).await?;
        let syntax = probe.syntax_for_check(&sandbox.permissions)?;
        Ok((sandbox, syntax))
    }

    fn trial_of(&self, sandbox: &Sandbox, script: Script<'_>) -> Arc<Trial> {
        let key = (
            script.task_folder.clone(),
            sandbox.home.clone(),
            sandbox.permissions.clone(),
        );
        self.trials.lock().entry(key).or_default().clone()
    }

    async fn probe_once(
        &self,
        trial: &Trial,
        sandbox: &Arc<Sandbox>,
        script: Script<'_>,
    ) -> Result<Probe> {
        // The lock is held during the probe, so that the other tasks wait for its result.
        let mut kept = trial.probe.lock().await;
        if let Some(probe) = &*kept {
            return Ok(probe.clone());
        }
        let probe = self.probe(sandbox, script).await?;
        if !matches!(probe, Probe::Fails(_)) {
            *kept = Some(probe.clone());
        }
        Ok(probe)
    }

    async fn probe(&self, sandbox: &Arc<Sandbox>, script: Script<'_>) -> Result<Probe> {
        let script = Script {
            text: PROBE_SCRIPT,
            timeout: PROBE_TIMEOUT,
            ..script
        };
        for syntax in [SandboxSyntax::Plain, SandboxSyntax::WithPlatform] {
            let end = self.run_in(sandbox, Some(syntax), script).await?;
            match Probe::of(&end, syntax) {
                Probe::NoCommand => {}
                probe => return Ok(probe),
            }
        }
        Ok(Probe::NoCommand)
    }

    async fn run_in(
        &self,
        sandbox: &Arc<Sandbox>,
        syntax: Option<SandboxSyntax>,
        script: Script<'_>,
    ) -> Result<ScriptEnd> {
        let cli = self.codex.client.connector.cli_path().to_owned();
        let secrets = &sandbox.secrets;
        let sandbox = sandbox.clone();
        let command = move |text: &str, directory: &Path| match syntax {
            Some(syntax) => sandbox.command(text, directory, &cli, syntax),
            None => sandbox.command_without_cli(text, directory),
        };
        self.run(script, command, secrets).await
    }

    /// `command` is given the script's text and its working directory.
    async fn run(
        &self,
        script: Script<'_>,
        command: impl Fn(&str, &Path) -> Command + Send + Sync + 'static,
        secrets: &Secrets,
    ) -> Result<ScriptEnd> {
        let text = script.text.to_owned();
        let directory = script.options.directory().to_owned();
        let program = Program {
            command: Box::new(move || command(&text, &directory)),
            input: Vec::new(),
            max_output_bytes: READ_BYTES,
            timeout: script.timeout,
            stop: script.stop.clone(),
        };
        let excerpt = Arc::new(Mutex::new(Excerpt::new(secrets.clone())));
        let shared = excerpt.clone();
        let watch = move |chunk: &[u8]| shared.lock().push(chunk);
        let captured = self.programs.run_and_watch(program, watch).await?;

        let mut excerpt = excerpt.lock();
        Ok(ScriptEnd::of(
            &captured,
            &mut excerpt,
            script.timeout,
            secrets,
        ))
    }
}

fn prepared(mut sandbox: Sandbox) -> Result<Arc<Sandbox>> {
    let action = "cannot make a folder for the sandbox in the home of codex";
    let cannot_make = |cause| Error::from_io(ErrorKind::Spawn, action, &cause);
    sandbox.prepare().map_err(cannot_make)?;
    Ok(Arc::new(sandbox))
}

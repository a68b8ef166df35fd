//! Git commands that run nothing of an agent's, and touch nothing of the user's checkout.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::secrets::{shorten, without_logins};
use crate::tasks::host::{
    Captured, Program, Programs, command_without_terminal, remove_git_places,
};
use crate::{Error, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MESSAGE_CHARS: usize = 1000;

const CONFIG: [&str; 24] = [
    // These two name programs, often by a path inside the worktree.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    // A hook can also be set in the config. These are the events that our commands can cause.
    "hook.post-checkout.enabled=false",
    "hook.post-index-change.enabled=false",
    "hook.pre-push.enabled=false",
    "hook.reference-transaction.enabled=false",
    // With any of these, a change could be missed or refused.
    "core.checkStat=default",
    "core.fileMode=true",
    "core.ignoreCase=false",
    "core.ignoreStat=false",
    "core.symlinks=true",
    "core.trustctime=true",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    // These would bring in other repositories' config, and the filters.
    "submodule.recurse=false",
    "merge.renormalize=false",
    "merge.default=text",
    // The user's own Git may hold a lock for a moment.
    "core.filesRefLockTimeout=5000",
    "reftable.lockTimeout=5000",
    // A commit has to be on disk before the journal says that it exists.
    "core.fsync=objects,reference",
    "core.fsyncMethod=fsync",
    // A worktree's reflog tells the commits that were made in it from those made elsewhere.
    "core.logAllRefUpdates=true",
];

/// Any driver that an attribute can pick has to be in the config, under a key that matches this.
const DRIVER_KEYS: &str = r"^(filter\..+\.(clean|smudge|process|required)|merge\..+\.driver)$";
const HOOK_KEYS: &str = r"^hook\..+\.(command|event)$";
const BLANK_VARIABLE: &str = "CODEX_SUPERVISOR_BLANK";
const FALSE_VARIABLE: &str = "CODEX_SUPERVISOR_FALSE";

/// A command line that is being built.
#[derive(Clone)]
#[must_use]
pub(crate) struct Git {
    program: PathBuf,
    directory: PathBuf,
    /// What goes before the subcommand.
    flags: Vec<OsString>,
    arguments: Vec<OsString>,
    env: Vec<(String, OsString)>,
    input: Vec<u8>,
    pub(crate) timeout: Duration,
}

impl Git {
    /// Git as the user has it in that folder.
    pub(crate) fn find(directory: &Path) -> Result<Self> {
        let program = which::which("git")
            .ok()
            .and_then(|path| std::path::absolute(path).ok());
        Ok(Self {
            program: program
                .ok_or_else(|| git_error("cannot find `git` on PATH, and worktrees need it"))?,
            directory: directory.to_owned(),
            flags: Vec::new(),
            arguments: Vec::new(),
            env: Vec::new(),
            input: Vec::new(),
            timeout: TIMEOUT,
        })
    }

    /// Git as the user has it in another folder.
    pub(crate) fn in_folder(&self, directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            ..self.clone()
        }
    }

    /// For commands that need no files.
    pub(crate) fn in_git_dir(&self, git_dir: &Path) -> Self {
        let mut git = self.clone();
        git.directory = git_dir.to_owned();
        git.flags.extend(["--git-dir".into(), git_dir.into()]);
        git
    }

    /// Both places are named, so Git never reads the worktree's `.git` file.
    pub(crate) fn in_worktree(&self, git_dir: &Path, path: &Path) -> Self {
        let mut git = self.in_git_dir(git_dir);
        git.directory = path.to_owned();
        git.flags.extend(["--work-tree".into(), path.into()]);
        git
    }

    pub(crate) fn config(mut self, entry: &str) -> Self {
        self.flags.extend(["-c".into(), entry.into()]);
        self
    }

    /// As [`config`](Self::config), for a key that may have `=` in it.
    pub(super) fn config_entry(mut self, key: &str, value: &OsStr) -> Self {
        let variable = format!("CODEX_SUPERVISOR_ENTRY_{}", self.env.len());
        self.flags
            .push(format!("--config-env={key}={variable}").into());
        self.env(&variable, value)
    }

    pub(crate) fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Turns off every filter and hook, and makes every merge driver report a conflict.
    pub(crate) async fn without_drivers(&self, programs: &Programs) -> Result<Self> {
        let list = self.list_config_keys(&format!("{DRIVER_KEYS}|{HOOK_KEYS}"));
        let keys = list.try_run(programs).await?.unwrap_or_default();
        Ok(self.without(&keys))
    }

    /// The first versions of Git with hooks in the config can turn one off only by its name. It blocks.
    pub(crate) fn without_configured_hooks(&self) -> Self {
        let keys = self.list_config_keys(HOOK_KEYS).run_blocking();
        self.without(&keys.unwrap_or_default())
    }

    fn list_config_keys(&self, pattern: &str) -> Self {
        self.args(["config", "--null", "--name-only", "--get-regexp", pattern])
    }

    /// `keys` are those of filters, merge drivers and hooks.
    fn without(&self, keys: &[u8]) -> Self {
        let mut git = self.clone();
        for key in fields(keys) {
            let (key, variable) = if key.starts_with(b"hook.") {
                let name_end = key.iter().rposition(|&byte| byte == b'.').unwrap_or(0);
                ([&key[..name_end], b".enabled"].concat(), FALSE_VARIABLE)
            } else if key.starts_with(b"merge.") {
                (key.to_vec(), FALSE_VARIABLE)
            } else {
                (key.to_vec(), BLANK_VARIABLE)
            };
            // Unlike `-c`, this flag takes a key with `=` in it.
            let flag = [b"--config-env=", &key[..], b"=", variable.as_bytes()].concat();
            git.flags.push(OsStr::from_bytes(&flag).to_owned());
        }
        git
    }

    pub(crate) fn args(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut git = self.clone();
        git.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        git
    }

    pub(crate) fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub(crate) async fn run(self, programs: &Programs) -> Result<Vec<u8>> {
        let captured = self.capture(programs).await?;
        self.output_of(captured)
    }

    /// For a command that says "there is none" by the exit code 1.
    pub(crate) async fn try_run(self, programs: &Programs) -> Result<Option<Vec<u8>>> {
        self.output_if_any(self.capture(programs).await?)
    }

    /// For commands that only read, and need no client.
    pub(crate) fn run_blocking(self) -> Result<Vec<u8>> {
        self.output_of(self.capture_blocking()?)
    }

    /// As [`try_run`](Self::try_run), for commands that only read.
    pub(crate) fn try_run_blocking(self) -> Result<Option<Vec<u8>>> {
        self.output_if_any(self.capture_blocking()?)
    }

    fn capture_blocking(&self) -> Result<Captured> {
        let output = self.command().stdin(Stdio::null()).output();
        let output =
            output.map_err(|cause| io_error("cannot run Git in", &self.directory, &cause))?;
        Ok(Captured {
            status: Some(output.status),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }

    fn output_if_any(&self, captured: Captured) -> Result<Option<Vec<u8>>> {
        if captured.exit_code() == Some(1) {
            return Ok(None);
        }
        self.output_of(captured).map(Some)
    }

    /// Nothing stops it but its timeout, because an interrupted task still has its work committed.
    pub(crate) async fn capture(&self, programs: &Programs) -> Result<Captured> {
        let mut git = self.clone();
        let program = Program {
            input: std::mem::take(&mut git.input),
            command: Box::new(move || git.added_to(command_without_terminal(&git.program))),
            max_output_bytes: usize::MAX,
            timeout: self.timeout,
            stop: CancellationToken::new(),
        };
        programs.run(program).await
    }

    pub(crate) fn output_of(&self, captured: Captured) -> Result<Vec<u8>> {
        let cause = match captured.status {
            Some(status) if status.success() => return Ok(captured.stdout),
            Some(status) if captured.stderr.is_empty() => status.to_string(),
            // Git hides the password in a URL that it quotes, but not a token that stands for a name.
            Some(_) => shorten(
                &without_logins(text_of(&captured.stderr).trim_end()),
                MESSAGE_CHARS,
            ),
            None => format!(
                "it did not end within {}",
                humantime::format_duration(self.timeout)
            ),
        };
        let subcommand = self.arguments.first().cloned().unwrap_or_default();
        Err(git_error(format!(
            "`git {}` failed: {cause}",
            subcommand.display()
        )))
    }

    pub(crate) fn command(&self) -> Command {
        self.added_to(Command::new(&self.program))
    }

    fn added_to(&self, mut command: Command) -> Command {
        command.current_dir(&self.directory);
        for entry in CONFIG {
            command.args(["-c", entry]);
        }
        command.args(&self.flags).args(&self.arguments);
        remove_git_places(&mut command);
        command.env(BLANK_VARIABLE, "").env(FALSE_VARIABLE, "false");
        command.env("GIT_TERMINAL_PROMPT", "0");
        command.envs(self.env.iter().cloned());
        command
    }
}

/// The parts of an output that has a NUL after each.
pub(crate) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|&byte| byte == 0)
        .filter(|field| !field.is_empty())
}

/// An output without its last newline.
pub(crate) fn text_of(output: &[u8]) -> String {
    String::from_utf8_lossy(output.strip_suffix(b"\n").unwrap_or(output)).into_owned()
}

pub(crate) fn git_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Git, message)
}

pub(crate) fn io_error(action: &str, path: &Path, cause: &std::io::Error) -> Error {
    git_error(format!("{action} {path:?}: {cause}"))
}

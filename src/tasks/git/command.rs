//! Git commands that run nothing of an agent's, and touch nothing of the user's checkout.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::super::programs::{Program, Programs};
use crate::process::Captured;
use crate::secrets::shorten;
use crate::{Error, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MESSAGE_CHARS: usize = 1000;

const CONFIG: [&str; 12] = [
    // These two name programs, often by a path inside the worktree.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    // With any of these, a change could be missed or refused.
    "core.ignoreStat=false",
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
];

/// Under a hook or an alias, these point at the user's checkout.
const INHERITED_PLACES: [&str; 6] = [
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

/// Any driver that an attribute can pick has to be in the config, under a key that matches this.
const DRIVER_KEYS: &str = r"^(filter\..+\.(clean|smudge|process|required)|merge\..+\.driver)$";
const BLANK_VARIABLE: &str = "CODEX_SUPERVISOR_BLANK";
const FALSE_VARIABLE: &str = "CODEX_SUPERVISOR_FALSE";

/// A command line that is being built.
#[derive(Clone)]
#[must_use]
pub(super) struct Git {
    program: PathBuf,
    directory: PathBuf,
    /// What goes before the subcommand.
    flags: Vec<OsString>,
    arguments: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    input: Vec<u8>,
    pub(super) timeout: Duration,
    /// The config has a filter, which has been turned off.
    pub(super) skips_filters: bool,
}

impl Git {
    /// Git as the user has it in that folder.
    pub(super) fn find(directory: &Path) -> Result<Self> {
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
            skips_filters: false,
        })
    }

    /// For commands that need no files.
    pub(super) fn in_git_dir(&self, git_dir: &Path) -> Self {
        let mut git = self.clone();
        git.directory = git_dir.to_owned();
        git.flags.extend(["--git-dir".into(), git_dir.into()]);
        git
    }

    /// Both places are named, so Git never reads the worktree's `.git` file.
    pub(super) fn in_worktree(&self, git_dir: &Path, path: &Path) -> Self {
        let mut git = self.in_git_dir(git_dir);
        git.directory = path.to_owned();
        git.flags.extend(["--work-tree".into(), path.into()]);
        git
    }

    pub(super) fn config(mut self, entry: &str) -> Self {
        self.flags.extend(["-c".into(), entry.into()]);
        self
    }

    #[cfg(feature = "cluster")]
    pub(super) fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// Turns off every filter, and makes every merge driver report a conflict.
    pub(super) async fn without_drivers(&self, programs: &Programs) -> Result<Self> {
        let list = self.args([
            "config",
            "--null",
            "--name-only",
            "--get-regexp",
            DRIVER_KEYS,
        ]);
        let keys = list.try_run(programs).await?.unwrap_or_default();
        let mut git = self.clone();
        for key in fields(&keys) {
            // Unlike `-c`, this flag takes a key with `=` in it.
            let mut flag = OsString::from("--config-env=");
            flag.push(OsStr::from_bytes(key));
            flag.push("=");
            flag.push(if key.starts_with(b"merge.") {
                FALSE_VARIABLE
            } else {
                BLANK_VARIABLE
            });
            git.flags.push(flag);
            git.skips_filters |= key.starts_with(b"filter.");
        }
        Ok(git)
    }

    pub(super) fn args(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut git = self.clone();
        git.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        git
    }

    pub(super) fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub(super) async fn run(self, programs: &Programs) -> Result<Vec<u8>> {
        let captured = self.capture(programs).await?;
        self.output_of(captured)
    }

    /// For a command that says "there is none" by the exit code 1.
    pub(super) async fn try_run(self, programs: &Programs) -> Result<Option<Vec<u8>>> {
        let captured = self.capture(programs).await?;
        if captured.exit_code() == Some(1) {
            return Ok(None);
        }
        self.output_of(captured).map(Some)
    }

    /// For commands that only read, and need no client.
    pub(super) fn run_blocking(self) -> Result<Vec<u8>> {
        let output = self.command().stdin(Stdio::null()).output();
        let output =
            output.map_err(|cause| io_error("cannot run Git in", &self.directory, &cause))?;
        self.output_of(Captured {
            status: Some(output.status),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }

    /// Nothing stops it but its timeout, because an interrupted task still has its work committed.
    pub(super) async fn capture(&self, programs: &Programs) -> Result<Captured> {
        let mut git = self.clone();
        let program = Program {
            input: std::mem::take(&mut git.input),
            command: Box::new(move || git.command()),
            max_output_bytes: usize::MAX,
            timeout: self.timeout,
            stop: CancellationToken::new(),
        };
        programs.run(program).await
    }

    pub(super) fn output_of(&self, captured: Captured) -> Result<Vec<u8>> {
        let cause = match captured.status {
            Some(status) if status.success() => return Ok(captured.stdout),
            Some(status) if captured.stderr.is_empty() => status.to_string(),
            Some(_) => shorten(&without_logins(&text_of(&captured.stderr)), MESSAGE_CHARS),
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

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.directory);
        for entry in CONFIG {
            command.args(["-c", entry]);
        }
        command.args(&self.flags).args(&self.arguments);
        for name in INHERITED_PLACES {
            command.env_remove(name);
        }
        command.env(BLANK_VARIABLE, "").env(FALSE_VARIABLE, "false");
        command.env("GIT_TERMINAL_PROMPT", "0");
        command.envs(self.env.iter().cloned());
        command
    }
}

/// Git hides the password in a URL that it quotes, but not a token that stands for the user's name.
fn without_logins(message: &str) -> String {
    let mut parts = message.split("://");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        let host_start = authority.rfind('@').map_or(0, |at| at + 1);
        text += "://";
        text += &part[host_start..];
    }
    text
}

/// The parts of an output that has a NUL after each.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|&byte| byte == 0)
        .filter(|field| !field.is_empty())
}

/// An output without its last newline.
pub(super) fn text_of(output: &[u8]) -> String {
    String::from_utf8_lossy(output.strip_suffix(b"\n").unwrap_or(output)).into_owned()
}

pub(super) fn git_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Git, message)
}

pub(super) fn io_error(action: &str, path: &Path, cause: &std::io::Error) -> Error {
    git_error(format!("{action} {path:?}: {cause}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quoted_url_loses_its_login_and_nothing_else() {
        let message = "no Password for 'http://t0ken@host': see https://a/b@c or me@host";
        let expected = "no Password for 'http://host': see https://a/b@c or me@host";
        assert_eq!(super::without_logins(message), expected);
    }
}

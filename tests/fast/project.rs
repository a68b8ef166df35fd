//! The binary in a Git repository, with an agent that runs the lines of its prompts that begin with
//! `$ `. A check can thus print what the agent is to do about it.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::cli::{Ran, in_rig};
use crate::rig::{BINARY, FAKE, Rig};
use crate::support::git::{NO_USER_CONFIG, create_repository, sh};
use crate::support::wait_until;

pub(crate) const AGENT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/shell-agent.sh");

pub(crate) struct Project {
    pub(crate) rig: Rig,
    pub(crate) root: PathBuf,
    /// The worktrees go here. It is not in the temp folder, where a sandbox may write.
    pub(crate) users_state: TempDir,
}

impl Project {
    pub(crate) fn without_repository() -> Self {
        let rig = Rig::new();
        Self {
            root: rig.path("repository"),
            users_state: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            rig,
        }
    }

    pub(crate) fn with_tasks(tasks: impl IntoIterator<Item = Value>) -> Self {
        let project = Self::without_repository();
        create_repository(&project.root);
        project.set_tasks(tasks);
        project
    }

    pub(crate) fn set_tasks(&self, tasks: impl IntoIterator<Item = Value>) {
        let lines: String = tasks.into_iter().map(|task| format!("{task}\n")).collect();
        fs::write(self.rig.path("tasks.jsonl"), lines).unwrap();
    }

    /// Agents, set-ups and checks find a folder that is not the repository's in `$OUTSIDE`.
    pub(crate) fn binary(&self, args: &[&str]) -> Command {
        let mut command = in_rig(&self.rig, BINARY);
        command
            .current_dir(&self.root)
            .args(args)
            .envs(NO_USER_CONFIG);
        command.env("FAKE", FAKE).env("OUTSIDE", self.rig.folder());
        command.env("XDG_STATE_HOME", self.users_state.path());
        command
    }

    /// Runs the tasks with worktrees, and a state folder inside the repository.
    pub(crate) fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.binary(&["run", "../tasks.jsonl", "--worktree", "--state", "state"]);
        command.args(["--codex", AGENT]).args(flags);
        command
    }

    pub(crate) fn run(&self, flags: &[&str]) -> Ran {
        self.command(flags).output().unwrap().into()
    }

    /// Starts a run, and returns once something in it has made `$OUTSIDE/reached`.
    pub(crate) fn start_until_reached(&self, flags: &[&str]) -> Child {
        let run = self.command(flags).spawn().unwrap();
        self.wait_until_reached();
        run
    }

    pub(crate) fn wait_until_reached(&self) {
        wait_until("the point is reached", || self.rig.path("reached").exists());
    }

    /// Lets what is held by [`WAIT`] go on, and waits for the run's end.
    pub(crate) fn let_go(&self, run: Child) -> Ran {
        self.rig.open("go");
        run.wait_with_output().unwrap().into()
    }

    pub(crate) fn kill(&self, mut run: Child) {
        run.kill().unwrap();
        run.wait().unwrap();
        wait_until("no process is left", || self.rig.processes().is_empty());
    }

    pub(crate) fn inspect(&self, args: &[&str]) -> Ran {
        self.binary(args)
            .args(["--state", "state"])
            .output()
            .unwrap()
            .into()
    }

    /// Such as "a completed, b pending".
    pub(crate) fn statuses(&self) -> String {
        let in_words = |line: &Value| {
            format!(
                "{} {}",
                line["name"].as_str().unwrap(),
                line["status"].as_str().unwrap()
            )
        };
        Vec::from_iter(
            self.inspect(&["status", "--json"])
                .lines()
                .iter()
                .map(in_words),
        )
        .join(", ")
    }

    /// The names of all branches but `main`.
    pub(crate) fn branches(&self) -> String {
        self.sh("git branch --format='%(refname:short)' | grep -vx main | xargs")
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        sh(&self.root, script)
    }

    /// Such as "M a.txt, A new.txt".
    #[track_caller]
    pub(crate) fn changes_on(&self, branch: &str) -> String {
        let lines = self.sh(&format!(
            "git diff --name-status --no-renames main {branch}"
        ));
        lines.replace('\t', " ").replace('\n', ", ")
    }

    #[track_caller]
    pub(crate) fn assert_nothing_is_left(&self) {
        assert_eq!(
            self.sh("find .git -name '*.lock' -o -path '.git/worktrees/*'"),
            ""
        );
        let folders = format!(
            "find .. {:?} -name 'worktrees-*' -o -path '*/state/worktrees'",
            self.users_state.path()
        );
        assert_eq!(self.sh(&folders), "");
        assert_eq!(self.rig.processes(), [0; 0]);
    }
}

/// A shell command that stops there the first time, for [`Project::start_until_reached`].
pub(crate) const PAUSE_ONCE: &str =
    r#"[ -e "$OUTSIDE/reached" ] || { touch "$OUTSIDE/reached"; sleep 300; }"#;

/// Says that it has begun, and goes on once `$OUTSIDE/go` exists.
pub(crate) const WAIT: &str =
    "touch $OUTSIDE/reached; until [ -e $OUTSIDE/go ]; do sleep 0.01; done";

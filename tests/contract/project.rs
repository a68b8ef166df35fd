//! The binary in a Git repository, on the real CLI, with only the environment that a test gives it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use codex_supervisor::testing::{Reply, Request};
use serde_json::Value;

use crate::rig::{Rig, native_cli, obey, transport_name};
use crate::support::git::{create_repository, sh};

const BINARY: &str = env!("CARGO_BIN_EXE_codex-supervisor");

pub(crate) const WRITE: &str = "--sandbox=workspace-write";

pub(crate) struct Project {
    pub(crate) rig: Rig,
    /// The host's variables, besides those that every run needs.
    pub(crate) env: Vec<(&'static str, String)>,
    pub(crate) checkout: PathBuf,
    pub(crate) codex: PathBuf,
    /// The files of an administrator, which the run finds in `/etc/codex`.
    has_etc: bool,
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    /// The result of the first task to end, or `null`.
    pub(crate) result: Value,
    /// Its stdout and its stderr.
    pub(crate) printed: String,
}

impl Project {
    pub(crate) fn new() -> Self {
        Self::with(obey)
    }

    pub(crate) fn with(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let rig = Rig::with(script);
        create_repository(&rig.work());
        Self {
            checkout: rig.work(),
            codex: native_cli(),
            env: Vec::new(),
            has_etc: false,
            rig,
        }
    }

    /// Replaces each `@` with the folder that has `home`, which is the CLI's, and `work`.
    pub(crate) fn expand(&self, text: &str) -> String {
        text.replace('@', self.rig.folder().to_str().unwrap())
    }

    /// The path starts at that same folder, which is also the user's home.
    pub(crate) fn write(&mut self, path: &str, text: &str) {
        self.has_etc |= path.starts_with("etc/");
        let path = self.rig.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.expand(text)).unwrap();
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        sh(&self.checkout, &self.expand(script))
    }

    /// Runs one task, with the state folder `state`.
    pub(crate) fn run(&self, mut task: Value, flags: &[&str]) -> Ran {
        task["name"] = "t".into();
        let folder = self.rig.folder();
        fs::write(folder.join("tasks.jsonl"), task.to_string()).unwrap();

        let mut command = self.binary();
        command.current_dir(&self.checkout).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", folder).env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("CODEX_HOME", folder.join("home"));
        command.env("CODEX_API_KEY", "dummy").envs(self.env.clone());
        command.arg("run").arg(folder.join("tasks.jsonl"));
        command.arg("--state").arg(folder.join("state"));
        command.arg("--codex").arg(&self.codex);
        command.args(["--base-url", self.rig.model.url()]);
        command.args(["--transport", &transport_name(), "--check-rounds=1"]);
        command.args(["-canalytics.enabled=false", "-cfeatures.plugins=false"]);
        command.args(flags.iter().map(|flag| self.expand(flag)));

        let output = command.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        Ran {
            code: output.status.code(),
            result: serde_json::from_str(&stdout).unwrap_or_default(),
            printed: stdout + &String::from_utf8_lossy(&output.stderr),
        }
    }

    /// An administrator's files are laid over `/etc` in a mount namespace of the run's own. It has its own pids
    /// too, so that its process group has no number, as in some containers.
    fn binary(&self) -> Command {
        if !self.has_etc {
            return Command::new(BINARY);
        }
        let script =
            r#"mount -t overlay overlay -o 'lowerdir=@/etc:/etc' /etc && exec "$0" "$ARGS""#;
        let script = self.expand(script).replace("$ARGS", "$@");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--fork", "--mount-proc"]);
        command.args(["sh", "-c", &script, BINARY]);
        command
    }

    /// What the agent's last command has printed, as the model got it.
    pub(crate) fn command_output(&self) -> String {
        let request = self.rig.last_request();
        let output = request.tool_outputs().pop().unwrap().as_str().unwrap();
        let printed = output.split_once("Output:\n").map_or(output, |it| it.1);
        printed.to_owned()
    }

    pub(crate) fn was_sent(&self, text: &str) -> bool {
        let requests = self.rig.model.requests();
        requests
            .iter()
            .any(|it| it.body().to_string().contains(text))
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32, told: &str) -> Self {
        let is_as_expected = self.code == Some(code) && self.printed.contains(told);
        assert!(is_as_expected, "{:?}\n{}", self.code, self.printed);
        self
    }

    pub(crate) fn check_output(&self) -> &str {
        self.result["check"]["output"].as_str().unwrap()
    }
}

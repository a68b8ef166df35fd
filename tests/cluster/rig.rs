//! A user's repository, the two servers, and workers that each have a home and a clone of their own.
//!
//! The model runs the lines of a prompt that begin with `$ `. Those find a folder that all machines
//! share in `$OUTSIDE`, and their worker's name in `$WORKER`.

use std::env;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::git::{NO_USER_CONFIG, create_repository, sh};
use crate::support::servers::{Daemon, Servers};
use crate::support::{processes, wait_until};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_codex-supervisor");
pub(crate) const KEY: &str = "dummy-key-of-the-worker-1234";
/// The commands are harmless, and not every machine can run the CLI's sandbox.
pub(crate) const FULL_ACCESS: &str = "--sandbox=danger-full-access";
pub(crate) const SHORT_LEASE: &str = "--lease=6s";

/// Writes its worker's name to `$OUTSIDE/reached` and stays there, but only the first time.
pub(crate) const PAUSE_ONCE: &str =
    "[ -e $OUTSIDE/reached ] || { echo $WORKER >$OUTSIDE/reached; sleep 300; }";
/// Says that it has begun, and goes on once `$OUTSIDE/go` exists.
pub(crate) const WAIT: &str =
    "echo $WORKER >$OUTSIDE/reached; until [ -e $OUTSIDE/go ]; do sleep 0.02; done";

pub(crate) fn native_cli() -> String {
    env::var("CODEX_UNDER_TEST").expect("run `scripts/test cluster`")
}

pub(crate) fn task(name: &str, commands: &[&str]) -> Value {
    let prompts: Vec<_> = commands
        .iter()
        .map(|command| format!("$ {command}"))
        .collect();
    json!({"name": name, "prompts": prompts})
}

/// The task with more keys.
pub(crate) fn with(mut task: Value, keys: Value) -> Value {
    let keys = keys.as_object().unwrap().clone();
    task.as_object_mut().unwrap().extend(keys);
    task
}

pub(crate) fn obey(request: &Request) -> Reply {
    let commands: Vec<_> = request
        .prompt()
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    match request.prompt().strip_prefix("say ") {
        Some(text) => Reply::say(text),
        None if commands.is_empty() || !request.tool_outputs().is_empty() => Reply::say("done"),
        None => Reply::shell(&commands.join("; ")),
    }
}

pub(crate) struct Rig {
    pub(crate) servers: Servers,
    pub(crate) model: ScriptedModel,
    folder: TempDir,
}

impl Rig {
    pub(crate) fn new(tasks: impl IntoIterator<Item = Value>) -> Self {
        Self::with_model(tasks, obey)
    }

    pub(crate) fn with_model(
        tasks: impl IntoIterator<Item = Value>,
        script: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Self {
        Self::on_host(Ipv4Addr::LOCALHOST, tasks, script)
    }

    pub(crate) fn on_host(
        host: Ipv4Addr,
        tasks: impl IntoIterator<Item = Value>,
        script: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Self {
        // From `/tmp`, where a sandbox may write, the worktrees would move out of this folder.
        let folder = TempDir::new_in("/var/tmp").unwrap();
        let rig = Self {
            servers: Servers::start(folder.path(), host),
            model: ScriptedModel::start(script).unwrap(),
            folder,
        };
        create_repository(&rig.path("repository"));
        rig.sh("git config user.name Someone; git config user.email someone@localhost");
        rig.set_tasks(tasks);
        rig
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn set_tasks(&self, tasks: impl IntoIterator<Item = Value>) {
        let lines: String = tasks.into_iter().map(|task| format!("{task}\n")).collect();
        fs::write(self.path("tasks.jsonl"), lines).unwrap();
    }

    /// Runs a shell command in the user's repository.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        sh(&self.path("repository"), script)
    }

    /// A program on the machine of that name, which has nothing of the others' or of the tester's.
    pub(crate) fn on_machine(&self, machine: &str, program: &str) -> Command {
        let home = self.path(machine);
        fs::create_dir_all(home.join(".codex")).unwrap();
        let config = "analytics.enabled = false\nfeatures.plugins = false\n";
        fs::write(home.join(".codex/config.toml"), config).unwrap();
        let mut command = Command::new(program);
        command.current_dir(&home).env_clear().envs(NO_USER_CONFIG);
        command
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", &home);
        command
            .env("CODEX_HOME", home.join(".codex"))
            .env("CODEX_API_KEY", KEY);
        command
            .env("OUTSIDE", self.folder.path())
            .env("WORKER", machine);
        command.env(processes::TAG, &home);
        command
    }

    /// A value for `PATH` with a `git` that runs that shell command before the real one.
    pub(crate) fn path_with_git_wrapper(&self, command: &str) -> String {
        let (folder, real_git) = (self.path("bin"), self.sh("command -v git"));
        let wrapper = format!("#!/bin/sh\n{command}\nexec {real_git} \"$@\"\n");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("git"), wrapper).unwrap();
        self.sh("chmod +x ../bin/git");
        format!("{}:{}", folder.display(), env::var("PATH").unwrap())
    }

    /// The flags for the real CLI and the scripted model.
    pub(crate) fn cli_flags(&self) -> [String; 2] {
        [
            format!("--codex={}", native_cli()),
            format!("--base-url={}", self.model.url()),
        ]
    }

    pub(crate) fn worker_command(&self, name: &str) -> Command {
        let mut command = self.on_machine(name, BINARY);
        command
            .args(["worker", "--name", name])
            .args(self.servers.flags())
            .args(self.cli_flags());
        command
    }

    /// Starts a worker that allows any sandbox, and returns once it takes tasks.
    pub(crate) fn worker(&self, name: &str, flags: &[&str]) -> Process {
        self.start_worker(self.worker_command(name).arg(FULL_ACCESS).args(flags))
    }

    pub(crate) fn start_worker(&self, command: &mut Command) -> Process {
        let worker = self.spawn(command);
        worker.wait_until_it_says("takes tasks from the queue");
        worker
    }

    /// A command on the user's machine, with the state folder.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.on_machine("user", BINARY);
        command.current_dir(self.path("repository"));
        command
            .args(&args[..1])
            .arg("--state=../state")
            .args(&args[1..]);
        command
    }

    /// `run` on the workers, with only these flags.
    pub(crate) fn plain_run(&self, flags: &[&str]) -> Command {
        let mut command = self.command(&["run", "../tasks.jsonl"]);
        command.args(self.servers.flags()).args(flags);
        command
    }

    /// Starts `run` on the workers, with worktrees.
    pub(crate) fn start(&self, flags: &[&str]) -> Process {
        self.spawn(self.plain_run(&["--worktree", FULL_ACCESS]).args(flags))
    }

    #[track_caller]
    pub(crate) fn run(&self, flags: &[&str], code: i32) -> Process {
        self.start(flags).exits(code)
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ask(&self, args: &[&str]) -> String {
        self.spawn(&mut self.command(args)).exits(0).stdout()
    }

    pub(crate) fn status(&self, key: &str) -> Value {
        column(&self.ask(&["status", "--json"]), key)
    }

    pub(crate) fn wait_for_statuses(&self, expected: &[&str]) {
        let what = format!("the tasks are {expected:?}");
        wait_until(&what, || self.status("status") == json!(expected));
    }

    /// The command fails until the run has stored the task, so its exit code does not count.
    pub(crate) fn wait_until_log_shows(&self, task: &str, text: &str) {
        wait_until(&format!("the log shows {text:?}"), || {
            let log = self.command(&["log", task]).output().unwrap().stdout;
            String::from_utf8_lossy(&log).contains(text)
        });
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Process {
        let output = TempDir::with_prefix_in("output-", &self.folder)
            .unwrap()
            .keep();
        command.stdout(File::create(output.join("stdout")).unwrap());
        command.stderr(File::create(output.join("stderr")).unwrap());
        Process {
            daemon: Daemon::spawn(command),
            output,
        }
    }

    /// Returns the name of the worker on which an agent has reached the point.
    pub(crate) fn wait_until_reached(&self) -> String {
        let read = || fs::read_to_string(self.path("reached")).unwrap_or_default();
        wait_until("the point is reached", || read().ends_with('\n'));
        read().trim().to_owned()
    }

    pub(crate) fn go(&self) {
        fs::write(self.path("go"), "").unwrap();
    }

    /// The prompts of the turns that have begun, with the history that each had.
    pub(crate) fn histories(&self) -> Vec<Vec<String>> {
        let requests = self.model.requests();
        let first_requests = requests
            .iter()
            .filter(|request| request.tool_outputs().is_empty());
        let prompts_of =
            |request: &Request| request.prompts().into_iter().map(str::to_owned).collect();
        first_requests.map(prompts_of).collect()
    }

    /// Whether anything on that machine has this in its command line.
    pub(crate) fn runs_on(&self, machine: &str, text: &str) -> bool {
        let mut pids = processes::tagged(&self.path(machine)).into_iter();
        pids.any(|pid| processes::command_line(pid).contains(text))
    }

    /// Stops the workers, and looks at the remote, the server and each machine.
    #[track_caller]
    pub(crate) fn assert_nothing_is_left(&self, workers: impl IntoIterator<Item = Process>) {
        for worker in workers {
            worker.signal(Signal::TERM);
            worker.exits(0);
        }
        assert_eq!(self.sh("git -C ../remote.git for-each-ref"), "");
        assert_eq!(
            self.sh("git for-each-ref --format='%(refname)' | grep -v ^refs/heads/ || true"),
            ""
        );
        assert_eq!(
            self.sh(
                "find .. -path '*/worker-tasks/*' -o -name snapshots -o -path '*/state/worktrees'"
            ),
            ""
        );
        wait_until("no workflow is open", || {
            let count = ["workflow", "count", "--query", "ExecutionStatus='Running'"];
            self.servers.temporal_cli(count).output().unwrap().stdout == b"Total: 0\n"
        });
        for machine in fs::read_dir(&self.folder).unwrap() {
            let home = machine.unwrap().path();
            wait_until("no process is left", || processes::tagged(&home).is_empty());
        }
    }
}

/// The values of a key in JSON lines, in the order of the tasks' names.
pub(crate) fn column(lines: &str, key: &str) -> Value {
    let mut lines: Vec<Value> = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    lines.sort_by_key(|line| line["name"].to_string());
    lines.iter().map(|line| line[key].clone()).collect()
}

pub(crate) struct Process {
    daemon: Daemon,
    output: PathBuf,
}

impl Process {
    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(self.output.join("stdout")).unwrap_or_default()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(self.output.join("stderr")).unwrap_or_default()
    }

    pub(crate) fn column(&self, key: &str) -> Value {
        column(&self.stdout(), key)
    }

    pub(crate) fn wait_until_it_says(&self, text: &str) {
        wait_until(&format!("it says {text:?}"), || {
            self.stderr().contains(text)
        });
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr().contains(text), "it does not say {text:?}");
        self
    }

    pub(crate) fn id(&self) -> u32 {
        self.daemon.0.id()
    }

    /// Only the process itself gets it.
    pub(crate) fn signal(&self, signal: Signal) {
        processes::signal(self.id(), signal);
    }

    pub(crate) fn kill(mut self) -> Self {
        self.daemon.0.kill().unwrap();
        self.daemon.0.wait().unwrap();
        self
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.daemon.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> Self {
        wait_until("it exits", || self.has_exited());
        assert_eq!(self.daemon.0.wait().unwrap().code(), Some(code));
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---\n{}{}", self.stdout(), self.stderr());
        }
    }
}

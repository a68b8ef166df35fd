//! The command line.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use codex_supervisor::tasks::{self, ListReader, RunOptions, Task};
use codex_supervisor::{
    CodexOptions, RetryPolicy, SandboxMode, ThreadOptions, Transport, TurnOptions,
};

use crate::cluster::{ClusterArgs, WORKER_HELP, WorkerArgs};
use crate::codex_args::CodexArgs;
use crate::landing_args::LandingArgs;
use crate::screen::Output;
use crate::terminal::stdout_is_terminal;
use crate::values::{positive_duration, sandbox_parser};

const DEFAULT_JOBS: usize = 8;
const DEFAULT_RETRIES: u32 = 3;
const OUTAGE_LIMIT: Duration = Duration::from_secs(20 * 60);

const RUN_HELP: &str = "\
From a table to branches that pass:
  codex-supervisor run packages.csv --name '{id}' --prompt 'Move {path} to the new logger.' \\
      --sandbox workspace-write --worktree --check 'cargo test -p {id}' --state state
And on to one branch that passes, with: --land all --land-check 'cargo test'

A template has {column} for a row's value, and {{ and }} for braces.

A task can also be a JSON line such as
  {\"name\": \"parser\", \"prompts\": [\"Review src/parser.rs.\", \"Fix what you found.\"]}
with `name`, one of `prompt`, `prompts` and `prompt-file`, and optionally `working-directory`,
`model`, `timeout`, `images`, `output-schema`, `sandbox`, `env`, `config`, `worktree`, `base`,
`branch`, `setup`, `check`, `check-rounds`, `check-timeout`, `require-change`, `protect`, `scope`,
`unprotect`, `setup-input`, `max-file-mib`, `max-new-files`, `commit-message`, `after`,
`use-answers`, `candidates` and `priority`.
A table can have these as columns. A JSON line can also have `fix` and `cache`. A key wins over its flag.

Exit codes: 0 all completed, 1 some failed, were skipped or cancelled, or did not land, 2 bad usage or
input, 3 budget reached, 4 tasks left unstarted after a drain or a fault that all would meet,
130 interrupted.";

/// Runs a list of tasks on Codex agents, and continues after an interruption.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run tasks, and print the result of each as it ends
    #[command(after_help = RUN_HELP)]
    Run(Box<RunArgs>),
    /// Run the tasks that `run --temporal` gives out, until SIGTERM or Ctrl-C hands them back
    #[command(after_help = WORKER_HELP)]
    Worker(Box<WorkerArgs>),
    /// Show how far each task of a run has got
    Status {
        #[command(flatten)]
        state: State,
        /// Print a JSON line for each task
        #[arg(long)]
        json: bool,
    },
    /// Show what one task's agent said and did
    Log {
        /// The task's name
        name: String,
        #[command(flatten)]
        state: State,
        /// Print a JSON line for each event
        #[arg(long)]
        json: bool,
        /// Go on until the task ends, or no run is alive
        #[arg(short, long)]
        follow: bool,
    },
    /// Print what one task has committed to its branch
    Diff {
        /// The task's name
        name: String,
        #[command(flatten)]
        state: State,
    },
    /// Write one HTML page on a run, with its totals, failures, timeline, answers and diffs
    Report {
        #[command(flatten)]
        state: State,
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        html: PathBuf,
    },
    /// End a task as cancelled, until `redo`; the rest go on
    Cancel {
        /// The task's name
        name: String,
        #[command(flatten)]
        state: State,
    },
    /// Add tasks to a run, and keep them for later runs; the run's flags hold for them too
    Add {
        /// A list, in any form that `run` takes
        tasks: PathBuf,
        #[command(flatten)]
        state: State,
    },
    /// Give a task one more turn, and then its commit and check again
    Send {
        /// The task's name
        name: String,
        /// What to tell its agent; a running turn is steered if the transport can
        #[arg(allow_hyphen_values = true)]
        prompt: String,
        #[command(flatten)]
        state: State,
    },
    /// Run a task again from its start, on a new conversation; its branch is set back
    Redo {
        /// The task's name
        name: String,
        #[command(flatten)]
        state: State,
    },
    /// Change how many tasks a run does at once
    Jobs {
        /// How many
        #[arg(value_name = "N")]
        jobs: NonZero<usize>,
        #[command(flatten)]
        state: State,
    },
    /// Let the running tasks finish, and leave the rest for the next run
    Drain {
        #[command(flatten)]
        state: State,
    },
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run a built-in task list on the real CLI against a scripted model; needs no account
    Demo {
        /// The Codex CLI [default: `codex` on PATH]
        #[arg(long, value_name = "PATH")]
        codex: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(crate) struct State {
    /// The run's state folder
    #[arg(long = "state", value_name = "DIR")]
    pub(crate) folder: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// JSON Lines or a JSON array; a .csv or .tsv table; a folder of .md prompts; or a .txt file, or
    /// - for stdin, with one prompt per line
    #[arg(required_unless_present = "each", conflicts_with = "each")]
    tasks: Option<PathBuf>,
    /// Keep results in this folder, so that the same command continues an interrupted run
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// How many tasks run at once [default: 8; with --temporal, as many as the workers take]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    #[command(flatten)]
    codex: CodexArgs,
    /// How to talk to the CLI
    #[arg(long, value_name = "KIND", default_value = "exec")]
    transport: TransportName,
    /// One of the CLI's config profiles
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Leave the user's config.toml and profiles unread
    #[arg(long)]
    ignore_user_config: bool,
    /// Use a local model server; say which with -c oss_provider=ollama or lmstudio
    #[arg(long)]
    oss: bool,
    /// Have the CLI keep no record of conversations; a task can then have only one prompt
    #[arg(long)]
    ephemeral: bool,
    /// The model, for tasks that name none
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// What the agents' commands may touch; they need workspace-write to edit files
    #[arg(long, value_name = "MODE", value_parser = sandbox_parser())]
    sandbox: Option<SandboxMode>,
    /// Let agents and checks use the network, and sockets on loopback, under workspace-write
    #[arg(long)]
    network: bool,
    /// The working directory, for tasks that name none
    #[arg(long, value_name = "DIR")]
    cd: Option<PathBuf>,
    /// Another folder that the agents may write to; may be repeated
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// Allow working outside a Git repository
    #[arg(long)]
    skip_git_repo_check: bool,
    /// The longest that a turn may run, retries included
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = positive_duration)]
    timeout: Duration,
    /// The longest that a turn may be silent while it runs no command
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = positive_duration)]
    stall_timeout: Duration,
    /// How often a turn is tried again after a rate limit, an outage or a stall [default: 3,
    /// and the run first waits out a rate limit or an outage of up to 20m]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Start no turn once this many tokens are used, over all runs with the same --state; an
    /// app-server transport also stops the turns that are running
    #[arg(long, value_name = "TOKENS")]
    budget: Option<u64>,
    /// Stop a task once it has used this many tokens; needs --transport app-server or shared
    #[arg(long, value_name = "TOKENS")]
    task_budget: Option<u64>,
    /// Take up tasks that failed in an earlier run, instead of reporting them again
    #[arg(long, requires = "state")]
    retry_failed: bool,
    /// Check the list and print its tasks; run nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Print JSON lines on a terminal too, as a pipe or a file always gets
    #[arg(long)]
    json: bool,
    /// More flags for `codex exec`, passed as they are on every turn
    #[arg(last = true, value_name = "CODEX_ARGS")]
    extra_args: Vec<OsString>,

    /// In place of a list: a task for each path that matches, with the column {path}; quote it
    #[arg(long, value_name = "GLOB", help_heading = "Templates")]
    each: Option<String>,
    /// The prompt, for rows that have none
    #[arg(
        long,
        value_name = "TEMPLATE",
        help_heading = "Templates",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
    /// Each task's name [default: its own, or else task-N]
    #[arg(long, value_name = "TEMPLATE", help_heading = "Templates")]
    name: Option<String>,

    /// Give each task a Git worktree, and commit its work to a branch of its own
    #[arg(long, help_heading = "Branches and checks")]
    worktree: bool,
    /// Where the worktrees start; --state keeps the commit [default: HEAD]
    #[arg(long, value_name = "REF", help_heading = "Branches and checks")]
    base: Option<String>,
    /// Each task's branch [default: codex/{name}]
    #[arg(long, value_name = "TEMPLATE", help_heading = "Branches and checks")]
    branch: Option<String>,
    /// A shell command that prepares each worktree, with no sandbox; values are quoted for it
    #[arg(long, value_name = "CMD", help_heading = "Branches and checks")]
    setup: Option<String>,
    /// A shell command that must succeed after the last prompt, in the task's sandbox; if it fails,
    /// the agent gets its output and another try
    #[arg(long, value_name = "CMD", help_heading = "Branches and checks")]
    check: Option<String>,
    /// How often a task's check may run in all [default: 3]
    #[arg(long, value_name = "N", help_heading = "Branches and checks")]
    check_rounds: Option<NonZero<u32>>,
    /// The longest that one run of a check may take [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = positive_duration, help_heading = "Branches and checks")]
    check_timeout: Option<Duration>,
    /// How many checks and set-ups run at once [default: as --jobs]
    #[arg(long, value_name = "N", help_heading = "Branches and checks")]
    check_jobs: Option<NonZero<usize>>,
    /// Count a worktree in which no file has changed as a failed check
    #[arg(long, help_heading = "Branches and checks")]
    require_change: bool,
    /// Keep this untracked build folder, such as `target`, for checks and for later tasks in the same
    /// worktree; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Branches and checks")]
    cache: Vec<String>,
    /// Run the set-up again before the check, in the sandbox, if such a file has changed, as for a lock
    /// file; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Branches and checks")]
    setup_input: Vec<String>,

    /// A shell command, such as a formatter, that runs in the sandbox before each commit
    #[arg(long, value_name = "CMD", help_heading = "Commits")]
    fix: Option<String>,
    /// Fail a round in which such a file has changed; a template, and may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Commits")]
    protect: Vec<String>,
    /// Fail a round in which any other file has changed; a template, and may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Commits")]
    scope: Vec<String>,
    /// Let agents change such a script of the check, or delete such a test; a template, and may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Commits")]
    unprotect: Vec<String>,
    /// The largest file that may be committed [default: 50]
    #[arg(long, value_name = "MIB", help_heading = "Commits")]
    max_file_mib: Option<u64>,
    /// How many files one commit may add [default: 10000]
    #[arg(long, value_name = "N", help_heading = "Commits")]
    max_new_files: Option<usize>,
    /// The message of a task's commits; a template, with {summary} for the agent's answer
    #[arg(
        long,
        value_name = "TEMPLATE",
        help_heading = "Commits",
        allow_hyphen_values = true
    )]
    commit_message: Option<String>,

    #[command(flatten)]
    landing: LandingArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum TransportName {
    /// A `codex exec` process for each turn
    Exec,
    /// A `codex app-server` process for each turn, which makes budgets hard
    AppServer,
    /// Servers that many tasks share, which also saves memory and CPU time
    Shared,
}

impl RunArgs {
    pub(crate) fn read_tasks(&self) -> tasks::Result<Vec<Task>> {
        let reader = self.list_reader();
        match &self.each {
            Some(glob) => reader.each(glob, self.cd.clone().unwrap_or_else(|| ".".into())),
            None => reader.read(self.tasks.clone().unwrap_or_default()),
        }
    }

    fn list_reader(&self) -> ListReader {
        let mut reader = ListReader::new()
            .worktree(self.worktree)
            .require_change(self.require_change);
        if let Some(template) = &self.prompt {
            reader = reader.prompt(template);
        }
        if let Some(template) = &self.name {
            reader = reader.name(template);
        }
        if let Some(template) = &self.branch {
            reader = reader.branch(template);
        }
        if let Some(template) = &self.setup {
            reader = reader.setup(template);
        }
        if let Some(template) = &self.check {
            reader = reader.check(template);
        }
        if let Some(template) = &self.fix {
            reader = reader.fix(template);
        }
        if let Some(template) = &self.commit_message {
            reader = reader.commit_message(template);
        }
        reader = self.protect.iter().fold(reader, ListReader::protect);
        reader = self.scope.iter().fold(reader, ListReader::scope);
        reader = self.unprotect.iter().fold(reader, ListReader::unprotect);
        reader = self.cache.iter().fold(reader, ListReader::cache);
        reader = self
            .setup_input
            .iter()
            .fold(reader, ListReader::setup_input);
        if let Some(mib) = self.max_file_mib {
            reader = reader.max_file_mib(mib);
        }
        if let Some(count) = self.max_new_files {
            reader = reader.max_new_files(count);
        }
        if let Some(rounds) = self.check_rounds {
            reader = reader.check_rounds(rounds.get());
        }
        if let Some(timeout) = self.check_timeout {
            reader = reader.check_timeout(timeout);
        }
        reader
    }

    pub(crate) fn output(&self) -> Output {
        Output {
            is_json: self.json || !stdout_is_terminal(),
            has_journal: self.state.is_some(),
            is_landing: self.landing.is_landing(),
        }
    }

    pub(crate) fn run_options(&self) -> anyhow::Result<RunOptions> {
        let mut options = RunOptions::new()
            .codex(self.codex_options())
            .thread(self.thread_options())
            .turn(self.turn_options())
            .list_reader(self.list_reader())
            .retry_failed(self.retry_failed);
        if let Some(count) = self.jobs {
            options = options.jobs(count.get());
        }
        if let Some(folder) = &self.state {
            options = options.state(folder);
        }
        if let Some(reference) = &self.base {
            options = options.base(reference);
        }
        if let Some(count) = self.check_jobs {
            options = options.check_jobs(count.get());
        }
        if let Some(tokens) = self.task_budget {
            options = options.task_budget(tokens);
        }
        self.cluster.add_to(self.landing.add_to(options))
    }

    fn codex_options(&self) -> CodexOptions {
        let transport = match self.transport {
            TransportName::Exec => Transport::Exec,
            TransportName::AppServer => Transport::AppServer,
            TransportName::Shared => Transport::SharedAppServer,
        };
        let jobs = self.jobs.map_or(DEFAULT_JOBS, NonZero::get);
        let mut options = self
            .codex
            .options()
            .transport(transport)
            .max_running_turns(jobs);
        if let Some(tokens) = self.budget {
            options = options.token_budget(tokens);
        }
        options
    }

    fn thread_options(&self) -> ThreadOptions {
        let mut options = ThreadOptions::new()
            .skip_git_repo_check(self.skip_git_repo_check)
            .additional_directories(&self.add_dir)
            .ephemeral(self.ephemeral)
            .oss(self.oss)
            .ignore_user_config(self.ignore_user_config)
            .extra_args(&self.extra_args);
        if let Some(name) = &self.profile {
            options = options.profile(name);
        }
        if let Some(model) = &self.model {
            options = options.model(model);
        }
        if let Some(mode) = self.sandbox {
            options = options.sandbox_mode(mode);
        }
        if self.network {
            options = options.network_access_enabled(true);
        }
        if let Some(directory) = &self.cd {
            options = options.working_directory(directory);
        }
        options
    }

    fn turn_options(&self) -> TurnOptions {
        let retry = match self.retries {
            Some(retries) => RetryPolicy::new(retries.saturating_add(1)),
            None => RetryPolicy::new(DEFAULT_RETRIES + 1).wait_out_outages(OUTAGE_LIMIT),
        };
        TurnOptions::new()
            .keep_items(false)
            .timeout(self.timeout)
            .stall_timeout(self.stall_timeout)
            .retry(retry)
    }
}

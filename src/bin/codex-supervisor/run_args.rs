//! The flags of `run`, and the tasks and options that they stand for.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use codex_supervisor::tasks::{self, ListReader, RunOptions, Task};
use codex_supervisor::{
    CodexOptions, RetryPolicy, SandboxMode, ThreadOptions, Transport, TurnOptions,
};

use crate::cluster::ClusterArgs;
use crate::codex_args::CodexArgs;
use crate::landing_args::LandingArgs;
use crate::screen::Output;
use crate::terminal::stdout_is_terminal;
use crate::values::{STATE_VARIABLE, count, positive_duration, sandbox_parser};

const DEFAULT_JOBS: usize = 8;
const DEFAULT_RETRIES: u32 = 3;
const OUTAGE_LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// JSON Lines or a JSON array; a .csv or .tsv table; a folder of .md prompts; or a .txt file, or
    /// - for stdin, with one prompt per line
    #[arg(required_unless_present = "each", conflicts_with = "each")]
    tasks: Option<PathBuf>,
    /// Keep results in this folder, so that the same command continues an interrupted run
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE, hide_env_values = true)]
    pub(crate) state: Option<PathBuf>,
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
    /// Start no turn once this many tokens, such as 2M, are used, over all runs with the same --state; an
    /// app-server transport also stops the turns that are running
    #[arg(long, value_name = "TOKENS", value_parser = count::<u64>)]
    budget: Option<u64>,
    /// Stop a task once it has used this many tokens; needs --transport app-server or shared
    #[arg(long, value_name = "TOKENS", value_parser = count::<u64>)]
    task_budget: Option<u64>,
    /// When a usage limit is reached, sleep until it resets and then go on
    #[arg(long, requires = "state")]
    wait_for_reset: bool,
    /// Check the list and print its tasks; run nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Print JSON lines on a terminal too, as a pipe or a file always gets
    #[arg(long)]
    json: bool,
    /// More flags for `codex exec`, passed as they are on every turn
    #[arg(last = true, value_name = "CODEX_ARGS")]
    extra_args: Vec<OsString>,

    /// A pilot: work on at most this many tasks, leave the rest pending, and project the whole list's cost
    #[arg(long, value_name = "N", value_parser = count::<usize>, help_heading = "For one run")]
    limit: Option<usize>,
    /// A pilot: work only on the tasks with such a name, and those that they come after; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "For one run")]
    select: Vec<String>,
    /// Take up tasks that failed in an earlier run, instead of reporting them again
    #[arg(long, requires = "state", help_heading = "For one run")]
    retry_failed: bool,
    /// Redo the tasks whose prompts have changed since they ran
    #[arg(long, requires = "state", help_heading = "For one run")]
    redo_changed: bool,
    /// Forget the earlier runs, remove their branches, and start from the present base; what is not merged is kept
    /// below refs/codex-supervisor/replaced
    #[arg(long, requires = "state", help_heading = "For one run")]
    fresh: bool,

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
    /// A file that has that template
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "prompt",
        help_heading = "Templates"
    )]
    prompt_file: Option<PathBuf>,
    /// A shell command that runs in the sandbox on the base, and exits with 1 for a row that needs no work
    #[arg(long = "if", value_name = "CMD", help_heading = "Templates")]
    condition: Option<String>,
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
    #[arg(long, value_name = "N", value_parser = count::<usize>, help_heading = "Commits")]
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
    /// The tasks, and the options to run them with.
    pub(crate) fn read(&self) -> anyhow::Result<(Vec<Task>, RunOptions)> {
        let reader = self.list_reader()?;
        let tasks = match &self.each {
            Some(glob) => reader.each(glob, self.cd.clone().unwrap_or_else(|| ".".into()))?,
            None => reader.read(self.tasks.clone().unwrap_or_default())?,
        };
        Ok((tasks, self.run_options(reader)?))
    }

    pub(crate) fn reads_stdin(&self) -> bool {
        self.tasks.as_deref() == Some(Path::new("-"))
    }

    fn list_reader(&self) -> tasks::Result<ListReader> {
        let mut reader = ListReader::new()
            .worktree(self.worktree)
            .require_change(self.require_change);
        if let Some(template) = &self.prompt {
            reader = reader.prompt(template);
        }
        if let Some(path) = &self.prompt_file {
            reader = reader.prompt_file(path)?;
        }
        if let Some(template) = &self.condition {
            reader = reader.only_if(template);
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
        Ok(reader)
    }

    pub(crate) fn output(&self) -> Output {
        Output {
            is_json: self.json || !stdout_is_terminal(),
            has_journal: self.state.is_some(),
            is_landing: self.landing.is_landing(),
            is_fresh: self.fresh,
            jobs_of_pilot: (self.limit.is_some() || !self.select.is_empty())
                .then(|| self.job_count()),
        }
    }

    fn job_count(&self) -> usize {
        self.jobs.map_or(DEFAULT_JOBS, NonZero::get)
    }

    /// The list's file, or its glob.
    fn title(&self) -> Option<String> {
        let file = self
            .tasks
            .as_ref()
            .filter(|_| !self.reads_stdin())
            .and_then(|path| path.file_name());
        self.each
            .clone()
            .or(file.map(|name| name.display().to_string()))
    }

    fn run_options(&self, reader: ListReader) -> anyhow::Result<RunOptions> {
        let mut options = RunOptions::new()
            .codex(self.codex_options())
            .thread(self.thread_options())
            .turn(self.turn_options())
            .list_reader(reader)
            .retry_failed(self.retry_failed)
            .redo_changed(self.redo_changed)
            .fresh(self.fresh)
            .wait_for_reset(self.wait_for_reset);
        options = self.select.iter().fold(options, RunOptions::select);
        if let Some(count) = self.limit {
            options = options.limit(count);
        }
        if let Some(title) = self.title() {
            options = options.title(title);
        }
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
        let mut options = self
            .codex
            .options()
            .transport(transport)
            .max_running_turns(self.job_count());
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

//! The command line.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::clean::CleanArgs;
use crate::cluster::{WORKER_HELP, WorkerArgs};
use crate::flags::MoreFlags;
use crate::publish::{PUBLISH_HELP, PublishArgs};
use crate::run_args::RunArgs;
use crate::selection::{Selection, SendArgs};
use crate::values::STATE_VARIABLE;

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
`branch`, `if`, `setup`, `check`, `check-rounds`, `check-timeout`, `require-change`, `protect`, `scope`,
`unprotect`, `setup-input`, `max-file-mib`, `max-new-files`, `commit-message`, `after`,
`use-answers`, `candidates` and `priority`.
A table can have these as columns. A JSON line can also have `fix` and `cache`. A key wins over its flag.

Exit codes: 0 all completed, 1 some failed, were skipped or cancelled, or did not land, 2 bad usage or
input, 3 budget reached, 4 tasks left unstarted after a drain or a fault that all would meet,
130 interrupted.";

const RESUME_HELP: &str = "\
It takes any flag of `run`, and a list. One that may be repeated adds to those of the latest run, and any other
replaces. Later runs keep them, but for --limit, --select, --retry-failed, --redo-changed and --fresh.

Variables are not stored, and neither is a flag that has a secret: give those again.";

const SEND_USAGE: &str = "\
codex-supervisor send --state <DIR> <NAME>... <PROMPT>
       codex-supervisor send --state <DIR> --failed [NAME]... <PROMPT>";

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
    /// Repeat the latest run's command, from any folder and with more flags on top
    #[command(after_help = RESUME_HELP, override_usage = "codex-supervisor resume --state <DIR> [FLAGS OF RUN]")]
    Resume {
        #[command(flatten)]
        state: State,
        #[command(flatten)]
        flags: MoreFlags,
    },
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
    /// Print what tasks have committed to their branches
    Diff {
        #[command(flatten)]
        tasks: Selection,
        #[command(flatten)]
        state: State,
        /// Print only the files, and how many lines of each have changed
        #[arg(long)]
        stat: bool,
    },
    /// Show a run live in a browser, to review it and steer it; prints a link
    Serve {
        #[command(flatten)]
        state: State,
        /// The port on 127.0.0.1 [default: any that is free]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
    },
    /// Write the page that `serve` shows to one file, without its actions
    Report {
        #[command(flatten)]
        state: State,
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        html: PathBuf,
    },
    /// Record that the present commits of tasks have passed review
    Accept {
        #[command(flatten)]
        tasks: Selection,
        #[command(flatten)]
        state: State,
    },
    /// Record that the present commits of tasks must not land
    Reject {
        #[command(flatten)]
        tasks: Selection,
        #[command(flatten)]
        state: State,
    },
    /// End tasks as cancelled, until `redo`; the rest go on
    Cancel {
        #[command(flatten)]
        tasks: Selection,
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
    /// Give tasks one more turn, and then their commit and check again; a running turn is steered if the transport can
    #[command(override_usage = SEND_USAGE)]
    Send {
        #[command(flatten)]
        words: SendArgs,
        #[command(flatten)]
        state: State,
    },
    /// Run tasks again from their start, on new conversations; their branches are set back
    Redo {
        #[command(flatten)]
        tasks: Selection,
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
    /// Push the checked commits, keep a draft pull request for each, and take their reviews
    #[command(after_help = PUBLISH_HELP)]
    Publish {
        #[command(flatten)]
        state: State,
        #[command(flatten)]
        args: PublishArgs,
    },
    /// Remove the state folder's branches whose work is merged, also by a squash
    Clean {
        #[command(flatten)]
        state: State,
        #[command(flatten)]
        args: CleanArgs,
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
    #[arg(long = "state", value_name = "DIR", env = STATE_VARIABLE, hide_env_values = true)]
    pub(crate) folder: PathBuf,
}

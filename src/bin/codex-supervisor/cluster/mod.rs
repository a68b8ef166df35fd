//! The flags for several machines. A build without the feature has them too, and says what it lacks.

#[cfg(feature = "cluster")]
mod actions;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use codex_supervisor::SandboxMode;

use crate::codex_args::CodexArgs;
use crate::values::{positive_duration, sandbox_parser};

pub(crate) const WORKER_HELP: &str = "\
Whoever can reach the queue can run agents on this machine. Each of the --allow flags, and
--sandbox danger-full-access, lets them run any program as this user.

The namespace, TLS and an API key are set as for Temporal's own tools: by TEMPORAL_NAMESPACE,
TEMPORAL_API_KEY, TEMPORAL_TLS_CLIENT_CERT_PATH and the like, or by a profile in temporal.toml.";

#[derive(clap::Args)]
#[command(next_help_heading = "Several machines")]
pub(crate) struct ClusterArgs {
    /// Give the tasks to workers, by way of this Temporal server
    #[arg(long, value_name = "HOST:PORT", requires_all = ["queue", "remote", "state"])]
    temporal: Option<String>,
    /// The workers' queue
    #[arg(long, value_name = "Q", requires = "temporal")]
    queue: Option<String>,
    /// A private Git repository that this machine and the workers can push to
    #[arg(long, value_name = "GIT_URL", requires = "temporal")]
    remote: Option<String>,
    /// Within this time, another worker goes on with the tasks of one that is lost [default: 60s]
    #[arg(long, value_name = "TIME", requires = "temporal", value_parser = positive_duration)]
    lease: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct WorkerArgs {
    /// The Temporal server
    #[arg(long, value_name = "HOST:PORT")]
    temporal: String,
    /// The queue to take tasks from
    #[arg(long, value_name = "Q")]
    queue: String,
    /// The Git repository that the run pushes to
    #[arg(long, value_name = "GIT_URL")]
    remote: String,
    /// How many tasks run at once [default: 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// How many checks and set-ups run at once [default: as --jobs]
    #[arg(long, value_name = "N")]
    check_jobs: Option<NonZero<usize>>,
    /// What results call this worker [default: PID@HOST]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The folder for its clone and its worktrees [default: one under ~/.local/state]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    codex: CodexArgs,

    /// The widest sandbox that a task may ask for [default: workspace-write]
    #[arg(long, value_name = "MODE", value_parser = sandbox_parser(), help_heading = "What tasks may do")]
    sandbox: Option<SandboxMode>,
    /// Take tasks with a setup, which has no sandbox
    #[arg(long, help_heading = "What tasks may do")]
    allow_setup: bool,
    /// Take tasks with an env
    #[arg(long, help_heading = "What tasks may do")]
    allow_env: bool,
    /// Take tasks with config beyond the model's, or with --profile, --oss or --ignore-user-config
    #[arg(long, help_heading = "What tasks may do")]
    allow_config: bool,
    /// Take tasks with extra arguments for the CLI
    #[arg(long, help_heading = "What tasks may do")]
    allow_extra_args: bool,
}

#[cfg(not(feature = "cluster"))]
mod actions {
    use anyhow::{Result, bail, ensure};
    use codex_supervisor::tasks::RunOptions;

    const MISSING: &str = "this build cannot use workers: install it with `--features cli,cluster`";

    impl super::ClusterArgs {
        pub(crate) fn add_to(&self, options: RunOptions) -> Result<RunOptions> {
            ensure!(self.temporal.is_none(), MISSING);
            Ok(options)
        }
    }

    impl super::WorkerArgs {
        pub(crate) fn work(&self) -> Result<()> {
            bail!(MISSING)
        }
    }
}

//! Turns a list of tasks into results, and with worktrees into branches that pass their checks.
//!
//! Build [`Task`]s, or read them with a [`ListReader`]. A [`Runner`] is a stream of their
//! [`TaskResult`]s. With a [state folder](RunOptions::state), the same list continues after a crash,
//! a [`StateReader`] shows how far it has got, and a [`Controller`] changes it while it runs.
//! A [`RunHandle`] keeps it open for more tasks, and a [`Landing`] puts them all on one branch.
//!
//! ```no_run
//! use codex_supervisor::tasks::{Result, RunOptions, Runner, Task};
//! use codex_supervisor::{SandboxMode, ThreadOptions};
//!
//! async fn migrate(packages: &[&str]) -> Result<()> {
//!     let task_for = |package: &&str| {
//!         Task::new(*package, format!("Move {package} to the new logger."))
//!             .worktree(true)
//!             .check(format!("cargo test -p {package}"))
//!     };
//!     let thread = ThreadOptions::new().sandbox_mode(SandboxMode::WorkspaceWrite);
//!     let options = RunOptions::new().thread(thread).state("state");
//!
//!     let mut runner = Runner::new(packages.iter().map(task_for), options)?;
//!     while let Some(result) = runner.next_result().await? {
//!         println!("{}: {} on {:?}", result.name, result.status, result.branch);
//!     }
//!     runner.close().await;
//!     Ok(())
//! }
//! ```

// Each of these imports only from those before it: error, spec, host, git, list, options, store,
// workspace, work, plan, control, landing, cleanup, forge, cluster, runner, report.
mod cleanup;
#[cfg(feature = "cluster")]
mod cluster;
mod control;
mod error;
#[cfg(feature = "forge")]
mod forge;
mod git;
mod host;
mod landing;
mod list;
mod options;
mod plan;
mod report;
mod runner;
mod spec;
mod store;
mod work;
mod workspace;

pub use cleanup::{BranchFate, CleanOptions, CleanedBranch, clean};
#[cfg(feature = "cluster")]
pub use cluster::{Worker, WorkerOptions};
pub use control::{Controller, Effect};
pub use error::{Error, Result};
#[cfg(feature = "forge")]
pub use forge::{Forge, PublishOptions, PublishOutcome, Published, publish};
pub use list::ListReader;
#[cfg(feature = "cluster")]
pub use options::Cluster;
pub use options::{Landing, RunOptions};
pub use plan::Preview;
pub use report::LogEntry;
#[cfg(feature = "serve")]
pub use report::PageServer;
pub use runner::{Interrupt, RunEvents, RunHandle, RunOutcome, Runner};
pub use spec::Task;
pub use store::{
    Activity, CheckResult, Cost, Phase, PullRequestState, Review, RunEvent, StateReader,
    TaskResult, TaskStatus,
};

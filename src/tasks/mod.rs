//! Turns a list of tasks into results, and with worktrees into branches that pass their checks.
//!
//! Build [`Task`]s, or read them with a [`ListReader`]. A [`Runner`] is a stream of their
//! [`TaskResult`]s. With a [state folder](RunOptions::state), the same list continues after a crash,
//! a [`StateReader`] shows how far it has got, and a [`Controller`] changes it while it runs.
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

mod branch_name;
mod candidate;
mod changes;
mod checkpoint;
#[cfg(feature = "cluster")]
mod cluster;
mod control;
mod error;
mod fault;
mod follow;
mod git;
mod graph;
mod list;
mod options;
mod orders;
mod placement;
mod plan;
mod probe;
mod programs;
mod race;
mod report;
mod repositories;
mod result;
mod runner;
mod scheduler;
mod script_end;
mod scripts;
mod settings;
mod shared;
mod state;
mod strict_mode;
mod task;
mod thread;
mod timeline;
mod worktrees;

#[cfg(feature = "cluster")]
pub use cluster::{Cluster, Worker, WorkerOptions};
pub use control::{Controller, Effect};
pub use error::{Error, Result};
pub use follow::LogEntry;
pub use list::ListReader;
pub use options::RunOptions;
pub use plan::Preview;
pub use result::{CheckResult, TaskResult, TaskStatus};
pub use runner::{Interrupt, Runner};
pub use scheduler::RunOutcome;
pub use state::StateReader;
pub use task::Task;
pub use timeline::{Activity, Phase};

//! Runs hundreds of OpenAI Codex agents in one long-lived process, and leaves nothing behind.
//!
//! ```no_run
//! use codex_supervisor::{Codex, CodexOptions, ThreadOptions};
//!
//! # async fn example() -> codex_supervisor::Result<()> {
//! let codex = Codex::new(CodexOptions::new())?;
//! let thread = codex.start_thread(ThreadOptions::new());
//! let turn = thread.run("Why does the build fail?").await?;
//! println!("{}", turn.final_response());
//! thread.run("Fix it.").await?;
//! # Ok(()) }
//! ```
//!
//! # The model
//!
//! A [`Codex`] hands out [`Thread`]s. A thread is a conversation, and runs one turn at a time. A
//! turn is by default one `codex exec` process: the prompt goes in, [`Event`]s come out, and it
//! ends exactly once, as a [`Turn`] or an [`Error`]. By then the process, everything that it
//! started, and its temp files are gone.
//!
//! To watch a turn, pass [`Callbacks`] to [`Thread::run_streamed`], read [`Events`], or subscribe
//! an actix actor to [`Delivery`]. An actor can also drive a thread by [messages](message). To stop a turn, call [`TurnHandle::cancel`], or drop its future or
//! its last handle. [`CodexOptions`] limits how many turns run and what they may spend;
//! a [`Group`] does so for some of them, and [`TurnOptions`] adds clocks, retries and a priority.
//!
//! # Features
//!
//! All are off by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `schemars` | `Thread::run_typed`, for answers of a Rust type |
//! | `app-server` | `Transport`: streamed text, steering, hard budgets, approvals, tools, saved threads, and shared servers |
//! | `metrics` | Counters and histograms of turns and tokens, through the `metrics` facade |
//! | `journal` | The `journal` module: runs that survive a crash |
//! | `tasks` | The `tasks` module: a worktree, a check and a branch for each of a list of tasks |
//! | `cluster` | `tasks::Cluster` and `tasks::Worker`: those tasks on several machines, by way of Temporal |
//! | `forge` | `tasks::publish`: pull requests on GitHub and Gitea |
//! | `serve` | `tasks::PageServer`: a live page on a run |
//! | `testing` | The `testing` module: a fake CLI and a scripted model |
//! | `cli` | The `codex-supervisor` binary |

#[cfg(not(unix))]
compile_error!(
    "codex-supervisor needs a Unix system: it stops turns with signals and process groups"
);

mod brake;
mod budget;
mod codex;
mod delivery;
mod edits;
mod error;
mod group;
mod image;
mod input;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(any(feature = "app-server", feature = "testing"))]
mod names;
#[cfg(feature = "app-server")]
mod notifications;
mod options;
mod outcome;
mod process;
mod protocol;
#[cfg(feature = "app-server")]
mod requests;
mod resume;
mod runtime;
mod schema;
mod secrets;
mod shortage;
mod thread;
mod thread_pool;
mod transport;
mod turn;
#[cfg(feature = "schemars")]
mod typed;
mod warning;

#[cfg(feature = "app-server")]
pub mod account;
#[cfg(feature = "app-server")]
pub mod history;
#[cfg(feature = "journal")]
pub mod journal;
pub mod message;
#[cfg(feature = "tasks")]
pub mod tasks;
#[cfg(feature = "testing")]
pub mod testing;

/// The version of actix that this crate's messages and recipients are of.
pub use actix;
pub use codex::Codex;
pub use delivery::{Callbacks, Delivery, Events, Subscription, WhenSlow};
pub use error::{CancelledBy, Error, ErrorKind, FailureReason, Result};
pub use group::GroupOptions;
pub use input::{Input, UserInput};
#[cfg(feature = "app-server")]
pub use notifications::{Notification, Notifications};
pub use options::{
    ApprovalPolicy, CodexOptions, CyberAccessProgram, ReasoningEffort, RetryPolicy, SandboxMode,
    ThreadOptions, TurnOptions, WebSearchMode,
};
#[cfg(feature = "app-server")]
pub use options::{CallContext, Tool, Transport};
pub use outcome::{Spend, Turn, TurnId};
pub use protocol::{
    ApprovalRequest, Choice, ContextUsage, Decision, Event, HistoryId, Item, PendingApproval,
    Question, ThreadId, Usage, item,
};
pub use thread::{Group, Thread};
pub use turn::{Snapshot, Stage, TurnHandle, TurnStatus};
pub use warning::Warning;

/// Compiles the code in the manual.
#[cfg(all(doctest, feature = "tasks", feature = "testing"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/daemons.md")]
#[doc = include_str!("../docs/durable-runs.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/testing.md")]
struct Manual;

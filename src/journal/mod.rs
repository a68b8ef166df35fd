//! Runs that survive a crash.
//!
//! Give each thread a name and each of its turns a key, and run the same program again after an
//! interruption: finished turns come from disk, an interrupted one continues, and the rest run as
//! usual.
//!
//! ```no_run
//! use codex_supervisor::journal::Journal;
//! use codex_supervisor::{CodexOptions, ThreadOptions, TurnOptions};
//!
//! # async fn example() -> codex_supervisor::journal::Result<()> {
//! let journal = Journal::open("state", CodexOptions::new().token_budget(1_000_000))?;
//! let thread = journal.thread("parser", ThreadOptions::new());
//! thread.run("review", "Review the parser.", TurnOptions::new()).await?;
//! let (turn, source) = thread.run("fix", "Fix what you found.", TurnOptions::new()).await?;
//! println!("{source:?}: {}", turn.final_response());
//! # Ok(()) }
//! ```
//!
//! **An interrupted turn's side effects may repeat.** The agent is asked to continue, but a command
//! that was cut off, or whose result it never saw, may run again.

mod deliveries;
#[cfg(feature = "tasks")]
mod edit;
mod error;
mod folder;
#[cfg(feature = "tasks")]
mod for_tasks;
mod format;
mod handle;
mod names;
mod reader;
mod record;
mod recorder;
mod request;
mod shared;
mod store;
mod thread;
mod turn;
mod writer;

pub use deliveries::Deliveries;
pub use error::{Difference, Error, Result};
pub use handle::Journal;
pub use reader::Reader;
pub use record::{Failure, Source, ThreadRecord, TurnRecord, TurnState};
pub use thread::NamedThread;
#[cfg(feature = "tasks")]
pub(crate) use {
    edit::{Edit, Editor},
    folder::{DATABASE, has_writer},
    format::{has_database, needs_migration},
    store::landing::LandingEntry,
};
#[cfg(feature = "cluster")]
pub(crate) use {
    for_tasks::Export,
    record::Conversation,
    store::copy::ThreadCopy,
    store::log::{LogEnd, LogPiece},
};

//! Views of a run: a task's log, and one page on all tasks.
//!
//! The page's script, in `page/`, draws what [`view`] reads. A report holds all of that, and a server hands it out.

mod document;
mod failures;
mod file_roles;
mod follow;
mod heading;
mod row;
mod sentences;
#[cfg(feature = "serve")]
mod server;
mod shape;
mod static_report;
mod transcript;
mod view;

pub use follow::LogEntry;
#[cfg(feature = "serve")]
pub use server::PageServer;

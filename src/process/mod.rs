//! All operating-system code: the child, its pipes and temp folder, the sweep and the watchdog. No
//! actix.

mod exit;
mod launcher;
mod mark;
mod output;
mod pipe;
mod root;
mod sweep;
mod sweeper;
mod tail;
mod temp_folder;
mod tree;
mod watchdog;

// The seam: both modules give `exit_signal`, `widen_pipe`, `LimitMarker` and `ProcessTable`.
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod os;
#[cfg(not(target_os = "linux"))]
#[path = "portable.rs"]
mod os;

pub(crate) use launcher::{Launch, Launcher};
pub(crate) use output::{Batch, Exit, Output, Read};
pub(crate) use tree::{Pipes, ProcessTree};
pub(crate) use watchdog::Watchdog;

//! The operating system: starts a marked process tree, and ends all of it. It knows nothing of
//! Codex or of actors.

#[cfg(feature = "app-server")]
mod capture;
mod exit;
mod git_places;
mod launcher;
mod mark;
mod pipe;
mod scan_pace;
#[cfg(feature = "app-server")]
mod subtree;
mod sweep;
mod sweeper;
mod temp_folder;
mod terminal;
mod tree;
mod watchdog;

// Both modules give `pidfd`, `widen_pipe`, `LimitMarker` and `ProcessTable`.
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod os;
#[cfg(not(target_os = "linux"))]
#[path = "portable.rs"]
mod os;

#[cfg(feature = "app-server")]
pub(crate) use capture::{Captured, capture};
pub(crate) use exit::ExitWatch;
pub(crate) use git_places::remove_git_places;
pub(crate) use launcher::{ChildPipes, Executable, Launcher, PreparedTree};
pub(crate) use pipe::{InputPipe, OutputPipe, write_without_waiting};
#[cfg(feature = "app-server")]
pub(crate) use subtree::Subtree;
#[cfg(feature = "tasks")]
pub(crate) use terminal::command_without_terminal;
pub(crate) use tree::ProcessTree;
pub(crate) use watchdog::Watchdog;

//! The worktrees in which agents and checks run.

mod checkouts;
mod copies;
mod folder;
mod litter;
mod placement;
mod project_files;
mod status;
mod worktree;
mod worktrees;

pub(super) use checkouts::{FoundCheckout, Place, Repositories};
#[cfg(feature = "cluster")]
pub(super) use folder::WorktreeFolder;
#[cfg(feature = "cluster")]
pub(super) use litter::remove_all;
pub(super) use placement::UnfitFolders;
#[cfg(feature = "cluster")]
pub(super) use placement::{LASTING_TEMP_FOLDER, users_state_folder};
pub(super) use project_files::ProjectFiles;
pub(super) use worktree::{EditsCommit, Worktree};
pub(super) use worktrees::{Site, Worktrees};

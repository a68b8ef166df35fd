//! The worktrees in which agents and checks run.
//!
//! Tasks take turns at a pool of worktrees. Each has one operation, `reset`: afterwards it holds a
//! commit's files, what its set-up made, and nothing else. Its manifest says how each of those files
//! stood, so that whatever an agent or a check has touched can be found by `stat` alone.

mod aside;
mod checkouts;
mod copies;
mod files;
mod format_2;
mod limits;
mod manifest;
mod placement;
mod pool;
mod project_files;
mod restore;
mod scan;
mod site;
mod slot;
mod stored;
mod traces;
mod work;
mod worktree;
mod worktrees;

pub(super) use checkouts::{FoundCheckout, Place, Repositories};
#[cfg(feature = "cluster")]
pub(super) use files::remove_all;
pub(super) use limits::{Limits, names_of};
pub(super) use placement::UnfitFolders;
#[cfg(feature = "cluster")]
pub(super) use placement::{LASTING_TEMP_FOLDER, users_state_folder};
#[cfg(feature = "cluster")]
pub(super) use pool::Pool;
pub(super) use project_files::ProjectFiles;
pub(super) use site::Site;
pub(super) use stored::StoredRepository;
pub(super) use worktree::{EditsCommit, Message, Worktree};
pub(super) use worktrees::{Worktrees, discard_leftovers};

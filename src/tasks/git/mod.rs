//! Branches and worktrees, by way of the `git` program.

mod checkout;
mod command;
mod folder;
mod litter;
mod patches;
mod repository;
mod status;
mod worktree;

pub(super) use checkout::{Checkout, diff, tracked_paths};
pub(super) use folder::WorktreeFolder;
pub(super) use patches::{Patch, read_patches};
pub(super) use repository::{Repository, Source};
pub(super) use worktree::Worktree;

//! Branches and worktrees, by way of the `git` program.

mod checkout;
mod command;
mod copies;
mod folder;
mod litter;
#[cfg(feature = "cluster")]
mod objects;
mod patches;
mod project_files;
#[cfg(feature = "cluster")]
mod remote;
mod repository;
mod status;
mod worktree;

pub(super) use checkout::{Checkout, diff, tracked_paths};
pub(super) use folder::WorktreeFolder;
pub(super) use patches::{Patch, read_patches};
pub(super) use project_files::ProjectFiles;
pub(super) use repository::{Repository, Source, changed_by_another};
pub(super) use worktree::Worktree;
#[cfg(feature = "cluster")]
pub(super) use {
    litter::remove_all,
    objects::{Author, Files, ObjectId},
    remote::Remote,
};

//! Where the worktrees of a list come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::placement::UnfitFolders;
use super::project_files::ProjectFiles;
use crate::tasks::git::{Base, Checkout};

#[derive(Default)]
pub(crate) struct Repositories {
    pub(crate) checkouts: Vec<FoundCheckout>,
    /// By the position of each task that has a worktree.
    pub(crate) places: BTreeMap<usize, Place>,
    pub(crate) unfit_folders: UnfitFolders,
}

pub(crate) struct FoundCheckout {
    pub(crate) checkout: Checkout,
    pub(crate) base: Base,
    pub(crate) project_files: ProjectFiles,
}

/// Where a task's working directory is.
pub(crate) struct Place {
    pub(crate) checkout: usize,
    pub(crate) subfolder: PathBuf,
}

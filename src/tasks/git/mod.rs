//! Branches and commits, by way of the `git` program.

mod branch;
mod branch_state;
mod change;
mod checked_out;
mod checkout;
#[cfg(feature = "cluster")]
mod checkout_extras;
mod command;
mod committer;
mod filters;
mod fingerprints;
mod hunks;
mod identity;
#[cfg(feature = "cluster")]
mod loose;
mod merge;
mod merge_rules;
#[cfg(feature = "forge")]
mod named_remote;
mod object_id;
#[cfg(feature = "cluster")]
mod objects;
mod patches;
mod queries;
mod refs;
#[cfg(feature = "cluster")]
mod remote;
mod removal;
mod replayer;
mod repository;
#[cfg(any(feature = "cluster", feature = "forge"))]
mod transfer;
mod tree_diff;

pub(super) use branch::Branch;
pub(super) use branch_state::{BranchReader, BranchState, TRUNKS};
pub(super) use change::{Base, Change, Source, folder_of_repository};
pub(super) use checkout::{Checkout, tracked_paths};
#[cfg(feature = "cluster")]
pub(super) use checkout_extras::CheckoutExtras;
pub(super) use command::{Git, fields, git_error, io_error, text_of};
pub(super) use committer::Committer;
pub(super) use filters::{Filters, LFS};
pub(super) use hunks::{Hunk, Hunks};
pub(super) use merge::{MergedTree, merge, merge_sources, replay};
pub(super) use object_id::ObjectId;
pub(super) use patches::{DiffForm, Patch, diff, read_patches};
pub(super) use refs::full_name;
#[cfg(feature = "cluster")]
pub(super) use remote::Remote;
pub(super) use removal::RefChanges;
pub(super) use replayer::Replayer;
pub(super) use repository::Repository;
pub(super) use tree_diff::{PathChange, TreeDiff, path_of, with_nuls};
#[cfg(feature = "cluster")]
pub(super) use {loose::Files, objects::Author};
#[cfg(feature = "forge")]
pub(super) use {merge::Merged, named_remote::NamedRemote};

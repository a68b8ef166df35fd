//! Branches and commits, by way of the `git` program.

mod change;
mod checkout;
mod command;
mod object_id;
#[cfg(feature = "cluster")]
mod objects;
mod patches;
#[cfg(feature = "cluster")]
mod remote;
mod repository;

pub(super) use change::Change;
pub(super) use checkout::{Checkout, diff, tracked_paths};
pub(super) use command::{Git, fields, git_error, io_error, text_of};
pub(super) use object_id::ObjectId;
#[cfg(feature = "cluster")]
pub(super) use objects::{Author, Files};
pub(super) use patches::{Patch, read_patches};
#[cfg(feature = "cluster")]
pub(super) use remote::Remote;
pub(super) use repository::{Repository, Source, changed_by_another, full_name};

//! What a controller asks of a run, and what comes of it.

use std::num::NonZero;

use serde::{Deserialize, Serialize};

use super::publication::PublicationEdit;
use super::review::NewReview;
use crate::tasks::store::TaskCommand;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Command {
    ForTask {
        name: String,
        command: TaskCommand,
    },
    /// Each task has a name and a row.
    Add(Vec<(String, String)>),
    Review(Vec<NewReview>),
    Publication(PublicationEdit),
    Jobs(NonZero<usize>),
    Drain,
}

/// What has become of a command. In each case it is on disk, if it is of a kind that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effect {
    /// The run has taken it up.
    Applied,
    /// The prompt is on its way into the running turn. If that ends first, it gets a turn of its own.
    Steering,
    /// It is kept for the next run, because none is alive or that one starts no more tasks.
    Recorded,
}

//! What the journal keeps of a run as a whole.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::tasks::git::ObjectId;
use crate::tasks::list::StoredReader;

/// What holds for all runs on one state folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct RunRecord {
    /// It is in the names of the worktrees.
    pub(crate) id: Option<String>,
    /// Where the worktrees are, if not in the state folder.
    pub(crate) worktree_folder: Option<String>,
    /// The commit from which tasks start, by the root of their checkout.
    pub(crate) bases: BTreeMap<String, ObjectId>,
    /// The name by which those commits were found. Format 2 does not have it.
    pub(crate) base_name: Option<String>,
    /// The full name of the branch whose tip such a commit was, by the same root.
    #[serde(default)]
    pub(crate) base_branches: BTreeMap<String, String>,
    /// The commits from which the tasks with a base of their own start, by that root and the base's name.
    #[serde(default)]
    pub(crate) own_bases: BTreeMap<String, BTreeMap<String, ObjectId>>,

    // The rest is as the latest run had it, for the commands and reports that have no flags of their own.
    pub(crate) started_at_ms: Option<u64>,
    pub(crate) title: Option<String>,
    pub(crate) jobs: Option<usize>,
    pub(crate) reader: StoredReader,
    pub(crate) directory: Option<String>,
    pub(crate) is_ephemeral: bool,
    /// The journal has these tasks, and the list no longer does.
    pub(crate) unlisted: BTreeSet<String>,
}

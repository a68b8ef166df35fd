//! What passes through Temporal. It is small, since all that can be large goes through Git.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tasks::git::ObjectId;
use crate::tasks::options::LEASE_RANGE;
use crate::tasks::store::Phase;

/// A run and a worker work together only if they agree on this. It has to rise with any change to
/// these types, to a parcel's files or to the journal's format.
pub(super) const VERSION: u32 = 2;

/// The activity's input.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    /// This field and [`Outcome::Failed`] are in every version.
    pub(super) version: u32,
    pub(super) queue: String,
    pub(super) lease: LeaseTimes,
    pub(super) id: AssignmentId,
    pub(super) base: ObjectId,
    /// The first parcel.
    pub(super) input: ObjectId,
}

impl Request {
    /// An error is a clause on why a worker must refuse it.
    pub(super) fn read(request: &Value) -> Result<Self, String> {
        let version = &request["version"];
        if *version != VERSION {
            return Err(format!(
                "the run speaks version {version} to its workers, and this worker version {VERSION}: \
                 install the same release on both"
            ));
        }
        let request = Self::deserialize(request)
            .map_err(|cause| format!("its request cannot be read: {cause}"))?;
        // The run's id becomes a part of refs and of a folder's name.
        let has_plain_id = request
            .id
            .run
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric());
        if !has_plain_id || !LEASE_RANGE.contains(&request.lease.0) {
            return Err("its request has a bad id or lease".to_owned());
        }
        Ok(request)
    }
}

/// Names one assignment of one task.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AssignmentId {
    pub(super) run: String,
    /// A hash of its name, which may be any text.
    pub(super) task: u64,
    pub(super) number: u32,
}

impl AssignmentId {
    pub(super) fn workflow_id(&self) -> String {
        format!(
            "codex-supervisor/{}/{:016x}/{}",
            self.run, self.task, self.number
        )
    }

    /// Those of all the task's assignments are below this one.
    pub(super) fn task_refs(&self) -> String {
        format!("{}/{:016x}", run_refs(&self.run), self.task)
    }

    /// The name of one of this assignment's refs.
    pub(super) fn own_ref(&self, last_part: impl fmt::Display) -> String {
        format!("{}/{}/{last_part}", self.task_refs(), self.number)
    }

    pub(super) fn input_ref(&self) -> String {
        self.own_ref("input")
    }

    /// Each try by a worker has a ref of its own, so a late push changes nothing that counts.
    pub(super) fn attempt_ref(&self, attempt: u32) -> String {
        self.own_ref(attempt)
    }
}

/// All of a run's refs are below this one.
pub(super) fn run_refs(run: &str) -> String {
    format!("refs/codex-supervisor/{run}")
}

pub(super) fn base_ref(run: &str) -> String {
    format!("{}/base", run_refs(run))
}

/// The times that follow from the length of a lease.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LeaseTimes(pub(super) Duration);

impl LeaseTimes {
    pub(super) fn between_heartbeats(self) -> Duration {
        self.0 / 12
    }

    /// From its last accepted heartbeat. It leaves the agents time to end before the next worker starts.
    pub(super) fn until_worker_stops(self) -> Duration {
        self.0 / 12 * 9
    }

    /// From the last heartbeat. It leaves the next worker time to start within the lease.
    pub(super) fn until_server_gives_up(self) -> Duration {
        self.0 / 12 * 10
    }
}

/// A heartbeat's details. The run reads them, and so does the next worker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    /// A worker has got as far as running the task.
    pub(super) has_begun: bool,
    pub(super) phase: Option<Phase>,
    pub(super) saved: Option<Saved>,
    /// Why the worker cannot go on for now.
    pub(super) trouble: Option<String>,
}

/// A parcel that a worker has pushed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    /// It tells which ref leads to the commit.
    pub(super) attempt: u32,
    pub(super) commit: ObjectId,
}

/// The activity's result. An error of the activity only means that another worker is to go on.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Outcome {
    /// The parcel has the task's end, whatever that is.
    Ended(Saved),
    /// The worker has refused the task, or could not deliver its work.
    Failed(String),
}

/// What the run tells a worker while that has the task. It is a signal to the workflow, which the
/// worker finds in the workflow's history.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Update {
    Prompt {
        id: u64,
        prompt: String,
    },
    /// The run has used this many tokens, and has reached its budget.
    OverBudget {
        used: u64,
    },
}

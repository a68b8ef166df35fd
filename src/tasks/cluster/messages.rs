//! What passes through Temporal. It is small, since all that can be large goes through Git.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tasks::git::ObjectId;
use crate::tasks::options::LEASE_RANGE;
use crate::tasks::store::Phase;
use crate::{Error, ErrorKind, FailureReason};

/// A run and a worker work together only if they agree on this. It has to rise with any change to
/// these types, to a parcel's files or to the journal's format.
pub(super) const VERSION: u32 = 4;

/// A task fails once this many workers have been lost in one of its steps.
const MAX_LOST_WORKERS: usize = 3;
/// A push that fails this often in a row, while the remote takes others, is refused for what it holds.
pub(super) const MAX_REFUSED_PUSHES: usize = 3;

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

    /// A new name for a push that only tells whether the remote takes any.
    pub(super) fn probe_ref(&self) -> String {
        self.own_ref(format!("probe-{:08x}", fastrand::u32(..)))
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
#[serde(default)]
pub(super) struct Heartbeat {
    /// A worker has got as far as running the task.
    pub(super) has_begun: bool,
    pub(super) phase: Option<Phase>,
    pub(super) saved: Option<Saved>,
    /// What the task has used so far. It is told only under a budget, and well before the next parcel.
    pub(super) tokens: u64,
    /// Why the worker cannot go on for now.
    pub(super) trouble: Option<String>,
    /// The workers that have begun the task since its last finished turn, and have not handed it back. Their names go by
    /// a random number of each process, since a worker that is started again may have the same name.
    pub(super) holders: BTreeMap<String, String>,
    /// How often each worker has refused it, by name.
    pub(super) refusals: BTreeMap<String, u32>,
    pub(super) last_refusal: Option<String>,
    /// The reason of the failure that has led to that refusal, if one has.
    pub(super) reason_of_refusal: Option<FailureReason>,
}

impl Heartbeat {
    /// For a task that none of its holders has now. It is a clause.
    pub(super) fn too_many_lost_workers(&self) -> Option<String> {
        let names = Vec::from_iter(self.holders.values().map(String::as_str));
        (names.len() >= MAX_LOST_WORKERS).then(|| {
            format!(
                "{} workers were lost while they ran the task, which may be its doing: {}",
                names.len(),
                names.join(", ")
            )
        })
    }

    /// Whether one more lost worker would fail the task.
    pub(super) fn is_last_chance(&self) -> bool {
        self.holders.len() + 1 >= MAX_LOST_WORKERS
    }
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
    /// No worker has been willing to run the task, or able to read how far it has got.
    Failed(String),
    /// The task has failed, because Git could not bring some of its work to the remote.
    Undelivered(String),
    /// The task has failed, because too many workers were lost while they ran it.
    WorkersLost(String),
}

impl Outcome {
    /// Whether a worker has done work that no parcel has.
    pub(super) fn has_lost_work(&self) -> bool {
        matches!(self, Self::Undelivered(_) | Self::WorkersLost(_))
    }

    /// `None` if a parcel tells how the task has ended.
    pub(super) fn into_error(self) -> Option<Error> {
        match self {
            Self::Ended(_) => None,
            Self::Failed(cause) => Some(Error::invalid_input(cause)),
            Self::Undelivered(cause) => Some(Error::new(ErrorKind::Git, cause)),
            Self::WorkersLost(cause) => Some(Error::new(ErrorKind::WorkersLost, cause)),
        }
    }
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

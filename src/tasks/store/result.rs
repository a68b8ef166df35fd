//! What a task came to.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cost::Cost;
use super::progress::{Progress, Round};
use crate::secrets::shorten;
use crate::tasks::host::summary_of;
use crate::{ErrorKind, FailureReason, ThreadId, Usage};

/// How far a task has got. They are in order of distance from completed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// All its turns have completed, and its check has passed if it has one.
    Completed,
    /// Its [condition](crate::tasks::Task::only_if) has found no work to do. It has no branch, and holds no task back.
    NotNeeded,
    /// See its error.
    Failed,
    /// A task that it comes after has failed, or was skipped or cancelled.
    Skipped,
    /// It was [cancelled](crate::tasks::Controller::cancel), and stays so until it is redone.
    Cancelled,
    /// A budget was reached before its end.
    OverBudget,
    /// The run was stopped or killed before its end.
    Interrupted,
    /// A run is at work on it.
    Running,
    /// It has yet to begin, or to take up a prompt that was sent to it.
    #[default]
    Pending,
}

impl TaskStatus {
    /// Its name in JSON, such as `over-budget`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::NotNeeded => "not-needed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::OverBudget => "over-budget",
            Self::Interrupted => "interrupted",
            Self::Running => "running",
            Self::Pending => "pending",
        }
    }
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a task came to. As JSON, it is the line that the binary prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task's name.
    pub name: String,
    /// How far it has got.
    pub status: TaskStatus,
    /// Its conversation, once it has one.
    pub thread_id: Option<ThreadId>,
    /// The answer of its last turn, if that completed.
    pub final_response: Option<String>,
    /// That answer as a value, if the task has an output schema.
    pub output: Option<Value>,
    /// That of all its turns, candidates and runs, as far as the CLI has reported it.
    pub usage: Option<Usage>,
    /// It may have used more than that, as a turn still runs or the CLI has not told all. It is in
    /// the JSON only if true.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unknown_cost: bool,
    /// Those of all its turns, candidates and runs, with one that is in progress.
    pub attempts: u32,
    /// A turn was taken up again after an earlier run or another worker, so its side effects may have repeated.
    pub continued: bool,
    /// Why it has not completed.
    pub error: Option<String>,
    /// The kind of that error.
    pub error_kind: Option<ErrorKind>,
    /// The reason for that error, if one is known.
    pub error_reason: Option<FailureReason>,
    /// Signs that the task has not done its work, or has done some of it twice.
    pub warnings: Vec<String>,
    /// The folder of the repository that has its branch.
    pub repository: Option<String>,
    /// Its branch, once it has one.
    pub branch: Option<String>,
    /// The tip of its branch. If it changed nothing, that is where it started.
    pub commit: Option<String>,
    /// The paths that the task has changed on its branch, from the repository's root.
    pub files_changed: Option<Vec<String>>,
    /// What a review has said of that very commit. It is in the JSON only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// The commit that has put its work on the [landing](crate::tasks::Landing)'s branch.
    pub landed: Option<String>,
    /// Why it has not landed, though it has completed. It is in the JSON only if there is a reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landing_error: Option<String>,
    /// The URL of its pull request, or else of its landing's. It is in the JSON only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// The state of that pull request. It is in the JSON only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request_state: Option<PullRequestState>,
    /// How long it has run, over all runs that were not killed.
    pub duration_ms: Option<u64>,
    /// The part of its cost that went into work which a redo has dropped. It is in the JSON only if there was a redo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_redo: Option<Cost>,
    /// Its check, once that has run.
    pub check: Option<CheckResult>,
    /// The worker of a cluster that ran it last. It is in the JSON only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The latest run's list did not have it. It is in the JSON only if true.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_left_list: bool,
    /// False if all of it comes from earlier runs.
    #[serde(skip)]
    pub is_from_this_run: bool,
}

/// What a [review](crate::tasks::Controller::review) has said of a task's commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Review {
    /// The reviewer wants it.
    Accepted,
    /// It does not land.
    Rejected,
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
        })
    }
}

/// What had become of a pull request when `publish` last looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PullRequestState {
    /// It is a draft, or is ready for review.
    Open,
    /// Its work is in its target.
    Merged,
    /// It was closed without a merge.
    Closed,
}

impl fmt::Display for PullRequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Open => "open",
            Self::Merged => "merged",
            Self::Closed => "closed",
        })
    }
}

/// How a task's check went when it last ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
#[non_exhaustive]
pub struct CheckResult {
    /// Whether it succeeded.
    pub passed: bool,
    /// How often it has run.
    pub rounds: u32,
    /// `None` if the command was killed, or if none was run.
    pub exit_code: Option<i32>,
    /// Up to 8 KiB of its stdout and stderr: the end, and any earlier lines that say what failed.
    pub output: String,
}

impl CheckResult {
    /// Up to three lines of the output that best say what failed. There are none if it has passed.
    pub fn summary(&self) -> Vec<String> {
        if self.passed {
            return Vec::new();
        }
        summary_of(&self.output)
    }

    pub(crate) fn of(round: &Round, number: usize) -> Self {
        Self {
            passed: round.problem.is_none(),
            rounds: u32::try_from(number).unwrap_or(u32::MAX),
            exit_code: round.exit_code,
            output: round.output.clone(),
        }
    }
}

impl TaskResult {
    pub(crate) fn pending(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub(crate) fn set_change(&mut self, progress: &Progress) {
        if let Some(change) = &progress.change {
            self.branch.clone_from(&progress.branch);
            self.commit = Some(change.commit.to_string());
            self.files_changed = Some(change.files.clone());
        }
        if !progress.deleted_tests.is_empty() {
            let names = shorten(&progress.deleted_tests.join(", "), 500);
            self.warn(format!("the agent has deleted these tests: {names}"));
        }
        for warning in &progress.warnings {
            self.warn(warning.clone());
        }
    }

    pub(crate) fn set_check(&mut self, progress: &Progress) {
        let Some(round) = progress.rounds.last() else {
            return;
        };
        self.check = Some(CheckResult::of(round, progress.rounds.len()));
        if let Some(warning) = &round.warning {
            self.warn(warning.clone());
        }
    }

    /// All the candidates count, whichever is kept.
    pub(crate) fn set_totals(&mut self, candidates: &[Self]) {
        let mut usage = Usage::default();
        for candidate in candidates {
            usage += candidate.usage.unwrap_or_default();
        }
        self.set_usage(usage);
        self.has_unknown_cost = candidates
            .iter()
            .any(|candidate| candidate.has_unknown_cost);
        let together = |one: Cost, other: Cost| Cost {
            tokens: one.tokens.saturating_add(other.tokens),
            duration_ms: one.duration_ms.max(other.duration_ms),
        };
        self.before_redo = candidates
            .iter()
            .filter_map(|it| it.before_redo)
            .reduce(together);
        self.attempts = candidates.iter().map(|candidate| candidate.attempts).sum();
        self.duration_ms = candidates
            .iter()
            .filter_map(|candidate| candidate.duration_ms)
            .max();
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn set_usage(&mut self, usage: Usage) {
        self.usage = if usage == Usage::default() {
            None
        } else {
            Some(usage)
        };
    }
}

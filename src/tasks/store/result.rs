//! What a task came to.

use std::fmt;

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::progress::{Progress, Round};
use crate::journal::{Failure, ThreadRecord, TurnRecord, TurnState};
use crate::schema::without_fence;
use crate::secrets::BLANK;
use crate::{ErrorKind, FailureReason, ThreadId, Turn, Usage};

const STARTED_OVER: &str = "its conversation could not be resumed, so the task started over on a \
                            new one, and may have repeated some of its work";

/// How far a task has got. They are in order of distance from completed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// All its turns have completed, and its check has passed if it has one.
    Completed,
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
    /// Its branch, once it has one.
    pub branch: Option<String>,
    /// Where it has left the branch. If it changed nothing, that is where it started.
    pub commit: Option<String>,
    /// The paths that the task has changed on its branch, from the repository's root.
    pub files_changed: Option<Vec<String>>,
    /// How long it has run, over all runs that were not killed.
    pub duration_ms: Option<u64>,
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
    /// The last 8 KiB of its stdout and stderr.
    pub output: String,
}

impl CheckResult {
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

    /// What a journal says of a task now. `is_live` says whether a run is writing to it.
    pub(crate) fn from_record(record: &ThreadRecord, is_live: bool) -> Self {
        // The stored result is that of the task's last ending, so a later turn overrules it.
        let stored = Self::deserialize(&record.note).unwrap_or_default();
        let last_turn = record.turns.last().map(|turn| turn.state);
        let progress = Progress::of(record);
        let status = match (last_turn, stored.status) {
            _ if progress.is_busy && is_live => TaskStatus::Running,
            _ if progress.is_busy => TaskStatus::Interrupted,
            (Some(TurnState::Running), _) => TaskStatus::Running,
            (
                Some(TurnState::Interrupted),
                TaskStatus::Completed | TaskStatus::Failed | TaskStatus::Pending,
            ) => TaskStatus::Interrupted,
            (Some(_), TaskStatus::Pending) if is_live => TaskStatus::Running,
            (Some(_), TaskStatus::Pending) => TaskStatus::Interrupted,
            (_, status) => status,
        };
        let mut result = stored;
        if status != result.status {
            result = Self {
                status,
                ..Self::default()
            };
            result.set_change(&progress);
            result.set_check(&progress);
        }
        result.name.clone_from(&record.name);
        if progress.candidates.is_none() {
            result.take_counts_from(record);
        }
        result
    }

    pub(crate) fn set_change(&mut self, progress: &Progress) {
        if let Some(change) = &progress.change {
            self.branch.clone_from(&progress.branch);
            self.commit = Some(change.commit.to_string());
            self.files_changed = Some(change.files.clone());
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
        self.attempts = candidates.iter().map(|candidate| candidate.attempts).sum();
        self.duration_ms = candidates
            .iter()
            .filter_map(|candidate| candidate.duration_ms)
            .max();
    }

    /// Replaces what the task's previous turn came to.
    pub(crate) fn set_turn_outcome(&mut self, outcome: Result<Turn, Failure>) {
        self.output = None;
        match outcome {
            Ok(turn) => {
                self.status = TaskStatus::Completed;
                self.final_response = Some(turn.final_response().to_owned());
                self.has_unknown_cost |= turn.has_untold_usage();
                if turn.final_response().contains(BLANK) {
                    self.warn(format!(
                        "the answer has {BLANK} where it had the value of a secret"
                    ));
                }
                for warning in turn.warnings() {
                    self.warn(warning.to_string());
                }
                self.error = None;
                self.error_kind = None;
                self.error_reason = None;
            }
            Err(failure) => {
                self.final_response = None;
                self.set_failure(failure);
            }
        }
    }

    pub(crate) fn set_failure(&mut self, failure: Failure) {
        self.status = match failure.kind {
            ErrorKind::BudgetExceeded => TaskStatus::OverBudget,
            ErrorKind::Cancelled | ErrorKind::Shutdown => TaskStatus::Interrupted,
            _ => TaskStatus::Failed,
        };
        self.error = Some(failure.message);
        self.error_kind = Some(failure.kind);
        self.error_reason = failure.reason;
    }

    pub(crate) fn set_cancelled(&mut self) {
        self.clear_ending();
        self.status = TaskStatus::Cancelled;
        self.error = Some("the task was cancelled".to_owned());
        self.error_kind = Some(ErrorKind::Cancelled);
    }

    /// Makes it pending. What it has cost and committed stays.
    pub(crate) fn clear_ending(&mut self) {
        self.status = TaskStatus::Pending;
        self.final_response = None;
        self.output = None;
        self.error = None;
        self.error_kind = None;
        self.error_reason = None;
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Turns the final response into the output, or else fails the task.
    pub(crate) fn validate_answer(&mut self, validator: &Validator) {
        let answer = self.final_response.as_deref().unwrap_or_default();
        match parse_answer(answer, validator) {
            Ok(output) => self.output = Some(output),
            Err(problem) => {
                self.status = TaskStatus::Failed;
                self.error = Some(problem);
                self.error_kind = Some(ErrorKind::InvalidOutput);
            }
        }
    }

    /// The journal's counts cover earlier runs too.
    pub(crate) fn take_counts_from(&mut self, record: &ThreadRecord) {
        self.thread_id = record.thread_id.clone();
        self.set_usage(record.usage);
        self.has_unknown_cost = record.has_unknown_cost;
        self.attempts = record.turns.iter().map(|turn| turn.attempts).sum();
        let progress = Progress::of(record);
        self.worker = progress.worker;
        let since_redo = record.turns.get(progress.turns_before_redo..);
        let turns = since_redo.unwrap_or_default();
        self.continued = progress.was_taken_over || turns.iter().any(|turn| turn.continued);
        if turns.iter().any(TurnRecord::is_abandoned) {
            self.continued = true;
            self.warn(STARTED_OVER.to_owned());
        }
    }

    pub(crate) fn set_usage(&mut self, usage: Usage) {
        self.usage = if usage == Usage::default() {
            None
        } else {
            Some(usage)
        };
    }
}

fn parse_answer(answer: &str, validator: &Validator) -> Result<Value, String> {
    let output = serde_json::from_str(without_fence(answer))
        .map_err(|cause| format!("the answer is not JSON: {cause}"))?;
    if let Err(cause) = validator.validate(&output) {
        let place = cause.instance_path();
        return Err(format!(
            "the answer does not fit the output schema at #{place}: {}",
            cause.masked()
        ));
    }
    Ok(output)
}

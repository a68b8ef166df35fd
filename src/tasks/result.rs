//! What a task came to.

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::journal::{Failure, ThreadRecord, TurnState};
use crate::schema::without_fence;
use crate::{ErrorKind, FailureReason, ThreadId, Turn, Usage};

const STARTED_OVER: &str = "its conversation could not be resumed, so the task started over on a \
                            new one, and may have repeated some of its work";

/// How far a task has got. They are in order of distance from completed, which a summary and a
/// run's outcome both rely on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskStatus {
    Completed,
    Failed,
    /// The budget was reached before its next turn.
    OverBudget,
    Interrupted,
    Running,
    #[default]
    Pending,
}

impl TaskStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::OverBudget => "over-budget",
            Self::Interrupted => "interrupted",
            Self::Running => "running",
            Self::Pending => "pending",
        }
    }
}

/// The line that is printed for a task. A journal keeps it as its thread's note.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct TaskResult {
    pub name: String,
    pub status: TaskStatus,
    pub thread_id: Option<ThreadId>,
    pub final_response: Option<String>,
    pub output: Option<Value>,
    /// That of the whole task, as far as the CLI has reported it.
    pub usage: Option<Usage>,
    pub attempts: u32,
    /// A turn was taken up again after an earlier run, so its side effects may have repeated.
    pub continued: bool,
    pub error: Option<String>,
    pub error_kind: Option<ErrorKind>,
    pub error_reason: Option<FailureReason>,
    /// Signs that the task has not done its work, or has done some of it twice.
    pub warnings: Vec<String>,
    /// False if all of it comes from earlier runs.
    #[serde(skip)]
    pub is_from_this_run: bool,
}

impl TaskResult {
    pub(super) fn pending(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// What a journal says of a task now. `is_live` says whether a run is writing to it.
    pub fn from_record(record: &ThreadRecord, is_live: bool) -> Self {
        // The stored result is that of the task's last ending, so a later turn overrules it.
        let stored = Self::deserialize(&record.note).unwrap_or_default();
        let last_turn = record.turns.last().map(|turn| turn.state);
        let status = match (last_turn, stored.status) {
            (Some(TurnState::Running), _) => TaskStatus::Running,
            (
                Some(TurnState::Interrupted),
                TaskStatus::Completed | TaskStatus::Failed | TaskStatus::Pending,
            ) => TaskStatus::Interrupted,
            (Some(_), TaskStatus::Pending) if is_live => TaskStatus::Running,
            (Some(_), TaskStatus::Pending) => TaskStatus::Interrupted,
            (_, status) => status,
        };
        let mut result = if status == stored.status {
            stored
        } else {
            Self {
                status,
                ..Self::default()
            }
        };
        result.name.clone_from(&record.name);
        result.take_counts_from(record);
        result
    }

    /// Replaces what the task's previous turn came to.
    pub(super) fn set_turn_outcome(&mut self, outcome: Result<Turn, Failure>) {
        self.output = None;
        match outcome {
            Ok(turn) => {
                self.status = TaskStatus::Completed;
                self.final_response = Some(turn.final_response().to_owned());
                for warning in turn.warnings() {
                    self.warn(warning.to_string());
                }
                self.error = None;
                self.error_kind = None;
                self.error_reason = None;
            }
            Err(failure) => {
                self.status = match failure.kind {
                    ErrorKind::BudgetExceeded => TaskStatus::OverBudget,
                    ErrorKind::Cancelled | ErrorKind::Shutdown => TaskStatus::Interrupted,
                    _ => TaskStatus::Failed,
                };
                self.final_response = None;
                self.error = Some(failure.message);
                self.error_kind = Some(failure.kind);
                self.error_reason = failure.reason;
            }
        }
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Turns the final response into the output, or else fails the task.
    pub(super) fn validate_answer(&mut self, validator: &Validator) {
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
    pub(super) fn take_counts_from(&mut self, record: &ThreadRecord) {
        self.thread_id = record.thread_id.clone();
        self.set_usage(record.usage);
        self.attempts = record.turns.iter().map(|turn| turn.attempts).sum();
        self.continued = record.turns.iter().any(|turn| turn.continued);
        // Starting over puts an `@` in the keys of the turns that are left behind.
        if record.turns.iter().any(|turn| turn.key.contains('@')) {
            self.continued = true;
            self.warn(STARTED_OVER.to_owned());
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

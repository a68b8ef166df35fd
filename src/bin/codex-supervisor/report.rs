//! The line that is printed for a task.

use std::collections::BTreeMap;

use codex_supervisor::journal::{Failure, ThreadRecord};
use codex_supervisor::{ErrorKind, FailureReason, ThreadId, Usage};
use indicatif::HumanCount;
use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Completed,
    Failed,
    /// The budget was reached before its next turn.
    OverBudget,
    Interrupted,
    Running,
    #[default]
    Pending,
}

impl Status {
    pub(crate) fn as_str(self) -> &'static str {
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

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct Report {
    pub(crate) name: String,
    pub(crate) status: Status,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) final_response: Option<String>,
    pub(crate) output: Option<Value>,
    /// Of the whole task, as far as the CLI has reported it.
    pub(crate) usage: Option<Usage>,
    pub(crate) attempts: u32,
    /// A turn was taken up again after an earlier run, so its side effects may have repeated.
    pub(crate) continued: bool,
    pub(crate) error: Option<String>,
    pub(crate) error_kind: Option<ErrorKind>,
    pub(crate) error_reason: Option<FailureReason>,
    /// Not all of it comes from earlier runs.
    #[serde(skip)]
    pub(crate) is_news: bool,
}

impl Report {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub(crate) fn fail(&mut self, failure: Failure) {
        self.status = match failure.kind {
            ErrorKind::BudgetExceeded => Status::OverBudget,
            ErrorKind::Cancelled | ErrorKind::Shutdown => Status::Interrupted,
            _ => Status::Failed,
        };
        (self.error, self.error_kind, self.error_reason) =
            (Some(failure.message), Some(failure.kind), failure.reason);
    }

    /// Turns the final response into the output, or fails the task. Returns whether it fits.
    pub(crate) fn validate(&mut self, validator: &Validator) -> bool {
        match fit(
            self.final_response.as_deref().unwrap_or_default(),
            validator,
        ) {
            Ok(output) => self.output = Some(output),
            Err(problem) => {
                (self.status, self.error, self.error_kind) = (
                    Status::Failed,
                    Some(problem),
                    Some(ErrorKind::InvalidOutput),
                );
            }
        }
        self.output.is_some()
    }

    /// Brings the counts up to date with the journal, which knows of earlier runs too.
    pub(crate) fn count(&mut self, record: &ThreadRecord) {
        self.thread_id = record.thread_id.clone();
        self.usage = Some(record.usage).filter(|usage| *usage != Usage::default());
        self.attempts = record.turns.iter().map(|turn| turn.attempts).sum();
        self.continued = record.turns.iter().any(|turn| turn.continued);
    }
}

fn fit(answer: &str, validator: &Validator) -> Result<Value, String> {
    let output =
        serde_json::from_str(answer).map_err(|cause| format!("the answer is not JSON: {cause}"))?;
    let problem = validator
        .validate(&output)
        .err()
        .map(|cause| format!("#{}: {}", cause.instance_path(), cause.masked()));
    problem.map_or(Ok(output), |problem| {
        Err(format!(
            "the answer does not fit the output schema at {problem}"
        ))
    })
}

/// Such as "3 completed, 1 failed; 1,320 tokens".
pub(crate) fn summary(counts: &BTreeMap<Status, usize>, tokens: u64) -> String {
    let counts: Vec<_> = counts
        .iter()
        .map(|(status, count)| format!("{count} {}", status.as_str()))
        .collect();
    format!(
        "{}; {} tokens",
        if counts.is_empty() {
            "no tasks".into()
        } else {
            counts.join(", ")
        },
        HumanCount(tokens)
    )
}

//! What a pilot says of the whole list. It does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use codex_supervisor::tasks::{TaskResult, TaskStatus};

use crate::describe::{counted, in_words, with_commas};

/// The latest result of each task that has run its course, in this run or an earlier one.
#[derive(Default)]
pub(crate) struct Projection(HashMap<String, Sample>);

struct Sample {
    status: TaskStatus,
    tokens: u64,
    has_unknown_cost: bool,
    seconds: f64,
}

impl Projection {
    pub(crate) fn note(&mut self, result: &TaskResult) {
        if !matches!(
            result.status,
            TaskStatus::Completed | TaskStatus::Failed | TaskStatus::NotNeeded
        ) {
            self.0.remove(&result.name);
            return;
        }
        // The other tasks will not be redone, so what this one has cost before a redo says nothing of them.
        let dropped = result.before_redo.unwrap_or_default();
        let duration_ms = result
            .duration_ms
            .unwrap_or_default()
            .saturating_sub(dropped.duration_ms);
        let sample = Sample {
            status: result.status,
            tokens: result
                .usage
                .unwrap_or_default()
                .total_tokens()
                .saturating_sub(dropped.tokens),
            has_unknown_cost: result.has_unknown_cost,
            seconds: Duration::from_millis(duration_ms).as_secs_f64(),
        };
        self.0.insert(result.name.clone(), sample);
    }

    /// It takes the other tasks to be like those so far. There is nothing to say until one has worked.
    pub(crate) fn in_words(&self, task_count: usize, jobs: usize) -> Option<String> {
        let count_of = |status| {
            self.0
                .values()
                .filter(|sample| sample.status == status)
                .count()
        };
        let passed = count_of(TaskStatus::Completed);
        let worked = passed + count_of(TaskStatus::Failed);
        let percent = (100 * passed).checked_div(worked)?;

        let scale = task_count as f64 / self.0.len() as f64;
        let scaled = |value: f64| (value * scale).round() as u64;
        let tokens = scaled(self.0.values().map(|sample| sample.tokens as f64).sum());
        let at_once = scaled(worked as f64).clamp(1, jobs as u64);
        let seconds = scaled(self.0.values().map(|sample| sample.seconds).sum()).div_ceil(at_once);
        let about = if self.0.values().any(|sample| sample.has_unknown_cost) {
            "more than"
        } else {
            "about"
        };
        Some(format!(
            "So far {passed} of {worked} have passed ({percent}%). At that rate the whole list of {} takes {about} {} tokens \
             and {} with --jobs {jobs}, and {} of them pass.",
            counted(task_count, "task", "tasks"),
            with_commas(tokens),
            in_words(Duration::from_secs(seconds.max(1))),
            with_commas(scaled(passed as f64)),
        ))
    }
}

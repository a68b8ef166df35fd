//! What the page shows of one task.

use serde::Serialize;

use crate::secrets::shorten;
use crate::tasks::error::Result;
use crate::tasks::git::Change;
use crate::tasks::store::{
    Phase, Span, StateReader, StoredTask, TaskRecord, TaskResult, TaskStatus, now_ms,
};

#[derive(Serialize)]
pub(super) struct TaskRow {
    pub(super) result: TaskResult,
    pub(super) tokens: u64,
    pub(super) diff: Option<String>,
    pub(super) is_diff_cut: bool,
    #[serde(skip)]
    pub(super) change: Option<Change>,
    /// The spans of its thread, or of each of its candidates.
    #[serde(skip)]
    pub(super) lanes: Vec<Vec<Span>>,
}

/// The smallest comes first in the table.
pub(super) fn urgency(status: TaskStatus) -> u8 {
    match status {
        TaskStatus::Failed => 0,
        TaskStatus::OverBudget => 1,
        TaskStatus::Skipped | TaskStatus::Cancelled | TaskStatus::Interrupted => 2,
        TaskStatus::Running => 3,
        TaskStatus::Completed => 4,
        TaskStatus::Pending => 5,
    }
}

impl TaskRow {
    pub(super) fn read(
        state: &StateReader,
        task: &StoredTask,
        max_text_bytes: usize,
    ) -> Result<Self> {
        let mut result = state.result_of(task)?;
        let running_at_ms = (result.status == TaskStatus::Running).then(now_ms);
        let lane_of = |thread: &TaskRecord| {
            let repairs = thread
                .progress
                .repairs
                .iter()
                .flat_map(|it| it.progress.timeline.spans(None));
            let mut spans: Vec<_> = thread
                .progress
                .timeline
                .spans(running_at_ms)
                .chain(repairs)
                .collect();
            spans.sort_by_key(|span| span.start_ms);
            spans
        };
        let mut lanes: Vec<Vec<Span>> = task.threads().iter().map(lane_of).collect();
        if let (TaskStatus::Pending, true, false, Some(start_ms), [lane]) = (
            result.status,
            state.is_live,
            result.has_left_list,
            state.run_record.started_at_ms,
            &mut lanes[..],
        ) {
            lane.push(Span {
                phase: Phase::Waiting,
                start_ms: lane
                    .last()
                    .map_or(start_ms, |span| span.end_ms.max(start_ms)),
                end_ms: now_ms(),
            });
        }
        result.final_response = result
            .final_response
            .map(|answer| shorten(&answer, max_text_bytes));
        // The answer has the same as text.
        result.output = None;
        Ok(Self {
            tokens: result.usage.unwrap_or_default().total_tokens(),
            diff: None,
            is_diff_cut: false,
            change: task
                .present_change()
                .filter(|change| !change.files.is_empty())
                .cloned(),
            lanes,
            result,
        })
    }
}

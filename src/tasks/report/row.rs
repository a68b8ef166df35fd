//! What the page's lists show of one task. It does no I/O.

use std::collections::BTreeSet;

use serde::Serialize;

use super::failures::Cause;
use super::file_roles::FileRole;
use super::shape::Shape;
use crate::secrets::shorten;
use crate::tasks::store::{
    Phase, PullRequestState, Review, Span, StoredTask, TaskRecord, TaskResult, TaskStatus,
};

const OUTCOME_CHARS: usize = 200;
/// It stands for the end of a phase that still lasts.
const NO_END: u64 = u64::MAX;

/// A phase, when it began, and when it ended if it has.
type Bar = (Phase, u64, Option<u64>);

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub(super) name: String,
    /// Where it stands in the list.
    pub(super) position: usize,
    status: TaskStatus,
    /// What it is doing, or has come to, in one line.
    outcome: String,
    cause: Option<Cause>,
    has_warnings: bool,
    has_left_list: bool,
    tokens: u64,
    has_unknown_cost: bool,
    duration_ms: Option<u64>,
    /// The bars of its thread, or of each of its candidates.
    lanes: Vec<Vec<Bar>>,
    branch: Option<String>,
    commit: Option<String>,
    file_count: usize,
    file_roles: BTreeSet<FileRole>,
    shape: Option<Shape>,
    review: Option<Review>,
    landed: Option<String>,
    is_left_out: bool,
    pull_request: Option<String>,
    pull_request_state: Option<PullRequestState>,
}

impl Row {
    /// `activity` is the last thing that its agent has said or begun.
    pub(super) fn new(
        result: &TaskResult,
        lanes: Vec<Vec<Bar>>,
        shape: Option<Shape>,
        activity: Option<String>,
    ) -> Self {
        let files = result.files_changed.as_deref().unwrap_or_default();
        let cause = Cause::of(result);
        let answer = result
            .final_response
            .as_deref()
            .and_then(|answer| answer.trim().lines().next());
        let outcome = doing(&lanes, activity)
            .or_else(|| Some(cause.as_ref()?.message.clone()))
            .or(answer.map(str::to_owned));
        Self {
            name: result.name.clone(),
            position: 0,
            status: result.status,
            outcome: shorten(&outcome.unwrap_or_default(), OUTCOME_CHARS),
            cause,
            has_warnings: !result.warnings.is_empty(),
            has_left_list: result.has_left_list,
            tokens: result.usage.unwrap_or_default().total_tokens(),
            has_unknown_cost: result.has_unknown_cost,
            duration_ms: result.duration_ms,
            lanes,
            branch: result.branch.clone(),
            commit: result.commit.clone(),
            file_count: files.len(),
            file_roles: files.iter().filter_map(|file| FileRole::of(file)).collect(),
            shape,
            review: result.review,
            landed: result.landed.clone(),
            is_left_out: result.landing_error.is_some(),
            pull_request: result.pull_request.clone(),
            pull_request_state: result.pull_request_state,
        }
    }
}

pub(super) fn lanes_of(task: &StoredTask, is_live: bool) -> Vec<Vec<Bar>> {
    let lane_of = |thread: &TaskRecord| {
        let repairs = thread
            .progress
            .repairs
            .iter()
            .map(|repair| &repair.progress);
        let all = [&thread.progress].into_iter().chain(repairs);
        let spans = all.flat_map(|it| it.timeline.spans((is_live && it.is_busy).then_some(NO_END)));
        let as_bar =
            |Span {
                 phase,
                 start_ms,
                 end_ms,
             }| (phase, start_ms, (end_ms != NO_END).then_some(end_ms));
        let mut bars: Vec<_> = spans.map(as_bar).collect();
        bars.sort_by_key(|&(_, start_ms, _)| start_ms);
        bars
    };
    task.threads().iter().map(lane_of).collect()
}

fn doing(lanes: &[Vec<Bar>], activity: Option<String>) -> Option<String> {
    let (phase, ..) = lanes
        .iter()
        .flatten()
        .find(|(_, _, end_ms)| end_ms.is_none())?;
    let words = match phase {
        Phase::Waiting => "Waits for other checks",
        Phase::Preparing => "Prepares its worktree",
        Phase::Check => "Runs its check",
        Phase::Turn => activity.as_deref().unwrap_or("Waits for the model"),
    };
    Some(words.to_owned())
}

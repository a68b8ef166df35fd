//! Reads all that the page shows of tasks. It blocks.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde::Serialize;

use super::row::{Row, lanes_of};
use super::sentences::sentence_of;
use super::shape::Shape;
use super::transcript::{Entry, Transcript};
use crate::secrets::shorten;
use crate::tasks::error::Result;
use crate::tasks::git::{BranchReader, Patch, read_patches};
use crate::tasks::options::RunOptions;
use crate::tasks::store::{Round, StateReader, StoredTask, TaskResult};

/// No diff, answer or transcript is read further than this.
pub(super) const MAX_TEXT_BYTES: usize = 2 << 20;
/// The diffs of this many tasks are in memory at once.
pub(super) const TASKS_AT_ONCE: usize = 100;

/// A task as the journal has it. That is quick to read, unlike its view.
pub(super) struct Found {
    pub(super) task: StoredTask,
    pub(super) result: TaskResult,
}

#[derive(Serialize)]
pub(super) struct TaskView {
    pub(super) row: Row,
    pub(super) detail: Detail,
}

/// What the page shows of the task that is open.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Detail {
    error: Option<String>,
    landing_error: Option<String>,
    warnings: Vec<String>,
    answer: Option<String>,
    /// It is `None` if there is no branch, or if Git cannot read that.
    diff: Option<String>,
    is_diff_cut: bool,
    rounds: Vec<RoundView>,
    entries: Vec<Entry>,
    entries_left_out: usize,
    thread_id: Option<String>,
    worker: Option<String>,
    /// Such as "2 attempts".
    attempts: Option<String>,
}

#[derive(Serialize)]
struct RoundView {
    passed: bool,
    /// Such as "Round 2 failed with exit code 1".
    verdict: String,
    command: Option<String>,
    output: String,
}

impl Found {
    pub(super) fn read(
        state: &StateReader,
        name: &str,
        branches: &mut BranchReader,
    ) -> Result<Self> {
        let task = state.task(state.record(name)?, branches)?;
        Ok(Self {
            result: state.result_of(&task)?,
            task,
        })
    }
}

/// The views are in the same order. Each of a task's texts is cut to `max_bytes`.
pub(super) fn read_views(
    state: &StateReader,
    tasks: &[Found],
    max_bytes: usize,
) -> impl Iterator<Item = Result<TaskView>> {
    let secrets = LazyCell::new(|| RunOptions::new().secrets());
    tasks
        .iter()
        .zip(patches_of(tasks))
        .map(move |(found, mut patch)| {
            if let Some(patch) = &mut patch {
                secrets.clone()?.redact(&mut patch.text);
            }
            view_of(state, found, patch, max_bytes)
        })
}

/// A repository that cannot be read costs only its diffs.
fn patches_of(tasks: &[Found]) -> Vec<Option<Patch>> {
    let mut patches: Vec<_> = tasks.iter().map(|_| None).collect();
    let mut by_repository = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (position, found) in tasks.iter().enumerate() {
        match found.task.present_change() {
            Some(change) if change.files.is_empty() => patches[position] = Some(Patch::default()),
            Some(change) => {
                let (positions, ranges) = by_repository.entry(&change.git_dir).or_default();
                positions.push(position);
                ranges.push((&change.start, &change.commit));
            }
            None => {}
        }
    }
    for (git_dir, (positions, ranges)) in by_repository {
        let found = read_patches(git_dir.as_ref(), &ranges, MAX_TEXT_BYTES).unwrap_or_default();
        for (position, patch) in positions.into_iter().zip(found) {
            patches[position] = patch;
        }
    }
    patches
}

fn view_of(
    state: &StateReader,
    Found { task, result }: &Found,
    mut patch: Option<Patch>,
    max_bytes: usize,
) -> Result<TaskView> {
    let shape = result
        .commit
        .is_some()
        .then(|| Shape::of(patch.as_ref(), &result.name));
    if let Some(patch) = &mut patch {
        patch.cut_to(max_bytes);
    }
    let transcript = Transcript::read(state, task, max_bytes)?;
    let detail = Detail {
        error: result.error.as_deref().map(sentence_of),
        landing_error: result.landing_error.as_deref().map(sentence_of),
        warnings: result
            .warnings
            .iter()
            .map(|warning| sentence_of(warning))
            .collect(),
        answer: result
            .final_response
            .as_ref()
            .map(|answer| shorten(answer, max_bytes)),
        is_diff_cut: patch.as_ref().is_some_and(|patch| patch.is_cut),
        diff: patch.map(|patch| patch.text),
        rounds: rounds_of(task, result),
        entries: transcript.entries,
        entries_left_out: transcript.left_out,
        thread_id: result.thread_id.as_ref().map(ToString::to_string),
        worker: result.worker.clone(),
        attempts: match result.attempts {
            0 => None,
            1 => Some("1 attempt".to_owned()),
            count => Some(format!("{count} attempts")),
        },
    };
    let row = Row::new(
        result,
        lanes_of(task, state.is_live),
        shape,
        transcript.latest_activity,
    );
    Ok(TaskView { row, detail })
}

/// Of several candidates, those of the one whose result is the task's.
fn rounds_of(task: &StoredTask, result: &TaskResult) -> Vec<RoundView> {
    let threads = task.threads();
    let speaker = threads
        .iter()
        .find(|thread| thread.thread_id == result.thread_id)
        .or(threads.first());
    let view_of = |(number, round): (usize, &Round)| RoundView {
        passed: round.problem.is_none(),
        verdict: format!(
            "Round {number} {}",
            round.problem.as_deref().unwrap_or("passed")
        ),
        command: round.check.clone(),
        output: round.output.clone(),
    };
    (1..)
        .zip(speaker.iter().flat_map(|thread| &thread.progress.rounds))
        .map(view_of)
        .collect()
}

//! What a run has under way: the futures that it polls, and what each has done when it ends.

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::executor::Executor;
use super::usage_limit::run_past_usage_limits;
use crate::journal::Edit;
use crate::tasks::error::Result;
use crate::tasks::git::folder_of_repository;
use crate::tasks::landing::LandingEnd;
use crate::tasks::spec::Task;
use crate::tasks::store::{Decision, Ending, RunEvent, RunRecord, TaskResult, TaskStatus};
use crate::tasks::work::{Job, Permission, RunShared, TaskEnd};

/// This many queries go to the journal at once, so that they share a transaction.
const QUERIES_AT_ONCE: usize = 256;

type Errand = BoxFuture<'static, Result<Done>>;

#[derive(Default)]
pub(super) struct Errands {
    /// These run at once too, but are given back in the order in which they began.
    ordered: FuturesOrdered<Errand>,
    others: FuturesUnordered<Errand>,
}

impl Errands {
    pub(super) fn push(&mut self, errand: Errand) {
        self.others.push(errand);
    }

    /// For an errand that tells of a task's end or return, which must not overtake an earlier one.
    pub(super) fn push_in_order(&mut self, errand: Errand) {
        self.ordered.push_back(errand);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.others.is_empty()
    }

    /// `None` if nothing is under way. It is cancel safe.
    pub(super) async fn next(&mut self) -> Option<Result<Done>> {
        tokio::select! {
            biased;
            Some(done) = self.ordered.next() => Some(done),
            Some(done) = self.others.next() => Some(done),
            else => None,
        }
    }
}

pub(super) enum Done {
    /// The journal knows every task of the list.
    Prepared,
    /// The journal knows of the tasks with these names, which were added or are taken up again.
    Listed(Vec<String>),
    /// The journal has a change to commands or reviews, which is told in this way.
    Stored(Vec<RunEvent>),
    Steered {
        index: usize,
        id: u64,
        has_arrived: bool,
    },
    Ended(usize, TaskEnd),
    /// All that follows from this result is stored.
    Settled(TaskResult),
    Landed(Result<LandingEnd>),
}

/// Storing the tasks that have yet to begin lets `status` show them.
pub(super) async fn prepare(
    run: Arc<RunShared>,
    executor: Executor,
    record: RunRecord,
    new_tasks: Vec<Arc<Task>>,
    new_redos: Vec<Edit>,
) -> Result<Done> {
    let Some(journal) = &run.store.journal else {
        return Ok(Done::Prepared);
    };
    journal.store(Edit::RunRecord(json!(record))).await?;
    try_join_all(new_redos.into_iter().map(|edit| journal.store(edit))).await?;
    store_as_pending(&run, new_tasks).await?;
    executor.abandon(&run, &record.unlisted).await?;
    Ok(Done::Prepared)
}

/// For tasks that are new, or that were skipped and may run after all.
pub(super) async fn store_as_pending(run: &RunShared, tasks: Vec<Arc<Task>>) -> Result<()> {
    let store = |task: Arc<Task>| async move { Ok(run.store.set_pending(&task.name).await?) };
    stream::iter(tasks)
        .map(store)
        .buffered(QUERIES_AT_ONCE)
        .try_collect()
        .await
}

pub(super) async fn run_task(
    executor: Executor,
    index: usize,
    mut job: Job,
    mut permission: Permission,
    mut skipped_for: Option<Arc<Task>>,
    drained: CancellationToken,
) -> Result<Done> {
    if job.commands.lock().is_cancelled {
        permission = Permission::LookUp;
        skipped_for = None;
    }
    if job.task.uses_answers() {
        if permission == Permission::Run {
            take_answers(&job).await?;
        }
        let with_answers = job.task.with_answers(&job.commands.lock().answers);
        job.task = Arc::new(with_answers);
    }
    let job = Arc::new(job);
    let mut end = run_past_usage_limits(&executor, &job, permission, &drained).await?;

    let result = &mut end.result;
    if let (TaskStatus::Pending, Some(earlier)) = (result.status, skipped_for) {
        let after = earlier.name.clone();
        Ending::Skipped { after }.write_to(result);
        result.is_from_this_run = true;
        let mut store = job.run.store.open(&job.task.name).await?;
        store.store_end(result, false).await?;
    }
    if let (Some(site), Some(_)) = (&job.site, &result.commit) {
        result.repository =
            Some(folder_of_repository(&site.repository.git_dir_as_text()).to_owned());
    }
    Ok(Done::Ended(index, end))
}

/// Stores the answers that the task has not taken before.
async fn take_answers(job: &Job) -> Result<()> {
    let store = &job.run.store;
    let mut new_answers = Vec::new();
    for name in job.task.dependencies() {
        if !job.commands.lock().answers.contains_key(name) {
            new_answers.push((name.clone(), store.answer_of(name).await?));
        }
    }
    if new_answers.is_empty() {
        return Ok(());
    }
    job.commands.lock().answers.extend(new_answers);
    if let Some(journal) = &store.journal {
        let edit = job.commands.lock().to_edit(&job.task.name);
        journal.store(edit).await?;
    }
    Ok(())
}

pub(super) async fn settle(
    run: Arc<RunShared>,
    mut result: TaskResult,
    left_tasks: Vec<Arc<Task>>,
) -> Result<Done> {
    for task in left_tasks {
        for name in task.thread_names() {
            run.store.open(&name).await?.leave_for_next_run().await?;
        }
    }
    if result.commit.is_some() {
        run.store
            .add_review_and_pull_request_to(&mut result)
            .await?;
    }
    // A run that lands will decide anew.
    if run.options.landing.is_none() && result.commit.is_some() {
        let decisions = run
            .store
            .landing_entries::<Decision>(Some(&result.name))
            .await?;
        decisions
            .into_values()
            .for_each(|it| it.write_to(&mut result));
    }
    Ok(Done::Settled(result))
}

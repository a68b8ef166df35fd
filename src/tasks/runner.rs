//! Runs a list of tasks: starts what the scheduler picks, and hands out the results.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::candidate::Candidate;
use super::error::{Error, Result};
use super::git::Source;
use super::options::RunOptions;
use super::plan::{Plan, Preview};
use super::programs::Programs;
use super::race::run_candidates;
use super::result::{TaskResult, TaskStatus};
use super::scheduler::{Permission, RunOutcome, Scheduler, Start, TaskEnd};
use super::scripts::Scripts;
use super::shared::{Assignment, RunShared};
use super::task::Task;
use super::worktrees::Worktrees;
use crate::Codex;
use crate::journal::{self, Journal};

/// This many queries go to the journal at once, so that they share a transaction.
const QUERIES_AT_ONCE: usize = 256;

/// A list that is being run, and a [`Stream`] of its results in the order in which tasks end.
///
/// It needs no particular async runtime. Tasks go from step to step only while it is polled, so hand
/// slow work on a result to another task. A task that is left [pending](TaskStatus::Pending) gives
/// no result.
///
/// End it with [`close`](Self::close). Dropping it kills what runs, as a crash would: the next run
/// on its state folder takes up the edits that were not committed, and without one they are lost.
#[must_use = "nothing runs unless results are awaited"]
pub struct Runner {
    running: FuturesUnordered<BoxFuture<'static, anyhow::Result<Progress>>>,
    shared: Arc<RunShared>,
    preview: Preview,
    scheduler: Scheduler,
    is_prepared: bool,
    is_closed: bool,
    /// The work of the completed tasks, by their positions.
    sources: HashMap<usize, Source>,
    halt_cause: Option<String>,
}

enum Progress {
    /// The journal knows every task.
    Prepared,
    Ended(usize, TaskEnd),
    /// All that follows from this result is stored.
    Settled(TaskResult),
}

impl Runner {
    /// Checks the tasks, opens the state folder and starts a client. It blocks while it does so.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] for a bad task, a cycle, a task that has changed since it ran, or a branch
    /// that is not this run's. [`Error::Journal`] and [`Error::Codex`] are as from [`Journal::open`].
    pub fn new(tasks: impl IntoIterator<Item = Task>, options: RunOptions) -> Result<Self> {
        Self::open(tasks.into_iter().collect(), options).map_err(Error::from_internal)
    }

    fn open(tasks: Vec<Task>, options: RunOptions) -> anyhow::Result<Self> {
        let (mut plan, journal) = plan_and_open_journal(&tasks, &options)?;
        let codex = match &journal {
            Some(journal) => journal.codex().clone(),
            None => Codex::new(options.codex.clone())?,
        };
        let programs = Programs::new(codex.clone());
        let scheduler = Scheduler::new(plan.graph, options.jobs);
        let worktrees = Worktrees::open(plan.repositories, plan.run_record, &options, &programs)?;
        if let Some(worktrees) = &worktrees {
            plan.preview.notes.extend(worktrees.notes_on_strays(&tasks));
        }
        let shared = Arc::new(RunShared {
            worktrees,
            scripts: Scripts::new(
                codex.clone(),
                programs,
                options.check_jobs.unwrap_or(options.jobs),
            ),
            interrupt: CancellationToken::new(),
            tasks,
            options,
            codex,
            journal,
        });

        let new_tasks =
            (0..shared.tasks.len()).filter(|&index| plan.preview.statuses[index].is_none());
        let running = FuturesUnordered::<BoxFuture<'_, _>>::new();
        running.push(Box::pin(prepare(shared.clone(), new_tasks.collect())));
        Ok(Self {
            running,
            shared,
            preview: plan.preview,
            scheduler,
            is_prepared: false,
            is_closed: false,
            sources: HashMap::new(),
            halt_cause: None,
        })
    }

    /// The result of the next task to end, or `None` once no more will. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`] if the journal cannot be written. No more tasks start after that.
    pub async fn next_result(&mut self) -> Result<Option<TaskResult>> {
        self.try_next().await
    }

    /// The client, for subscribers, snapshots and the spend. Deliveries are labelled with their
    /// task's name.
    pub fn codex(&self) -> &Codex {
        &self.shared.codex
    }

    /// What was known before the run began.
    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// A handle that stops the run from elsewhere.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            codex: self.shared.codex.clone(),
            token: self.shared.interrupt.clone(),
        }
    }

    /// How many tasks have each status so far. One that has not ended counts as pending.
    pub fn counts(&self) -> BTreeMap<TaskStatus, usize> {
        self.scheduler.counts()
    }

    /// What the run has come to so far.
    pub fn outcome(&self) -> RunOutcome {
        self.scheduler.outcome()
    }

    /// The error after which no more tasks were started, because they would all meet it.
    pub fn halt_cause(&self) -> Option<&str> {
        self.halt_cause.as_deref()
    }

    /// Interrupts what still runs, commits its work, removes the worktrees and frees the state folder.
    pub async fn close(mut self) {
        self.interrupt().trigger().await;
        while self.next().await.is_some() {}
        if let Some(worktrees) = &self.shared.worktrees {
            worktrees.remove_folder();
        }
        self.is_closed = true;
        match &self.shared.journal {
            Some(journal) => journal.close().await,
            None => self.shared.codex.shutdown().await,
        }
    }

    fn start_tasks(&mut self) {
        if self.shared.interrupt.is_cancelled() {
            self.scheduler.stop_starting();
        }
        while self.is_prepared
            && let Some(start) = self.scheduler.next_task()
        {
            let sources = self.sources_for(start.index);
            self.running
                .push(Box::pin(run_task(self.shared.clone(), start, sources)));
        }
    }

    fn sources_for(&self, index: usize) -> Vec<Source> {
        let git_dir_of = |index| {
            self.shared
                .repository_of(index)
                .map(|repository| &repository.git_dir)
        };
        let dependencies = self.scheduler.dependencies_of(index).iter();
        let in_same_repository =
            dependencies.filter(|&&earlier| git_dir_of(earlier) == git_dir_of(index));
        in_same_repository
            .filter_map(|earlier| self.sources.get(earlier).cloned())
            .collect()
    }

    fn task_ended(&mut self, index: usize, end: TaskEnd) {
        let left_tasks = self.scheduler.task_ended(index, &end);
        let result = end.result;
        if self.scheduler.is_halted() && self.halt_cause.is_none() {
            self.halt_cause.clone_from(&result.error);
        }
        if let (Some(branch), Some(commit)) = (result.branch.clone(), result.commit.clone()) {
            self.sources.insert(index, Source { branch, commit });
        }
        self.running
            .push(Box::pin(settle(self.shared.clone(), result, left_tasks)));
    }
}

impl Stream for Runner {
    type Item = Result<TaskResult>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.start_tasks();
            let Some(progress) = ready!(self.running.poll_next_unpin(context)) else {
                return Poll::Ready(None);
            };
            match progress {
                Ok(Progress::Prepared) => self.is_prepared = true,
                Ok(Progress::Ended(index, end)) => self.task_ended(index, end),
                Ok(Progress::Settled(result)) if result.status == TaskStatus::Pending => {}
                Ok(Progress::Settled(result)) => return Poll::Ready(Some(Ok(result))),
                Err(error) => {
                    self.scheduler.stop_starting();
                    return Poll::Ready(Some(Err(Error::from_internal(error))));
                }
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.running.clear();
        if !self.is_closed
            && self.shared.journal.is_none()
            && let Some(worktrees) = &self.shared.worktrees
        {
            worktrees.discard();
            worktrees.remove_folder();
        }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}

/// A list that is refused must not create a journal, nor migrate one, which the release that wrote
/// it could then no longer open. Otherwise the lock comes first, so that what is read stays true.
fn plan_and_open_journal(
    tasks: &[Task],
    options: &RunOptions,
) -> anyhow::Result<(Plan, Option<Journal>)> {
    let Some(folder) = &options.state else {
        return Ok((Plan::new(tasks, options)?, None));
    };
    let open = || Journal::open(folder, options.codex.clone());
    if matches!(journal::has_database(folder), Ok(true)) && !journal::needs_migration(folder) {
        let journal = open()?;
        return Ok((Plan::new(tasks, options)?, Some(journal)));
    }
    Ok((Plan::new(tasks, options)?, Some(open()?)))
}

/// Storing the new tasks lets `status` show those that have not begun.
async fn prepare(run: Arc<RunShared>, new_tasks: Vec<usize>) -> anyhow::Result<Progress> {
    let Some(journal) = &run.journal else {
        return Ok(Progress::Prepared);
    };
    if let Some(worktrees) = &run.worktrees {
        worktrees.store_record(journal).await?;
    }
    let store = |index: usize| {
        let name = &run.tasks[index].name;
        async {
            run.record_of(name)
                .store_result(&TaskResult::pending(name))
                .await
        }
    };
    stream::iter(new_tasks)
        .map(store)
        .buffered(QUERIES_AT_ONCE)
        .try_collect::<()>()
        .await?;
    Ok(Progress::Prepared)
}

async fn run_task(
    run: Arc<RunShared>,
    start: Start,
    sources: Vec<Source>,
) -> anyhow::Result<Progress> {
    let Start { index, permission } = start;
    let task = &run.tasks[index];
    let assignment = Assignment {
        run: &run,
        index,
        permission,
        sources: &sources,
    };
    let mut end = if task.candidates > 1 {
        run_candidates(assignment).await?
    } else {
        Candidate::new(assignment, &task.name, run.interrupt.clone())
            .await?
            .run()
            .await?
            .0
    };

    if end.result.status == TaskStatus::Pending
        && let Permission::Skip { because_of } = permission
    {
        let result = &mut end.result;
        result.status = TaskStatus::Skipped;
        result.error = Some(format!(
            "it comes after {:?}, which has not completed",
            run.tasks[because_of].name
        ));
        result.is_from_this_run = true;
        run.record_of(&task.name).store_result(result).await?;
    }
    Ok(Progress::Ended(index, end))
}

async fn settle(
    run: Arc<RunShared>,
    result: TaskResult,
    left_tasks: Vec<usize>,
) -> anyhow::Result<Progress> {
    for index in left_tasks {
        for name in run.tasks[index].thread_names() {
            run.record_of(&name).leave_for_next_run().await?;
        }
    }
    Ok(Progress::Settled(result))
}

/// Stops a run from any thread. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Interrupt {
    codex: Codex,
    token: CancellationToken,
}

impl Interrupt {
    /// No more tasks start, and the running ones end as interrupted. It returns once no turn runs.
    /// Their work is committed as the [`Runner`] gives their results.
    pub async fn trigger(&self) {
        self.token.cancel();
        self.codex.client.open_turns.shut_down().await;
    }

    /// Waits until the run has been interrupted.
    pub async fn happened(&self) {
        self.token.cancelled().await;
    }
}

//! Runs a list of tasks: starts what the scheduler picks, and hands out the results.

mod commands;
mod executor;
mod scheduler;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Codex;
use crate::journal::{self, Journal};
use crate::tasks::control::Listener;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::Source;
use crate::tasks::host::{Programs, Scripts};
use crate::tasks::options::RunOptions;
use crate::tasks::plan::{Plan, Preview};
use crate::tasks::spec::{Graph, Task};
use crate::tasks::store::{Activity, Commands, RunRecord, TaskResult, TaskStatus, now_ms};
use crate::tasks::work::{Job, Permission, RunShared, Stop, TaskEnd};
use crate::tasks::workspace::Worktrees;
use executor::Executor;
use scheduler::{Scheduler, Start};
use work::{Done, prepare, run_task, settle};

pub use scheduler::RunOutcome;

/// A list that is being run, and a [`Stream`] of its results in the order in which tasks end.
///
/// It needs no particular async runtime. Tasks go from step to step only while it is polled, so hand
/// slow work on a result to another task. A task that is left [pending](TaskStatus::Pending) gives
/// no result. With a state folder it obeys a [`Controller`](crate::tasks::Controller), and a task that is
/// taken up again gives another result.
///
/// End it with [`close`](Self::close). Dropping it kills what runs, as a crash would: the next run
/// on its state folder takes up the edits that were not committed, and without one they are lost.
/// Tasks that are with workers go on.
#[must_use = "nothing runs unless results are awaited"]
pub struct Runner {
    work: FuturesUnordered<BoxFuture<'static, anyhow::Result<Done>>>,
    shared: Arc<RunShared>,
    preview: Preview,
    record: RunRecord,
    entries: Vec<Entry>,
    /// By the positions of the tasks that have been started and have not ended.
    running: HashMap<usize, RunningTask>,
    scheduler: Scheduler,
    /// The user has said how many tasks run at once.
    has_fixed_jobs: bool,
    executor: Executor,
    worktrees: Worktrees,
    listener: Option<Listener>,
    /// No task starts while the journal has yet to learn of tasks, and of where their worktrees go.
    unstored_lists: usize,
    is_closed: bool,
    halt_cause: Option<String>,
}

/// What the run knows of one task.
struct Entry {
    task: Arc<Task>,
    commands: Arc<Mutex<Commands>>,
    queued_at_ms: u64,
    /// Its work, once it has ended.
    source: Option<Source>,
    /// It has been given a command since it last gave a result.
    has_unreported_command: bool,
}

struct RunningTask {
    stop: Stop,
    /// It has been given a command since it was started.
    has_new_command: bool,
    /// How many prompts are on their way into its turn.
    steering: usize,
    /// It is kept here until the fate of those prompts is known.
    end: Option<TaskEnd>,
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
        let (mut plan, journal) = plan_and_open_journal(tasks, &options)?;
        let codex = match &journal {
            Some(journal) => journal.codex().clone(),
            None => Codex::new(options.own_client())?,
        };
        let programs = Programs::new(codex.clone());
        let mut worktrees = Worktrees::new(programs.clone());
        worktrees.add(
            plan.repositories,
            0,
            &mut plan.run_record,
            options.state.as_deref(),
        )?;
        plan.preview
            .notes
            .extend(worktrees.notes_on_strays(&plan.tasks));

        let check_jobs = options.check_jobs.unwrap_or(options.job_count());
        let mut runner = Self {
            work: FuturesUnordered::new(),
            preview: plan.preview,
            executor: Executor::start(&options, &worktrees, &plan.run_record)?,
            record: plan.run_record,
            entries: Vec::new(),
            running: HashMap::new(),
            scheduler: Scheduler::new(options.job_count()),
            has_fixed_jobs: options.jobs.is_some(),
            worktrees,
            listener: None,
            unstored_lists: 1,
            is_closed: false,
            halt_cause: None,
            shared: Arc::new(RunShared {
                scripts: Arc::new(Scripts::new(codex.clone(), programs, check_jobs)),
                interrupt: CancellationToken::new(),
                activities: Mutex::default(),
                options,
                codex,
                journal,
            }),
        };
        runner.add_tasks(plan.tasks, plan.graph);
        for (index, commands) in plan.commands {
            *runner.entries[index].commands.lock() = commands;
        }

        let tasks = runner.entries.iter().map(|entry| entry.task.clone());
        let status_of = |task: &Task| runner.preview.statuses.get(&task.name).copied();
        let new_tasks =
            tasks.filter(|task| matches!(status_of(task), None | Some(TaskStatus::Skipped)));
        let preparation = prepare(
            runner.shared.clone(),
            runner.executor.clone(),
            runner.record.clone(),
            new_tasks.collect(),
        );
        runner.work.push(Box::pin(preparation));
        Ok(runner)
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

    /// What each task or candidate that is at work is doing, in the order of their names.
    pub fn activities(&self) -> Vec<Activity> {
        let activities = self.shared.activities.lock();
        let describe = |(name, &(phase, began)): (&String, &(_, std::time::Instant))| Activity {
            name: name.clone(),
            phase,
            elapsed: began.elapsed(),
        };
        activities.iter().map(describe).collect()
    }

    /// A handle that stops the run from elsewhere.
    pub fn interrupt_handle(&self) -> Interrupt {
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
        self.interrupt_handle().trigger().await;
        while self.next().await.is_some() {}
        self.executor.close(&self.shared).await;
        self.worktrees.remove_folder();
        self.is_closed = true;
        match &self.shared.journal {
            Some(journal) => journal.close().await,
            None => self.shared.codex.shutdown().await,
        }
    }

    /// The graph has the tasks so far, and then these.
    fn add_tasks(&mut self, tasks: Vec<Task>, graph: Graph) {
        let priorities = tasks
            .iter()
            .map(|task| task.keys.priority.unwrap_or_default());
        self.scheduler.add_tasks(graph, priorities);
        let queued_at_ms = now_ms();
        self.entries.extend(tasks.into_iter().map(|task| Entry {
            task: Arc::new(task),
            commands: Arc::default(),
            queued_at_ms,
            source: None,
            has_unreported_command: false,
        }));
    }

    fn start_tasks(&mut self, context: &Context<'_>) {
        if !self.has_fixed_jobs
            && let Some(room) = self.executor.room(context)
        {
            self.scheduler.set_jobs(room);
        }
        if !self.scheduler.starts_tasks() {
            self.executor.withdraw_queued_tasks();
        }
        while self.unstored_lists == 0
            && let Some(start) = self.scheduler.next_task()
        {
            self.start_task(start);
        }
    }

    fn start_task(&mut self, Start { index, permission }: Start) {
        let entry = &self.entries[index];
        let job = Job {
            run: self.shared.clone(),
            task: entry.task.clone(),
            commands: entry.commands.clone(),
            site: self.worktrees.site_of(index),
            sources: self.sources_for(index),
            queued_at_ms: entry.queued_at_ms,
            stop: Stop::new(&self.shared.interrupt),
            worker: None,
        };
        let running = RunningTask {
            stop: job.stop.clone(),
            has_new_command: false,
            steering: 0,
            end: None,
        };
        self.running.insert(index, running);
        let skipped_for = match permission {
            Permission::Skip { because_of } => Some(self.entries[because_of].task.clone()),
            Permission::Run | Permission::LookUp => None,
        };
        self.work.push(Box::pin(run_task(
            self.executor.clone(),
            index,
            job,
            permission,
            skipped_for,
        )));
    }

    fn sources_for(&self, index: usize) -> Vec<Source> {
        let git_dir = self.worktrees.git_dir_of(index);
        self.scheduler
            .dependencies_of(index)
            .iter()
            .filter(|&&earlier| self.worktrees.git_dir_of(earlier) == git_dir)
            .filter_map(|&earlier| self.entries[earlier].source.clone())
            .collect()
    }

    /// Such a task is started once more, in place of giving its result.
    fn has_missed_command(&self, index: usize, running: &RunningTask, end: &TaskEnd) -> bool {
        let commands = self.entries[index].commands.lock();
        let is_wanted = !commands.is_cancelled && !self.shared.interrupt.is_cancelled();
        let was_stopped = running.stop.turns.is_cancelled();
        is_wanted
            && running.has_new_command
            && (was_stopped || commands.are_ahead_of(end.taken_commands))
    }

    fn task_ended(&mut self, index: usize, mut end: TaskEnd) {
        if let Some(running) = self.running.get_mut(&index)
            && running.steering > 0
        {
            running.end = Some(end);
            return;
        }
        let running = self.running.remove(&index);
        if running.is_some_and(|running| self.has_missed_command(index, &running, &end)) {
            self.queue_again(index);
            return;
        }

        let entry = &mut self.entries[index];
        if entry.commands.lock().is_cancelled {
            end.result.set_cancelled();
            end.fault = None;
        }
        end.result.is_from_this_run |= std::mem::take(&mut entry.has_unreported_command);
        if let (Some(branch), Some(commit)) = (end.result.branch.clone(), end.result.commit.clone())
            && let Ok(commit) = commit.try_into()
        {
            entry.source = Some(Source { branch, commit });
        }

        let left_tasks = self.scheduler.task_ended(index, &end);
        if self.scheduler.is_halted() && self.halt_cause.is_none() {
            self.halt_cause.clone_from(&end.result.error);
        }
        let left_tasks = left_tasks
            .into_iter()
            .map(|index| self.entries[index].task.clone());
        let settlement = settle(self.shared.clone(), end.result, left_tasks.collect());
        self.work.push(Box::pin(settlement));
    }
}

impl Stream for Runner {
    type Item = Result<TaskResult>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if self.shared.interrupt.is_cancelled() {
                self.scheduler.stop_starting();
            }
            self.take_commands(context);
            self.start_tasks(context);
            let Some(done) = ready!(self.work.poll_next_unpin(context)) else {
                self.listener = None;
                return Poll::Ready(None);
            };
            match done {
                Ok(Done::Prepared) => {
                    self.unstored_lists -= 1;
                    self.listen();
                }
                Ok(Done::Listed) => self.unstored_lists -= 1,
                Ok(Done::Stored) => {}
                Ok(Done::Steered {
                    index,
                    id,
                    has_arrived,
                }) => self.steered(index, id, has_arrived),
                Ok(Done::Ended(index, end)) => self.task_ended(index, end),
                Ok(Done::Settled(result)) if result.status == TaskStatus::Pending => {}
                Ok(Done::Settled(result)) => return Poll::Ready(Some(Ok(result))),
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
        self.listener = None;
        self.work.clear();
        if !self.is_closed && self.shared.journal.is_none() {
            self.worktrees.discard();
            self.worktrees.remove_folder();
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
    tasks: Vec<Task>,
    options: &RunOptions,
) -> anyhow::Result<(Plan, Option<Journal>)> {
    let Some(folder) = &options.state else {
        return Ok((Plan::new(tasks, options)?, None));
    };
    let open = || Journal::open(folder, options.own_client());
    if matches!(journal::has_database(folder), Ok(true)) && !journal::needs_migration(folder) {
        let journal = open()?;
        return Ok((Plan::new(tasks, options)?, Some(journal)));
    }
    Ok((Plan::new(tasks, options)?, Some(open()?)))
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

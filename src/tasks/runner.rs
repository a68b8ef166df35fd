//! Runs a list of tasks: checks it against the journal, and starts what the scheduler picks.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::SetOnce;

use super::changes::compare_with_earlier_runs;
use super::list::Task;
use super::result::{TaskResult, TaskStatus};
use super::scheduler::{RunOutcome, Scheduler, Start, StatusCounts};
use super::settings::RunOptions;
use super::task::{TaskEnd, TaskThread, run_task};
use crate::Codex;
use crate::journal::Journal;

/// This many queries go to the journal at once, so that they share a transaction.
const QUERIES_AT_ONCE: usize = 256;

#[derive(Debug)]
pub struct Runner {
    settings: RunOptions,
    codex: Codex,
    journal: Option<Journal>,
    interrupt: Interrupt,
}

impl Runner {
    pub fn new(settings: RunOptions) -> Result<Self> {
        let journal = match &settings.state {
            Some(folder) => Some(Journal::open(folder, settings.codex.clone())?),
            None => None,
        };
        let codex = match &journal {
            Some(journal) => journal.codex().clone(),
            None => Codex::new(settings.codex.clone())?,
        };
        let interrupt = Interrupt {
            codex: codex.clone(),
            happened: Arc::default(),
        };
        Ok(Self {
            settings,
            codex,
            journal,
            interrupt,
        })
    }

    pub fn codex(&self) -> &Codex {
        &self.codex
    }

    pub fn has_journal(&self) -> bool {
        self.journal.is_some()
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// It fails, with nothing run or written, if the journal has a task of the list in another
    /// form.
    pub async fn start<'a>(&'a self, tasks: &'a [Task]) -> Result<Run<'a>> {
        let earlier = compare_with_earlier_runs(tasks, &self.settings)?;
        if self.has_journal() {
            let new_tasks = tasks
                .iter()
                .zip(&earlier.statuses)
                .filter(|(_, status)| status.is_none());
            stream::iter(new_tasks)
                .map(|(task, _)| self.store_as_pending(task))
                .buffered(QUERIES_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        Ok(Run {
            runner: self,
            tasks,
            scheduler: Scheduler::new(tasks.len(), self.settings.jobs),
            running: FuturesUnordered::new(),
            notes: earlier.notes,
            halt_cause: None,
        })
    }

    /// Stops what still runs, and frees the journal.
    pub async fn close(&self) {
        match &self.journal {
            Some(journal) => journal.close().await,
            None => self.codex.shutdown().await,
        }
    }

    /// This lets `status` show a task that has not begun.
    async fn store_as_pending(&self, task: &Task) -> Result<()> {
        let mut result = TaskResult::pending(&task.name);
        self.thread_for(task).fill_in_and_store(&mut result).await
    }

    fn thread_for(&self, task: &Task) -> TaskThread {
        let options = self.settings.thread_options_for(task);
        match &self.journal {
            Some(journal) => TaskThread::Journalled(Box::new(journal.thread(&task.name, options))),
            None => TaskThread::Plain(self.codex.start_thread(options.label(&task.name))),
        }
    }
}

/// A list that is being run. Its tasks make progress only while a result is awaited.
pub struct Run<'a> {
    runner: &'a Runner,
    tasks: &'a [Task],
    scheduler: Scheduler,
    /// Each gives the index of its task, and how that ended.
    running: FuturesUnordered<LocalBoxFuture<'a, Result<(usize, TaskEnd)>>>,
    notes: Vec<String>,
    halt_cause: Option<String>,
}

impl Run<'_> {
    /// The result of the next task to end, or `None` once no more will. An error means that the
    /// journal is unusable.
    pub async fn next_result(&mut self) -> Result<Option<TaskResult>> {
        loop {
            if self.runner.interrupt.has_happened() {
                self.scheduler.stop_starting();
            }
            while let Some(start) = self.scheduler.next_task() {
                self.start_task(start);
            }
            let Some((index, end)) = self.running.try_next().await? else {
                return Ok(None);
            };

            for left in self.scheduler.task_ended(index, &end) {
                self.runner
                    .thread_for(&self.tasks[left])
                    .leave_for_next_run()
                    .await?;
            }
            if self.scheduler.is_halted() && self.halt_cause.is_none() {
                self.halt_cause.clone_from(&end.result.error);
            }
            if end.result.status != TaskStatus::Pending {
                return Ok(Some(end.result));
            }
        }
    }

    fn start_task(&mut self, start: Start) {
        let runner = self.runner;
        let task = &self.tasks[start.index];
        self.running.push(Box::pin(async move {
            let end = run_task(
                task,
                runner.thread_for(task),
                &runner.settings,
                start.may_run,
            )
            .await?;
            Ok((start.index, end))
        }));
    }

    /// Sentences on the settings that have changed since earlier runs.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The error after which no more tasks were started, if there was one.
    pub fn halt_cause(&self) -> Option<&str> {
        self.halt_cause.as_deref()
    }

    pub fn counts(&self) -> StatusCounts {
        self.scheduler.counts()
    }

    pub fn outcome(&self) -> RunOutcome {
        self.scheduler.outcome()
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("scheduler", &self.scheduler)
            .finish_non_exhaustive()
    }
}

/// Stops a run from any thread.
#[derive(Clone, Debug)]
pub struct Interrupt {
    codex: Codex,
    happened: Arc<SetOnce<()>>,
}

impl Interrupt {
    /// No more tasks start, and the running ones end as interrupted.
    pub async fn trigger(&self) {
        let _ = self.happened.set(());
        self.codex.shutdown().await;
    }

    pub async fn happened(&self) {
        self.happened.wait().await;
    }

    fn has_happened(&self) -> bool {
        self.happened.initialized()
    }
}

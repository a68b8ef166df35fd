//! Runs a list of tasks: checks it against the journal, and starts what the scheduler picks.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::SetOnce;

use super::list::{MAX_PROBLEMS, Task};
use super::result::{Status, TaskResult};
use super::scheduler::{RunOutcome, Scheduler, StatusCounts};
use super::task::{TaskThread, run_task, steps};
use crate::journal::{self, Journal, Reader};
use crate::{Codex, CodexOptions, ThreadOptions, TurnOptions};

/// This many queries go to the journal at once, so that they share a transaction.
const QUERIES_AT_ONCE: usize = 256;

#[derive(Debug)]
pub struct Settings {
    pub codex: CodexOptions,
    /// A task's own model and working directory replace these.
    pub thread: ThreadOptions,
    pub turn: TurnOptions,
    /// The journal's folder.
    pub state: Option<PathBuf>,
    pub jobs: usize,
    pub retry_failed: bool,
}

#[derive(Debug)]
pub struct Runner {
    settings: Settings,
    codex: Codex,
    journal: Option<Journal>,
    interrupt: Interrupt,
}

impl Runner {
    pub fn new(settings: Settings) -> Result<Self> {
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
        if self.has_journal() {
            let new_tasks = self.check_against_journal(tasks).await?;
            stream::iter(new_tasks)
                .map(|task| self.store_as_pending(task))
                .buffered(QUERIES_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        Ok(Run {
            runner: self,
            tasks,
            scheduler: Scheduler::new(tasks.len(), self.settings.jobs),
            running: FuturesUnordered::new(),
        })
    }

    /// Stops what still runs, and frees the journal.
    pub async fn close(&self) {
        match &self.journal {
            Some(journal) => journal.close().await,
            None => self.codex.shutdown().await,
        }
    }

    /// Returns the tasks that are new to the journal, or fails with those that have changed.
    async fn check_against_journal<'a>(&self, tasks: &'a [Task]) -> Result<Vec<&'a Task>> {
        let mut new_tasks = Vec::new();
        let mut problems = Vec::new();
        let mut checks = stream::iter(tasks)
            .map(async |task| (task, self.is_new(task).await))
            .buffered(QUERIES_AT_ONCE);
        while problems.len() < MAX_PROBLEMS
            && let Some((task, is_new)) = checks.next().await
        {
            match is_new {
                Ok(true) => new_tasks.push(task),
                Ok(false) => {}
                Err(error) => {
                    let Some(journal::Error::Conflict { changed, .. }) = error.downcast_ref()
                    else {
                        return Err(error);
                    };
                    problems.push(format!(
                        "line {}: the task {:?} was run with {changed}",
                        task.line, task.name
                    ));
                }
            }
        }
        ensure!(
            problems.is_empty(),
            "{}\nGive a changed task a new name, add plain prompts only at the end, \
             or use another --state.",
            problems.join("\n")
        );
        Ok(new_tasks)
    }

    async fn is_new(&self, task: &Task) -> Result<bool> {
        let thread = self.thread_for(task);
        let mut is_new = true;
        for step in steps(task, &self.settings.turn)? {
            if thread.look_up(&step).await?.is_some() {
                is_new = false;
            }
        }
        Ok(is_new)
    }

    /// This lets `status` show a task that has not begun.
    async fn store_as_pending(&self, task: &Task) -> Result<()> {
        let mut result = TaskResult::pending(&task.name);
        self.thread_for(task).finish(&mut result).await
    }

    async fn run_task(&self, task: &Task) -> Result<TaskResult> {
        let thread = self.thread_for(task);
        run_task(
            task,
            thread,
            &self.settings.turn,
            self.settings.retry_failed,
        )
        .await
    }

    fn thread_for(&self, task: &Task) -> TaskThread {
        let mut options = self.settings.thread.clone();
        if let Some(model) = &task.model {
            options = options.model(model);
        }
        if let Some(directory) = &task.working_directory {
            options = options.working_directory(directory);
        }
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
    running: FuturesUnordered<LocalBoxFuture<'a, Result<TaskResult>>>,
}

impl Run<'_> {
    /// The result of the next task to end, or `None` once no more will. An error means that the
    /// journal is unusable.
    pub async fn next_result(&mut self) -> Result<Option<TaskResult>> {
        if self.runner.interrupt.has_happened() {
            self.scheduler.interrupt();
        }
        while let Some(index) = self.scheduler.next_task() {
            self.running
                .push(Box::pin(self.runner.run_task(&self.tasks[index])));
        }
        let Some(result) = self.running.try_next().await? else {
            return Ok(None);
        };
        self.scheduler.task_ended(result.status);
        Ok(Some(result))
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

/// How far earlier runs got with each task. It refuses what a real run would.
pub async fn dry_run(tasks: &[Task], settings: Settings) -> Result<Vec<Status>> {
    let reader = match &settings.state {
        Some(folder) if folder.join("journal.sqlite").exists() => Reader::open(folder)?,
        _ => return Ok(vec![Status::Pending; tasks.len()]),
    };
    let runner = Runner::new(settings)?;
    let checked = runner.check_against_journal(tasks).await;
    runner.close().await;
    checked?;

    let mut statuses = Vec::new();
    for task in tasks {
        statuses.push(match reader.thread(&task.name)? {
            Some(record) => TaskResult::from_record(&record, false).status,
            None => Status::Pending,
        });
    }
    Ok(statuses)
}

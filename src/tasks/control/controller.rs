//! The handle by which a program gives commands.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::command::{Command, Effect};
use super::offline::record_command;
#[cfg(feature = "forge")]
use super::publication::PublicationEdit;
use super::review::NewReview;
use super::socket::Connection;
use crate::journal;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::BranchReader;
use crate::tasks::store::{Review, StateReader, TaskCommand, TaskResult};

/// A run holds its folder for a while before it listens, and after.
const START_OR_END_LIMIT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Controls the run that has a state folder, over a Unix socket in it that only its owner can
/// reach. With no run alive, what concerns tasks is recorded for the next.
///
/// Its methods block until the [`Runner`](crate::tasks::Runner) has answered. They fail as
/// [`Error::Refused`] for an unknown task or a command that cannot be carried
/// out, and as [`Error::Journal`] if the folder has no usable journal.
#[derive(Clone, Debug)]
pub struct Controller {
    folder: PathBuf,
}

#[expect(clippy::missing_errors_doc, reason = "the type lists them")]
impl Controller {
    /// Nothing is opened yet.
    pub fn new(state: impl Into<PathBuf>) -> Self {
        Self {
            folder: state.into(),
        }
    }

    /// Ends a task that has not completed as [cancelled](crate::tasks::TaskStatus::Cancelled), which it
    /// stays until it is redone. Its work so far is committed, and the tasks after it are skipped.
    pub fn cancel(&self, name: &str) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::Cancel)
    }

    /// Gives a task one more turn on its conversation, and then its commit and check again. A running
    /// turn is steered if the transport can. A failure of the task is taken up first.
    pub fn send(&self, name: &str, prompt: impl Into<String>) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::send(prompt.into()))
    }

    /// Runs a task again from its start, on a new conversation. Its branch is set back, and the old
    /// tip is kept below `refs/codex-supervisor/replaced`. Its earlier cost still counts.
    pub fn redo(&self, name: &str) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::Redo)
    }

    /// Records a review of the commits that these results have, for all of them or for none. It is refused if a task
    /// is at another commit by now, and it lapses when one gets another. Only a completed task can be accepted.
    ///
    /// A rejected task does not land. If it has, the next landing builds the branch anew without it.
    pub fn review(&self, review: Review, results: &[TaskResult]) -> Result<Effect> {
        let seen = results
            .iter()
            .map(|result| (result.name.as_str(), result.commit.as_deref()));
        self.set_reviews(Some(review), &seen.collect())
    }

    /// `seen` has the commit that was read of each task, by its name.
    pub(crate) fn set_reviews(
        &self,
        review: Option<Review>,
        seen: &BTreeMap<&str, Option<&str>>,
    ) -> Result<Effect> {
        let state = StateReader::open(&self.folder)?;
        let mut branches = BranchReader::for_count(seen.len());
        let mut reviews = Vec::new();
        for (name, commit) in seen {
            let present = state.result_of(&state.task(state.record(name)?, &mut branches)?)?;
            reviews.push(NewReview::of(review, *commit, &present)?);
        }
        drop(state);
        self.give(&Command::Review(reviews))
    }

    /// Adds the tasks of a list, as the run's [`list_reader`](crate::tasks::RunOptions::list_reader) reads
    /// it. They are kept for later runs, so an `env` or `config` value that looks like a secret is
    /// refused. Returns their names.
    pub fn add(&self, list: impl AsRef<Path>) -> Result<(Vec<String>, Effect)> {
        let rows = self.read_rows(list.as_ref())?;
        let names = rows.iter().map(|(name, _)| name.clone()).collect();
        Ok((names, self.give(&Command::Add(rows))?))
    }

    /// Changes how many tasks and turns run at once, for this run. None is stopped for it.
    pub fn set_jobs(&self, jobs: NonZero<usize>) -> Result<Effect> {
        self.give(&Command::Jobs(jobs))
    }

    /// Lets the running tasks finish, and leaves the others pending for the next run.
    pub fn drain(&self) -> Result<Effect> {
        self.give(&Command::Drain)
    }

    /// As [`send`](Self::send), but a task that has had a prompt with that id does not get it again.
    #[cfg(feature = "forge")]
    pub(crate) fn send_once(&self, name: &str, id: u64, prompt: String) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::Send { id, prompt })
    }

    #[cfg(feature = "forge")]
    pub(crate) fn store_publication(&self, edit: PublicationEdit) -> Result<()> {
        self.give(&Command::Publication(edit)).map(drop)
    }

    fn give_to_task(&self, name: &str, command: TaskCommand) -> Result<Effect> {
        self.give(&Command::ForTask {
            name: name.to_owned(),
            command,
        })
    }

    fn read_rows(&self, list: &Path) -> Result<Vec<(String, String)>> {
        // A run that listens has stored its reader.
        self.connect(Instant::now())?;
        let state = StateReader::open(&self.folder)?;
        let earlier_rows = state.journal().added_tasks()?.len();
        state
            .run_record
            .reader
            .to_reader()
            .read_rows(list, earlier_rows)
            .map_err(Error::refused)
    }

    /// A run can end or begin at any moment, so it goes on until one way has worked.
    fn give(&self, command: &Command) -> Result<Effect> {
        let began = Instant::now();
        loop {
            let outcome = match self.connect(began)? {
                Some(connection) => connection.ask(command).map_err(Error::refused)?,
                None => record_command(&self.folder, command)?.map(Ok),
            };
            if let Some(answer) = outcome {
                return answer.map_err(Error::Refused);
            }
            self.pause(began)?;
        }
    }

    /// `None` if no run is alive.
    fn connect(&self, began: Instant) -> Result<Option<Connection>> {
        loop {
            let connection = Connection::open(&self.folder).map_err(|cause| {
                Error::Refused(format!("cannot reach a run in {:?}: {cause}", self.folder))
            })?;
            if connection.is_some() || !journal::has_writer(&self.folder) {
                return Ok(connection);
            }
            self.pause(began)?;
        }
    }

    fn pause(&self, began: Instant) -> Result<()> {
        refuse_unless!(
            began.elapsed() < START_OR_END_LIMIT,
            "a process has {:?} open but takes no commands, as it is of another release or could not make its socket",
            self.folder
        );
        thread::sleep(RETRY_PAUSE);
        Ok(())
    }
}

//! Reads what a state folder holds of tasks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::commands::Commands;
use super::progress::{Assignment, Progress, RunRecord};
use super::result::{TaskResult, TaskStatus};
use crate::journal::{Reader, ThreadRecord, TurnState};
use crate::tasks::error::{Error, Result};
use crate::tasks::git::diff;
use crate::tasks::spec::thread_names;

/// Reads a run's state folder, also while the run is alive. It blocks, and writes nothing.
#[derive(Debug)]
pub struct StateReader {
    pub(crate) folder: PathBuf,
    reader: Reader,
    pub(crate) is_live: bool,
    pub(crate) run_record: RunRecord,
}

impl StateReader {
    /// Whether a run is alive is settled now.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], also if the folder has no journal.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let reader = Reader::open(&folder).map_err(Error::Journal)?;
        Ok(Self {
            folder: folder.as_ref().to_owned(),
            is_live: reader.has_writer(),
            run_record: RunRecord::read(&reader).map_err(Error::Journal)?,
            reader,
        })
    }

    /// The journal, for the turns and events of [`threads`](Self::threads).
    pub fn journal(&self) -> &Reader {
        &self.reader
    }

    /// How far each task has got, in the order in which they were first listed.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], here or in place of a result.
    pub fn results(&self) -> Result<impl Iterator<Item = Result<TaskResult>>> {
        let names = self.reader.names().map_err(Error::Journal)?;
        // A task is stored before its candidates, which are no tasks themselves.
        let mut candidates = HashSet::new();
        let mut result_of = move |name: String| {
            if candidates.remove(&name) {
                return Ok(None);
            }
            let record = self.record(&name)?;
            candidates.extend(candidate_names(&record));
            self.result_of(&record).map(Some)
        };
        Ok(names
            .into_iter()
            .filter_map(move |name| result_of(name).transpose()))
    }

    /// How far one task has got.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if there is no such task, or [`Error::Journal`].
    pub fn result(&self, name: &str) -> Result<TaskResult> {
        self.result_of(&self.record(name)?)
    }

    /// The task's thread, or those of its candidates.
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result).
    pub fn threads(&self, name: &str) -> Result<Vec<ThreadRecord>> {
        let record = self.record(name)?;
        if Progress::of(&record).candidates.is_none() {
            return Ok(vec![record]);
        }
        self.candidates_of(&record)
    }

    /// The prompts that were [sent](crate::tasks::Controller::send) into the task's running turns since it
    /// last started. Those that got a turn of their own are with its [`threads`](Self::threads).
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result).
    pub fn steered_prompts(&self, name: &str) -> Result<Vec<String>> {
        let commands = Commands::of(&self.record(name)?);
        Ok(commands.steered_prompts().map(str::to_owned).collect())
    }

    /// What the task has committed, as a patch. The work of the tasks before it is left out. These
    /// are an agent's bytes, which are not safe to show on a terminal.
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result). It is refused too if the task has no branch, or Git fails.
    pub fn diff(&self, name: &str) -> Result<Vec<u8>> {
        let Some(change) = Progress::of(&self.record(name)?).change else {
            return Err(Error::Refused(format!(
                "the task {name:?} has no branch: it has not begun, or was run without --worktree"
            )));
        };
        diff(change.git_dir.as_ref(), &change.start, &change.commit)
            .map_err(|cause| Error::Refused(cause.to_string()))
    }

    pub(crate) fn result_of(&self, record: &ThreadRecord) -> Result<TaskResult> {
        let mut result = self.result_of_work(record)?;
        self.show_assignment(record, &mut result);
        let commands = Commands::of(record);
        // The commands of a running task show once it has stopped for them.
        let is_running = result.status == TaskStatus::Running;
        let is_skipped = result.status == TaskStatus::Skipped;
        if !is_running && commands.is_cancelled {
            result.set_cancelled();
        } else if !is_running
            && !is_skipped
            && commands.are_ahead_of(Progress::of(record).taken_commands)
        {
            result.clear_ending();
        }
        result.has_left_list = self.run_record.unlisted.contains(&record.name);
        Ok(result)
    }

    /// A worker may have been at the task for a while before the journal has any of its work.
    fn show_assignment(&self, record: &ThreadRecord, result: &mut TaskResult) {
        let assignment = Assignment::of(record);
        if assignment.is_open && assignment.worker.is_some() {
            result.clear_ending();
            result.status = self.status_of_unfinished_work();
            result.worker = assignment.worker;
        }
    }

    fn status_of_unfinished_work(&self) -> TaskStatus {
        if self.is_live {
            TaskStatus::Running
        } else {
            TaskStatus::Interrupted
        }
    }

    fn result_of_work(&self, record: &ThreadRecord) -> Result<TaskResult> {
        let mut result = self.result_of_thread(record)?;
        let candidates = self.candidates_of(record)?;
        let candidates = candidates
            .iter()
            .map(|record| self.result_of_thread(record));
        let candidates = candidates.collect::<Result<Vec<_>>>()?;
        if candidates.is_empty() {
            return Ok(result);
        }
        let is_running = candidates
            .iter()
            .any(|candidate| candidate.status == TaskStatus::Running);
        if is_running || result.status == TaskStatus::Pending {
            result = TaskResult::pending(&record.name);
            result.status = self.status_of_unfinished_work();
        }
        result.set_totals(&candidates);
        Ok(result)
    }

    fn result_of_thread(&self, record: &ThreadRecord) -> Result<TaskResult> {
        let mut result = TaskResult::from_record(record, self.is_live);
        // A turn's own count is raised only when it ends.
        for turn in record
            .turns
            .iter()
            .filter(|turn| turn.state == TurnState::Running)
        {
            let begun = self
                .reader
                .attempts_begun(&record.name, &turn.key)
                .map_err(Error::Journal)?;
            result.attempts += begun.saturating_sub(turn.attempts).max(1);
        }
        Ok(result)
    }

    pub(crate) fn is_candidate(&self, name: &str) -> Result<bool> {
        let Some((task, _)) = name.rsplit_once(" (") else {
            return Ok(false);
        };
        let task = self.reader.thread(task).map_err(Error::Journal)?;
        Ok(task.is_some_and(|task| {
            candidate_names(&task)
                .iter()
                .any(|candidate| candidate == name)
        }))
    }

    fn candidates_of(&self, record: &ThreadRecord) -> Result<Vec<ThreadRecord>> {
        let mut records = Vec::new();
        for name in candidate_names(record) {
            records.extend(self.reader.thread(&name).map_err(Error::Journal)?);
        }
        Ok(records)
    }

    pub(crate) fn record(&self, name: &str) -> Result<ThreadRecord> {
        let record = self.reader.thread(name).map_err(Error::Journal)?;
        record.ok_or_else(|| {
            Error::Refused(format!("there is no task {name:?} in {:?}", self.folder))
        })
    }
}

fn candidate_names(record: &ThreadRecord) -> Vec<String> {
    match Progress::of(record).candidates {
        Some(count) => thread_names(&record.name, count),
        None => Vec::new(),
    }
}

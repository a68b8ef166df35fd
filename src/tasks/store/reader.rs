//! Reads what a state folder holds of tasks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::landing::{Decision, LandingPart, parse_entries};
use super::pull_request::show_pull_request;
use super::record::{TaskRecord, parse_part};
use super::result::{TaskResult, TaskStatus};
use super::review::ReviewedCommit;
use super::run_record::RunRecord;
use super::status::{StoredTask, result_of_task, status};
use crate::journal::{self, Reader, ThreadRecord, TurnState};
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{BranchReader, BranchState, DiffForm, diff};
use crate::tasks::spec::select;

/// Reads a run's state folder, also while the run is alive. It blocks, and writes nothing.
#[derive(Debug)]
pub struct StateReader {
    pub(crate) folder: PathBuf,
    reader: Reader,
    pub(crate) is_live: bool,
    pub(crate) run_record: RunRecord,
    pub(crate) reword: fn(&str) -> String,
}

impl StateReader {
    /// Whether a run is alive is settled now.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], also if the folder has no journal.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let reader = Reader::open(&folder)?;
        let run_record = parse_part("the record of the run cannot be read", reader.run_record()?);
        Ok(Self {
            folder: folder.as_ref().to_owned(),
            is_live: reader.has_writer(),
            run_record: run_record
                .map_err(|cause| journal::Error::storage(folder.as_ref(), cause))?,
            reader,
            reword: str::to_owned,
        })
    }

    /// Has the errors and warnings of its results, and so those of the run's page, go through this function. A command
    /// line can thus name its own flags where they name an option of the library.
    #[must_use]
    pub fn reword_with(mut self, reword: fn(&str) -> String) -> Self {
        self.reword = reword;
        self
    }

    /// The journal, for the turns and events of [`threads`](Self::threads).
    pub fn journal(&self) -> &Reader {
        &self.reader
    }

    /// How far each task has got, in the order in which they were first listed. It asks Git where
    /// their branches are now.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], here or in place of the result of a task whose record cannot be read.
    pub fn results(&self) -> Result<impl Iterator<Item = Result<TaskResult>>> {
        Ok(self.tasks()?.map(|task| self.result_of(&task?)))
    }

    /// The results of the tasks with these names, in the same order as [`results`](Self::results). A pattern that is
    /// no task's name is a glob.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] for a pattern that matches no task, or [`Error::Journal`].
    pub fn select(&self, patterns: &[impl AsRef<str>]) -> Result<Vec<TaskResult>> {
        let names = self.task_names()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let selected = select(patterns, &names)
            .map_err(|cause| Error::Refused(format!("{cause} in {:?}", self.folder)))?;
        let mut branches = BranchReader::for_count(selected.len());
        let read = |position: usize| {
            self.result_of(&self.task(self.record(names[position])?, &mut branches)?)
        };
        selected.into_iter().map(read).collect()
    }

    pub(crate) fn tasks(&self) -> Result<impl Iterator<Item = Result<StoredTask>>> {
        let mut branches = BranchReader::for_many();
        let read = move |name: String| self.task(self.record(&name)?, &mut branches);
        Ok(self.task_names()?.into_iter().map(read))
    }

    /// A candidate is no task itself, unless its task's record cannot be read to tell that.
    pub(crate) fn task_names(&self) -> Result<Vec<String>> {
        let mut names = self.reader.names()?;
        names.retain(|name| !self.is_candidate(name).unwrap_or(false));
        Ok(names)
    }

    /// How far one task has got.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if there is no such task, or [`Error::Journal`].
    pub fn result(&self, name: &str) -> Result<TaskResult> {
        self.result_of(&self.task(self.record(name)?, &mut BranchReader::for_one())?)
    }

    /// The task's thread, or those of its candidates.
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result).
    pub fn threads(&self, name: &str) -> Result<Vec<ThreadRecord>> {
        let candidates = self.record(name)?.candidate_names();
        if candidates.is_empty() {
            return Ok(Vec::from_iter(self.reader.thread(name)?));
        }
        let mut threads = Vec::new();
        for name in candidates {
            threads.extend(self.reader.thread(&name)?);
        }
        Ok(threads)
    }

    /// The prompts that were [sent](crate::tasks::Controller::send) into the task's running turns since it
    /// last started. Those that got a turn of their own are with its [`threads`](Self::threads).
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result).
    pub fn steered_prompts(&self, name: &str) -> Result<Vec<String>> {
        let commands = self.record(name)?.commands;
        Ok(commands.steered_prompts().map(str::to_owned).collect())
    }

    /// The work on the task's branch as it is now, as a patch. What the branch starts from is left
    /// out, also after a rebase. If the branch is gone, it is the work that the task had committed.
    /// These are an agent's bytes, which are not safe to show on a terminal.
    ///
    /// # Errors
    ///
    /// As [`result`](Self::result). It is refused too if the task has no branch, or Git fails.
    pub fn diff(&self, name: &str) -> Result<Vec<u8>> {
        self.diff_as(name, DiffForm::Patch)
    }

    /// The files of that [diff](Self::diff) with their numbers of changed lines, as `git diff --stat` prints them.
    ///
    /// # Errors
    ///
    /// As [`diff`](Self::diff).
    pub fn diff_stat(&self, name: &str) -> Result<Vec<u8>> {
        self.diff_as(name, DiffForm::Stat)
    }

    fn diff_as(&self, name: &str, form: DiffForm) -> Result<Vec<u8>> {
        let task = self.task(self.record(name)?, &mut BranchReader::for_one())?;
        let Some(change) = task.present_change() else {
            return Err(Error::Refused(format!(
                "the task {name:?} has no branch: it has not begun, is not needed, or was run without Task::worktree"
            )));
        };
        diff(change, form).map_err(Error::refused)
    }

    /// Adds to a task's own record what else is known of it.
    pub(crate) fn task(
        &self,
        record: TaskRecord,
        branches: &mut BranchReader,
    ) -> Result<StoredTask> {
        let mut candidates = Vec::new();
        for name in record.candidate_names() {
            candidates.extend(self.find_record(&name)?);
        }
        let mut task = StoredTask {
            record,
            candidates,
            branch: BranchState::InPlace,
        };
        // A run moves a branch before it stores that it has.
        let progress = &task.record.progress;
        if let (Some(branch), Some(change)) = (&progress.branch, &progress.change)
            && !progress.is_busy
            && status(&task, self.is_live) != TaskStatus::Running
        {
            task.branch = branches.state_of(branch, change);
        }
        Ok(task)
    }

    pub(crate) fn result_of(&self, task: &StoredTask) -> Result<TaskResult> {
        let mut result = result_of_task(task, self.is_live);
        for record in task.candidates.iter().chain([&task.record]) {
            result.attempts += self.running_attempts(record)?;
        }
        result.has_left_list = self.run_record.unlisted.contains(&result.name);
        let decisions = self.landing_entries::<Decision>(Some(&result.name))?;
        decisions
            .into_values()
            .for_each(|it| it.write_to(&mut result));
        let reviews = self.landing_entries::<ReviewedCommit>(Some(&result.name))?;
        reviews.values().for_each(|it| it.write_to(&mut result));
        if result.branch.is_some() {
            let own = self
                .landing_entries(Some(&result.name))?
                .into_values()
                .next();
            let landed = self
                .landing_entries(Some(&result.name))?
                .into_values()
                .next();
            show_pull_request(own, landed, &mut result);
        }
        let errors = result.error.iter_mut().chain(&mut result.landing_error);
        for message in errors.chain(&mut result.warnings) {
            *message = (self.reword)(message);
        }
        Ok(result)
    }

    /// All entries of a kind by their names, or else the one with that name.
    pub(crate) fn landing_entries<T: LandingPart>(
        &self,
        name: Option<&str>,
    ) -> Result<BTreeMap<String, T>> {
        let entries = parse_entries(self.reader.landing_entries(T::KIND, name)?);
        Ok(entries.map_err(|cause| journal::Error::storage(&self.folder, cause))?)
    }

    /// A turn's own count is raised only when it ends.
    fn running_attempts(&self, record: &TaskRecord) -> Result<u32> {
        let mut attempts = 0;
        for turn in record.turns.all() {
            if turn.state == TurnState::Running {
                let begun = self.reader.attempts_begun(&record.name, &turn.key)?;
                attempts += begun.saturating_sub(turn.attempts).max(1);
            }
        }
        Ok(attempts)
    }

    /// The task that has the thread with that name, if there is such a thread.
    #[cfg(feature = "serve")]
    pub(crate) fn task_of_thread(&self, name: &str) -> Option<String> {
        match name.rsplit_once(" (") {
            Some((task, _)) if self.is_candidate(name).unwrap_or(false) => Some(task.to_owned()),
            _ if matches!(self.reader.thread(name), Ok(None)) => None,
            _ => Some(name.to_owned()),
        }
    }

    pub(crate) fn is_candidate(&self, name: &str) -> Result<bool> {
        let Some((task, _)) = name.rsplit_once(" (") else {
            return Ok(false);
        };
        let candidates = self.find_record(task)?.map(|task| task.candidate_names());
        Ok(candidates.is_some_and(|names| names.iter().any(|candidate| candidate == name)))
    }

    pub(crate) fn record(&self, name: &str) -> Result<TaskRecord> {
        self.find_record(name)?.ok_or_else(|| {
            Error::Refused(format!("there is no task {name:?} in {:?}", self.folder))
        })
    }

    pub(crate) fn find_record(&self, name: &str) -> Result<Option<TaskRecord>> {
        let record = self.reader.thread(name)?.map(TaskRecord::parse).transpose();
        Ok(record.map_err(|cause| journal::Error::unreadable(&self.folder, name, cause))?)
    }
}

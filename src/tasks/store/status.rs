//! The only place that decides a task's status. It does no I/O.
//!
//! A run that brings a task to an end has an [`Ending`]. A reader has only what is stored, and asks
//! [`status`].

use super::record::TaskRecord;
use super::result::{TaskResult, TaskStatus};
use crate::ErrorKind;
use crate::journal::{Failure, TurnState};
use crate::tasks::git::{BranchState, Change, folder_of_repository};

/// How a run's work on a task has ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Completed,
    NotNeeded,
    Failed(Failure),
    /// It has more to do, and the task with that name has not completed.
    Skipped {
        after: String,
    },
    Cancelled,
    /// It has more to do, which this run may not do.
    Unfinished,
}

impl Ending {
    pub(crate) fn status(&self) -> TaskStatus {
        match self {
            Self::Completed => TaskStatus::Completed,
            Self::NotNeeded => TaskStatus::NotNeeded,
            Self::Failed(failure) => match failure.kind {
                ErrorKind::BudgetExceeded => TaskStatus::OverBudget,
                ErrorKind::Cancelled | ErrorKind::Shutdown => TaskStatus::Interrupted,
                _ => TaskStatus::Failed,
            },
            Self::Skipped { .. } => TaskStatus::Skipped,
            Self::Cancelled => TaskStatus::Cancelled,
            Self::Unfinished => TaskStatus::Pending,
        }
    }

    /// The ending of a task whose branch is gone, and with it the commit that held its work.
    pub(crate) fn for_lost_commit() -> Self {
        let message = "its branch is gone, and the repository no longer has its commit: fetch \
                       that branch, or retry the task to have it done again";
        Self::Failed(Failure::from(&crate::Error::new(ErrorKind::Git, message)))
    }

    /// Sets the result's status and error. What the task has cost and committed stays.
    pub(crate) fn write_to(self, result: &mut TaskResult) {
        result.status = self.status();
        if !matches!(self, Self::Completed | Self::Failed(_)) {
            result.final_response = None;
            result.output = None;
        }
        (result.error, result.error_kind, result.error_reason) = match self {
            Self::Completed | Self::NotNeeded | Self::Unfinished => (None, None, None),
            Self::Failed(failure) => (Some(failure.message), Some(failure.kind), failure.reason),
            Self::Skipped { after } => {
                let message = format!("it comes after {after:?}, which has not completed");
                (Some(message), None, None)
            }
            Self::Cancelled => {
                let message = "the task was cancelled".to_owned();
                (Some(message), Some(ErrorKind::Cancelled), None)
            }
        };
    }
}

/// All that a reader can know of a task.
pub(crate) struct StoredTask {
    pub(crate) record: TaskRecord,
    /// The records of its candidates, if it has several.
    pub(crate) candidates: Vec<TaskRecord>,
    pub(crate) branch: BranchState,
}

impl StoredTask {
    /// The records that have its turns: its own, or those of its candidates.
    pub(crate) fn threads(&self) -> &[TaskRecord] {
        match self.record.progress.candidates {
            Some(_) => &self.candidates,
            None => std::slice::from_ref(&self.record),
        }
    }

    /// The work on its branch as that is now.
    pub(crate) fn present_change(&self) -> Option<&Change> {
        match &self.branch {
            BranchState::Moved(change) => Some(change),
            _ => self.record.progress.change.as_ref(),
        }
    }
}

/// How far a task has got. `is_live` says whether a run has the journal open.
pub(crate) fn status(task: &StoredTask, is_live: bool) -> TaskStatus {
    use TaskStatus::{Cancelled, Completed, Failed, Pending, Running, Skipped};

    let StoredTask { record, branch, .. } = task;
    let has_new_commands = record.commands.are_ahead_of(record.progress.taken_commands);
    match status_of_work(task, is_live) {
        // The commands to a running task show once it has stopped for them.
        Running => Running,
        _ if record.commands.is_cancelled => Cancelled,
        Skipped => Skipped,
        _ if has_new_commands => Pending,
        Completed if has_changed_since_end(record) => Pending,
        Completed => match branch {
            // The check has passed on another commit than the tip.
            BranchState::Moved(_) if record.last_end.result.check.is_some() => Pending,
            BranchState::Lost => Failed,
            _ => Completed,
        },
        status => status,
    }
}

/// A run has taken in another's commits, and has stopped before it could check them.
fn has_changed_since_end(record: &TaskRecord) -> bool {
    let commit = record
        .progress
        .change
        .as_ref()
        .map(|change| change.commit.as_str());
    commit.is_some() && commit != record.last_end.result.commit.as_deref()
}

/// The status as it would be with no commands, and with the branch where the task has left it.
fn status_of_work(task: &StoredTask, is_live: bool) -> TaskStatus {
    let own = status_of_thread(&task.record, is_live);
    let is_running = |candidate| status_of_thread(candidate, is_live) == TaskStatus::Running;
    let is_racing = task.candidates.iter().any(is_running)
        || (own == TaskStatus::Pending && !task.candidates.is_empty());
    if is_racing || is_with_worker(&task.record) {
        return status_of_unfinished_work(is_live);
    }
    own
}

/// A worker may have been at the task for a while before the journal has any of its work.
fn is_with_worker(record: &TaskRecord) -> bool {
    record.assignment.is_open && record.assignment.worker.is_some()
}

fn status_of_thread(record: &TaskRecord, is_live: bool) -> TaskStatus {
    use TaskStatus::{Completed, Failed, Interrupted, Pending, Running};

    let last_turn = record.turns.all().last().map(|turn| turn.state);
    match (last_turn, record.last_end.result.status) {
        _ if record.progress.is_busy => status_of_unfinished_work(is_live),
        (Some(TurnState::Running), _) => Running,
        (_, Failed) if record.progress.is_given_up => Failed,
        (Some(TurnState::Interrupted), Completed | Failed | Pending) => Interrupted,
        (Some(_), Pending) => status_of_unfinished_work(is_live),
        (_, status) => status,
    }
}

fn status_of_unfinished_work(is_live: bool) -> TaskStatus {
    if is_live {
        TaskStatus::Running
    } else {
        TaskStatus::Interrupted
    }
}

/// What a reader shows of a task.
pub(crate) fn result_of_task(task: &StoredTask, is_live: bool) -> TaskResult {
    let record = &task.record;
    let mut result = result_of_thread(record, is_live);
    if !task.candidates.is_empty() {
        if status_of_work(task, is_live) != result.status {
            result = TaskResult::pending(&record.name);
        }
        let results = task
            .candidates
            .iter()
            .map(|it| result_of_thread(it, is_live));
        result.set_totals(&results.collect::<Vec<_>>());
    }
    if is_with_worker(record) {
        Ending::Unfinished.write_to(&mut result);
        result.worker.clone_from(&record.assignment.worker);
    }

    let status = status(task, is_live);
    match status {
        _ if status == result.status => {}
        TaskStatus::Cancelled => Ending::Cancelled.write_to(&mut result),
        TaskStatus::Failed => Ending::for_lost_commit().write_to(&mut result),
        _ => Ending::Unfinished.write_to(&mut result),
    }
    result.status = status;
    result.repository = record
        .progress
        .change
        .as_ref()
        .map(|it| folder_of_repository(&it.git_dir).to_owned());
    show_branch(&task.branch, &mut result);
    result
}

fn result_of_thread(record: &TaskRecord, is_live: bool) -> TaskResult {
    let mut result = record.last_end.result.clone();
    let status = status_of_thread(record, is_live);
    if status != result.status {
        result = TaskResult {
            status,
            ..TaskResult::default()
        };
        result.set_change(&record.progress);
        result.set_check(&record.progress);
    }
    result.name.clone_from(&record.name);
    if record.progress.candidates.is_none() {
        record.write_counts_to(&mut result);
    }
    result
}

/// Has the result say what has become of its branch. This is not stored, as it can change at any time.
pub(crate) fn show_branch(state: &BranchState, result: &mut TaskResult) {
    let (Some(branch), Some(commit)) = (&result.branch, &result.commit) else {
        return;
    };
    match state {
        BranchState::InPlace | BranchState::Cleaned => {}
        BranchState::Moved(change) => {
            result.warn(format!("the branch {branch} has moved since the task left it at {commit}"));
            result.commit = Some(change.commit.to_string());
            result.files_changed = Some(change.files.clone());
        }
        BranchState::Gone => result.warn(format!(
            "the branch {branch} is gone; the task left it at {commit}, which the repository still has"
        )),
        BranchState::Lost => result.warn(format!(
            "the branch {branch} is gone, and so is the commit {commit}"
        )),
        BranchState::Unknown(cause) => {
            result.warn(format!("the branch {branch} cannot be looked at: {cause}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::git::ObjectId;
    use crate::tasks::store::commands::TaskCommand;
    use crate::tasks::store::result::CheckResult;
    use TaskStatus::{Cancelled, Completed, Failed, Interrupted, Pending, Running, Skipped};

    fn change_at(digit: &str) -> Change {
        let id = ObjectId::try_from(digit.repeat(40)).unwrap();
        Change {
            git_dir: String::new(),
            base: id.clone(),
            start: id.clone(),
            commit: id,
            files: Vec::new(),
            after: None,
            is_merged: false,
        }
    }

    /// The status with a run alive and without one, of a checked task that has ended so and then changed.
    fn statuses(ended: TaskStatus, change: fn(&mut StoredTask)) -> [TaskStatus; 2] {
        let mut record = TaskRecord::new("t");
        record.progress.change = Some(change_at("1"));
        record.last_end.result = TaskResult {
            status: ended,
            commit: Some("1".repeat(40)),
            check: Some(CheckResult::default()),
            ..TaskResult::default()
        };
        let mut task = StoredTask {
            record,
            candidates: Vec::new(),
            branch: BranchState::InPlace,
        };
        change(&mut task);
        [true, false].map(|is_live| {
            assert_eq!(
                result_of_task(&task, is_live).status,
                status(&task, is_live)
            );
            status(&task, is_live)
        })
    }

    fn give(task: &mut StoredTask, command: &TaskCommand) {
        task.record.commands.add(command, Pending, false).unwrap();
    }

    #[test]
    #[rustfmt::skip]
    fn the_last_end_stands_until_work_a_command_or_the_branch_overrules_it() {
        type Row = (&'static str, TaskStatus, fn(&mut StoredTask), [TaskStatus; 2]);
        let rows: [Row; 13] = [
            ("untouched", Completed, |_| {}, [Completed; 2]),
            ("busy", Completed, |it| it.record.progress.is_busy = true, [Running, Interrupted]),
            ("racing", Pending, |it| it.candidates.push(TaskRecord::new("c")), [Running, Interrupted]),
            ("with a worker", Failed, |it| { it.record.assignment.is_open = true; it.record.assignment.worker = Some("w".into()) }, [Running, Interrupted]),
            ("cancelled", Failed, |it| give(it, &TaskCommand::Cancel), [Cancelled; 2]),
            ("cancelled while busy", Pending, |it| { give(it, &TaskCommand::Cancel); it.record.progress.is_busy = true }, [Running, Cancelled]),
            ("redone", Completed, |it| give(it, &TaskCommand::Redo), [Pending; 2]),
            ("redone while skipped", Skipped, |it| give(it, &TaskCommand::Redo), [Skipped; 2]),
            ("moved", Completed, |it| it.branch = BranchState::Moved(change_at("2")), [Pending; 2]),
            ("moved, with no check", Completed, |it| { it.branch = BranchState::Moved(change_at("2")); it.record.last_end.result.check = None }, [Completed; 2]),
            ("taken in, not checked", Completed, |it| it.record.progress.change = Some(change_at("2")), [Pending; 2]),
            ("deleted", Completed, |it| it.branch = BranchState::Gone, [Completed; 2]),
            ("deleted and pruned", Completed, |it| it.branch = BranchState::Lost, [Failed; 2]),
        ];
        for (what, ended, change, expected) in rows {
            assert_eq!(statuses(ended, change), expected, "{what}");
        }
    }
}

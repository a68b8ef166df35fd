//! A thread's files in a parcel: a copy of the thread, which is replaced, and pieces of its log, which are only added to.

use super::parcel::{Contents, Parcel, damaged};
use super::progress::check_names;
use crate::Result;
use crate::journal::{LogPiece, ThreadCopy};
use crate::tasks::git::Files;
use crate::tasks::spec::Task;

const LOG: &str = "log-";

pub(super) struct ThreadFiles {
    /// The thread's name.
    pub(super) name: String,
    position: usize,
}

impl ThreadFiles {
    /// Those of each of the task's threads. The task's own come first.
    pub(super) fn of(task: &Task) -> Vec<Self> {
        let mut names = vec![task.name.clone()];
        if task.candidate_count() > 1 {
            names.extend(task.thread_names());
        }
        let files = |(position, name)| Self { name, position };
        names.into_iter().enumerate().map(files).collect()
    }

    pub(super) fn copy_name(&self) -> String {
        format!("thread-{}.json", self.position)
    }

    /// The pieces' names sort in the order in which they were added.
    pub(super) fn next_log_name(&self, parcel: &Parcel) -> String {
        let prefix = self.log_prefix();
        let names = parcel.files().keys();
        let count = names.filter(|name| name.starts_with(&prefix)).count();
        format!("{prefix}{count:08}.json")
    }

    fn log_prefix(&self) -> String {
        format!("{LOG}{}-", self.position)
    }

    /// The copy is from another machine, so all of it that can become an argument of Git's is checked.
    pub(super) fn read_copy(&self, contents: &Contents, task: &Task) -> Result<Option<ThreadCopy>> {
        let name = self.copy_name();
        let copy: Option<ThreadCopy> = contents.json(&name)?;
        if let Some(copy) = &copy {
            check_names(&copy.progress, task).map_err(|cause| damaged(&name, cause))?;
        }
        Ok(copy)
    }

    pub(super) fn read_log(&self, contents: &Contents) -> Result<LogPiece> {
        let prefix = self.log_prefix();
        let mut log = LogPiece::default();
        for name in contents.names().filter(|name| name.starts_with(&prefix)) {
            log.append(contents.require(name)?);
        }
        Ok(log)
    }
}

/// Whether a parcel's logs go on from those of an earlier one. They do not if its worker began from a still earlier one.
pub(super) fn continues_logs(files: &Files, earlier: &Files) -> bool {
    let mut pieces = earlier.iter().filter(|(name, _)| name.starts_with(LOG));
    pieces.all(|(name, blob)| files.get(name) == Some(blob))
}

#[cfg(test)]
mod tests {
    use crate::journal::{Journal, LogEnd, LogPiece, ThreadCopy};
    use crate::tasks::cluster::progress::{commits_of, progress_of};
    use crate::tasks::store::TaskStatus;
    use crate::tasks::work::TaskEnd;
    use crate::{Codex, CodexOptions, ThreadOptions};

    /// A run that was killed before an upgrade leaves such a parcel on the remote.
    #[tokio::test]
    async fn a_parcel_of_journal_format_2_is_read_with_its_work_and_its_log() {
        let end = include_str!("../../../tests/fixtures/format-2/parcel/end.json");
        let end: TaskEnd = serde_json::from_str(end).unwrap();
        assert_eq!(end.result.status, TaskStatus::Completed);

        let copy = include_str!("../../../tests/fixtures/format-2/parcel/thread-0.json");
        let copy: ThreadCopy = serde_json::from_str(copy).unwrap();
        let commits = commits_of(&progress_of(&copy).unwrap());
        assert_eq!(Some(commits[0].to_string()), end.result.commit);

        let folder = tempfile::tempdir().unwrap();
        let codex = Codex::new(CodexOptions::new().codex_path("true")).unwrap();
        let journal = Journal::open_with(folder.path(), |_| Ok(codex)).unwrap();
        let thread = journal.thread("a", ThreadOptions::new());
        let usage = thread
            .import(Some(copy), LogPiece::default())
            .await
            .unwrap();
        assert_eq!(usage.total_tokens(), 110);
        let log = thread.export(LogEnd::default()).await.unwrap().unwrap().log;
        assert!(
            serde_json::to_string(&log)
                .unwrap()
                .contains("turn-completed")
        );
    }
}

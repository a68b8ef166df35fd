//! A task's next parcel, and what need not be put into it again.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::journal::{Export, LogEnd, ThreadCopy};
use crate::tasks::cluster::parcel::{Parcel, to_json};
use crate::tasks::cluster::progress::{commits_of, progress_of};
use crate::tasks::cluster::thread_files::ThreadFiles;
use crate::tasks::git::{Files, ObjectId};

pub(super) struct Draft {
    pub(super) parcel: Parcel,
    /// The files of the latest parcel that the remote has.
    pushed: Files,
    /// How much of each thread's log the parcel has, by the thread's name.
    log_ends: HashMap<String, LogEnd>,
    /// The commits that the threads' copies have named so far. The parcel leads to each, unless the run lacked it too.
    commits: HashSet<ObjectId>,
}

impl Draft {
    /// It goes on from a parcel that has been fetched.
    pub(super) fn new(parcel: Parcel) -> Self {
        Self {
            pushed: parcel.files().clone(),
            parcel,
            log_ends: HashMap::new(),
            commits: HashSet::new(),
        }
    }

    /// For a copy that was read from the fetched parcel.
    pub(super) fn note_commits_of(&mut self, copy: &ThreadCopy) -> Result<()> {
        self.commits.extend(commits_of(&progress_of(copy)?));
        Ok(())
    }

    pub(super) fn note_log_end(&mut self, thread: &str, log_end: LogEnd) {
        self.log_ends.insert(thread.to_owned(), log_end);
    }

    pub(super) fn log_end(&self, thread: &str) -> LogEnd {
        self.log_ends.get(thread).cloned().unwrap_or_default()
    }

    /// If it is cut off, it changes nothing, so a thread's copy and its log always agree.
    pub(super) async fn update_thread(
        &mut self,
        files: &ThreadFiles,
        export: Export,
        redact: impl Fn(String) -> Vec<u8>,
    ) -> Result<()> {
        let commits = commits_of(&progress_of(&export.copy)?);
        let mut written = vec![(files.copy_name(), redact(to_json(&export.copy)?))];
        if !export.log.is_empty() {
            written.push((
                files.next_log_name(&self.parcel),
                redact(to_json(&export.log)?),
            ));
        }
        self.parcel.write_all(written).await?;

        self.note_log_end(&files.name, export.log_end);
        for commit in commits {
            if self.commits.insert(commit.clone()) {
                self.parcel.add_parent(commit);
            }
        }
        Ok(())
    }

    pub(super) fn has_news(&self) -> bool {
        *self.parcel.files() != self.pushed
    }

    pub(super) fn note_pushed(&mut self) {
        self.pushed = self.parcel.files().clone();
    }
}

//! What all tasks of a run share.

use tokio_util::sync::CancellationToken;

use super::git::{Repository, Source, Worktree};
use super::options::RunOptions;
use super::scheduler::Permission;
use super::scripts::Scripts;
use super::task::Task;
use super::thread::TaskThread;
use super::worktrees::Worktrees;
use crate::journal::Journal;
use crate::{Codex, ThreadOptions};

pub(super) struct RunShared {
    pub(super) tasks: Vec<Task>,
    pub(super) options: RunOptions,
    pub(super) codex: Codex,
    pub(super) journal: Option<Journal>,
    pub(super) scripts: Scripts,
    pub(super) interrupt: CancellationToken,
    /// `None` if no task has one.
    pub(super) worktrees: Option<Worktrees>,
}

/// One task, as the scheduler has started it.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'a> {
    pub(super) run: &'a RunShared,
    pub(super) index: usize,
    pub(super) permission: Permission,
    /// The branches that it comes after, in its own repository.
    pub(super) sources: &'a [Source],
}

impl RunShared {
    pub(super) fn thread(&self, name: &str, options: ThreadOptions) -> TaskThread {
        match &self.journal {
            Some(journal) => TaskThread::Journalled(Box::new(journal.thread(name, options))),
            None => TaskThread::Plain(self.codex.start_thread(options.label(name))),
        }
    }

    /// For what is stored under a name. No turn is to run on it.
    pub(super) fn record_of(&self, name: &str) -> TaskThread {
        self.thread(name, ThreadOptions::new())
    }

    pub(super) fn repository_of(&self, index: usize) -> Option<&Repository> {
        self.worktrees.as_ref()?.repository_of(index)
    }

    pub(super) fn worktree_for(
        &self,
        index: usize,
        thread_name: &str,
        branch: Option<String>,
    ) -> Option<Worktree> {
        self.worktrees
            .as_ref()?
            .worktree_for(index, thread_name, branch)
    }
}

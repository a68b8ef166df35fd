//! How a candidate carries out its task's commands: to start again, and to take more prompts.

use anyhow::Result;

use super::Candidate;
use super::turns::step;
use crate::tasks::store::Phase;

impl Candidate<'_> {
    pub(super) fn is_to_be_redone(&self) -> bool {
        self.job.commands.lock().redos > self.progress.taken_commands.redos
    }

    /// The progress comes last, so that after a crash all of this is done again.
    pub(super) async fn begin_redo(&mut self) -> Result<()> {
        let redos = self.job.commands.lock().redos;
        self.enter(Phase::Preparing).await?;
        if let Some(worktree) = &self.worktree {
            worktree.remove().await?;
            if let Some(branch) = &self.progress.branch {
                worktree.repository.prepare_to_set_back(branch).await?;
            }
        }
        let turns = self.leave_conversation().await?;
        self.progress.reset_for_redo(redos, turns);
        self.store_progress().await
    }

    /// Makes all its turns run again, on a new thread. Returns how many it has had.
    pub(super) async fn leave_conversation(&mut self) -> Result<usize> {
        self.thread.start_over().await?;
        let Some(earlier) = &mut self.earlier else {
            return Ok(0);
        };
        earlier.thread_id = None;
        Ok(std::mem::take(&mut earlier.turns).len())
    }

    /// Those that follow a redo are not for this try.
    pub(super) fn has_new_messages(&self) -> bool {
        !self.is_to_be_redone() && self.job.commands.lock().turns().count() > self.messages.len()
    }

    /// A prompt that is new also takes up a failure that stands in its way.
    pub(super) fn take_messages(&mut self) -> Result<()> {
        if !self.has_new_messages() {
            return Ok(());
        }
        let to_step = |(key, prompt): (String, &str)| {
            step(self.task, &self.run.options.turn, key, prompt.into(), true)
        };
        self.messages = self
            .job
            .commands
            .lock()
            .turns()
            .map(to_step)
            .collect::<Result<_>>()?;
        if self.messages.len() > self.progress.taken_commands.messages {
            self.retries_failure = true;
            if self.may_run {
                self.progress.taken_commands.messages = self.messages.len();
            }
        }
        Ok(())
    }

    /// How many prompts its conversation is to have had before a check.
    pub(super) fn prompt_count(&self) -> usize {
        self.task.inputs.len() + self.messages.len()
    }
}

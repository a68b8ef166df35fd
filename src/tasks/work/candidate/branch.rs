//! A candidate's worktree and branch. Without them, these steps do nothing.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::{Candidate, STEP_TARGET};
use crate::secrets::shorten;
use crate::tasks::git::Change;
use crate::tasks::host::stopped;
use crate::tasks::store::{Phase, Prompt};
use crate::tasks::workspace::Worktree;
use crate::{Error, ErrorKind, Input};

const SUBJECT_CHARS: usize = 200;
const WARNING_CHARS: usize = 500;

impl Candidate<'_> {
    /// A Git that was killed with an earlier run may have left a lock.
    pub(super) fn unlock_after_crash(&self) {
        if self.progress.is_busy
            && let (Some(worktree), Some(branch)) = (&self.worktree, &self.progress.branch)
        {
            worktree.repository.unlock_branch(branch);
        }
    }

    /// Makes the worktree ready for a turn.
    pub(super) async fn begin_editing(&mut self) -> Result<()> {
        let Some(worktree) = self.worktree.clone() else {
            return Ok(());
        };
        // The turn would be refused too, but only after a set-up that was all in vain.
        let groups = &self.run.codex.client.groups;
        groups.for_new_turn(self.options.group.as_deref())?;
        self.open(&worktree).await?;
        if !self.progress.has_edits {
            self.progress.has_edits = true;
            self.store_progress().await?;
        }
        Ok(())
    }

    /// Makes the worktree ready for a check, and commits what that is to judge.
    pub(super) async fn begin_checking(&mut self) -> Result<()> {
        let Some(worktree) = self.worktree.clone() else {
            return Ok(());
        };
        self.open(&worktree).await?;
        self.commit(&worktree, None).await
    }

    /// The check is to judge the commit, without the copies of the user's uncommitted files.
    pub(super) async fn hide_project_files(&self) -> Result<()> {
        if let (Some(worktree), Some(change)) = (&self.worktree, &self.progress.change) {
            worktree.hide_copies(&change.commit).await?;
        }
        Ok(())
    }

    /// Commits what that turn has done.
    pub(super) async fn commit_turn(&mut self, step: &Prompt) -> Result<()> {
        match self.worktree.clone() {
            Some(worktree) => self.commit(&worktree, Some(&step.input)).await,
            None => Ok(()),
        }
    }

    /// A check that passes only after it has changed files says nothing about the branch.
    pub(super) async fn warning_after_check(&self) -> Result<Option<String>> {
        let (Some(worktree), Some(change)) = (&self.worktree, &self.progress.change) else {
            return Ok(None);
        };
        let changed = worktree.changed_by_check(&change.commit).await?;
        Ok(warning_about(
            &changed,
            "the check has changed these files, and the branch lacks those changes",
        ))
    }

    /// Commits what is left, and removes the worktree. One whose edits cannot be committed is kept.
    pub(super) async fn close_worktree(&mut self) -> Result<()> {
        let Some(worktree) = self.worktree.clone() else {
            return Ok(());
        };
        // An earlier run could not commit, and its failure stands until it is retried.
        if self.progress.has_edits && self.progress.failure.is_some() && !self.is_worktree_open {
            return Ok(());
        }
        self.check_for_lost_edits(&worktree)?;
        if let Err(error) = self.commit(&worktree, None).await {
            let cause: Error = error.downcast()?;
            let message = format!(
                "the work cannot be committed, and is kept in {:?}: {cause}",
                worktree.path()
            );
            return Err(Error::new(ErrorKind::Git, message).into());
        }
        if let Err(cause) = worktree.remove().await {
            self.result.warn(cause.to_string());
        }
        Ok(())
    }

    /// Afterwards it holds the agent's work and what the set-up made, and no litter of a check's.
    async fn open(&mut self, worktree: &Worktree) -> Result<()> {
        if self.stop.scripts.is_cancelled() {
            return Err(stopped().into());
        }
        self.result.is_from_this_run = true;
        self.enter(Phase::Preparing).await?;
        if !self.is_worktree_open {
            self.check_for_lost_edits(worktree)?;
            if worktree.is_whole() {
                // A run was killed, and perhaps in the middle of a check.
                self.has_litter = !self.progress.has_edits;
            } else {
                self.create(worktree).await?;
            }
            self.is_worktree_open = true;
        }
        if self.has_litter
            && let Some(change) = &self.progress.change
        {
            worktree.clear_after_check(&change.commit).await?;
            self.has_litter = false;
        }
        Ok(worktree.check_directory()?)
    }

    fn check_for_lost_edits(&mut self, worktree: &Worktree) -> Result<()> {
        if !self.progress.has_edits || worktree.is_whole() {
            return Ok(());
        }
        let path = worktree.path();
        if path.exists() {
            let message = format!(
                "Git no longer knows the worktree {path:?}, which may hold edits: save them, and remove it"
            );
            return Err(Error::new(ErrorKind::Git, message).into());
        }
        self.progress.has_edits = false;
        self.result.warn(format!(
            "the worktree {path:?} was removed before its last edits were committed"
        ));
        Ok(())
    }

    async fn create(&mut self, worktree: &Worktree) -> Result<()> {
        // A leftover that is still on the branch would keep Git from setting that.
        worktree.remove().await?;
        let change = self.prepare_branch(worktree).await?;
        let Some(setup) = &self.task.keys.setup else {
            worktree.create(&change.commit).await?;
            return Ok(worktree.finish(&change).await?);
        };

        worktree.create(&change.base).await?;
        worktree.check_directory()?;
        let _slot = self.begin_script(Phase::Preparing).await?;
        let timeout = self.task.own_timeout().or(self.run.options.turn.timeout);
        let script = self.script(setup, timeout.unwrap_or(Duration::MAX));
        tracing::info!(target: STEP_TARGET, "{}: setting up", self.result.name);
        let end = self.run.scripts.run_setup(script).await?;
        if let Some(failure) = end.failure_in_words() {
            return Err(Error::new(ErrorKind::SetupFailed, format!("the set-up {failure}")).into());
        }
        Ok(worktree.finish_after_setup(&change).await?)
    }

    /// Decides from which commit the worktree goes on, and has the branch point there.
    async fn prepare_branch(&mut self, worktree: &Worktree) -> Result<Change> {
        let repository = &worktree.repository;
        let mut change = match self.progress.change.clone() {
            Some(change) => change,
            None => {
                Change::starting_at(repository.merge(&self.job.sources).await?, &repository.base)
            }
        };
        change.git_dir = repository.git_dir.to_string_lossy().into_owned();

        if let Some(branch) = self.branch.clone() {
            // The user may have added to the branch since the last run.
            if self.progress.change.is_some()
                && let Some(tip) = repository.tip_of(&branch).await?
            {
                change.files = repository.files_changed(&change.start, &tip).await?;
                change.commit = tip;
            }
            self.thread
                .set_branch(&mut self.progress, repository, branch, &change.commit)
                .await?;
        }
        self.progress.change = Some(change.clone());
        self.store_progress().await?;
        Ok(change)
    }

    /// `input` is given if the commit has the work of just that turn.
    async fn commit(&mut self, worktree: &Worktree, input: Option<&Input>) -> Result<()> {
        if !self.progress.has_edits {
            return Ok(());
        }
        let message = self.commit_message(input)?;
        let Some(change) = &mut self.progress.change else {
            return Ok(());
        };
        let commit = worktree.commit(&change.commit, &message).await?;
        change.files = worktree
            .repository
            .files_changed(&change.start, &commit.id)
            .await?;
        change.commit = commit.id;
        let warnings = [
            warning_about(
                &commit.hidden,
                "the agent has changed .gitignore, and the branch lacks these ignored files",
            ),
            warning_about(
                &commit.unfiltered,
                "these are committed without their Git filter, such as LFS or encryption",
            ),
        ];
        self.progress
            .warnings
            .extend(warnings.into_iter().flatten());
        self.progress.has_edits = false;
        self.store_progress().await
    }

    fn commit_message(&self, input: Option<&Input>) -> Result<String> {
        let latest_prompt = input
            .or(self.messages.last().map(|message| &message.input))
            .or(self.task.inputs.first());
        let subject = match self.progress.rounds.last() {
            Some(round) if round.prompts == self.prompt_count() => {
                format!(
                    "Go on after round {} of the check",
                    self.progress.rounds.len()
                )
            }
            _ => {
                let prompt = latest_prompt
                    .map(|input| input.prompt())
                    .unwrap_or_default();
                prompt.trim().lines().next().unwrap_or_default().to_owned()
            }
        };
        let subject = self.secrets()?.redacted(&subject);
        let subject = shorten(&format!("{}: {subject}", self.task.name), SUBJECT_CHARS);
        Ok(subject.replace(char::is_control, " "))
    }
}

fn warning_about(paths: &[PathBuf], problem: &str) -> Option<String> {
    if paths.is_empty() {
        return None;
    }
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Some(shorten(
        &format!("{problem}: {}", paths.join(", ")),
        WARNING_CHARS,
    ))
}

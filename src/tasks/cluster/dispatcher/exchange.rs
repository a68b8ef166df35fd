//! Makes a task's first parcel, and takes later ones into the journal and the user's repository.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::Dispatcher;
use crate::journal::{Conversation, Journal, NamedThread, ThreadCopy};
use crate::tasks::cluster::brief::{Brief, Terms, images_of};
use crate::tasks::cluster::messages::Saved;
use crate::tasks::cluster::parcel::{
    BRIEF, Parcel, commit_of, mark_taken_over, thread_files, to_json,
};
use crate::tasks::git::{ObjectId, Repository, changed_by_another};
use crate::tasks::store::{Progress, TaskSettings};
use crate::tasks::work::Job;
use crate::tasks::workspace::remove_all;
use crate::transport::Sessions;
use crate::{Error, ErrorKind, Spend, ThreadOptions};

pub(super) struct Exchange<'a> {
    dispatcher: &'a Dispatcher,
    job: &'a Job,
    journal: &'a Journal,
    folder: PathBuf,
    /// The user's repository, with the parcels' objects in that folder.
    pub(super) transit: Repository,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(dispatcher: &'a Dispatcher, job: &'a Job) -> Result<Self> {
        let folder = dispatcher
            .scratch
            .join(format!("{:016x}", fastrand::u64(..)));
        Ok(Self {
            dispatcher,
            job,
            journal: job.run.journal.as_ref().context("the run has no journal")?,
            transit: dispatcher.repository.with_new_objects_in(&folder)?,
            folder,
        })
    }

    fn thread(&self, name: &str) -> NamedThread {
        self.journal.thread(name, ThreadOptions::new())
    }

    /// Returns the parcel's commit.
    pub(super) async fn pack(&self, terms: Terms) -> Result<ObjectId> {
        let mut parcel = Parcel::new(self.transit.clone());
        parcel.add_parent(self.transit.base.clone());
        for (position, input) in self.job.task.inputs.iter().enumerate() {
            for (name, path) in images_of(position, input) {
                let action = || format!("cannot use the image {path:?}");
                let image = fs::read(path)
                    .map_err(|cause| Error::from_io(ErrorKind::InvalidInput, &action(), &cause))?;
                parcel.write(&name, image).await?;
            }
        }

        let brief = self.brief(terms).await?;
        let brief_json = to_json(&brief)?;
        let sent = format!("{brief_json}{}", self.transit.base);
        for (name, file) in thread_files(&self.job.task) {
            if let Some(thread) = self.export(&name).await? {
                parcel.add_work_of(&thread).await?;
                // It may have run on this machine.
                let mut json = to_json(&thread)?;
                self.dispatcher.redaction.apply(&mut json, &sent);
                parcel.write(&file, json.into()).await?;
            }
        }
        for source in &brief.sources {
            parcel.add_parent(source.commit.clone());
        }
        if let Some(tip) = &brief.branch_tip {
            parcel.add_parent(tip.clone());
        }
        parcel.write(BRIEF, brief_json.into()).await?;
        Ok(parcel.commit().await?)
    }

    async fn export(&self, name: &str) -> Result<Option<ThreadCopy>> {
        let Some(mut thread) = self.thread(name).export().await? else {
            return Ok(None);
        };
        let last_ran_here = Progress::from_json(&thread.progress).worker.is_none();
        if last_ran_here && let Some(id) = thread.thread_id() {
            let found = Sessions::of(&self.job.run.options.codex)?.read(&id);
            thread.conversation = found.map(|(path, text)| Conversation { path, text });
        }
        Ok(Some(thread))
    }

    async fn brief(&self, terms: Terms) -> Result<Brief> {
        let job = self.job;
        let repository = &self.dispatcher.repository;
        let mut sources = Vec::new();
        if job.task.has_worktree() {
            sources.clone_from(&job.sources);
        }
        for source in &mut sources {
            if let Some(tip) = repository.tip_of(&source.branch).await? {
                source.commit = tip;
            }
        }
        let progress = job.run.record_of(&job.task.name).progress().await?;
        let mut branch_tip = None;
        if let Some(branch) = &progress.branch {
            branch_tip = repository.tip_of(branch).await?;
        }
        let last_commit = progress.change.map(|change| change.commit);
        let mut own_tokens = 0;
        for (name, _) in thread_files(&job.task) {
            own_tokens += job.run.record_of(&name).tokens_used().await?;
        }
        let all_tokens = job.run.codex.spend().usage.total_tokens();
        let site = job.site.as_ref().context("the task has no repository")?;
        Ok(Brief {
            terms,
            subfolder: site.subfolder.clone(),
            commands: job.commands.lock().clone(),
            retry_failed: job.run.options.retry_failed,
            sources,
            branch_tip: branch_tip,
            last_commit: last_commit,
            tokens_of_others: all_tokens.saturating_sub(own_tokens),
            queued_at_ms: job.queued_at_ms,
            author: self.dispatcher.author.clone(),
        })
    }

    /// Takes in a parcel that has been fetched. The branch is moved first, so the journal never has
    /// work that the branch lacks. It is safe to do again.
    pub(super) async fn unpack(&self, saved: &Saved) -> Result<Parcel> {
        let parcel = Parcel::open(self.transit.clone(), &saved.commit).await?;
        let mut threads = Vec::new();
        let mut commits = Vec::new();
        for (name, file) in thread_files(&self.job.task) {
            if let Some(thread) = parcel.read_thread(&file, &self.job.task).await? {
                commits.extend(self.new_commit(&name, &thread).await?);
                threads.push((name, thread));
            }
        }
        if !commits.is_empty() {
            let repository = &self.dispatcher.repository;
            repository
                .take_commits_from(&self.transit, &commits)
                .await?;
        }
        for (name, thread) in threads {
            self.unpack_thread(&name, thread).await?;
        }
        self.note_steered_prompts(&parcel.steered_prompts().await?)
            .await?;
        Ok(parcel)
    }

    /// The thread's commit, unless the journal has it already.
    async fn new_commit(&self, name: &str, thread: &ThreadCopy) -> Result<Option<ObjectId>> {
        let known = self.job.run.record_of(name).progress().await?.change;
        let known = known.map(|change| change.commit);
        Ok(commit_of(thread)?.filter(|commit| known.as_ref() != Some(commit)))
    }

    async fn unpack_thread(&self, name: &str, mut thread: ThreadCopy) -> Result<()> {
        let job = self.job;
        let mut progress = Progress::from_json(&thread.progress);
        if name == job.task.name {
            self.move_branch(&progress).await?;
            // A look-up may have made the branch from a candidate's work, unknown to the worker.
            progress.branch = job.run.record_of(name).progress().await?.branch;
        }
        if let Some(change) = &mut progress.change {
            change.git_dir = self.dispatcher.repository.git_dir.to_string_lossy().into();
        }
        thread.progress = json!(progress);

        let usage = self.thread(name).import(thread).await?;
        let account = job.run.codex.client.groups.account();
        account.add(Spend {
            usage,
            ..Spend::default()
        });
        let settings = || TaskSettings::of(&job.task, &job.run.options);
        job.run.record_of(name).store_settings(settings).await
    }

    async fn move_branch(&self, next: &Progress) -> Result<()> {
        let (Some(branch), Some(change)) = (self.job.task.branch_name(), &next.change) else {
            return Ok(());
        };
        let repository = &self.dispatcher.repository;
        let thread = self.job.run.record_of(&self.job.task.name);
        let mut present = thread.progress().await?;
        if present.branch.is_some()
            && let Some(tip) = repository.tip_of(&branch).await?
        {
            let last_commit = present.change.as_ref().map(|change| &change.commit);
            // The first parcel after a redo may have had no commit yet.
            let is_redone =
                next.taken_commands.redos > present.taken_commands.redos || last_commit.is_none();
            if tip == change.commit || (last_commit == Some(&change.commit) && !is_redone) {
                return Ok(());
            }
            repository.unlock_branch(&branch);
            if is_redone {
                repository.prepare_to_set_back(&branch).await?;
            } else if last_commit != Some(&tip)
                && !repository.is_ancestor(&tip, &change.commit).await?
            {
                return Err(changed_by_another(&branch, &change.commit).into());
            }
        }
        thread
            .set_branch(&mut present, repository, branch, &change.commit)
            .await
            .map_err(|error| match error.downcast_ref::<Error>() {
                Some(cause) => {
                    let message = format!(
                        "its work waits on the remote until its branch is free to be moved: {cause}"
                    );
                    Error::new(ErrorKind::Git, message).into()
                }
                None => error,
            })
    }

    async fn note_steered_prompts(&self, ids: &[u64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let stored = {
            let mut commands = self.job.commands.lock();
            for &id in ids {
                commands.end_steering(id, true);
            }
            self.journal.store(commands.to_edit(&self.job.task.name))
        };
        Ok(stored.await?)
    }

    /// For a task that a worker had begun, and has not handed in.
    pub(super) async fn note_lost_work(&self) -> Result<()> {
        for (name, _) in thread_files(&self.job.task) {
            let thread = self.thread(&name);
            if let Some(mut copy) = thread.export().await? {
                mark_taken_over(&mut copy);
                thread.import(copy).await?;
            }
        }
        Ok(())
    }

    /// For when no worker is at the task any more, whatever its last parcel says.
    pub(super) async fn interrupt_running_turns(&self) -> Result<()> {
        for (name, _) in thread_files(&self.job.task) {
            self.thread(&name).interrupt_running().await?;
        }
        Ok(())
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let _ = remove_all(&self.folder);
    }
}

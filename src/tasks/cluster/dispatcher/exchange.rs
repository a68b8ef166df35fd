//! Makes a task's first parcel, and takes later ones into the journal and the user's repository.

use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde_json::json;

use super::state::Dispatcher;
use crate::journal::{Conversation, Export, Journal, LogEnd, LogPiece, NamedThread, ThreadCopy};
use crate::tasks::cluster::brief::{Brief, Terms, images_of};
use crate::tasks::cluster::messages::{AssignmentId, Saved};
use crate::tasks::cluster::parcel::{BRIEF, END, Parcel, to_json};
use crate::tasks::cluster::progress::{commits_of, mark_taken_over, progress_of};
use crate::tasks::cluster::thread_files::{ThreadFiles, continues_logs};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Branch, Files, ObjectId, Repository};
use crate::tasks::host::{Client, Sessions};
use crate::tasks::store::{Progress, RunEvent, TaskSettings};
use crate::tasks::work::{Job, TaskEnd, advance_branch};
use crate::tasks::workspace::remove_all;
use crate::{Error, ErrorKind, ThreadOptions};

pub(super) struct Exchange<'a> {
    dispatcher: &'a Dispatcher,
    job: &'a Job,
    journal: &'a Journal,
    folder: PathBuf,
    /// The user's repository, with the parcels' objects in that folder.
    pub(super) transit: Repository,
    /// The files of the parcel with which the journal agrees. Only what differs from these is read from the next.
    known_files: Mutex<Files>,
    /// The parcel that was last packed or opened, or else the base.
    latest_commit: Mutex<ObjectId>,
    /// The task's end, if the parcel that was last taken in has it, with that parcel's commit.
    end: Mutex<Option<(ObjectId, TaskEnd)>>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(dispatcher: &'a Dispatcher, job: &'a Job) -> StepResult<Self> {
        let folder = dispatcher
            .scratch
            .join(format!("{:016x}", fastrand::u64(..)));
        Ok(Self {
            dispatcher,
            job,
            journal: job
                .run
                .store
                .journal
                .as_ref()
                .ok_or_else(|| Error::invalid_input("the run has no journal"))?,
            transit: dispatcher.repository.with_new_objects_in(&folder)?,
            folder,
            known_files: Mutex::default(),
            end: Mutex::default(),
            latest_commit: Mutex::new(dispatcher.repository.base.clone()),
        })
    }

    fn thread(&self, name: &str) -> NamedThread {
        self.journal.thread(name, ThreadOptions::new())
    }

    async fn progress(&self, name: &str) -> StepResult<Progress> {
        Ok(self
            .job
            .run
            .store
            .open(name)
            .await?
            .record()
            .progress
            .clone())
    }

    /// Returns the parcel's commit.
    pub(super) async fn pack(&self, terms: Terms) -> StepResult<ObjectId> {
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
        for files in ThreadFiles::of(&self.job.task) {
            let Some(Export { copy, log, .. }) = self.export(&files.name).await? else {
                continue;
            };
            // No branch keeps a candidate's commit, so Git may have pruned it.
            for commit in commits_of(&progress_of(&copy)?) {
                if self.transit.has_commit(&commit).await? {
                    parcel.add_parent(commit);
                }
            }
            for (name, json) in [
                (files.copy_name(), to_json(&copy)?),
                (files.next_log_name(&parcel), to_json(&log)?),
            ] {
                // The thread may have run on this machine.
                let redacted = self.dispatcher.redaction.apply(json, &sent);
                parcel.write(&name, redacted).await?;
            }
        }
        for source in &brief.sources {
            parcel.add_parent(source.commit.clone());
        }
        if let Some(tip) = &brief.branch_tip {
            parcel.add_parent(tip.clone());
        }
        parcel.write(BRIEF, brief_json.into()).await?;
        *self.known_files.lock() = parcel.files().clone();
        let commit = parcel.commit().await?;
        *self.latest_commit.lock() = commit.clone();
        Ok(commit)
    }

    async fn export(&self, name: &str) -> StepResult<Option<Export>> {
        let Some(mut export) = self.thread(name).export(LogEnd::default()).await? else {
            return Ok(None);
        };
        let copy = &mut export.copy;
        let last_ran_here = progress_of(copy)?.worker.is_none();
        if last_ran_here && let Some(id) = copy.thread_id() {
            let found = Sessions::of(&self.job.run.options.codex)?.read(&id);
            copy.conversation = found.map(|(path, text)| Conversation { path, text });
        }
        Ok(Some(export))
    }

    /// What the task has used, as far as its parcels have told.
    pub(super) async fn tokens_in_journal(&self) -> StepResult<u64> {
        let mut tokens = 0;
        for ThreadFiles { name, .. } in ThreadFiles::of(&self.job.task) {
            tokens += self
                .job
                .run
                .store
                .open(&name)
                .await?
                .record()
                .usage
                .total_tokens();
        }
        Ok(tokens)
    }

    async fn brief(&self, terms: Terms) -> StepResult<Brief> {
        let job = self.job;
        let repository = &self.dispatcher.repository;
        let mut sources = job.sources.clone();
        for source in &mut sources {
            if let Some(tip) = Branch::new(repository, &source.branch).tip().await? {
                source.commit = tip;
            }
        }
        let progress = self.progress(&job.task.name).await?;
        let mut branch_tip = None;
        if let Some(branch) = &progress.branch {
            branch_tip = Branch::new(repository, branch).tip().await?;
        }
        let last_commit = progress.change.map(|change| change.commit);
        let own_tokens = self.tokens_in_journal().await?;
        let all_tokens = self.dispatcher.tokens_used(&job.run.store.codex);
        let site = job
            .site
            .as_ref()
            .ok_or_else(|| Error::invalid_input("the task has no repository"))?;
        Ok(Brief {
            terms,
            subfolder: site.subfolder.clone(),
            commands: job.commands.lock().clone(),
            retry_failed: job.run.options.retry_failed,
            is_repair: job.is_repair,
            sources,
            branch_tip,
            last_commit,
            tokens_of_others: all_tokens.saturating_sub(own_tokens),
            queued_at_ms: job.queued_at_ms,
            author: self.dispatcher.author.clone(),
        })
    }

    /// Fetches what a parcel has beyond the latest one. Returns false if the remote does not have the parcel.
    pub(super) async fn fetch(&self, id: &AssignmentId, saved: &Saved) -> crate::Result<bool> {
        let latest = self.latest_commit.lock().clone();
        let reference = id.attempt_ref(saved.attempt);
        self.dispatcher
            .remote
            .fetch(&self.transit, &reference, &latest)
            .await
    }

    /// Takes in a parcel that has been fetched, and returns whether the parcel has the task's end. The branch is
    /// moved first, so the journal never has work that the branch lacks. It is safe to do again.
    pub(super) async fn unpack(&self, saved: &Saved) -> StepResult<bool> {
        let parcel = Parcel::open(self.transit.clone(), &saved.commit).await?;
        *self.latest_commit.lock() = saved.commit.clone();
        // If this fails half way, the journal agrees with no parcel.
        let mut known_files = std::mem::take(&mut *self.known_files.lock());
        if !continues_logs(parcel.files(), &known_files) {
            known_files.clear();
        }
        // The caller needs the end even if this parcel has been taken in before.
        known_files.remove(END);
        let contents = parcel.read_changes_since(&known_files).await?;

        let mut threads = Vec::new();
        let mut commits = Vec::new();
        for files in ThreadFiles::of(&self.job.task) {
            let copy = files.read_copy(&contents, &self.job.task)?;
            if let Some(copy) = &copy {
                commits.extend(self.new_commits(&files.name, copy).await?);
            }
            threads.push((files.read_log(&contents)?, copy, files.name));
        }
        if !commits.is_empty() {
            let repository = &self.dispatcher.repository;
            repository
                .take_commits_from(&self.transit, &commits)
                .await?;
        }
        for (log, copy, name) in threads {
            match copy {
                Some(copy) => self.unpack_thread(&name, copy, log).await?,
                None if log.is_empty() => continue,
                None => {
                    self.thread(&name).import(None, log).await?;
                }
            }
            self.job.run.store.events.emit(RunEvent::Logged { name });
        }
        self.note_steered_prompts(&contents.steered_prompts()?)
            .await?;
        *self.known_files.lock() = parcel.files().clone();
        let end: Option<TaskEnd> = contents.json(END)?;
        let has_end = end.is_some();
        *self.end.lock() = end.map(|end| (saved.commit.clone(), end));
        Ok(has_end)
    }

    /// `None` unless that parcel has been taken in, and has the task's end.
    pub(super) fn take_end(&self, saved: &Saved) -> Option<TaskEnd> {
        let (commit, end) = self.end.lock().take()?;
        (commit == saved.commit).then_some(end)
    }

    /// The thread's commits, but for those that the journal has already.
    async fn new_commits(&self, name: &str, thread: &ThreadCopy) -> StepResult<Vec<ObjectId>> {
        let known = commits_of(&self.progress(name).await?);
        let mut commits = commits_of(&progress_of(thread)?);
        commits.retain(|commit| !known.contains(commit));
        Ok(commits)
    }

    async fn unpack_thread(&self, name: &str, mut thread: ThreadCopy, log: LogPiece) -> StepResult {
        let job = self.job;
        let mut progress = progress_of(&thread)?;
        if name == job.task.name {
            self.move_branch(&progress).await?;
            // A look-up may have made the branch from a candidate's work, unknown to the worker.
            progress.branch = self.progress(name).await?.branch;
        }
        if let Some(change) = &mut progress.change {
            change.git_dir = self.dispatcher.repository.git_dir_as_text();
        }
        thread.progress = json!(progress);

        let usage = self.thread(name).import(Some(thread), log).await?;
        Client(&job.run.store.codex).add_usage(usage);
        let settings = TaskSettings::of(&job.task, &job.run.options);
        job.run
            .store
            .open(name)
            .await?
            .store_settings(settings)
            .await?;
        Ok(())
    }

    async fn move_branch(&self, next: &Progress) -> StepResult {
        let (Some(name), Some(change)) = (self.job.task.branch_name(), &next.change) else {
            return Ok(());
        };
        let repository = &self.dispatcher.repository;
        let mut store = self.job.run.store.open(&self.job.task.name).await?;
        let present = &store.record().progress;
        let is_redone = next.taken_commands.redos > present.taken_commands.redos;
        let known = present.change.as_ref().filter(|_| !is_redone);
        let known = known.map(|change| change.commit.clone());
        // If the worker has no new work, what the user has added to the branch is not in its way.
        if known.as_ref() == Some(&change.commit)
            && Branch::new(repository, &name).tip().await?.is_some()
        {
            return Ok(());
        }
        match advance_branch(
            &mut store,
            repository,
            &name,
            known.as_ref(),
            &change.commit,
        )
        .await
        {
            Err(StepError::Task(cause)) => {
                let message = format!(
                    "its work waits on the remote until its branch is free to be moved: {cause}"
                );
                Err(Error::new(ErrorKind::Git, message).into())
            }
            moved => moved,
        }
    }

    async fn note_steered_prompts(&self, ids: &[u64]) -> StepResult {
        let is_news = |(id, _, was_steered): (u64, &str, bool)| !was_steered && ids.contains(&id);
        if !self.job.commands.lock().messages().any(is_news) {
            return Ok(());
        }
        let stored = {
            let mut commands = self.job.commands.lock();
            for &id in ids {
                commands.end_steering(id, true);
            }
            self.journal.store(commands.to_edit(&self.job.task.name))
        };
        stored.await?;
        let name = self.job.task.name.clone();
        self.job.run.store.events.emit(RunEvent::Steered { name });
        Ok(())
    }

    /// For a task that a worker had begun, and has not handed in.
    pub(super) async fn note_lost_work(&self) -> StepResult {
        for ThreadFiles { name, .. } in ThreadFiles::of(&self.job.task) {
            let thread = self.thread(&name);
            if let Some(mut copy) = thread.copy().await? {
                mark_taken_over(&mut copy)?;
                thread.import(Some(copy), LogPiece::default()).await?;
            }
        }
        Ok(())
    }

    /// For when no worker is at the task any more, whatever its last parcel says.
    pub(super) async fn interrupt_running_turns(&self) -> StepResult {
        for ThreadFiles { name, .. } in ThreadFiles::of(&self.job.task) {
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

//! Pushes a task's snapshots, and has Temporal accept them.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::machine::Machine;
use crate::journal::{Conversation, NamedThread, ThreadCopy};
use crate::secrets::{Secrets, shorten};
use crate::tasks::checkpoint::Checkpoint;
use crate::tasks::cluster::messages::{Outcome, Request, Saved};
use crate::tasks::cluster::snapshot::{END, Snapshot, commit_of, thread_files, to_json};
use crate::tasks::git::Repository;
use crate::tasks::scheduler::TaskEnd;
use crate::tasks::shared::Job;
use crate::transport::Shell;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Once the task has been stopped, a snapshot has this long to get through.
const PATIENCE_AFTER_STOP: Duration = Duration::from_secs(10);
const MESSAGE_CHARS: usize = 2000;
/// A variable whose name ends in one of these holds a secret.
const SECRET_NAME_ENDS: [&str; 5] = ["KEY", "KEY_DATA", "PASSWORD", "SECRET", "TOKEN"];
/// A secret can be in the JSON of a tool's output, in that of an event, in that of a snapshot.
const JSON_LEVELS: usize = 3;

pub(super) struct Saver<'a> {
    pub(super) machine: &'a Machine,
    pub(super) request: &'a Request,
    pub(super) lease: &'a Lease,
    pub(super) job: &'a Job,
    pub(super) attempt: u32,
    pub(super) repository: Repository,
    pub(super) snapshot: Snapshot,
    pub(super) secrets: Secrets,
}

/// What a snapshot is to bring up to date.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    /// The log of the turns that are running.
    Progress,
    /// This thread has completed a turn, and waits.
    Turn(&'a str),
    End(&'a TaskEnd),
}

impl Saver<'_> {
    /// Saves after each turn. In between it sends the log, less and less often.
    pub(super) async fn serve(
        &mut self,
        mut turns: mpsc::UnboundedReceiver<(String, oneshot::Sender<()>)>,
        done: &CancellationToken,
    ) {
        let times = self.lease.times;
        let mut pause = times.between_heartbeats();
        loop {
            tokio::select! {
                () = done.cancelled() => return,
                Some((thread, answer)) = turns.recv() => {
                    if self.save(Occasion::Turn(&thread)).await.is_some() {
                        let _ = answer.send(());
                    }
                    pause = times.between_heartbeats();
                }
                () = sleep(pause) => {
                    // The next snapshot makes up for one that fails or is cut off.
                    done.run_until_cancelled(self.try_save(Occasion::Progress)).await;
                    pause = (pause * 2).min(times.0 / 2);
                }
            }
        }
    }

    /// `None` if the task has to be handed back instead.
    pub(super) async fn finish(&mut self, end: &TaskEnd) -> Option<Outcome> {
        self.save(Occasion::End(end)).await.map(Outcome::Ended)
    }

    /// It keeps trying for as long as the task is wanted, since giving up would pay for a turn twice.
    async fn save(&mut self, occasion: Occasion<'_>) -> Option<Saved> {
        let (lease, job) = (self.lease, self.job);
        let save = async {
            loop {
                let saved = self.try_save(occasion).await;
                let trouble = saved.as_ref().err().map(|cause| self.trouble_of(cause));
                lease.note(|details| details.trouble = trouble);
                if saved.is_ok() && lease.confirm().await {
                    return lease.details().saved;
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let give_up = async {
            job.stop.scripts.cancelled().await;
            sleep(PATIENCE_AFTER_STOP).await;
        };
        tokio::select! {
            biased;
            () = lease.lost.cancelled() => None,
            saved = save => saved,
            () = give_up => None,
        }
    }

    fn trouble_of(&self, cause: &anyhow::Error) -> String {
        let mut trouble = format!(
            "the worker {} cannot save its work, and keeps trying: {cause:#}",
            self.machine.name
        );
        self.secrets.redact(&mut trouble);
        let trouble = shorten(&trouble, MESSAGE_CHARS);
        if self.lease.details().trouble.is_none() {
            tracing::warn!("{}: {trouble}", self.job.task.name);
        }
        trouble
    }

    /// Pushes a snapshot, and has the next heartbeat name it.
    async fn try_save(&mut self, occasion: Occasion<'_>) -> Result<()> {
        let mut steered = self
            .lease
            .details()
            .saved
            .map(|saved| saved.steered)
            .unwrap_or_default();
        let mut has_changed = false;
        for (name, file) in thread_files(&self.job.task) {
            has_changed |= self.update_thread(&name, &file, occasion).await?;
        }
        if let Occasion::End(end) = occasion {
            self.write(END, to_json(end)?).await?;
        }
        match occasion {
            Occasion::Progress if !has_changed => return Ok(()),
            // A prompt that was steered into a running turn would be lost with that turn.
            Occasion::Progress => {}
            Occasion::Turn(_) | Occasion::End(_) => steered = self.steered_prompts(),
        }

        let commit = self.snapshot.commit().await?;
        let place = &self.request.place;
        let guard = (&self.request.input, &*place.input_ref());
        let reference = place.attempt_ref(self.attempt);
        self.machine
            .remote
            .push_beside(&self.repository, &commit, &reference, guard)
            .await?;
        let saved = Saved {
            attempt: self.attempt,
            commit,
            steered,
        };
        self.lease.note(|details| details.saved = Some(saved));
        Ok(())
    }

    fn steered_prompts(&self) -> Vec<u64> {
        let orders = self.job.orders.lock();
        let steered = orders.messages().filter(|(_, _, was_steered)| *was_steered);
        steered.map(|(id, ..)| id).collect()
    }

    /// Returns whether the thread's file has changed.
    async fn update_thread(
        &mut self,
        name: &str,
        file: &str,
        occasion: Occasion<'_>,
    ) -> Result<bool> {
        let journal = self
            .job
            .run
            .journal
            .as_ref()
            .context("the task has no journal")?;
        let thread = journal.thread(name, Default::default());
        let is_at_rest = match occasion {
            Occasion::Progress => false,
            Occasion::Turn(waiting) => waiting == name,
            Occasion::End(_) => true,
        };
        if is_at_rest {
            self.keep_conversation(&thread).await?;
        }
        let Some(mut copy) = thread.export().await? else {
            return Ok(false);
        };
        // Otherwise it may have a turn that has just ended, and whose work is not yet committed.
        if !is_at_rest && !copy.has_running_turn() && copy.has_turns() {
            return Ok(false);
        }
        leave_out_edits(&mut copy);
        if let Some(commit) = commit_of(&copy)?
            && (is_at_rest || self.repository.has_commit(commit.as_str()).await?)
        {
            self.snapshot.add_parent(commit);
        }
        self.write(file, to_json(&copy)?).await
    }

    /// Without its file, the next worker finds that the thread cannot be resumed, and starts over.
    async fn keep_conversation(&self, thread: &NamedThread) -> Result<()> {
        let Some(id) = thread.record().await?.and_then(|record| record.thread_id) else {
            return Ok(());
        };
        let sessions = self.machine.sessions.clone();
        let found = self
            .machine
            .programs
            .run_blocking(move || Ok(sessions.read(&id)));
        let conversation = found.await?.map(|(path, text)| Conversation { path, text });
        Ok(thread.set_conversation(conversation).await?)
    }

    async fn write(&mut self, file: &str, mut json: String) -> Result<bool> {
        self.secrets.redact(&mut json);
        Ok(self.snapshot.write(file, json.into()).await?)
    }
}

/// What has not been committed stays on this machine.
fn leave_out_edits(thread: &mut ThreadCopy) {
    let mut checkpoint = Checkpoint::from_json(&thread.checkpoint);
    checkpoint.has_edits = false;
    thread.checkpoint = json!(checkpoint);
}

/// The worker's keys and secret variables, as they would stand in a snapshot if an agent printed them.
/// `brief` is the text of what the run has sent, which must come back as it is.
pub(super) fn secrets_of(job: &Job, brief: &str) -> Result<Secrets> {
    let options = &job.run.options;
    let mut values = Shell::new(&options.codex, &options.thread)?
        .secrets
        .into_values();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy().to_uppercase();
        let value = value.to_string_lossy();
        // A plain word or number would also be found in JSON's own keys and numbers.
        let is_plain = value.bytes().all(|byte| byte.is_ascii_lowercase())
            || value.bytes().all(|byte| byte.is_ascii_digit());
        if !is_plain && SECRET_NAME_ENDS.iter().any(|end| name.ends_with(end)) {
            values.push(value.into_owned());
        }
    }

    let mut secrets = Secrets::default();
    for mut value in values {
        for _ in 0..JSON_LEVELS {
            let quoted = json!(value).to_string();
            value = quoted[1..quoted.len() - 1].to_owned();
            if !brief.contains(&value) {
                secrets.add(&value);
            }
        }
    }
    Ok(secrets)
}

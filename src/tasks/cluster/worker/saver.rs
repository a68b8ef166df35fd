//! Pushes a task's parcels, and has Temporal accept them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::draft::Draft;
use super::lease::Lease;
use super::machine::Machine;
use crate::journal::{Conversation, NamedThread};
use crate::secrets::shorten;
use crate::tasks::cluster::messages::{MAX_REFUSED_PUSHES, Request, Saved};
use crate::tasks::cluster::parcel::{END, STEERED, to_json};
use crate::tasks::cluster::progress::leave_out_edits;
use crate::tasks::cluster::redaction::Redaction;
use crate::tasks::cluster::thread_files::ThreadFiles;
use crate::tasks::git::Repository;
use crate::tasks::work::{Job, TaskEnd};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Once the task has been stopped, a parcel has this long to get through.
const PATIENCE_AFTER_STOP: Duration = Duration::from_secs(10);
const MESSAGE_CHARS: usize = 2000;

pub(super) struct Saver<'a> {
    pub(super) machine: &'a Machine,
    pub(super) request: &'a Request,
    pub(super) lease: &'a Lease,
    pub(super) job: &'a Job,
    pub(super) attempt: u32,
    pub(super) repository: Repository,
    pub(super) draft: Draft,
    pub(super) redaction: Redaction,
    pub(super) brief_json: String,
    /// Why a parcel has failed again and again while the remote took other pushes. No further one is tried.
    pub(super) push_rejection: Option<String>,
}

/// What a parcel is to bring up to date.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    /// The log of the turns that are running.
    Log,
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
                        self.lease.note(|details| details.holders.retain(|id, _| *id == self.machine.id));
                        let _ = answer.send(());
                    }
                    pause = times.between_heartbeats();
                }
                () = sleep(pause) => {
                    done.run_until_cancelled(self.send_log()).await;
                    pause = (pause * 2).min(times.0 / 2);
                }
            }
        }
    }

    /// The next parcel makes up for one that fails or is cut off. So one that hangs is given up,
    /// before it holds back a turn's or a stop.
    async fn send_log(&mut self) {
        let (stop, limit) = (&self.job.stop.scripts, self.lease.times.0);
        let _ = timeout(
            limit,
            stop.run_until_cancelled(self.try_save(Occasion::Log)),
        )
        .await;
    }

    /// `None` if the task has to be handed back instead.
    pub(super) async fn finish(&mut self, end: &TaskEnd) -> Option<Saved> {
        self.save(Occasion::End(end)).await
    }

    /// It keeps trying for as long as the task is wanted, since giving up would pay for a turn twice. Only a
    /// push that can never pass is given up.
    async fn save(&mut self, occasion: Occasion<'_>) -> Option<Saved> {
        let (lease, job) = (self.lease, self.job);
        let save = async {
            let mut causes = Vec::new();
            while self.push_rejection.is_none() {
                let saved = self.try_save(occasion).await;
                let trouble = saved.as_ref().err().map(|cause| self.trouble_of(cause));
                lease.note(|details| details.trouble = trouble);
                if saved.is_ok() && lease.confirm().await {
                    return lease.details().saved;
                }
                match saved {
                    Err(cause) if self.remote_takes_pushes().await => {
                        causes.push(format!("{cause:#}"));
                        self.push_rejection = rejection_after(&causes);
                    }
                    _ => causes.clear(),
                }
                sleep(RETRY_PAUSE).await;
            }
            None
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

    /// The push has no new objects.
    async fn remote_takes_pushes(&self) -> bool {
        let Request { id, input, .. } = self.request;
        let (probe, guard) = (id.probe_ref(), id.input_ref());
        let push =
            self.machine
                .remote
                .push_beside(&self.repository, input, &probe, (input, &guard));
        push.await.unwrap_or(false)
    }

    /// The first cause stands until a try succeeds, since each names another commit.
    fn trouble_of(&self, cause: &anyhow::Error) -> String {
        if let Some(earlier) = self.lease.details().trouble {
            return earlier;
        }
        let worker = &self.machine.name;
        let trouble =
            format!("the worker {worker} cannot save its work, and keeps trying: {cause:#}");
        tracing::warn!("{}: {trouble}", self.job.task.name);
        shorten(&trouble, MESSAGE_CHARS)
    }

    /// Pushes a parcel, and has the next heartbeat name it.
    async fn try_save(&mut self, occasion: Occasion<'_>) -> Result<()> {
        for files in ThreadFiles::of(&self.job.task) {
            self.update_thread(&files, occasion).await?;
        }
        if let Occasion::End(end) = occasion {
            self.write(END, to_json(end)?).await?;
        }
        // A prompt that was steered into a running turn would be lost with that turn, so it is noted
        // only once the turn has ended.
        let steered = self.steered_prompts();
        let is_only_log = matches!(occasion, Occasion::Log);
        if !is_only_log && !steered.is_empty() {
            self.write(STEERED, to_json(&steered)?).await?;
        }
        if is_only_log && !self.draft.has_news() {
            return Ok(());
        }

        let commit = self.draft.parcel.commit().await?;
        let guard = (&self.request.input, &*self.request.id.input_ref());
        let reference = self.request.id.attempt_ref(self.attempt);
        let push = self
            .machine
            .remote
            .push_beside(&self.repository, &commit, &reference, guard);
        if !push.await? {
            self.lease.lost.cancel();
            bail!("the run has removed the task from the remote");
        }
        self.draft.note_pushed();
        let saved = Saved {
            attempt: self.attempt,
            commit,
        };
        self.lease.note(|details| details.saved = Some(saved));
        Ok(())
    }

    fn steered_prompts(&self) -> Vec<u64> {
        let commands = self.job.commands.lock();
        let steered = commands
            .messages()
            .filter(|(_, _, was_steered)| *was_steered);
        steered.map(|(id, ..)| id).collect()
    }

    async fn update_thread(&mut self, files: &ThreadFiles, occasion: Occasion<'_>) -> Result<()> {
        let name = &files.name;
        let journal = self
            .job
            .run
            .store
            .journal
            .as_ref()
            .context("the task has no journal")?;
        let thread = journal.thread(name, Default::default());
        let is_at_rest = match occasion {
            Occasion::Log => false,
            Occasion::Turn(waiting) => waiting == name,
            Occasion::End(_) => true,
        };
        if is_at_rest {
            self.keep_conversation(&thread).await?;
        }
        let Some(mut export) = thread.export(self.draft.log_end(name)).await? else {
            return Ok(());
        };
        // A thread that is between turns may have one that has just ended, and whose work is not yet committed.
        if !is_at_rest && !export.copy.has_running_turn() && export.copy.has_turns() {
            return Ok(());
        }
        leave_out_edits(&mut export.copy)?;
        let sent = self.sent_by_run()?;
        let redact = |json| self.redaction.apply(json, &sent);
        Ok(self.draft.update_thread(files, export, redact).await?)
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

    async fn write(&mut self, file: &str, json: String) -> Result<()> {
        let redacted = self.redaction.apply(json, &self.sent_by_run()?);
        Ok(self.draft.parcel.write(file, redacted).await?)
    }

    fn sent_by_run(&self) -> Result<String> {
        let commands = to_json(&*self.job.commands.lock())?;
        Ok([&self.brief_json, &commands, self.repository.base.as_str()].concat())
    }
}

/// Why the remote refuses a parcel, once enough pushes in a row have failed with these causes.
fn rejection_after(causes: &[String]) -> Option<String> {
    if causes.len() < MAX_REFUSED_PUSHES {
        return None;
    }
    // A remote that finds a push too large hangs up, and Git then shows its words only now and then.
    match causes.iter().find(|cause| cause.contains("remote: ")) {
        Some(cause) => Some(cause.clone()),
        None => Some(format!(
            "its files or its log may be too large: {}",
            causes.last()?
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_has_the_remotes_own_words_if_any_push_has_shown_them() {
        let after = |causes: &[&str]| {
            rejection_after(&Vec::from_iter(causes.iter().map(|it| it.to_string())))
        };
        assert_eq!(after(&["reset", "remote: too big"]), None);
        assert_eq!(
            after(&["reset", "remote: too big", "reset"]).unwrap(),
            "remote: too big"
        );
        assert_eq!(
            after(&["reset"; 3]).unwrap(),
            "its files or its log may be too large: reset"
        );
    }
}

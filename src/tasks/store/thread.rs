//! A task's thread, with or without a journal. An error here means that the journal is unusable.

use anyhow::Result;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use super::result::{TaskResult, TaskStatus};
use super::settings::TaskSettings;
use crate::journal::{self, NamedThread, Source, ThreadRecord, TurnRecord};
use crate::tasks::git::{ObjectId, Repository};
use crate::tasks::host::stopped;
use crate::transport::Sessions;
use crate::{Callbacks, CodexOptions, Error, ErrorKind, Input, Thread, Turn, TurnOptions};

/// The key in a task's note which says that its failure was not its own.
const LEFT_FOR_NEXT_RUN: &str = "left-for-next-run";

/// One turn that a task asks for.
#[derive(Clone)]
pub(crate) struct Prompt {
    pub(crate) key: String,
    pub(crate) input: Input,
    pub(crate) options: TurnOptions,
}

pub(crate) enum TaskThread {
    Plain(Thread),
    Journalled(Box<NamedThread>),
}

impl TaskThread {
    /// It fails if the journal has another prompt, images or schema under the step's key.
    pub(crate) async fn look_up(&self, step: &Prompt) -> Result<Option<TurnRecord>> {
        let Self::Journalled(thread) = self else {
            return Ok(None);
        };
        match thread.look_up(&step.key, &step.input, &step.options).await {
            // The input is unusable, as when another task has removed an image. Running the turn
            // will report that.
            Err(journal::Error::Codex(_)) => Ok(None),
            found => Ok(found?),
        }
    }

    /// A turn that is stopped has ended too when this returns.
    pub(crate) async fn run(
        &self,
        step: Prompt,
        stop: &CancellationToken,
    ) -> Result<crate::Result<(Turn, Source)>> {
        let thread = match self {
            Self::Plain(thread) => return Ok(run_plain(thread, step, stop).await),
            Self::Journalled(thread) => thread,
        };
        match stop
            .run_until_cancelled(thread.run(&step.key, step.input, step.options))
            .await
        {
            Some(Ok(turn)) => Ok(Ok(turn)),
            Some(Err(journal::Error::Codex(error))) => Ok(Err(error)),
            Some(Err(error)) => Err(error.into()),
            None => {
                thread.wait_until_idle().await;
                Ok(Err(stopped()))
            }
        }
    }

    pub(crate) async fn record(&self) -> Result<Option<ThreadRecord>> {
        match self {
            Self::Plain(_) => Ok(None),
            Self::Journalled(thread) => Ok(thread.record().await?),
        }
    }

    pub(crate) async fn progress(&self) -> Result<Progress> {
        let record = self.record().await?;
        Ok(record.as_ref().map(Progress::of).unwrap_or_default())
    }

    pub(crate) async fn tokens_used(&self) -> Result<u64> {
        let usage = match self {
            Self::Plain(thread) => thread.spend().usage,
            Self::Journalled(_) => self
                .record()
                .await?
                .map(|record| record.usage)
                .unwrap_or_default(),
        };
        Ok(usage.total_tokens())
    }

    /// Completes the result with what is known of the whole thread.
    pub(crate) async fn fill_in(&self, result: &mut TaskResult) -> Result<()> {
        if let Self::Plain(thread) = self {
            result.thread_id = thread.id();
            result.set_usage(thread.spend().usage);
            // The total that a later turn reports includes what was not reported before.
            result.has_unknown_cost |=
                thread.spend().unmetered > 0 && result.status != TaskStatus::Completed;
        } else if let Some(record) = self.record().await? {
            result.take_counts_from(&record);
        }
        Ok(())
    }

    pub(crate) async fn store_result(&self, result: &TaskResult) -> Result<()> {
        if let Self::Journalled(thread) = self {
            thread.set_note(json!(result)).await?;
        }
        Ok(())
    }

    pub(crate) async fn store_progress(&self, progress: &Progress) -> Result<()> {
        if let Self::Journalled(thread) = self {
            thread.set_progress(json!(progress)).await?;
        }
        Ok(())
    }

    /// The branch is stored as the task's before it is made, so that no crash can leave one that a
    /// later run would take for a stranger's. Git's refusal is a [`crate::Error`].
    pub(crate) async fn set_branch(
        &self,
        progress: &mut Progress,
        repository: &Repository,
        branch: String,
        commit: &ObjectId,
    ) -> Result<()> {
        let is_own = progress.branch.replace(branch.clone()).is_some();
        self.store_progress(progress).await?;
        let outcome = repository.set_branch(&branch, commit, is_own).await;
        // Someone else may have made a branch of that name since the run began.
        if outcome.is_err() && !is_own {
            progress.branch = None;
            self.store_progress(progress).await?;
        }
        Ok(outcome?)
    }

    pub(crate) async fn store_settings(
        &self,
        settings: impl FnOnce() -> TaskSettings,
    ) -> Result<()> {
        if let Self::Journalled(thread) = self {
            thread.set_settings(json!(settings())).await?;
        }
        Ok(())
    }

    /// Gives this machine's CLI the conversation as a worker has left it. Otherwise the CLI would not
    /// find the thread, or would resume it as it was when it last ran here.
    pub(crate) async fn bring_conversation_here(&self, options: &CodexOptions) -> Result<()> {
        if let Self::Journalled(thread) = self
            && let Some(id) = thread.record().await?.and_then(|record| record.thread_id)
            && let Some(conversation) = thread.conversation().await?
        {
            let written = Sessions::of(options)?.write(&id, &conversation.path, &conversation.text);
            let action = "cannot write the conversation to the CLI's home";
            written.map_err(|cause| Error::from_io(ErrorKind::Spawn, action, &cause))?;
        }
        Ok(())
    }

    pub(crate) async fn start_over(&self) -> Result<()> {
        if let Self::Journalled(thread) = self {
            thread.start_over().await?;
        }
        Ok(())
    }

    /// Has the next run take up this task's failure without being asked to.
    pub(crate) async fn leave_for_next_run(&self) -> Result<()> {
        if let Self::Journalled(thread) = self
            && let Some(mut record) = thread.record().await?
            && let Some(note) = record.note.as_object_mut()
        {
            note.insert(LEFT_FOR_NEXT_RUN.to_owned(), true.into());
            thread.set_note(record.note).await?;
        }
        Ok(())
    }
}

pub(crate) fn was_left_for_next_run(record: &ThreadRecord) -> bool {
    record.note[LEFT_FOR_NEXT_RUN] == true
}

async fn run_plain(
    thread: &Thread,
    step: Prompt,
    stop: &CancellationToken,
) -> crate::Result<(Turn, Source)> {
    let turn = thread.run_streamed(step.input, step.options, Callbacks::new())?;
    if stop
        .run_until_cancelled(turn.clone().into_future())
        .await
        .is_none()
    {
        turn.cancel();
    }
    Ok((turn.await?, Source::Ran))
}

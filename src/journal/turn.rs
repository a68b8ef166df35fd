//! Takes a turn that has been asked for to its stored result, or else gives it to a thread.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::error::Result;
use super::names::{Name, NameLock};
use super::record::Source;
use super::recorder::{Provenance, TurnRecorder};
use super::request::TurnRequest;
use super::shared::Shared;
use super::store::{self, Begun, Start, Submission};
use super::writer::{Durability, Observer};
use crate::delivery::Recording;
use crate::secrets::Secrets;
use crate::thread::NewTurn;
use crate::transport::ThreadTarget;
use crate::{Error, ErrorKind, Input, Thread, ThreadOptions, Turn, TurnOptions, resume};

/// A turn that has a handle, and of which the journal has yet to be asked.
pub(super) struct AskedTurn {
    pub(super) shared: Arc<Shared>,
    pub(super) name: Arc<Name>,
    pub(super) turn: NewTurn,
    pub(super) request: TurnRequest,
    pub(super) input: Input,
    pub(super) thread_options: ThreadOptions,
    pub(super) options: TurnOptions,
    pub(super) secrets: Secrets,
    pub(super) observer: Observer,
    pub(super) provenance: Provenance,
}

impl AskedTurn {
    /// Sees to it that the turn gets an outcome. Must run on an arbiter.
    pub(super) async fn run(self, name_lock: NameLock) {
        let (turn, provenance) = (self.turn.clone(), self.provenance.clone());
        let outcome = match self.find_or_submit(name_lock).await {
            Ok(None) => return,
            Ok(Some(stored)) => Ok(stored),
            Err(error) => {
                *provenance.lock() = Err(error.clone());
                Err(error.into_outcome())
            }
        };
        turn.end_without_thread(outcome).await;
    }

    /// Returns the stored turn, or `None` once a thread has taken it.
    async fn find_or_submit(self, name_lock: NameLock) -> Result<Option<Turn>> {
        tokio::select! {
            biased;
            () = name_lock.acquired() => {}
            reason = self.turn.shared.cancelled() => return Err(reason.to_error(None).into()),
        }
        let submission = Arc::new(Submission {
            turn_id: self.turn.shared.id,
            name: self.request.thread.clone(),
            key: self.request.key.clone(),
            group: self.turn.shared.group_name.clone(),
        });
        let start = match self.begin(submission.clone()).await? {
            Begun::Finished(turn) => {
                *self.provenance.lock() = Ok(Source::Stored);
                return Ok(Some(turn));
            }
            Begun::Open(start) => start,
        };
        if start.is_continued {
            *self.provenance.lock() = Ok(Source::Continued);
        }
        let (writer, observer) = (self.shared.writer.clone(), self.observer.clone());
        let recorder = TurnRecorder::new(
            writer,
            submission,
            &start,
            observer,
            self.provenance.clone(),
            name_lock,
        );

        // A thread reads the CLI's config as it takes a turn, which must not hold up an arbiter.
        let (sender, submitted) = oneshot::channel();
        let pool = self.shared.codex.client.runtime.callback_pool().clone();
        pool.run(move || {
            let _ = sender.send(self.submit(&start, recorder));
        });
        let panicked = |_| Error::new(ErrorKind::Internal, "the work that began the turn panicked");
        submitted.await.map_err(panicked)??;
        Ok(None)
    }

    async fn begin(&self, submission: Arc<Submission>) -> Result<Begun> {
        let (request, secrets) = (self.request.clone(), self.secrets.clone());
        let is_ephemeral = self.thread_options.is_ephemeral();
        let begin = move |db: &_| store::begin(db, &request, &submission, &secrets, is_ephemeral);
        // A turn that is put together from its events has a new delivery.
        let announcer = Some(self.shared.announcer(None));
        let receipt = self
            .shared
            .writer
            .submit_and_tell(Durability::Written, begin, announcer);
        receipt.wait().await?
    }

    /// Gives the turn to its thread. This blocks.
    fn submit(self, start: &Start, recorder: TurnRecorder) -> crate::Result<()> {
        // A turn that was cancelled on its way here is not to be blamed on a budget or a shutdown.
        if let Some(reason) = self.turn.shared.cancel_reason() {
            return Err(reason.to_error(None));
        }
        let thread = self.open_thread(start);
        let input = resume::continuation(start.prompt_arrived, &self.options).unwrap_or(self.input);
        let session = self.name.session.clone();
        thread.run_recorded(
            self.turn,
            input,
            self.options,
            session,
            Recording::new(recorder),
        )
    }

    fn open_thread(&self, start: &Start) -> Thread {
        let codex = &self.shared.codex;
        let mut options = self.thread_options.clone();
        if start.thread_id.is_some() || start.fork.is_some() {
            options.prior_usage = Some(start.prior_usage);
        }
        if let Some(id) = start.thread_id.as_ref().filter(|_| start.thread_is_saved) {
            return codex.resume_thread(id, options);
        }
        let origin = match &start.fork {
            Some(fork) => ThreadTarget::Fork(fork.thread_id.clone()),
            None => ThreadTarget::New,
        };
        options.fork_at = start.fork.as_ref().and_then(|fork| fork.last_turn.clone());
        match &start.thread_id {
            Some(id) => Thread::open_unsaved(&codex.client, &codex.threads, id, origin, options),
            None => Thread::open(&codex.client, &codex.threads, origin, options),
        }
    }
}

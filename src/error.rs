//! The crate's error, and its kinds and reasons.

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::protocol::{Item, ThreadId, Usage};
use crate::secrets::shorten;
use crate::shortage::Shortage;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A prompt, image, id or option cannot be used. Nothing was spawned.
    InvalidInput,
    /// The output schema cannot be used. Nothing was spawned.
    InvalidSchema,
    /// The turn's temp folder, or the schema file in it, could not be written.
    SchemaFile,
    /// The program could not be found or started.
    Spawn,
    /// The CLI printed a line that is not an event.
    Protocol,
    /// The CLI reported `turn.failed`, or completed a turn in which nothing can have happened. See
    /// [`Error::reason`].
    TurnFailed,
    /// The CLI exited with an error or died by a signal.
    Exit,
    /// The CLI exited with 0 but never reported `turn.completed`.
    Incomplete,
    /// The turn was cancelled. See [`Error::cancelled_by`].
    Cancelled,
    /// The thread is running another turn, and has no room in its queue.
    Busy,
    /// The CLI does not have the thread to resume or fork, or its file is damaged.
    ThreadNotFound,
    /// The turn's `on_event` callback panicked.
    CallbackPanicked,
    /// The `Codex` had been shut down or drained before the turn was asked for.
    Shutdown,
    /// A bug in this crate, or a failure of the operating system.
    Internal,
    /// The turn ran longer than its `timeout`.
    TimedOut,
    /// The turn was silent for longer than its `stall_timeout`.
    Stalled,
    /// `max_waiting_turns` turns are already waiting, or a turn on a shared server ran too far
    /// ahead of a subscriber.
    Overloaded,
    /// The client's or the group's `token_budget`, or the turn's `token_limit` has been reached.
    BudgetExceeded,
    /// The answer is not JSON of the expected shape. See [`Error::output`].
    InvalidOutput,
    /// The turn ended before the agent had what `TurnHandle::steer` was given.
    TurnEnded,
    /// A task's check failed in its last round, or was killed. Only a task's result has this and the next three.
    CheckFailed,
    /// A task's set-up command failed.
    SetupFailed,
    /// The branches that a task comes after could not be merged.
    MergeConflict,
    /// A task's worktree or branch could not be made or committed, or a worker could not deliver its work.
    Git,
    /// A journal has another question under that key. Only the errors of `journal` and `tasks`, and the
    /// outcomes of their turns, have this and the next three.
    JournalConflict,
    /// Another writer has the journal open.
    JournalLocked,
    /// A later release wrote the journal.
    NewerJournalFormat,
    /// The journal is missing or damaged, or cannot be written.
    JournalStorage,
    /// The CLI has refused a request that is no turn, such as one to delete a thread.
    RequestRefused,
    /// Three workers were lost in one step of a task. Only a task's result has this.
    WorkersLost,
}

/// Why a turn failed, as far as the CLI's error code or message tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureReason {
    /// Too many requests for now.
    RateLimited,
    /// The plan's allowance or the account's quota is used up.
    UsageLimit,
    /// The key or login was refused.
    Unauthorized,
    /// The conversation no longer fits the model.
    ContextWindow,
    /// The service refused the request as it stands.
    BadRequest,
    /// The service is overloaded, failing or out of reach.
    Unavailable,
    /// Another process is running a turn on this thread.
    ThreadLocked,
    /// A content filter or a usage policy stopped the request or its answer.
    Refused,
    /// The CLI could not start, because another process held its database.
    DatabaseLocked,
    /// The CLI ended the turn without asking the model, as when a hook blocks the prompt.
    PromptBlocked,
    /// The CLI's sandbox cannot start on this machine, so no command could run.
    SandboxUnavailable,
    /// The app-server that ran the turn died, or stopped answering.
    ServerLost,
    /// Every edit of a task was refused, and no sandbox was named. Only a task's result has this.
    EditsRefused,
    /// A task's check was killed from outside, and so was its second run. Only a task's result has this.
    Killed,
    /// After a failed round, the agent has said that the task cannot be done. Only a task's result has this.
    GaveUp,
}

/// Who cancelled a turn. If several did, it is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CancelledBy {
    /// [`TurnHandle::cancel`](crate::TurnHandle::cancel) or [`Codex::cancel`](crate::Codex::cancel).
    Caller,
    /// The turn's future or its last handle was dropped.
    Drop,
    /// [`Group::cancel`](crate::Group::cancel).
    Group,
    /// [`Codex::shutdown`](crate::Codex::shutdown), or [`Codex::drain`](crate::Codex::drain) before
    /// the turn had begun. If it had not, [`Error::attempts`] is 0.
    Shutdown,
}

/// Why a turn was refused or did not succeed. Cheap to clone.
///
/// Its message is complete: it names the cause, and the secrets that the host knows are blanked out of it.
///
/// It serializes, and reads back, with kebab-case keys. That leaves out its exit status.
#[derive(Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{}", .0.message)]
#[serde(transparent)]
pub struct Error(Arc<Details>);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Details {
    kind: ErrorKind,
    pub(crate) message: String,
    pub(crate) reason: Option<FailureReason>,
    cancelled_by: Option<CancelledBy>,
    pub(crate) stderr: Option<String>,
    #[serde(skip)]
    pub(crate) exit_status: Option<ExitStatus>,
    pub(crate) partial_items: Vec<Item>,
    pub(crate) output: Option<String>,
    pub(crate) attempts: u32,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) usage: Usage,
    pub(crate) has_unknown_cost: bool,
    pub(crate) retry_after: Option<Duration>,
    #[serde(skip)]
    pub(crate) shortage: Option<Shortage>,
    #[serde(skip)]
    pub(crate) is_at_start_up: bool,
    #[serde(skip)]
    pub(crate) model_answered: bool,
    #[serde(skip)]
    pub(crate) others_were_answered: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            reason: None,
            cancelled_by: None,
            stderr: None,
            exit_status: None,
            partial_items: Vec::new(),
            output: None,
            attempts: 0,
            thread_id: None,
            usage: Usage::NONE,
            has_unknown_cost: false,
            shortage: None,
            retry_after: None,
            is_at_start_up: false,
            model_answered: false,
            others_were_answered: false,
        }))
    }

    /// `action` says what could not be done.
    pub(crate) fn from_io(kind: ErrorKind, action: &str, cause: &io::Error) -> Self {
        Self::new(kind, format!("{action}: {cause}")).with_shortage(Shortage::of(cause))
    }

    pub(crate) fn cancelled(by: CancelledBy) -> Self {
        let message = match by {
            CancelledBy::Caller => "the turn was cancelled by the caller",
            CancelledBy::Drop => "the turn was cancelled, as its future or last handle was dropped",
            CancelledBy::Group => "the turn was cancelled with its group",
            CancelledBy::Shutdown => "the turn was cancelled by a shutdown",
        };
        let mut error = Self::new(ErrorKind::Cancelled, message);
        error.details_mut().cancelled_by = Some(by);
        error
    }

    pub(crate) fn cannot_start_helpers(cause: io::Error) -> Self {
        Self::from_io(
            ErrorKind::Spawn,
            "cannot start the supervisor's helpers",
            &cause,
        )
    }

    /// What the machine was short of, if that kept the turn from starting.
    pub(crate) fn shortage(&self) -> Option<Shortage> {
        self.0.shortage
    }

    /// Whether the CLI never got as far as beginning the turn.
    #[cfg(feature = "tasks")]
    pub(crate) fn is_at_start_up(&self) -> bool {
        self.0.is_at_start_up
    }

    /// Whether the model produced an item in the last attempt.
    #[cfg(feature = "tasks")]
    pub(crate) fn model_answered(&self) -> bool {
        self.0.model_answered
    }

    /// Whether the model answered other turns while this one got nothing.
    #[cfg(feature = "tasks")]
    pub(crate) fn others_were_answered(&self) -> bool {
        self.0.others_were_answered
    }

    pub(crate) fn ephemeral_thread_is_used() -> Self {
        Self::invalid_input("an ephemeral thread cannot be resumed, so it takes only one turn")
    }

    pub(crate) fn needs_app_server(what: &str) -> Self {
        Self::invalid_input(format!(
            "the exec transport cannot do {what}: use Transport::AppServer or SharedAppServer"
        ))
    }

    #[cfg(feature = "app-server")]
    pub(crate) fn thread_is_in_use() -> Self {
        Self::new(
            ErrorKind::Busy,
            "the thread is busy with a turn: wait for that, or cancel it",
        )
    }

    pub(crate) fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn details_mut(&mut self) -> &mut Details {
        Arc::make_mut(&mut self.0)
    }

    pub(crate) fn with_reason(mut self, reason: Option<FailureReason>) -> Self {
        self.details_mut().reason = reason;
        self
    }

    pub(crate) fn with_shortage(mut self, shortage: Option<Shortage>) -> Self {
        self.details_mut().shortage = shortage;
        self
    }

    #[cfg(feature = "app-server")]
    pub(crate) fn redacted(mut self, secrets: &crate::secrets::Secrets) -> Self {
        secrets.redact(&mut self.details_mut().message);
        self
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.0.message.len() + self.stderr().unwrap_or_default().len()
    }

    /// A copy without what the turn's events have too, and without the CLI's logs.
    #[cfg(feature = "journal")]
    pub(crate) fn to_stored(&self) -> Self {
        self.abridged(usize::MAX)
    }

    /// A copy with no items or stderr, and the start of the message.
    pub(crate) fn abridged(&self, max_chars: usize) -> Self {
        Self(Arc::new(Details {
            message: shorten(&self.0.message, max_chars),
            stderr: None,
            partial_items: Vec::new(),
            output: None,
            thread_id: self.0.thread_id.clone(),
            ..*self.0
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Why the turn failed, or `None` if the CLI's message is not one that we know.
    pub fn reason(&self) -> Option<FailureReason> {
        self.0.reason
    }

    /// Who cancelled the turn, for [`ErrorKind::Cancelled`].
    pub fn cancelled_by(&self) -> Option<CancelledBy> {
        self.0.cancelled_by
    }

    /// The last 16 KiB of the CLI's stderr, if it ran.
    pub fn stderr(&self) -> Option<&str> {
        self.0.stderr.as_deref()
    }

    /// How the CLI ended, if it ran.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.0.exit_status
    }

    /// The items that were completed before the failure, over all attempts.
    pub fn partial_items(&self) -> &[Item] {
        &self.0.partial_items
    }

    /// The answer that did not fit, for [`ErrorKind::InvalidOutput`].
    pub fn output(&self) -> Option<&str> {
        self.0.output.as_deref()
    }

    /// How many attempts were begun: 0 if the turn never got a slot.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// The thread of the turn, if the CLI had named it.
    pub fn thread_id(&self) -> Option<&ThreadId> {
        self.0.thread_id.as_ref()
    }

    /// The tokens that the turn is known to have used, over all its attempts.
    pub fn usage(&self) -> Usage {
        self.0.usage
    }

    /// Whether it may have used tokens that [`usage`](Self::usage) lacks. The `exec` transport tells
    /// nothing of an attempt that does not complete.
    pub fn has_unknown_cost(&self) -> bool {
        self.0.has_unknown_cost
    }

    /// How long the service has asked to be left alone, if the CLI has passed that on.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.0.message)
            .field("reason", &self.0.reason)
            .field("exit_status", &self.0.exit_status)
            .field("stderr", &self.0.stderr)
            .finish_non_exhaustive()
    }
}

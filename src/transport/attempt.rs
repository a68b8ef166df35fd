//! What goes into an attempt and what comes out of it, whatever the transport.

use std::process::ExitStatus;
use std::sync::Arc;

use tokio::sync::oneshot;

#[cfg(feature = "app-server")]
use super::app_server::Links;
use super::running_total::UsageMeter;
use crate::edits::Edits;
use crate::error::{Error, FailureReason, Result};
use crate::input::Input;
use crate::outcome::Spend;
use crate::protocol::{Event, HistoryId, ThreadId, Usage};
use crate::warning::Warning;

/// Linux takes no longer argument.
const MAX_THREAD_ID_BYTES: usize = (128 << 10) - 1;

/// The thread that an attempt is to open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ThreadTarget {
    New,
    Resume(ThreadId),
    Fork(ThreadId),
}

impl ThreadTarget {
    pub(crate) fn check(&self) -> Result<()> {
        let (Self::Resume(id) | Self::Fork(id)) = self else {
            return Ok(());
        };
        // For an empty id, the CLI would start a new thread instead.
        if id.as_str().trim().is_empty() || id.as_str().contains('\0') {
            return Err(Error::invalid_input(
                "the thread id is empty or holds a NUL",
            ));
        }
        if id.as_str().len() > MAX_THREAD_ID_BYTES {
            let message = format!("the thread id is longer than {MAX_THREAD_ID_BYTES} bytes");
            return Err(Error::invalid_input(message));
        }
        Ok(())
    }
}

/// What differs from one attempt of a turn to the next.
pub(crate) struct AttemptRequest {
    pub(crate) target: ThreadTarget,
    pub(crate) input: Arc<Input>,
    pub(crate) meter: Arc<UsageMeter>,
    /// The meter of the thread that is being forked, if this client has that thread.
    pub(crate) source_meter: Option<Arc<UsageMeter>>,
    /// No other turn is running, so there is none to wait for if descriptors are short.
    pub(crate) is_alone: bool,
    pub(crate) keep_background_processes: bool,
    #[cfg(feature = "app-server")]
    pub(crate) links: Arc<Links>,
}

/// The transport drops it once an attempt's processes and files are gone.
pub(crate) type CleanupGuard = oneshot::Sender<()>;

/// What one read produced.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) events: Vec<Event>,
    /// The length of the lines that the events came in.
    pub(crate) bytes: usize,
    /// How many events the transport has dropped before these, because they were not read in time.
    pub(crate) skipped: u64,
    pub(crate) warnings: Vec<Warning>,
    /// From here on, the agent waits for a handler or a tool of the user's.
    pub(crate) waits_for_handler: bool,
    /// Why the attempt has to be stopped, such as a line that is not an event. No events follow.
    pub(crate) fault: Option<Error>,
    /// Only the last batch has it.
    pub(crate) end: Option<Box<AttemptEnd>>,
}

impl Batch {
    pub(crate) fn has_events_or_warnings(&self) -> bool {
        !self.events.is_empty() || !self.warnings.is_empty()
    }
}

/// The facts of how an attempt ended. The default is that of one in which nothing happened.
#[derive(Debug, Default)]
pub(crate) struct AttemptEnd {
    /// If the agent completed the turn, what its thread has used in all.
    pub(crate) completed: Option<Usage>,
    /// The failure that the agent reported, or why a turn that it completed counts as failed.
    pub(crate) failure: Option<Error>,
    /// What was wrong with the way in which the CLI ended, such as an exit code other than 0.
    pub(crate) unclean_exit: Option<Error>,
    pub(crate) last_notice: Option<Notice>,
    pub(crate) has_started: bool,
    pub(crate) prompt_arrived: bool,
    pub(crate) thread_is_saved: bool,
    pub(crate) cost: Cost,
    pub(crate) edits: Edits,
    /// The model that was asked, if the CLI has told.
    pub(crate) model: Option<String>,
    pub(crate) history_id: Option<HistoryId>,
    /// This and `exit_status` are only passed on to the user, in the turn's error.
    pub(crate) stderr: Option<String>,
    pub(crate) exit_status: Option<ExitStatus>,
}

/// A complaint of the CLI's, such as "Reconnecting", that no progress has followed. It is often why
/// a clock ran out.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub(crate) message: String,
    pub(crate) reason: Option<FailureReason>,
}

/// The tokens that an attempt is charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cost {
    /// `None` if it is unknown.
    pub(crate) usage: Option<Usage>,
    /// What it has used outside its thread's total, in addition to `usage`.
    pub(crate) extra: Usage,
    /// An earlier attempt's cost was unknown. Its tokens are part of the next `usage` that is
    /// known.
    pub(crate) follows_unknown: bool,
    /// The CLI will never tell some of its tokens, as those of a response that was cut off.
    pub(crate) has_untold_usage: bool,
    /// The transport has charged all of it to the account while the attempt ran.
    pub(crate) is_charged: bool,
}

impl Cost {
    pub(crate) const UNKNOWN: Self = Self {
        usage: None,
        extra: Usage::NONE,
        follows_unknown: false,
        has_untold_usage: false,
        is_charged: false,
    };

    pub(crate) fn spend(self) -> Spend {
        Spend {
            usage: self.usage.unwrap_or_default() + self.extra,
            unmetered: u64::from(self.usage.is_none() || self.has_untold_usage),
        }
    }

    /// What is left to add to the account.
    pub(crate) fn uncharged(self) -> Spend {
        let mut spend = self.spend();
        if self.is_charged {
            spend.usage = Usage::default();
        }
        spend
    }
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            usage: Some(Usage::default()),
            ..Self::UNKNOWN
        }
    }
}

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Item, ThreadId, Usage};
use crate::secrets::shorten;

/// Names a turn, over all its attempts. Unique within the process; a later turn has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TurnId(u64);

impl TurnId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A turn that succeeded. Cheap to clone; serializes, and reads back, with kebab-case keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Turn(Arc<Finished>);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Finished {
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) items: Vec<Item>,
    pub(crate) final_response: String,
    pub(crate) usage: Option<Usage>,
    pub(crate) thread_usage: Usage,
    pub(crate) attempts: u32,
}

impl Turn {
    pub(crate) fn new(finished: Finished) -> Self {
        Self(Arc::new(finished))
    }

    /// A copy with no items, and the start of the answer.
    pub(crate) fn abridged(&self, max_chars: usize) -> Self {
        Self::new(Finished {
            thread_id: self.0.thread_id.clone(),
            items: Vec::new(),
            final_response: shorten(&self.0.final_response, max_chars),
            ..*self.0
        })
    }

    /// The thread that it ran on.
    pub fn thread_id(&self) -> Option<&ThreadId> {
        self.0.thread_id.as_ref()
    }

    /// The completed items, over all attempts. Empty with
    /// [`keep_items(false)`](crate::TurnOptions::keep_items).
    pub fn items(&self) -> &[Item] {
        &self.0.items
    }

    /// The last agent message of the attempt that succeeded; empty if there was none.
    pub fn final_response(&self) -> &str {
        &self.0.final_response
    }

    /// The tokens that this turn used.
    ///
    /// The CLI reports only the thread's total, so this is `None` when the total before the turn is
    /// unknown: on the first turn after resuming without
    /// [`prior_usage`](crate::ThreadOptions::prior_usage), and after a turn that ended without a
    /// report.
    pub fn usage(&self) -> Option<Usage> {
        self.0.usage
    }

    /// The thread's total, as the CLI reports it. A fork's includes what it inherited.
    pub fn thread_usage(&self) -> Usage {
        self.0.thread_usage
    }

    /// How many attempts it took: 1 without a retry.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Reads the final response as JSON.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidOutput`], with the text in [`Error::output`], if it is not a `T`. The
    /// CLI does not check an answer against the output schema.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.final_response()).map_err(|cause| {
            let message = format!(
                "the answer does not have the expected shape: {}",
                shorten(&cause.to_string(), 300)
            );
            Error::new(ErrorKind::InvalidOutput, message).with(|error| {
                error.output = Some(self.final_response().to_owned());
                error.partial_items = self.items().to_vec();
                error.attempts = self.attempts();
            })
        })
    }
}

/// What a thread or a whole [`Codex`](crate::Codex) has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Spend {
    /// The tokens that the CLI reported.
    pub usage: Usage,
    /// Attempts whose cost is unknown: they failed, were stopped, or began at an unknown total.
    /// Tokens of a failed or stopped attempt reach `usage` after all if a later turn on its thread
    /// reports them.
    pub unmetered: u64,
}

impl Spend {
    pub(crate) fn add(&mut self, other: Self) {
        self.usage += other.usage;
        self.unmetered += other.unmetered;
    }
}

//! What a turn that succeeded has produced, and what turns have cost.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::edits::{Edits, RefusedEdits};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::item::Phase;
use crate::protocol::{ContextUsage, Event, HistoryId, Item, ThreadId, Usage};
use crate::schema::without_fence;
use crate::secrets::shorten;
use crate::warning::Warning;

/// Names a turn, over all its attempts. Unique within the process; a later turn has a greater id.
/// Once a journal is open, no new turn gets an id that is stored in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TurnId(u64);

static NEXT_TURN_ID: AtomicU64 = AtomicU64::new(1);

impl TurnId {
    pub(crate) fn next() -> Self {
        Self(NEXT_TURN_ID.fetch_add(1, Ordering::Relaxed))
    }
}

#[cfg(feature = "journal")]
impl TurnId {
    pub(crate) fn from_stored(number: i64) -> Self {
        Self(number.cast_unsigned())
    }

    pub(crate) fn to_stored(self) -> i64 {
        self.0.cast_signed()
    }

    /// Keeps this id, and those before it, from being given to a turn of this process.
    pub(crate) fn reserve(self) {
        NEXT_TURN_ID.fetch_max(self.0.saturating_add(1), Ordering::Relaxed);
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
pub struct Turn(Arc<TurnFields>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TurnFields {
    thread_id: Option<ThreadId>,
    items: Vec<Item>,
    final_response: String,
    usage: Option<Usage>,
    thread_usage: Usage,
    attempts: u32,
    #[serde(default)]
    warnings: Vec<Warning>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_untold_usage: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refused_edits: Option<RefusedEdits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history_id: Option<HistoryId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    context: Option<ContextUsage>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    diff: String,
}

impl Turn {
    fn new(fields: TurnFields) -> Self {
        Self(Arc::new(fields))
    }

    /// Adds the warnings of the attempts that an earlier run made.
    #[cfg(feature = "journal")]
    pub(crate) fn add_warnings(&mut self, warnings: &[Warning]) {
        for warning in warnings {
            if !self.0.warnings.contains(warning) {
                Arc::make_mut(&mut self.0).warnings.push(warning.clone());
            }
        }
    }

    /// A copy with no items, and the start of the answer.
    pub(crate) fn abridged(&self, max_chars: usize) -> Self {
        Self::new(TurnFields {
            thread_id: self.0.thread_id.clone(),
            items: Vec::new(),
            final_response: shorten(&self.0.final_response, max_chars),
            warnings: self.0.warnings.clone(),
            history_id: self.0.history_id.clone(),
            diff: String::new(),
            ..*self.0
        })
    }

    /// The thread that it ran on.
    pub fn thread_id(&self) -> Option<&ThreadId> {
        self.0.thread_id.as_ref()
    }

    /// Its place in the thread's history, at which the thread can be forked. `None` if the CLI has not
    /// told.
    pub fn history_id(&self) -> Option<&HistoryId> {
        self.0.history_id.as_ref()
    }

    /// The completed items, over all attempts. Empty with
    /// [`keep_items(false)`](crate::TurnOptions::keep_items).
    pub fn items(&self) -> &[Item] {
        &self.0.items
    }

    /// The last agent message that is not blank, of the attempt that succeeded; empty if there was
    /// none.
    pub fn final_response(&self) -> &str {
        &self.0.final_response
    }

    /// The tokens that this turn used, with those of its sub-agents and of compaction.
    ///
    /// The CLI reports only the thread's total, so this is `None` when the total before the turn is
    /// unknown: on the first turn after resuming without
    /// [`prior_usage`](crate::ThreadOptions::prior_usage), and after a turn that ended without a
    /// report.
    pub fn usage(&self) -> Option<Usage> {
        self.0.usage
    }

    /// Whether it has used tokens that [`usage`](Self::usage) lacks, as the CLI does not tell them.
    pub fn has_unknown_cost(&self) -> bool {
        self.0.has_untold_usage || self.0.usage.is_none()
    }

    /// Whether it has used tokens that not even a later total of its thread will include.
    #[cfg(feature = "tasks")]
    pub(crate) fn has_untold_usage(&self) -> bool {
        self.0.has_untold_usage
    }

    #[cfg(feature = "tasks")]
    pub(crate) fn refused_edits(&self) -> Option<RefusedEdits> {
        self.0.refused_edits
    }

    /// The thread's total, as the CLI reports it. A fork's includes what it inherited, and none
    /// includes [extra usage](crate::Event::ExtraUsage).
    pub fn thread_usage(&self) -> Usage {
        self.0.thread_usage
    }

    /// How full the thread's context is after it. Only an app-server transport tells.
    pub fn context(&self) -> Option<ContextUsage> {
        self.0.context
    }

    /// What its patches have changed, as a unified diff, one attempt after another. The CLI leaves out
    /// what commands have changed. It is empty on the `exec` transport, and with
    /// [`keep_items(false)`](crate::TurnOptions::keep_items).
    pub fn diff(&self) -> &str {
        &self.0.diff
    }

    /// How many attempts it took: 1 without a retry.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Signs that the turn has not done what it was asked, over all attempts. Each is given once.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    /// Reads the final response as JSON, which may be in one fenced code block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidOutput`], with the text in [`Error::output`], if it is not a `T`. The
    /// CLI does not check an answer against the output schema.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(without_fence(self.final_response())).map_err(|cause| {
            let cause = shorten(&cause.to_string(), 300);
            let message = format!("the answer does not have the expected shape: {cause}");
            let mut error = Error::new(ErrorKind::InvalidOutput, message);
            let details = error.details_mut();
            details.output = Some(self.final_response().to_owned());
            details.partial_items = self.items().to_vec();
            details.attempts = self.attempts();
            details.thread_id = self.thread_id().cloned();
            details.usage = self.usage().unwrap_or_default();
            details.has_unknown_cost = self.has_unknown_cost();
            error
        })
    }
}

/// What the agent has produced, gathered from events.
#[derive(Debug, Default)]
pub(crate) struct Transcript {
    pub(crate) items: Vec<Item>,
    final_response: String,
    /// There was a message that is more than commentary on the work in progress.
    has_answer: bool,
    warnings: Vec<Warning>,
    pub(crate) has_untold_usage: bool,
    pub(crate) edits: Edits,
    pub(crate) history_id: Option<HistoryId>,
    context: Option<ContextUsage>,
    diff: String,
}

impl Transcript {
    pub(crate) fn record(&mut self, event: &Event, keep_items: bool) {
        match event {
            Event::ItemCompleted { item } => self.record_item(item, keep_items),
            Event::UsageUpdated { context, .. } => self.context = *context,
            Event::TurnDiff { diff } if keep_items => self.diff.push_str(diff),
            _ => {}
        }
    }

    fn record_item(&mut self, item: &Item, keep_items: bool) {
        if let Item::AgentMessage(message) = item
            && !message.text.trim().is_empty()
        {
            self.final_response.clone_from(&message.text);
            self.has_answer |= message.phase != Some(Phase::Commentary);
        }
        if keep_items {
            self.items.push(item.clone());
        }
    }

    /// Adds a later attempt. The items are those of all attempts, and the answer is the last one's.
    pub(crate) fn add_attempt(&mut self, mut attempt: Self) {
        self.items.append(&mut attempt.items);
        self.final_response = attempt.final_response;
        self.has_answer = attempt.has_answer;
        self.context = attempt.context.or(self.context);
        self.diff.push_str(&attempt.diff);
        self.add_warnings(&attempt.warnings);
    }

    /// A new attempt has begun, and only its own answer counts.
    #[cfg(feature = "journal")]
    pub(crate) fn forget_answer(&mut self) {
        self.final_response.clear();
        self.has_answer = false;
    }

    /// The turn has asked for no answer, so it is not warned of for giving none.
    pub(crate) fn excuse_from_answer(&mut self) {
        self.has_answer = true;
    }

    pub(crate) fn add_warnings(&mut self, warnings: &[Warning]) {
        for warning in warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    pub(crate) fn into_turn(
        mut self,
        thread_id: Option<ThreadId>,
        usage: Option<Usage>,
        thread_usage: Usage,
        attempts: u32,
    ) -> Turn {
        if !self.has_answer {
            self.warnings.push(Warning::NoAnswer);
        }
        Turn::new(TurnFields {
            thread_id,
            items: self.items,
            final_response: self.final_response,
            usage,
            thread_usage,
            attempts,
            warnings: self.warnings,
            has_untold_usage: self.has_untold_usage,
            refused_edits: self.edits.refused(),
            history_id: self.history_id,
            context: self.context,
            diff: self.diff,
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
    /// Attempts whose cost is unknown in part or in all: they failed, were stopped, began at an unknown
    /// total, or used tokens that the CLI does not tell. Tokens of a failed or stopped attempt reach
    /// `usage` after all if a later turn on its thread reports them.
    pub unmetered: u64,
}

impl Spend {
    pub(crate) fn add(&mut self, other: Self) {
        self.usage += other.usage;
        self.unmetered += other.unmetered;
    }
}

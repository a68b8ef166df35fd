//! The tokens of a turn that a server leaves out of its thread's total: those of sub-agents, of
//! compaction, of a reviewer, and of a response that a correction cuts short. It does no I/O.

use std::collections::{HashMap, HashSet};

use super::items::ServerItem;
use super::notifications::{Notification, TurnStatus};
use super::usage::Meter;
use crate::protocol::{ThreadId, Usage};
use crate::transport::rollout::CompactionCost;

/// Tokens that a turn has used outside its thread's total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extra {
    Told(Usage),
    Untold,
}

#[derive(Default)]
pub(super) struct ExtraMeter {
    sub_agent_meters: HashMap<ThreadId, Meter>,
    sub_agents_at_work: HashSet<ThreadId>,
    open_compaction: Option<CompactionCost>,
    compactions: usize,
    /// The positions of the compactions whose cost only the rollout can tell.
    unpriced: Vec<usize>,
    /// A correction has been sent since the last response was reported.
    has_correction: bool,
}

impl ExtraMeter {
    /// Takes a notification about the turn itself.
    pub(super) fn observe(&mut self, notification: &Notification) -> Option<Extra> {
        self.note_new_sub_agents(notification);
        match (notification, notification.item()) {
            (Notification::ItemStarted(_), Some(ServerItem::ContextCompaction { .. })) => {
                self.open_compaction = Some(CompactionCost::Unknown);
            }
            (Notification::RawResponseCompleted(response), _) => {
                *self.open_compaction.as_mut()? = CompactionCost::Extra(response.usage?.into());
            }
            (Notification::ItemCompleted(_), Some(ServerItem::ContextCompaction { .. })) => {
                return self.close_compaction();
            }
            // It has arrived without waiting for a response to end.
            (Notification::ItemCompleted(_), Some(ServerItem::UserMessage(_)))
                if self.has_correction =>
            {
                self.has_correction = false;
                return Some(Extra::Untold);
            }
            (Notification::ReviewCompleted(_), _) => return Some(Extra::Untold),
            _ => {}
        }
        None
    }

    pub(super) fn observe_correction(&mut self) {
        self.has_correction = true;
    }

    /// The thread's own total has grown.
    pub(super) fn observe_response(&mut self) {
        self.has_correction = false;
        if let Some(cost) = &mut self.open_compaction {
            *cost = CompactionCost::InTotal;
        }
    }

    pub(super) fn observe_sub_agent(
        &mut self,
        id: &ThreadId,
        notification: &Notification,
    ) -> Option<Extra> {
        self.note_new_sub_agents(notification);
        match (notification, notification.item()) {
            (Notification::TurnStarted(_), _) => {
                self.sub_agents_at_work.insert(id.clone());
            }
            (Notification::TurnCompleted(change), _) => {
                self.sub_agents_at_work.remove(id);
                return (change.turn.status == TurnStatus::Interrupted).then_some(Extra::Untold);
            }
            (Notification::UsageUpdated(update), _) => {
                let meter = self.sub_agent_meters.entry(id.clone());
                let meter = meter.or_insert_with(Meter::with_unknown_total);
                let usage = meter.observe(update.token_usage.into(), true);
                return (usage != Usage::default()).then_some(Extra::Told(usage));
            }
            (Notification::ReviewCompleted(_), _)
            | (Notification::ItemCompleted(_), Some(ServerItem::ContextCompaction { .. })) => {
                return Some(Extra::Untold);
            }
            _ => {}
        }
        None
    }

    /// A sub-agent can begin before it is announced, and nothing of it arrives until then.
    fn note_new_sub_agents(&mut self, notification: &Notification) {
        let Some(item) = notification.item() else {
            return;
        };
        let ids = item.new_sub_agents().iter();
        let new_ids = ids.filter(|id| !self.sub_agent_meters.contains_key(id));
        self.sub_agents_at_work.extend(new_ids.cloned());
    }

    fn close_compaction(&mut self) -> Option<Extra> {
        let position = self.compactions;
        self.compactions += 1;
        match self.open_compaction.take() {
            Some(CompactionCost::InTotal) => None,
            Some(CompactionCost::Extra(usage)) => Some(Extra::Told(usage)),
            Some(CompactionCost::Unknown) | None => {
                self.unpriced.push(position);
                None
            }
        }
    }

    pub(super) fn needs_rollout(&self) -> bool {
        !self.unpriced.is_empty()
    }

    /// `saved` are the turn's compactions so far, as its rollout has them.
    pub(super) fn price_compactions(&mut self, saved: &[CompactionCost]) -> Vec<Extra> {
        let priced = self
            .unpriced
            .extract_if(.., |position| *position < saved.len());
        let extra_of = |position: usize| match saved[position] {
            CompactionCost::InTotal => None,
            CompactionCost::Extra(usage) => Some(Extra::Told(usage)),
            CompactionCost::Unknown => Some(Extra::Untold),
        };
        priced.filter_map(extra_of).collect()
    }

    /// Whether tokens are still being used, or were never told, now that the turn has ended.
    pub(super) fn is_incomplete(&self) -> bool {
        !self.sub_agents_at_work.is_empty()
            || self.needs_rollout()
            || self.open_compaction.is_some()
    }
}

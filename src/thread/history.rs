//! What is known of a conversation: its id, whether the CLI saved it, and what it has cost. Pure.

use crate::invocation::ThreadTarget;
use crate::outcome::Spend;
use crate::protocol::{ThreadId, Usage};

pub(super) struct History {
    pub(super) origin: ThreadTarget,
    id: Option<ThreadId>,
    /// A CLI that is stopped early announces an id and then never saves the thread.
    saved: bool,
    /// The running total, as last reported.
    total: Option<Usage>,
    /// The total that a fork took from its source.
    inherited: Option<Usage>,
    /// Nothing can have been spent since `total` was reported.
    exact: bool,
    pub(super) spend: Spend,
}

impl History {
    pub(super) fn new(origin: ThreadTarget) -> Self {
        let id = match &origin {
            ThreadTarget::Resume(id) => Some(id.clone()),
            ThreadTarget::New | ThreadTarget::Fork(_) => None,
        };
        Self {
            origin,
            saved: id.is_some(),
            id,
            total: None,
            inherited: None,
            exact: true,
            spend: Spend::default(),
        }
    }

    pub(super) fn id(&self) -> Option<&ThreadId> {
        self.id.as_ref()
    }

    /// Returns whether the id is news. `source_total` is as for
    /// [`begin_attempt`](Self::begin_attempt): if it has changed since, the source ran meanwhile,
    /// and there is no telling how much of that was copied.
    pub(super) fn announce(&mut self, id: &ThreadId, source_total: Option<Usage>) -> bool {
        if self.id.is_some() {
            return false;
        }
        self.id = Some(id.clone());
        if self.inherited.is_some() && self.inherited != source_total {
            self.total = None;
        }
        true
    }

    /// Forgets an id that was never seen to be saved, so that the next attempt starts afresh, and
    /// returns it.
    pub(super) fn forget_unsaved(&mut self) -> Option<ThreadId> {
        self.id.take_if(|_| !self.saved)
    }

    pub(super) fn exact_total(&self) -> Option<Usage> {
        self.total.filter(|_| self.exact)
    }

    /// `source_total` is the exact total of the thread that this one is forked from, and `prior`
    /// the user's word for the total. Returns what to open, and whether the total was exact.
    pub(super) fn begin_attempt(
        &mut self,
        source_total: Option<Usage>,
        prior: Option<Usage>,
    ) -> (ThreadTarget, bool) {
        let target = self
            .id
            .clone()
            .map_or_else(|| self.origin.clone(), ThreadTarget::Resume);
        match target {
            ThreadTarget::New => (self.total, self.exact) = (Some(Usage::default()), true),
            ThreadTarget::Fork(_) => {
                (self.total, self.inherited, self.exact) =
                    (source_total.or(prior), source_total, true)
            }
            ThreadTarget::Resume(_) if self.exact => self.total = self.total.or(prior),
            ThreadTarget::Resume(_) => {}
        }
        (target, std::mem::replace(&mut self.exact, false))
    }

    /// Books an attempt. What a silent one used is part of the next reported total.
    pub(super) fn end_attempt(
        &mut self,
        was_exact: bool,
        cost: Cost,
        model_reached: bool,
    ) -> Spend {
        self.saved |= model_reached;
        let usage = match cost {
            Cost::Nothing => {
                self.exact = was_exact;
                Some(Usage::default())
            }
            Cost::SomebodyElses => {
                self.total = None;
                Some(Usage::default())
            }
            Cost::Unreported => None,
            Cost::Total(total) => {
                self.exact = true;
                self.total
                    .replace(total)
                    .and_then(|before| total.checked_sub(before))
            }
        };
        let spend = Spend {
            usage: usage.unwrap_or_default(),
            unmetered: usage.is_none().into(),
        };
        self.spend.add(spend);
        spend
    }
}

/// What an attempt said about its cost.
#[derive(Clone, Copy)]
pub(super) enum Cost {
    Nothing,
    /// Another process is adding to the thread's total.
    SomebodyElses,
    Unreported,
    Total(Usage),
}

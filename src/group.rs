//! What the turns of a group share, and the registry in which a name leads to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::budget::Account;
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::protocol::Usage;

/// Settings for a [`Group`](crate::Group). The client's own limits hold as well.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    max_running_turns: Option<usize>,
    max_waiting_turns: Option<usize>,
    token_budget: Option<u64>,
    prior_usage: Usage,
}

impl GroupOptions {
    /// No limits of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many of its turns may run at once. With 0, they are refused.
    pub fn max_running_turns(mut self, limit: usize) -> Self {
        self.max_running_turns = Some(limit);
        self
    }

    /// How many of its turns may wait. Set it to keep one group from using up the client's
    /// [`max_waiting_turns`](crate::CodexOptions::max_waiting_turns).
    pub fn max_waiting_turns(mut self, limit: usize) -> Self {
        self.max_waiting_turns = Some(limit);
        self
    }

    /// As the client's [`token_budget`](crate::CodexOptions::token_budget), for its turns alone.
    pub fn token_budget(mut self, tokens: u64) -> Self {
        self.token_budget = Some(tokens);
        self
    }

    /// What it has used before, as in an earlier process. This counts toward its own spend and
    /// budget, and not toward the client's.
    pub fn prior_usage(mut self, usage: Usage) -> Self {
        self.prior_usage = usage;
        self
    }
}

pub(crate) type GroupId = u64;

/// What admission knows of a group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupLimits {
    pub(crate) id: GroupId,
    pub(crate) max_running: usize,
    pub(crate) max_waiting: usize,
}

/// It lives while a handle, a thread's options or an open turn has it.
pub(crate) struct GroupShared {
    /// The turns that are in no group share one without a name.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) limits: GroupLimits,
    pub(crate) account: Arc<Account>,
    pub(crate) gate: Arc<Gate>,
    registry: Arc<GroupRegistry>,
}

impl GroupShared {
    /// The group of a client's turns that are in no other.
    pub(crate) fn unnamed(account: Arc<Account>) -> Arc<Self> {
        Self::new(None, &GroupOptions::new(), account, Arc::default())
    }

    /// Called on the unnamed group, it finds or makes another of the same client.
    pub(crate) fn named(&self, name: &str, options: &GroupOptions) -> Arc<Self> {
        let mut groups = self.registry.0.lock();
        if let Some(group) = groups.get(name).and_then(Weak::upgrade) {
            return group;
        }
        let name = Arc::<str>::from(name);
        let account = Account::new(options.token_budget, options.prior_usage);
        let account = Arc::new(account.within(self.account.clone()));
        let group = Self::new(Some(name.clone()), options, account, self.registry.clone());
        groups.insert(name, Arc::downgrade(&group));
        group
    }

    fn new(
        name: Option<Arc<str>>,
        options: &GroupOptions,
        account: Arc<Account>,
        registry: Arc<GroupRegistry>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            name,
            limits: GroupLimits {
                id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                max_running: options.max_running_turns.unwrap_or(usize::MAX),
                max_waiting: options.max_waiting_turns.unwrap_or(usize::MAX),
            },
            account,
            gate: Arc::default(),
            registry,
        })
    }

    /// Fails unless its turns could run on the client that has this unnamed group.
    pub(crate) fn check_usable_beside(&self, unnamed: &Self) -> Result<()> {
        let problem = if !Arc::ptr_eq(&self.registry, &unnamed.registry) {
            "belongs to another Codex"
        } else if self.limits.max_running == 0 {
            "has a max_running_turns of 0, so no turn could run"
        } else {
            return Ok(());
        };
        Err(Error::invalid_input(format!(
            "the group {self:?} {problem}"
        )))
    }
}

impl Drop for GroupShared {
    fn drop(&mut self) {
        let mut groups = self.registry.0.lock();
        // A new group may have taken the name already.
        if let Some(name) = &self.name
            && groups
                .get(name)
                .is_some_and(|group| group.strong_count() == 0)
        {
            groups.remove(name);
        }
    }
}

impl fmt::Debug for GroupShared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.as_deref().unwrap_or_default().fmt(f)
    }
}

/// Finds the live group with a name, without keeping it alive.
#[derive(Default)]
struct GroupRegistry(Mutex<BTreeMap<Arc<str>, Weak<GroupShared>>>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_group_leaves_the_registry() {
        let unnamed = GroupShared::unnamed(Arc::new(Account::new(None, Usage::default())));
        let groups = ["a", "a", "b"].map(|name| unnamed.named(name, &GroupOptions::new()));
        assert_eq!(unnamed.registry.0.lock().len(), 2);
        drop(groups);
        assert_eq!(unnamed.registry.0.lock().len(), 0);
        assert_eq!(Arc::strong_count(&unnamed.account), 1);
    }
}

//! What the turns of a group share, and the registry in which a name leads to it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, ptr};

use parking_lot::Mutex;

use crate::brake::Brake;
use crate::budget::{Account, Overrun};
use crate::error::{Error, Result};
use crate::outcome::Spend;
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

    /// How many of its turns may wait for a slot, apart from those that a thread has
    /// [queued](crate::ThreadOptions::queue_turns). Set it to keep one group from using up the client's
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
    /// budget, and not toward the client's. A journal knows that by itself, and the greater of the
    /// two counts.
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

/// What the turns of a group share. Those that are in no group share one without a name.
pub(crate) struct GroupShared {
    pub(crate) id: GroupId,
    pub(crate) name: Option<Arc<str>>,
    /// Only admission changes them, so that its queue stays in step.
    pub(crate) limits: Mutex<GroupLimits>,
    pub(crate) account: Arc<Account>,
    pub(crate) brake: Arc<Brake>,
}

impl GroupShared {
    fn new(name: Option<Arc<str>>, options: &GroupOptions, account: Arc<Account>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let limits = GroupLimits {
            id,
            max_running: options.max_running_turns.unwrap_or(usize::MAX),
            max_waiting: options.max_waiting_turns.unwrap_or(usize::MAX),
        };
        Arc::new(Self {
            id,
            name,
            limits: Mutex::new(limits),
            account,
            brake: Arc::default(),
        })
    }

    pub(crate) fn limits(&self) -> GroupLimits {
        *self.limits.lock()
    }

    /// Fails if a new turn could not start in this group.
    pub(crate) fn check_takes_turns(&self) -> Result<()> {
        if let Some(name) = &self.name
            && self.limits().max_running == 0
        {
            return Err(Error::invalid_input(format!(
                "the group {name:?} has a max_running_turns of 0, so no turn could run"
            )));
        }
        self.account.check().map_err(Overrun::to_error)
    }
}

/// A name leads to its group while a handle, a thread's options or an open turn has this.
pub(crate) struct NamedGroup {
    pub(crate) name: Arc<str>,
    pub(crate) shared: Arc<GroupShared>,
    groups: Arc<Groups>,
}

impl Drop for NamedGroup {
    fn drop(&mut self) {
        let mut named = self.groups.named.lock();
        // A new group may have taken the name already.
        if named
            .get(&self.name)
            .is_some_and(|group| group.strong_count() == 0)
        {
            named.remove(&self.name);
            if self.shared.account.spend() == Spend::default() {
                self.groups.forget_account(&self.name);
            }
        }
    }
}

impl fmt::Debug for NamedGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// The groups of one client.
pub(crate) struct Groups {
    /// Its account is the client's own, which the others are charged to as well.
    unnamed: Arc<GroupShared>,
    named: Mutex<BTreeMap<Arc<str>, Weak<NamedGroup>>>,
    /// Under a journal, a name's account outlasts its group.
    kept_accounts: Mutex<Option<BTreeMap<Arc<str>, Arc<Account>>>>,
}

impl Groups {
    pub(crate) fn new(account: Account) -> Arc<Self> {
        Arc::new(Self {
            unnamed: GroupShared::new(None, &GroupOptions::new(), Arc::new(account)),
            named: Mutex::default(),
            kept_accounts: Mutex::default(),
        })
    }

    pub(crate) fn account(&self) -> &Account {
        &self.unnamed.account
    }

    pub(crate) fn get_or_create(
        self: &Arc<Self>,
        name: &str,
        options: &GroupOptions,
    ) -> Arc<NamedGroup> {
        let mut named = self.named.lock();
        if let Some(group) = named.get(name).and_then(Weak::upgrade) {
            return group;
        }
        let name = Arc::<str>::from(name);
        let account = self.account_for(&name);
        account.set_budget(options.token_budget);
        account.raise_to(options.prior_usage);
        let group = Arc::new(NamedGroup {
            name: name.clone(),
            shared: GroupShared::new(Some(name.clone()), options, account),
            groups: self.clone(),
        });
        named.insert(name, Arc::downgrade(&group));
        group
    }

    /// From now on a group's spend outlasts its handles, and these have used that much before.
    #[cfg(feature = "journal")]
    pub(crate) fn keep_accounts(&self, earlier: Vec<(String, Spend)>) {
        self.kept_accounts.lock().get_or_insert_default();
        for (name, spend) in earlier {
            self.account_for(&name.into()).restore(spend);
        }
    }

    pub(crate) fn forget_account(&self, name: &str) {
        if let Some(accounts) = &mut *self.kept_accounts.lock() {
            accounts.remove(name);
        }
    }

    fn account_for(&self, name: &Arc<str>) -> Arc<Account> {
        let create = || {
            let account = Account::new(None, Usage::default());
            Arc::new(account.within(self.unnamed.account.clone()))
        };
        match &mut *self.kept_accounts.lock() {
            Some(accounts) => accounts.entry(name.clone()).or_insert_with(create).clone(),
            None => create(),
        }
    }

    /// The group of a thread whose options name that one.
    pub(crate) fn of_thread(&self, group: Option<&NamedGroup>) -> Result<Arc<GroupShared>> {
        match group {
            Some(group) if !ptr::eq(&*group.groups, self) => Err(Error::invalid_input(format!(
                "the group {group:?} belongs to another Codex"
            ))),
            Some(group) => Ok(group.shared.clone()),
            None => Ok(self.unnamed.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_group_leaves_nothing() {
        let groups = Groups::new(Account::new(None, Usage::default()));
        let handles = ["a", "a", "b"].map(|name| groups.get_or_create(name, &GroupOptions::new()));
        assert_eq!(groups.named.lock().len(), 2);
        drop(handles);
        assert_eq!(groups.named.lock().len(), 0);
        assert_eq!(Arc::strong_count(&groups.unnamed.account), 1);
    }
}

//! What a client or a group has spent, against its token budget.

use std::iter;
use std::sync::Arc;

use parking_lot::Mutex;
#[cfg(feature = "app-server")]
use tokio::sync::Notify;

use crate::error::{Error, ErrorKind};
use crate::outcome::Spend;
use crate::protocol::Usage;

/// A limit on tokens that has been reached.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overrun {
    limit: u64,
    used: u64,
    /// Such as "the group's".
    whose: &'static str,
}

impl Overrun {
    pub(crate) fn check(limit: Option<u64>, used: u64) -> Result<(), Self> {
        match limit {
            Some(limit) if used >= limit => Err(Self {
                limit,
                used,
                whose: "the",
            }),
            _ => Ok(()),
        }
    }

    pub(crate) fn of(self, whose: &'static str) -> Self {
        Self { whose, ..self }
    }

    pub(crate) fn to_error(self) -> Error {
        let Self { limit, used, whose } = self;
        let message = format!("{whose} budget of {limit} tokens is reached: {used} are used");
        Error::new(ErrorKind::BudgetExceeded, message)
    }
}

pub(crate) struct Account {
    budget: Mutex<Option<u64>>,
    spend: Mutex<Spend>,
    /// A group's account is within its client's, which is charged for all the same.
    client: Option<Arc<Account>>,
    #[cfg(feature = "app-server")]
    budget_reached: Notify,
}

impl Account {
    pub(crate) fn new(budget: Option<u64>, prior_usage: Usage) -> Self {
        let spend = Spend {
            usage: prior_usage,
            unmetered: 0,
        };
        Self {
            budget: Mutex::new(budget),
            spend: Mutex::new(spend),
            client: None,
            #[cfg(feature = "app-server")]
            budget_reached: Notify::new(),
        }
    }

    pub(crate) fn within(mut self, client: Arc<Self>) -> Self {
        self.client = Some(client);
        self
    }

    fn and_its_client(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.client.as_deref())
    }

    pub(crate) fn spend(&self) -> Spend {
        *self.spend.lock()
    }

    pub(crate) fn set_budget(&self, budget: Option<u64>) {
        *self.budget.lock() = budget;
        #[cfg(feature = "app-server")]
        self.wake_turns_if_exhausted();
    }

    /// Takes that usage for its own if it is the greater. The client's account is not charged.
    pub(crate) fn raise_to(&self, usage: Usage) {
        let mut spend = self.spend.lock();
        if usage.total_tokens() > spend.usage.total_tokens() {
            spend.usage = usage;
        }
    }

    /// Goes on from what an earlier process has spent. The client's account is not charged.
    #[cfg(feature = "journal")]
    pub(crate) fn restore(&self, spend: Spend) {
        *self.spend.lock() = spend;
    }

    pub(crate) fn add(&self, spend: Spend) {
        for account in self.and_its_client() {
            account.spend.lock().add(spend);
        }
    }

    /// Fails once its budget or its client's is reached.
    pub(crate) fn check(&self) -> Result<(), Overrun> {
        self.and_its_client().try_for_each(Self::check_own_budget)
    }

    fn check_own_budget(&self) -> Result<(), Overrun> {
        let used = self.spend().usage.total_tokens();
        let whose = if self.client.is_some() {
            "the group's"
        } else {
            "the"
        };
        Overrun::check(*self.budget.lock(), used).map_err(|overrun| overrun.of(whose))
    }
}

/// For a transport that learns of usage while a turn runs.
#[cfg(feature = "app-server")]
impl Account {
    pub(crate) fn charge(&self, usage: Usage) {
        for account in self.and_its_client() {
            account.spend.lock().usage += usage;
            account.wake_turns_if_exhausted();
        }
    }

    fn wake_turns_if_exhausted(&self) {
        if self.check_own_budget().is_err() {
            self.budget_reached.notify_waiters();
        }
    }

    /// Waits until its budget or its client's is reached.
    pub(crate) async fn exhausted(&self) {
        let client = self.client.as_deref().unwrap_or(self);
        loop {
            // These come before the check, so that no charge in between is missed.
            let own_reached = self.budget_reached.notified();
            let clients_reached = client.budget_reached.notified();
            if self.check().is_err() {
                return;
            }
            tokio::select! {
                () = own_reached => {}
                () = clients_reached => {}
            }
        }
    }
}

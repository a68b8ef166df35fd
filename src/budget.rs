//! What a client has spent, against its token budget.

use parking_lot::Mutex;
#[cfg(feature = "app-server")]
use tokio::sync::SetOnce;

use crate::error::{Error, ErrorKind};
use crate::outcome::Spend;
use crate::protocol::Usage;

/// A limit on tokens that has been reached.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overrun {
    pub(crate) limit: u64,
    pub(crate) used: u64,
}

impl Overrun {
    pub(crate) fn check(limit: Option<u64>, used: u64) -> Result<(), Self> {
        match limit {
            Some(limit) if used >= limit => Err(Self { limit, used }),
            _ => Ok(()),
        }
    }

    pub(crate) fn to_error(self) -> Error {
        let Self { limit, used } = self;
        let message = format!("the budget of {limit} tokens is reached: {used} are used");
        Error::new(ErrorKind::BudgetExceeded, message)
    }
}

pub(crate) struct Account {
    budget: Option<u64>,
    totals: Mutex<Totals>,
    #[cfg(feature = "app-server")]
    exhausted: SetOnce<()>,
}

#[derive(Default)]
struct Totals {
    spend: Spend,
    /// These count toward the budget only. `exec` cannot see them, and a spend means the same on
    /// every transport.
    sub_agent_tokens: u64,
}

impl Account {
    pub(crate) fn new(budget: Option<u64>, prior_usage: Usage) -> Self {
        let mut totals = Totals::default();
        totals.spend.usage = prior_usage;
        Self {
            budget,
            totals: Mutex::new(totals),
            #[cfg(feature = "app-server")]
            exhausted: SetOnce::new(),
        }
    }

    pub(crate) fn spend(&self) -> Spend {
        self.totals.lock().spend
    }

    pub(crate) fn add(&self, spend: Spend) {
        self.totals.lock().spend.add(spend);
    }

    /// Fails once the budget is reached.
    pub(crate) fn check(&self) -> Result<(), Overrun> {
        let totals = self.totals.lock();
        let own_tokens = totals.spend.usage.total_tokens();
        Overrun::check(
            self.budget,
            own_tokens.saturating_add(totals.sub_agent_tokens),
        )
    }
}

/// For a transport that learns of usage while a turn runs.
#[cfg(feature = "app-server")]
impl Account {
    pub(crate) fn charge(&self, usage: Usage, sub_agent_tokens: u64) {
        {
            let mut totals = self.totals.lock();
            totals.spend.usage += usage;
            totals.sub_agent_tokens = totals.sub_agent_tokens.saturating_add(sub_agent_tokens);
        }
        if self.check().is_err() {
            let _ = self.exhausted.set(());
        }
    }

    /// Waits until a charge reaches the budget.
    pub(crate) async fn exhausted(&self) {
        self.exhausted.wait().await;
    }
}

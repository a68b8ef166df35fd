//! The one seam between tasks and the client's private parts. Outside `host`, a task knows the client
//! only by its public API and by what this file offers.

pub(crate) use crate::process::{Captured, command_without_terminal, remove_git_places};
#[cfg(feature = "cluster")]
pub(crate) use crate::transport::portable::config_entries;
pub(crate) use crate::transport::{
    InstructionSources, Permissions, PreparedTurn, Sandbox, Sessions, is_about_connection,
    known_secrets, retry_after, writable_folders,
};
use crate::{Codex, Result, ThreadOptions, TurnHandle};

/// What a run needs of its client besides turns.
#[derive(Clone, Copy)]
pub(crate) struct Client<'a>(pub(crate) &'a Codex);

impl Client<'_> {
    /// Fails if a new turn with these options would be refused, as when a budget is reached.
    pub(crate) fn check_takes_turns(self, options: &ThreadOptions) -> Result<()> {
        let groups = &self.0.client.groups;
        groups
            .of_thread(options.group.as_deref())?
            .check_takes_turns()
    }

    /// The running turn with that label, if there is one and its transport can steer it.
    pub(crate) fn turn_to_steer(self, label: &str, options: &ThreadOptions) -> Option<TurnHandle> {
        let open_turns = &self.0.client.open_turns;
        let turn = open_turns.find_to_steer(label, options.group.as_deref())?;
        Some(TurnHandle::detached(turn))
    }

    /// Cancels all turns and refuses new ones. The host can still run its own programs afterwards.
    pub(crate) async fn stop_turns(self) {
        self.0.client.open_turns.shut_down().await;
    }

    /// Runs work that needs a tokio runtime on one of the client's threads.
    pub(crate) fn spawn(self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.client.runtime.next_arbiter().spawn(work);
    }
}

#[cfg(feature = "cluster")]
impl Client<'_> {
    pub(crate) fn options(self) -> crate::CodexOptions {
        self.0.client.options.clone()
    }

    /// Counts tokens that a worker has used.
    pub(crate) fn add_usage(self, usage: crate::Usage) {
        let spend = crate::Spend {
            usage,
            ..Default::default()
        };
        self.0.client.groups.account().add(spend);
    }
}

/// Raises what the group of these options has used to that many tokens. Returns false if they have no
/// group, or if that has reached its budget already.
#[cfg(feature = "cluster")]
pub(crate) fn raise_usage_of_group(options: &ThreadOptions, tokens: u64) -> bool {
    let account = options.group.as_ref().map(|group| &group.shared.account);
    let Some(account) = account.filter(|account| account.check().is_ok()) else {
        return false;
    };
    let known = account.spend().usage.total_tokens();
    account.charge(crate::Usage::new(tokens.saturating_sub(known), 0));
    true
}

//! Where a run and its workers meet.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::options::Hidden;
use crate::tasks::host::config_entries;
use crate::{CodexOptions, Error, Result, ThreadOptions};

const DEFAULT_LEASE: Duration = Duration::from_secs(60);
/// Temporal's timers are no finer than a second.
pub(crate) const LEASE_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_secs(24 * 60 * 60);

/// The Temporal server, the queue and the Git remote that a run and its [workers](crate::tasks::Worker) share.
///
/// The namespace, TLS and an API key are set as for Temporal's own tools: by `TEMPORAL_NAMESPACE` and
/// the like, or by a profile in `temporal.toml`. **Whoever can reach the queue can run agents on every
/// worker.**
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    pub(crate) address: String,
    pub(crate) queue: String,
    /// It may have a login in it.
    pub(crate) remote: Hidden,
    pub(crate) lease: Duration,
}

impl Cluster {
    /// `address` is the server's, as `HOST:PORT`. `remote` is a URL that Git can push to without
    /// asking anything.
    pub fn new(
        address: impl Into<String>,
        queue: impl Into<String>,
        remote: impl Into<String>,
    ) -> Self {
        Self {
            address: address.into(),
            queue: queue.into(),
            remote: Hidden(remote.into()),
            lease: DEFAULT_LEASE,
        }
    }

    /// Within this time, a task whose worker is lost goes back to the queue, and a worker that is cut
    /// off has stopped its agents. The default is a minute. It is the run's that counts.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        for (name, text) in [
            ("Temporal's address", &self.address),
            ("the queue", &self.queue),
            ("the remote", &self.remote.0),
        ] {
            ensure!(!text.trim().is_empty(), "{name} is blank");
        }
        Ok(())
    }
}

/// The variables, config entries and arguments that a worker is sent for one task.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SentOverrides {
    pub(crate) env: Vec<(String, String)>,
    /// The names of variables whose values are each worker's own.
    pub(crate) pass_env: Vec<String>,
    /// Each entry is `key=toml`.
    pub(crate) config: Vec<String>,
    pub(crate) extra_args: Vec<String>,
}

impl SentOverrides {
    pub(crate) fn of(codex: &CodexOptions, thread: &ThreadOptions) -> Result<Self> {
        let mut env = Vec::new();
        for (name, value) in codex.overrides.env.iter().chain(&thread.overrides.env) {
            env.push((text_to_send(name)?, text_to_send(value)?));
        }
        let extra_args = thread.extra_args.iter().map(|it| text_to_send(&it.0));
        Ok(Self {
            env,
            pass_env: [&codex.overrides.pass_env[..], &thread.overrides.pass_env].concat(),
            config: config_entries(codex, thread)?,
            extra_args: extra_args.collect::<Result<_>>()?,
        })
    }
}

fn text_to_send(text: &OsString) -> Result<String> {
    let not_text =
        || Error::invalid_input("a worker cannot be sent an env or an argument that is not UTF-8");
    OsStr::to_str(text).map(str::to_owned).ok_or_else(not_text)
}

//! Where a run and its workers meet.

use std::time::Duration;

use crate::options::Hidden;

const DEFAULT_LEASE: Duration = Duration::from_secs(60);

/// The Temporal server, the queue and the Git remote that a run and its [workers](super::Worker) share.
///
/// The namespace, TLS and an API key are set as for Temporal's own tools: by `TEMPORAL_NAMESPACE` and
/// the like, or by a profile in `temporal.toml`. **Whoever can reach the queue can run agents on every
/// worker.**
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    pub(super) address: String,
    pub(super) queue: String,
    /// It may have a login in it.
    pub(super) remote: Hidden,
    pub(super) lease: Duration,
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
}

//! A worker's hold on one task, which lasts for as long as the server accepts its heartbeats.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use temporalio_client::errors::AsyncActivityError;
use temporalio_client::{ActivityIdentifier, AsyncActivityHandle, Client, RpcOptions};
use temporalio_common::error::ApplicationFailure;
use temporalio_sdk::activities::ActivityContext;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::tasks::cluster::messages::{Heartbeat, LeaseTimes, Outcome};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Lease {
    activity: AsyncActivityHandle<Client>,
    pub(super) times: LeaseTimes,
    /// What the next heartbeat says.
    details: Mutex<Heartbeat>,
    /// It is held during a heartbeat, so that an older one cannot overtake a newer one.
    sending: tokio::sync::Mutex<()>,
    /// When the last heartbeat that was accepted was sent.
    renewed_at: Mutex<Instant>,
    /// The task is, or soon will be, another worker's. Nothing that is done from now on counts.
    pub(super) lost: CancellationToken,
    /// The run wants the task stopped, and its work so far.
    pub(super) recalled: CancellationToken,
}

impl Lease {
    pub(super) fn new(context: &ActivityContext, times: LeaseTimes) -> Arc<Self> {
        let token = ActivityIdentifier::from_task_token(context.info().task_token.clone().into());
        Arc::new(Self {
            activity: context.client().get_async_activity_handle(token),
            times,
            details: Mutex::default(),
            sending: Default::default(),
            renewed_at: Mutex::new(Instant::now()),
            lost: CancellationToken::new(),
            recalled: CancellationToken::new(),
        })
    }

    /// Sends heartbeats until the handle is dropped. They replace the last one of the workers before, and so go on from it.
    pub(super) fn renew_from(self: &Arc<Self>, earlier: Heartbeat) -> AbortOnDropHandle<()> {
        *self.details.lock() = Heartbeat {
            phase: None,
            tokens: 0,
            trouble: None,
            ..earlier
        };
        AbortOnDropHandle::new(tokio::spawn(self.clone().keep()))
    }

    async fn keep(self: Arc<Self>) {
        let renew = async {
            loop {
                sleep(self.times.between_heartbeats()).await;
                self.send_heartbeat().await;
            }
        };
        let expiry = || *self.renewed_at.lock() + self.times.until_worker_stops();
        let expire = async {
            while Instant::now() < expiry() {
                sleep_until(expiry()).await;
            }
        };
        tokio::select! {
            () = renew => {}
            () = expire => self.lost.cancel(),
        }
    }

    pub(super) fn details(&self) -> Heartbeat {
        self.details.lock().clone()
    }

    /// The next heartbeat has the change.
    pub(super) fn note(&self, change: impl FnOnce(&mut Heartbeat)) {
        change(&mut self.details.lock());
    }

    /// Returns true once the server has accepted all that was noted, or false once the lease is lost.
    pub(super) async fn confirm(&self) -> bool {
        self.until_accepted(|| self.send_heartbeat()).await
    }

    async fn send_heartbeat(&self) -> bool {
        let _sending = self.sending.lock().await;
        let sent_at = Instant::now();
        let heartbeat = self
            .activity
            .heartbeat(Some(self.details()), RpcOptions::default());
        let Some(answer) = self.call(heartbeat).await else {
            return false;
        };
        *self.renewed_at.lock() = sent_at;
        if answer.cancel_requested {
            self.recalled.cancel();
        }
        true
    }

    /// Returns once the server has accepted the outcome, or the lease is lost.
    pub(super) async fn complete(&self, outcome: &Outcome) {
        let complete = || async {
            let call = self
                .activity
                .complete(Some(outcome.clone()), RpcOptions::default());
            self.call(call).await.is_some()
        };
        self.until_accepted(complete).await;
    }

    /// Puts the task back in the queue after that delay. If the server does not hear of it, it does so
    /// itself within the lease.
    pub(super) async fn hand_back(&self, reason: String, delay: Duration) {
        self.fail(reason, delay, Some(self.details())).await;
    }

    /// As [`hand_back`](Self::hand_back), but the last heartbeat stays as it is. That of another version may say more
    /// than this one can read.
    pub(super) async fn hand_back_unread(&self, reason: String, delay: Duration) {
        self.fail(reason, delay, None).await;
    }

    async fn fail(&self, reason: String, delay: Duration, details: Option<Heartbeat>) {
        let failure = ApplicationFailure::builder(reason)
            .next_retry_delay(delay)
            .build();
        let call = self.activity.fail(failure, details, RpcOptions::default());
        let _ = timeout(self.call_timeout().min(Duration::from_secs(3)), call).await;
    }

    async fn until_accepted<F: Future<Output = bool>>(&self, send: impl Fn() -> F) -> bool {
        let accepted = async {
            while !send().await {
                sleep(RETRY_PAUSE).await;
            }
        };
        self.lost.run_until_cancelled(accepted).await.is_some()
    }

    /// `None` unless the server has accepted the call.
    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, AsyncActivityError>>,
    ) -> Option<T> {
        let answer = timeout(self.call_timeout(), call).await.ok()?;
        if let Err(AsyncActivityError::NotFound(_)) = answer {
            self.lost.cancel();
        }
        answer.ok()
    }

    /// One call that hangs must not use up the lease.
    fn call_timeout(&self) -> Duration {
        self.times.until_worker_stops() / 2
    }
}

//! Tells Temporal how an attempt has ended: the task has an outcome, or goes back to the queue.

use std::time::Duration;

use tokio::time::sleep;

use super::lease::Lease;
use super::machine::Machine;
use crate::secrets::shorten;
use crate::tasks::cluster::messages::{Outcome, Request, Saved};

const DELAY_AFTER_FAULT: Duration = Duration::from_secs(5);
/// Temporal takes zero to mean the default.
const NO_DELAY: Duration = Duration::from_millis(1);
/// The pause before a task is offered again grows by this with each refusal, up to the delay after a fault.
const DELAY_FOR_EACH_REFUSAL: Duration = Duration::from_millis(100);
/// How long a worker that is stopping tries to report a result to a server that is away.
const PATIENCE_ON_LEAVING: Duration = Duration::from_secs(5);
const OFFERS_FROM_OTHER_VERSIONS: u32 = 10;
const MESSAGE_CHARS: usize = 2000;

/// Each text is a clause that gives the cause.
pub(super) enum AttemptEnd {
    Delivered(Saved),
    /// Another worker may be willing and able.
    Refused(String),
    /// No worker can tell how far the task has got.
    Unreadable(String),
    /// The task fails, because too many workers were lost while they ran it.
    WorkersLost(String),
    /// The remote refuses the task's parcel. Each place is a phrase on where the worker keeps a commit instead.
    Rejected {
        cause: String,
        places: Vec<String>,
    },
    /// The agent's work is only in the task's folder, because Git could not commit or keep it.
    Stranded(String),
    /// The worker is stopping, or has lost its lease.
    Stopped,
    /// The task has to wait for another task, or for another worker.
    Postponed,
    /// Something is wrong with this machine or the remote, so another try may succeed.
    Fault(String),
    /// No task can run on this machine any more.
    Unfit(String),
}

pub(super) struct Reporter<'a> {
    pub(super) machine: &'a Machine,
    pub(super) lease: &'a Lease,
}

impl Reporter<'_> {
    pub(super) async fn report(&self, request: &Request, end: AttemptEnd) {
        let Self { machine, lease } = self;
        // A task that fills one disk after another is as bad as one that kills its workers.
        if !matches!(end, AttemptEnd::Unfit(_)) && !lease.lost.is_cancelled() {
            lease.note(|details| drop(details.holders.remove(&machine.id)));
        }
        match end {
            AttemptEnd::Delivered(saved) => self.complete(Outcome::Ended(saved)).await,
            AttemptEnd::Refused(cause) => self.refuse(request, &cause).await,
            AttemptEnd::Unreadable(cause) => {
                let message = self.warn("cannot read the task's last heartbeat", &cause);
                self.complete(Outcome::Failed(message)).await;
            }
            AttemptEnd::WorkersLost(cause) => {
                let message = shorten(&cause, MESSAGE_CHARS);
                self.complete(Outcome::WorkersLost(message)).await;
            }
            AttemptEnd::Rejected { cause, places } => {
                // The places come early, because a line of progress shows only the start of an error.
                let what = match places.join(" and ").as_str() {
                    "" => {
                        "cannot deliver the task, because the remote refuses its parcel".to_owned()
                    }
                    places => {
                        format!("keeps the work as {places}, because the remote refuses its parcel")
                    }
                };
                let message = self.warn(&what, &cause);
                self.complete(Outcome::Undelivered(message)).await;
            }
            AttemptEnd::Stranded(cause) => {
                let what = "has the edits until it restarts, or gets the task again";
                let message = self.warn(what, &cause);
                self.complete(Outcome::Undelivered(message)).await;
            }
            AttemptEnd::Stopped => {
                let message = self.sentence("has handed it back");
                lease.hand_back(message, NO_DELAY).await;
            }
            AttemptEnd::Postponed => {
                let message = self.sentence("runs another task that has lost workers");
                lease.hand_back(message, DELAY_AFTER_FAULT).await;
            }
            AttemptEnd::Fault(cause) => {
                let message = self.warn("cannot run the task", &cause);
                lease.hand_back(message, DELAY_AFTER_FAULT).await;
            }
            AttemptEnd::Unfit(cause) => {
                let message = self.warn("is unfit for any task", &cause);
                let _ = machine.unfit.set(cause);
                lease.hand_back(message, DELAY_FOR_EACH_REFUSAL).await;
            }
        }
    }

    /// The run fails the task once it sees that no other worker takes it.
    async fn refuse(&self, request: &Request, cause: &str) {
        let Self { machine, lease } = self;
        let message = machine
            .known_refusal(request)
            .unwrap_or_else(|| self.warn("refuses the task", cause));
        machine.note_refusal(request, &message);
        let earlier_count = lease.details().refusals.get(&machine.name).copied();
        let count = earlier_count.unwrap_or(0).saturating_add(1);
        lease.note(|details| {
            details.refusals.insert(machine.name.clone(), count);
            details.last_refusal = Some(message.clone());
        });
        let delay = DELAY_FOR_EACH_REFUSAL.saturating_mul(count);
        lease.hand_back(message, delay.min(DELAY_AFTER_FAULT)).await;
    }

    /// A run of another version cannot be relied on to tell when all workers have refused, so the offers are counted here.
    pub(super) async fn refuse_unread_request(&self, cause: &str, offers: u32) {
        let message = self.warn("refuses the task", cause);
        if offers < OFFERS_FROM_OTHER_VERSIONS {
            let delay = DELAY_AFTER_FAULT / 2;
            self.lease.hand_back_unread(message, delay).await;
        } else {
            self.complete(Outcome::Failed(message)).await;
        }
    }

    async fn complete(&self, outcome: Outcome) {
        let give_up = async {
            self.machine.leaving.cancelled().await;
            sleep(PATIENCE_ON_LEAVING).await;
        };
        tokio::select! {
            () = self.lease.complete(&outcome) => {}
            () = give_up => {}
        }
    }

    /// Logs a sentence on this worker, and returns it for the run.
    fn warn(&self, what: &str, cause: &str) -> String {
        let message = self.sentence(&format!("{what}: {cause}"));
        tracing::warn!("{message}");
        message
    }

    fn sentence(&self, predicate: &str) -> String {
        let sentence = format!("the worker {} {predicate}", self.machine.name);
        shorten(&sentence, MESSAGE_CHARS)
    }
}

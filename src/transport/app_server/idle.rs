//! Threads that stay loaded on a shared server for a moment after their turn, or while their task runs its check.
//!
//! Loading a thread again costs the server half as much as a short turn, and the next turn often
//! follows at once. A loaded thread is locked against other processes, so the list is one for the
//! whole host: any client that wants the thread has it unloaded first.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::pool::Reservation;
use super::server::Server;
use super::thread::LoadedThread;
use crate::error::Result;
use crate::protocol::ThreadId;

const LINGER: Duration = Duration::from_millis(250);
/// Beside a check that takes longer than this, the time to load a thread again is nothing.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// A task that may ask for another turn.
pub(super) struct Wait {
    /// Nothing is ever sent, and the sender goes with the task.
    pub(super) task_ended: watch::Receiver<()>,
    pub(super) _reservation: Reservation,
}

static IDLE: LazyLock<Mutex<HashMap<ThreadId, Arc<Slot>>>> = LazyLock::new(Mutex::default);

struct Slot {
    server: Arc<Server>,
    /// It is locked while the thread is being unloaded.
    thread: Arc<tokio::sync::Mutex<Option<LoadedThread>>>,
}

/// Dropping it takes a slot off the list.
struct Listing {
    id: ThreadId,
    slot: Arc<Slot>,
}

impl Listing {
    fn new(id: ThreadId, server: Arc<Server>, thread: Option<LoadedThread>) -> Self {
        let slot = Arc::new(Slot {
            server,
            thread: Arc::new(thread.into()),
        });
        IDLE.lock().insert(id.clone(), slot.clone());
        Self { id, slot }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut idle = IDLE.lock();
        // A later turn of the thread may have put its own slot in this one's place.
        if idle
            .get(&self.id)
            .is_some_and(|slot| Arc::ptr_eq(slot, &self.slot))
        {
            idle.remove(&self.id);
        }
    }
}

/// Unloads the thread, unless it is claimed soon. Must run on an arbiter.
pub(super) fn park(thread: LoadedThread, wait: Option<Wait>) {
    let listing = Listing::new(thread.id.clone(), thread.server.clone(), Some(thread));
    actix::spawn(async move {
        tokio::time::sleep(LINGER).await;
        if let Some(mut wait) = wait {
            let _ = timeout(MAX_WAIT, wait.task_ended.changed()).await;
        }
        let mut unclaimed = listing.slot.thread.lock().await;
        if let Some(thread) = unclaimed.take() {
            thread.unload().await;
        }
        drop(unclaimed);
        drop(listing);
    });
}

/// Lets a thread that nobody wants any more finish opening, and unloads it. Whoever claims that id
/// meanwhile waits. Must run on an arbiter.
pub(super) fn discard(
    id: Option<ThreadId>,
    server: Arc<Server>,
    opening: impl Future<Output = Result<LoadedThread>> + 'static,
) {
    let listing = id.map(|id| Listing::new(id, server, None));
    let lock = listing
        .as_ref()
        .map(|listing| listing.slot.thread.clone().try_lock_owned());
    actix::spawn(async move {
        if let Ok(thread) = opening.await {
            thread.unload().await;
        }
        drop(lock);
        drop(listing);
    });
}

pub(super) fn server_of(id: &ThreadId) -> Option<Arc<Server>> {
    Some(IDLE.lock().get(id)?.server.clone())
}

/// Takes the thread if it is still loaded. If it is being unloaded, this waits for that.
pub(super) fn claim(id: &ThreadId) -> impl Future<Output = Option<LoadedThread>> + use<> {
    // The slot is looked up now, so that an opening that is discarded does not wait for itself.
    let slot = IDLE.lock().get(id).cloned();
    async move { slot?.thread.lock().await.take() }
}

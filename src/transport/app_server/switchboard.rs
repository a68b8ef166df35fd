//! What all servers of one client share: which has which thread, and who listens to their notifications.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::server::Server;
use super::wire::raw_params;
use crate::notifications::Listeners;
use crate::protocol::ThreadId;
use crate::secrets::Secrets;

#[derive(Default)]
pub(super) struct Switchboard {
    /// The server of each loaded thread, and the secrets that the thread knows of.
    hosts: Mutex<HashMap<ThreadId, (Weak<Server>, Secrets)>>,
    pub(super) listeners: Listeners,
}

impl Switchboard {
    pub(super) fn add_thread(&self, id: &ThreadId, server: &Arc<Server>, secrets: &Secrets) {
        let host = (Arc::downgrade(server), secrets.clone());
        self.hosts.lock().insert(id.clone(), host);
    }

    /// It leaves the entry if another server has loaded the thread since.
    pub(super) fn remove_thread(&self, id: &ThreadId, server: &Arc<Server>) {
        let mut hosts = self.hosts.lock();
        if hosts
            .get(id)
            .is_some_and(|(it, _)| it.as_ptr() == Arc::as_ptr(server))
        {
            hosts.remove(id);
        }
    }

    pub(super) fn host_of(&self, id: &ThreadId) -> Option<(Arc<Server>, Secrets)> {
        let (server, secrets) = self.hosts.lock().get(id)?.clone();
        Some((server.upgrade()?, secrets))
    }

    /// Passes a notification on. A shared server knows only the secrets of the turn that has started
    /// it, so those of the thread that it is about are blanked too.
    pub(super) fn announce(&self, method: &str, params: &RawValue, server: &Server) {
        if self.listeners.is_empty() {
            return;
        }
        let bytes = params.get().len();
        let mut params = raw_params(params);
        server.settings.secrets.redact_json(&mut params);
        let thread = params["threadId"].as_str().map(ThreadId::from);
        let owner = thread.map(|id| server.router().owner_of_thread(&id));
        if let Some((_, secrets)) = owner.and_then(|id| self.host_of(&id)) {
            secrets.redact_json(&mut params);
        }
        self.listeners.send(method, params, bytes);
    }
}

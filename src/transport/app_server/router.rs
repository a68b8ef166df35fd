//! Matches a server's replies to our calls, and its other messages to loaded threads.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use super::inbox::{Incoming, Route};
use super::replies::ThreadOpened;
use super::wire::{self, Address, Envelope, Refusal};
use crate::protocol::ThreadId;
use crate::warning::Warning;

/// A sub-agent can begin before its parent has announced it, but not by this many ticks.
const STRAY_TICKS: u8 = 5;

const MAX_CONFIG_WARNINGS: usize = 64;

pub(super) type Reply = Result<Value, Refusal>;

#[derive(Default)]
pub(super) struct Router {
    /// `None` once the server's stdin is to be closed.
    outgoing: Option<mpsc::UnboundedSender<String>>,
    has_ended: bool,
    last_call_id: u64,
    calls: HashMap<u64, Call>,
    routes: HashMap<ThreadId, Route>,
    /// For each sub-agent, the thread whose inbox gets its messages.
    owners: HashMap<ThreadId, ThreadId>,
    /// Threads that run a turn and belong to nobody, with the ticks since that began.
    strays: HashMap<ThreadId, u8>,
    /// The params of those that no turn has passed on yet. They name no thread, and come before the
    /// reply that opens the one which they are about.
    config_warnings: Vec<Box<RawValue>>,
}

struct Call {
    reply: oneshot::Sender<Reply>,
    /// For a call that opens a thread. It is added with the reply, before the next line is read.
    route: Option<Route>,
}

impl Router {
    pub(super) fn new(outgoing: mpsc::UnboundedSender<String>) -> Self {
        Self {
            outgoing: Some(outgoing),
            ..Self::default()
        }
    }

    pub(super) fn send(&self, line: String) {
        if let Some(outgoing) = &self.outgoing {
            let _ = outgoing.send(line + "\n");
        }
    }

    /// The receiver fails if the server ends without a reply.
    pub(super) fn call(
        &mut self,
        method: &str,
        params: &impl Serialize,
        route: Option<Route>,
    ) -> serde_json::Result<oneshot::Receiver<Reply>> {
        let (reply, receiver) = oneshot::channel();
        if !self.has_ended {
            self.last_call_id += 1;
            self.send(wire::call(self.last_call_id, method, params)?);
            self.calls.insert(self.last_call_id, Call { reply, route });
        }
        Ok(receiver)
    }

    pub(super) fn receive(&mut self, envelope: Envelope<'_>) {
        match envelope.method {
            Some(method) => {
                let params = envelope.params.unwrap_or(RawValue::NULL);
                self.route(method, envelope.id, params);
            }
            None => self.take_reply(envelope),
        }
    }

    fn take_reply(&mut self, envelope: Envelope<'_>) {
        let id = envelope.id.as_ref().and_then(Value::as_u64);
        let Some(call) = id.and_then(|id| self.calls.remove(&id)) else {
            return;
        };
        let mut reply = match envelope.error {
            Some(refusal) => Err(refusal),
            None => {
                let result = envelope.result.unwrap_or(RawValue::NULL);
                Ok(serde_json::from_str(result.get()).unwrap_or(Value::Null))
            }
        };
        if let Some(route) = call.route
            && let Ok(result) = &reply
            && let Ok(opened) = ThreadOpened::deserialize(result)
            && let Err(refusal) = self.add_route(opened.thread.id, route)
        {
            reply = Err(refusal);
        }
        let _ = call.reply.send(reply);
    }

    /// A server lets anybody join a thread that it has loaded, where another process is refused.
    fn add_route(&mut self, id: ThreadId, route: Route) -> Result<(), Refusal> {
        if self.routes.contains_key(&id) || self.owners.contains_key(&id) {
            let message = format!("thread {id} already has an active writer");
            return Err(Refusal { code: 0, message });
        }
        self.routes.insert(id, route);
        Ok(())
    }

    fn route(&mut self, method: String, id: Option<Value>, params: &RawValue) {
        if method == "configWarning" {
            if self.config_warnings.len() < MAX_CONFIG_WARNINGS {
                self.config_warnings.push(params.to_owned());
            }
            return;
        }
        let address = Address::of(params);
        let owner = self.owner_of(address.thread_id.as_ref());
        let Some(route) = owner.as_ref().and_then(|owner| self.routes.get_mut(owner)) else {
            if let Some(id) = id {
                self.send(wire::refusal(&id));
            } else if let ("turn/started", Some(thread)) = (method.as_str(), address.thread_id) {
                self.strays.insert(thread, 0);
            }
            return;
        };
        route.deliver(method, id, params);

        for sub_agent in address.into_sub_agents() {
            if let Some(owner) = &owner
                && !self.routes.contains_key(&sub_agent)
            {
                self.strays.remove(&sub_agent);
                self.owners.entry(sub_agent).or_insert(owner.clone());
            }
        }
    }

    /// A notice that names no thread can be passed on only if there is just one.
    fn owner_of(&self, thread: Option<&ThreadId>) -> Option<ThreadId> {
        match thread {
            Some(thread) => Some(self.owner_of_thread(thread)),
            None if self.routes.len() == 1 => self.routes.keys().next().cloned(),
            None => None,
        }
    }

    /// The thread itself, unless it is a sub-agent's.
    pub(super) fn owner_of_thread(&self, thread: &ThreadId) -> ThreadId {
        self.owners.get(thread).unwrap_or(thread).clone()
    }

    pub(super) fn take_config_warnings(&mut self) -> Vec<Box<RawValue>> {
        std::mem::take(&mut self.config_warnings)
    }

    pub(super) fn report_refusal(&self, warning: &Warning) {
        for route in self.routes.values() {
            route.send(Incoming::RefusalLogged {
                warning: warning.clone(),
                is_only_thread: self.routes.len() == 1,
            });
        }
    }

    pub(super) fn sub_agents_of(&self, thread: &ThreadId) -> Vec<ThreadId> {
        let owned = self.owners.iter().filter(|(_, owner)| *owner == thread);
        owned.map(|(sub_agent, _)| sub_agent.clone()).collect()
    }

    pub(super) fn remove_route(&mut self, thread: &ThreadId) {
        self.routes.remove(thread);
        self.owners.retain(|_, owner| owner != thread);
    }

    /// Returns the threads that nobody has claimed in time, such as a sub-agent whose parent was
    /// interrupted as it spawned it.
    pub(super) fn tick(&mut self) -> Vec<ThreadId> {
        let overdue = self.strays.extract_if(|_, ticks| {
            *ticks += 1;
            *ticks > STRAY_TICKS
        });
        overdue.map(|(thread, _)| thread).collect()
    }

    /// What has been sent so far is still written.
    pub(super) fn close_stdin(&mut self) {
        self.outgoing = None;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Fails every call, and closes every inbox.
    pub(super) fn end(&mut self) {
        *self = Self {
            has_ended: true,
            ..Self::default()
        };
    }
}

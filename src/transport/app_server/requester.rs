//! Makes the user's requests, which belong to no attempt.

use std::sync::Arc;

use serde_json::{Value, json};

use super::pool::Seat;
use super::server::Server;
use super::switchboard::Switchboard;
use super::{reasons, release};
use crate::error::{Error, Result};
use crate::protocol::ThreadId;
use crate::secrets::Secrets;
use crate::transport::attempt::ThreadTarget;

/// A seat on a server of the pool. Its methods must run on an arbiter.
pub(crate) struct Requester {
    pub(super) seat: Seat,
    pub(super) switchboard: Arc<Switchboard>,
    pub(super) secrets: Secrets,
}

impl Requester {
    /// A request about a loaded thread goes to the server that has it, since no other could act on it.
    pub(crate) async fn request(&self, method: &str, params: &Value) -> Result<Value> {
        match self.host_for(params) {
            Some((server, secrets)) => call(&server, &secrets, method, params).await,
            None => self.request_of_pool(method, params).await,
        }
    }

    /// The pool's server stays up for this, while a turn's own may end at any moment.
    pub(super) async fn request_of_pool(&self, method: &str, params: &Value) -> Result<Value> {
        let host = self.host_for(params);
        let secrets = host.as_ref().map_or(&self.secrets, |(_, secrets)| secrets);
        call(self.seat.server(), secrets, method, params).await
    }

    /// The server and the secrets of the thread that the params name, if that is loaded.
    fn host_for(&self, params: &Value) -> Option<(Arc<Server>, Secrets)> {
        self.switchboard
            .host_of(&params["threadId"].as_str()?.into())
    }

    /// Makes a request that would take a thread away from under its turn.
    pub(crate) async fn change_idle_thread(&self, method: &str, id: ThreadId) -> Result<()> {
        release(&ThreadTarget::Resume(id.clone())).await;
        if self.switchboard.host_of(&id).is_some() {
            return Err(Error::thread_is_in_use());
        }
        self.request_of_pool(method, &json!({"threadId": id}))
            .await?;
        Ok(())
    }
}

async fn call(server: &Server, secrets: &Secrets, method: &str, params: &Value) -> Result<Value> {
    server.ready().await?;
    match server.try_call(method, params, || None).await? {
        Ok(mut reply) => {
            secrets.redact_json(&mut reply);
            Ok(reply)
        }
        Err(refusal) => Err(reasons::refused_request(method, refusal, secrets)),
    }
}

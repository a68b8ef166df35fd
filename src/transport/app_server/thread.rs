//! A thread while a server has it loaded.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::config::{ThreadConfig, TurnPermissions};
use super::inbox::{Inbox, Incoming};
use super::layers::ServerConfig;
use super::plan::ThreadSettings;
use super::replies::ThreadOpened;
use super::rules::RulesChecker;
use super::server::Server;
use super::usage::Meter;
use super::wire::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::process::Subtree;
use crate::protocol::ThreadId;
use crate::transport::attempt::ThreadTarget;
use crate::transport::rollout;

/// Dropping it only stops its messages. On a shared server it has to be unloaded.
pub(super) struct LoadedThread {
    pub(super) id: ThreadId,
    pub(super) server: Arc<Server>,
    pub(super) settings: Arc<ThreadSettings>,
    pub(super) inbox: Inbox,
    pub(super) meter: Meter,
    /// The next turn takes these.
    pub(super) permissions: TurnPermissions,
    /// The file in which the CLI saves the thread, unless it is ephemeral.
    pub(super) rollout: Option<PathBuf>,
    /// Its commands and those of its sub-agents, on a shared server.
    subtree: Option<Subtree>,
}

impl LoadedThread {
    pub(super) async fn open(
        server: &Arc<Server>,
        rules: &RulesChecker,
        settings: &Arc<ThreadSettings>,
        target: &ThreadTarget,
    ) -> Result<Self> {
        server.ready().await?;
        let server_config = ServerConfig::read(server, &settings.working_directory).await?;
        rules.check(server, server_config.rules_folders()).await?;
        let subtree = server
            .is_shared()
            .then(|| server.cli.launcher.new_subtree());
        let config = ThreadConfig {
            settings,
            layers: server_config.layers_with(&settings.config),
            server_config: server_config.config,
            subtree_variable: subtree.as_ref().map(Subtree::variable),
        };

        let opening = config.opening(target)?;
        let (result, inbox) = server.open_thread(opening.method, &opening.params).await?;
        let Ok(opened) = ThreadOpened::deserialize(result) else {
            let message = format!("codex answered {} without a thread", opening.method);
            return Err(Error::new(ErrorKind::Protocol, message));
        };
        let meter = match target {
            ThreadTarget::New => Meter::default(),
            ThreadTarget::Resume(_) | ThreadTarget::Fork(_) => Meter::with_unknown_total(),
        };
        let thread = Self {
            id: opened.thread.id,
            server: server.clone(),
            settings: settings.clone(),
            inbox,
            meter,
            permissions: opening.first_turn,
            rollout: opened.thread.path,
            subtree,
        };

        if *target != ThreadTarget::New
            && let Err(error) = thread.check_tools().await
        {
            thread.unload().await;
            return Err(error);
        }
        Ok(thread)
    }

    /// A server would leave out a tool that the thread was created without, and say nothing.
    async fn check_tools(&self) -> Result<()> {
        let Some(path) = self.rollout.clone() else {
            return Ok(());
        };
        if self.settings.tools.is_empty() {
            return Ok(());
        }
        let read = move || Ok(rollout::tool_names(&path));
        let Some(known) = self.server.cli.run_blocking(read).await? else {
            return Ok(());
        };
        let mut wanted = self.settings.tools.iter().map(|tool| &tool["name"]);
        match wanted.find(|name| !known.contains(name)) {
            Some(name) => Err(Error::invalid_input(format!(
                "the thread was created without the tool {name}, and codex cannot add one: \
                 start a new thread"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn has_sub_agents(&self) -> bool {
        !self.server.router().sub_agents_of(&self.id).is_empty()
    }

    /// Returns once they are gone. The server is told too, which is all that can be done where
    /// there is no `/proc`.
    pub(super) async fn end_commands(&self) {
        self.kill_subtree().await;
        let params = json!({"threadId": self.id});
        let clean = self
            .server
            .call("thread/backgroundTerminals/clean", &params);
        let _ = self
            .server
            .insist_on("end a thread's commands", clean)
            .await;
    }

    async fn kill_subtree(&self) {
        if let Some(subtree) = &self.subtree {
            subtree.kill().await;
        }
    }

    /// Returns once the thread, its sub-agents and their commands are gone, and another process can
    /// resume it.
    pub(super) async fn unload(mut self) {
        // This comes first, while parents still link their children to the subtree.
        self.kill_subtree().await;
        let server = self.server.clone();
        server.insist_on("unload a thread", self.close_all()).await;
        self.kill_subtree().await;
    }

    /// Sub-agents would outlive their parent, and can spawn others until they are stopped.
    async fn close_all(&mut self) {
        let mut closed = Vec::new();
        loop {
            let mut open = self.server.router().sub_agents_of(&self.id);
            open.retain(|id| !closed.contains(id));
            if open.is_empty() {
                break;
            }
            for id in &open {
                self.server.interrupt(id).await;
            }
            self.close(open.clone()).await;
            closed.extend(open);
        }
        self.close(vec![self.id.clone()]).await;
    }

    async fn close(&mut self, threads: Vec<ThreadId>) {
        let mut closing = Vec::new();
        for id in threads {
            if self.server.unsubscribe(&id).await {
                closing.push(id);
            }
        }
        while !closing.is_empty() {
            match self.inbox.recv().await {
                Some(Incoming::Message(message)) if message.method == "thread/closed" => {
                    let closed = Address::of(&message.params).thread_id;
                    closing.retain(|id| Some(id) != closed.as_ref());
                }
                Some(_) => {}
                None => {
                    self.server.ended().await;
                    return;
                }
            }
        }
    }
}

impl Drop for LoadedThread {
    fn drop(&mut self) {
        self.server.router().remove_route(&self.id);
    }
}

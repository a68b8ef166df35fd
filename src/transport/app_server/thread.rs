//! A thread while a server has it loaded.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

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
use crate::transport::cli::{INSTRUCTIONS, codex_home};
use crate::transport::rollout;
use crate::transport::saved_instructions::{self, Told};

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
    pub(super) model: Option<String>,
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
        let layers = config.layers;
        let instructions = layers.setting(&[INSTRUCTIONS]).and_then(|it| it.as_str());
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
            model: opened.model,
            subtree,
        };

        if let ThreadTarget::Resume(source) | ThreadTarget::Fork(source) = target
            && let Err(error) = thread.take_up(source, instructions).await
        {
            thread.unload().await;
            return Err(error);
        }
        Ok(thread)
    }

    /// A server would go on with the tools and the instructions of the saved thread, and say nothing.
    async fn take_up(&self, source: &ThreadId, instructions: Option<&str>) -> Result<()> {
        let home = codex_home(&self.server.settings.env).unwrap_or_default();
        let sessions = home.join("sessions");
        if !self.settings.tools.is_empty() {
            self.check_tools(sessions.clone(), source.clone()).await?;
        }
        match instructions.filter(|text| !text.trim().is_empty()) {
            Some(text) => self.give_instructions(sessions, text).await,
            None => Ok(()),
        }
    }

    async fn check_tools(&self, sessions: PathBuf, source: ThreadId) -> Result<()> {
        let own_rollout = self.rollout.clone();
        let read = move || {
            let path = own_rollout.or_else(|| rollout::find(&sessions, &source));
            Ok(path.and_then(|path| rollout::header(&path)))
        };
        let Some(header) = self.server.cli.run_blocking(read).await? else {
            return Ok(());
        };
        let saved = header["dynamic_tools"].as_array();
        check_tools(&self.settings.tools, saved.map_or(&[], Vec::as_slice))
    }

    async fn give_instructions(&self, sessions: PathBuf, instructions: &str) -> Result<()> {
        let (id, wanted) = (self.id.clone(), instructions.to_owned());
        let read = move || Ok(saved_instructions::told(&sessions, &id, &wanted));
        if let Some(Told::These | Told::Nothing) = self.server.cli.run_blocking(read).await? {
            return Ok(());
        }
        let text = saved_instructions::replacement(instructions);
        let content = json!([{"type": "input_text", "text": text}]);
        let message = json!({"type": "message", "role": "developer", "content": content});
        let params = json!({"threadId": self.id, "items": [message]});
        self.server.call("thread/inject_items", &params).await?;
        Ok(())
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

/// The CLI fixes a thread's tools when it creates it. A new description changes no call, so it is no
/// reason to give a conversation up.
fn check_tools(wanted: &[Value], saved: &[Value]) -> Result<()> {
    for tool in wanted {
        let name = &tool["name"];
        let problem = match saved.iter().find(|it| it["name"] == *name) {
            None => format!("without the tool {name}, and codex cannot add one"),
            Some(it) if it["inputSchema"] != tool["inputSchema"] => {
                format!("with another schema for the tool {name}, and codex cannot change it")
            }
            Some(_) => continue,
        };
        let message = format!("the thread was created {problem}: start a new thread");
        return Err(Error::invalid_input(message));
    }
    Ok(())
}

impl Drop for LoadedThread {
    fn drop(&mut self) {
        self.server.router().remove_route(&self.id);
        self.server
            .switchboard
            .remove_thread(&self.id, &self.server);
    }
}

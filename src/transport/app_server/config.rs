//! The params that open a thread, from its settings and the config that the server has read.

use std::path::Path;

use serde_json::{Value, json};

use super::plan::ThreadSettings;
use crate::error::{Error, Result};
use crate::options::SandboxMode;
use crate::transport::attempt::ThreadTarget;
use crate::transport::cli::{Layers, Permissions, Policy};

/// How to open a thread.
pub(super) struct Opening {
    pub(super) method: &'static str,
    pub(super) params: Value,
    pub(super) first_turn: TurnPermissions,
}

/// What a turn is to widen its thread's permissions to. They then stay so.
///
/// A server that starts a thread in a writable sandbox writes its folder to the user's
/// `config.toml` as trusted, and loads the project's own config. So such a thread starts read-only.
#[derive(Default)]
pub(super) struct TurnPermissions {
    pub(super) sandbox_policy: Option<Value>,
    pub(super) profile: Option<Value>,
}

pub(super) struct ThreadConfig<'a> {
    pub(super) settings: &'a ThreadSettings,
    /// The files' and the command line's entries, as they apply in the working directory.
    pub(super) server_config: Value,
    /// The same layer by layer, with the thread's own entries.
    pub(super) layers: Layers,
    /// The name and the value of a variable for every command.
    pub(super) subtree_variable: Option<(&'a str, String)>,
}

impl ThreadConfig<'_> {
    /// All options are sent every time, because a thread that is resumed has forgotten some.
    pub(super) fn opening(&self, target: &ThreadTarget) -> Result<Opening> {
        let settings = self.settings;
        let mut params = json!({
            "cwd": settings.working_directory,
            "model": settings.model,
            "sandbox": settings.sandbox_mode.map(|mode| mode.as_str()),
            "approvalPolicy": self.approval_policy(),
            "config": self.config()?,
        });
        // A thread that is resumed would keep the folders that it has had.
        if !settings.additional_directories.is_empty() || *target != ThreadTarget::New {
            let mut roots = vec![&settings.working_directory];
            roots.extend(&settings.additional_directories);
            params["runtimeWorkspaceRoots"] = json!(roots);
        }
        if !matches!(target, ThreadTarget::Resume(_)) {
            params["ephemeral"] = settings.is_ephemeral.into();
            params["threadSource"] = settings.thread_source.as_deref().unwrap_or("user").into();
        }
        if let ThreadTarget::Resume(id) | ThreadTarget::Fork(id) = target {
            params["threadId"] = id.as_str().into();
            params["excludeTurns"] = true.into();
            // Otherwise the thread goes back to the provider that it had, past `base_url`.
            let provider = self.entry("/model_provider").and_then(Value::as_str);
            params["modelProvider"] = provider.unwrap_or("openai").into();
        }

        let mut first_turn = TurnPermissions::default();
        let method = match target {
            ThreadTarget::Resume(_) => "thread/resume",
            ThreadTarget::Fork(_) => {
                // Left to itself, a fork would take its source's permissions.
                match self.permissions_of_new_thread() {
                    Permissions::Mode(mode) => params["sandbox"] = mode.as_str().into(),
                    Permissions::Profile(name) => params["permissions"] = name.into(),
                }
                if let Some(turn) = &settings.fork_at {
                    params["lastTurnId"] = turn.as_str().into();
                }
                "thread/fork"
            }
            ThreadTarget::New => {
                first_turn = self.writable_permissions();
                if first_turn.sandbox_policy.is_some() || first_turn.profile.is_some() {
                    params["sandbox"] = "read-only".into();
                }
                if !settings.tools.is_empty() {
                    params["dynamicTools"] = json!(settings.tools);
                }
                // It has no rollout that could tell of refusals, or of the cost of compaction.
                if settings.is_ephemeral {
                    params["experimentalRawEvents"] = true.into();
                }
                "thread/start"
            }
        };
        Ok(Opening {
            method,
            params,
            first_turn,
        })
    }

    /// The entry in effect at this JSON pointer.
    fn entry(&self, pointer: &str) -> Option<&Value> {
        let own = self.settings.config.pointer(pointer);
        let entry = own.or(self.server_config.pointer(pointer))?;
        if entry.is_null() { None } else { Some(entry) }
    }

    fn approval_policy(&self) -> Value {
        match self.entry("/approval_policy") {
            // Only the config still takes this older name.
            Some(policy) if policy == "on-failure" => "on-request".into(),
            Some(policy) => policy.clone(),
            // A thread that is resumed might otherwise keep `never`.
            None if self.settings.has_approval_handler => "on-request".into(),
            None => Value::Null,
        }
    }

    fn config(&self) -> Result<Value> {
        let mut config = self.settings.config.clone();
        if self.settings.takes_questions {
            config["features.default_mode_request_user_input"] = true.into();
        }
        let Some((name, value)) = &self.subtree_variable else {
            return Ok(config);
        };
        if Policy::must_drop_marks(&self.layers) {
            return Err(Error::invalid_input(
                "an administrator's shell_environment_policy drops the variable by which a shared \
                 server's turns are told apart: use Transport::AppServer or Exec",
            ));
        }
        let policy = table_in(&mut config, "shell_environment_policy");
        table_in(policy, "set")[name] = value.as_str().into();
        // The server may know of a filter that was not in the files, as one that a launcher adds.
        if let Some((exclude, include_only)) = Policy::of(&self.layers).lists_that_admit(name) {
            policy.as_object_mut().and_then(|it| it.remove("filters"));
            policy["exclude"] = exclude.into();
            policy["include_only"] = include_only.into();
        }
        Ok(config)
    }

    /// What the options or the config ask for, if anything.
    fn asked_permissions(&self) -> Option<Permissions> {
        let named = self.settings.sandbox_mode.map(Permissions::Mode);
        named.or_else(|| Permissions::configured(&self.layers, None))
    }

    fn permissions_of_new_thread(&self) -> Permissions {
        let directory = Path::new(&self.settings.working_directory);
        self.asked_permissions()
            .unwrap_or_else(|| Permissions::by_default(&self.layers, directory))
    }

    /// With nothing asked for, a thread is writable only in a folder that is trusted already.
    fn writable_permissions(&self) -> TurnPermissions {
        let mut permissions = TurnPermissions::default();
        match self.asked_permissions() {
            Some(Permissions::Profile(name)) => permissions.profile = Some(name.into()),
            Some(Permissions::Mode(SandboxMode::WorkspaceWrite)) => {
                permissions.sandbox_policy = Some(self.workspace_write_policy());
            }
            Some(Permissions::Mode(SandboxMode::DangerFullAccess)) => {
                permissions.sandbox_policy = Some(json!({"type": "dangerFullAccess"}));
            }
            Some(Permissions::Mode(SandboxMode::ReadOnly)) | None => {}
        }
        permissions
    }

    fn workspace_write_policy(&self) -> Value {
        let entry = |name: &str| self.entry(&format!("/sandbox_workspace_write/{name}"));
        let is_on = |name: &str| entry(name).is_some_and(|value| value == true);

        let mut roots = self.settings.additional_directories.clone();
        let configured = entry("writable_roots").and_then(Value::as_array);
        for root in configured.into_iter().flatten().filter_map(Value::as_str) {
            if root.starts_with('~') {
                roots.push(root.to_owned());
            } else {
                let path = Path::new(&self.settings.working_directory).join(root);
                roots.push(path.to_string_lossy().into_owned());
            }
        }
        json!({
            "type": "workspaceWrite",
            "writableRoots": roots,
            "networkAccess": is_on("network_access"),
            "excludeSlashTmp": is_on("exclude_slash_tmp"),
            "excludeTmpdirEnvVar": is_on("exclude_tmpdir_env_var"),
        })
    }
}

/// The table under this name in the table `parent`. Whatever else is there is replaced.
fn table_in<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
    let entry = &mut parent[name];
    if !entry.is_object() {
        *entry = json!({});
    }
    entry
}

//! Shell commands of the host's own, in the environment and the sandbox that an agent has.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cli::{API_KEY, Config, Environment, ProviderFlags, Providers, Settings};
use crate::error::{Error, Result};
use crate::input::absolute;
use crate::options::{CodexOptions, SandboxMode, ThreadOptions};
use crate::secrets::Secrets;

/// The shell waits for its stdin to be closed, which is after it has been marked. All its output goes
/// to one pipe, which keeps the order.
const PRELUDE: &str = "read -r _; exec </dev/null 2>&1; ";

/// How a CLI is asked for its sandbox.
#[derive(Clone, Copy)]
pub(crate) enum SandboxSyntax {
    Plain,
    /// As in 0.132: `codex sandbox linux`.
    WithPlatform,
}

pub(crate) struct Shell {
    env: Environment,
    key_variables: Vec<String>,
    sandbox_arguments: Vec<String>,
    pub(crate) secrets: Secrets,
}

impl Shell {
    pub(crate) fn new(client: &CodexOptions, thread: &ThreadOptions) -> Result<Self> {
        let flags = ProviderFlags {
            profile: thread.profile.as_deref(),
            ignore_user_config: thread.ignore_user_config,
            ..ProviderFlags::default()
        };
        let Settings {
            env,
            mut config,
            providers,
        } = Settings::new(client, thread, &flags, Config::default())?;
        describe_sandbox(thread, &providers, &mut config)?;
        let mut key_variables = providers.key_variables();
        key_variables.extend([API_KEY, "OPENAI_API_KEY"]);
        Ok(Self {
            key_variables: key_variables.into_iter().map(str::to_owned).collect(),
            sandbox_arguments: config.into_arguments(),
            secrets: env.secrets(&providers.keys(&env)),
            env,
        })
    }

    pub(crate) fn has_sandbox(thread: &ThreadOptions) -> bool {
        thread.sandbox_mode != Some(SandboxMode::DangerFullAccess)
    }

    pub(crate) fn unsandboxed(&self, script: &str, directory: &Path) -> Command {
        self.finish(Command::new("/bin/sh"), script, directory)
    }

    pub(crate) fn sandboxed(
        &self,
        script: &str,
        directory: &Path,
        cli: &Path,
        syntax: SandboxSyntax,
    ) -> Command {
        let mut command = Command::new(cli);
        command.arg("sandbox");
        if let SandboxSyntax::WithPlatform = syntax {
            command.arg(std::env::consts::OS);
        }
        command.args(&self.sandbox_arguments);
        command.args(["--", "/bin/sh"]);
        self.finish(command, script, directory)
    }

    fn finish(&self, mut command: Command, script: &str, directory: &Path) -> Command {
        command.arg("-c").arg(format!("{PRELUDE}{script}"));
        command.current_dir(directory);
        self.env.apply(&mut command);
        for name in &self.key_variables {
            command.env_remove(name);
        }
        command
    }
}

/// Every entry is given, so that no config file in the agent's folder can widen the sandbox. The
/// built-in profiles of `codex sandbox -P` would leave out the network and the added folders.
fn describe_sandbox(
    thread: &ThreadOptions,
    providers: &Providers,
    config: &mut Config,
) -> Result<()> {
    let configured_mode = providers
        .setting(&["sandbox_mode"])
        .and_then(toml::Value::as_str);
    let mode = match (thread.sandbox_mode, configured_mode) {
        (Some(mode), _) => mode,
        // A flag or a profile that is not known here may have narrowed the agent's full access.
        (None, Some("workspace-write" | "danger-full-access")) => SandboxMode::WorkspaceWrite,
        (None, _) => SandboxMode::ReadOnly,
    };
    config.set("sandbox_mode", &mode.as_str().into())?;

    let setting = |name| providers.setting(&["sandbox_workspace_write", name]);
    let has_network = setting("network_access").and_then(toml::Value::as_bool) == Some(true);
    config.set(
        "sandbox_workspace_write.network_access",
        &has_network.into(),
    )?;

    let configured_roots = setting("writable_roots").and_then(toml::Value::as_array);
    let configured_roots = configured_roots
        .into_iter()
        .flatten()
        .filter_map(toml::Value::as_str);
    let mut roots: Vec<_> = configured_roots.map(PathBuf::from).collect();
    for directory in &thread.additional_directories {
        roots.push(absolute(directory)?);
    }
    let roots = serde_json::to_value(roots).map_err(|_| {
        Error::invalid_input("a check's sandbox cannot take a folder that is not UTF-8")
    })?;
    config.set("sandbox_workspace_write.writable_roots", &roots)
}

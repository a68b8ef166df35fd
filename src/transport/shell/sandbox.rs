//! Runs a command with the permissions and the environment that the agent's own commands have.
//!
//! `codex sandbox` is given the agent's config, and applies the user's files, a trusted project's and
//! an administrator's requirements as `codex exec` does. Only the flags have to be translated, and
//! the mode has to be named, since that command would otherwise take `read-only`.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;
use toml::Value;

use super::flags::PermissionFlags;
use super::writable::configured_roots;
use super::{SHELL, add_script};
use crate::error::{Error, Result};
use crate::options::{CodexOptions, SandboxMode, ThreadOptions};
use crate::process::command_without_terminal;
use crate::secrets::Secrets;
use crate::transport::cli::{
    Config, Environment, ExtraArgs, Layers, Permissions, Settings, codex_home,
};

/// These entries concern only the model and its tools, and may hold secrets.
const AGENTS_OWN_CONFIG: [&str; 4] = [
    "compact_prompt",
    "developer_instructions",
    "instructions",
    "mcp_servers",
];

/// The CLI sets these for an agent's commands, and `codex sandbox` does not.
const TERMINAL_VARIABLES: [(&str, &str); 10] = [
    ("CODEX_CI", "1"),
    ("COLORTERM", ""),
    ("GH_PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("LANG", "C.UTF-8"),
    ("LC_ALL", "C.UTF-8"),
    ("LC_CTYPE", "C.UTF-8"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
];

/// The name of a profile that adds folders to a built-in one.
const EXTENDED_PROFILE: &str = "codex-supervisor-check";

/// How a CLI is asked for its sandbox.
#[derive(Clone, Copy)]
pub(crate) enum SandboxSyntax {
    Plain,
    /// As in 0.132: `codex sandbox linux`.
    WithPlatform,
}

pub(crate) struct Sandbox {
    pub(crate) permissions: Permissions,
    /// An option or a flag names the mode, so that the config has no say.
    pub(crate) is_named: bool,
    pub(crate) has_network: bool,
    /// Why a command would not have the very permissions of the agent, if it would not.
    pub(crate) mismatch: Option<Error>,
    pub(crate) home: PathBuf,
    pub(crate) secrets: Secrets,
    env: Environment,
    fixed_variables: BTreeMap<String, String>,
    config_arguments: Vec<String>,
    profile: Option<String>,
    /// If the user has allowed login shells, the agent's commands have what this one's profile exports.
    login_shell: Option<PathBuf>,
    ignores_user_config: bool,
    home_without_config: Option<TempDir>,
}

impl Sandbox {
    /// `told` is what the CLI has said that it gives a thread, if it was asked. It blocks.
    pub(crate) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        told: Option<Permissions>,
    ) -> Result<Self> {
        let extra = ExtraArgs::of(thread)?;
        let config_flags = extra.config_flags(thread);
        let mut flags = PermissionFlags::of(thread, &extra)?;
        let extra_config = std::mem::take(&mut flags.config);
        let mut settings = Settings::read(client, thread, &config_flags, extra_config)?;
        settings.protect(thread, &AGENTS_OWN_CONFIG)?;
        settings.config.split_off(&AGENTS_OWN_CONFIG);

        let layers = &settings.layers;
        let permissions = (flags.mode.map(Permissions::Mode).or(told))
            .or_else(|| Permissions::configured(layers, config_flags.profile))
            .unwrap_or_else(|| Permissions::by_default(layers, thread.directory()));
        set_permission_entries(&permissions, &flags, layers, &mut settings.config)?;
        Ok(Self {
            is_named: flags.mode.is_some(),
            has_network: has_network(&permissions, layers),
            mismatch: mismatch(&permissions, &flags, layers).map(Error::invalid_input),
            permissions,
            login_shell: login_shell(&settings),
            home: codex_home(&settings.env).unwrap_or_default(),
            secrets: settings.secrets,
            env: settings.env,
            fixed_variables: settings.fixed_for_commands,
            config_arguments: settings.config.into_arguments(),
            profile: config_flags.profile.map(str::to_owned),
            ignores_user_config: config_flags.ignore_user_config,
            home_without_config: None,
        })
    }

    /// It has to come before [`command`](Self::command), and blocks.
    ///
    /// `codex sandbox` has no flag to ignore the user's config, so it then gets a home that has only
    /// the login. That is not in the temp folder, where an agent could put a config of its own.
    pub(crate) fn prepare(&mut self) -> io::Result<()> {
        if !self.ignores_user_config {
            return Ok(());
        }
        let home = std::path::absolute(&self.home)?;
        fs::create_dir_all(home.join("tmp"))?;
        let folder = TempDir::with_prefix_in("without-config-", home.join("tmp"))?;
        for name in ["auth.json", ".env"] {
            symlink(home.join(name), folder.path().join(name))?;
        }
        self.home_without_config = Some(folder);
        Ok(())
    }

    pub(crate) fn command(
        &self,
        script: &str,
        directory: &Path,
        cli: &Path,
        syntax: SandboxSyntax,
    ) -> Command {
        let mut command = command_without_terminal(cli);
        self.env.apply(&mut command);
        command.arg("sandbox");
        match syntax {
            // That CLI's profiles are tables of the config, of which only the mode matters here.
            SandboxSyntax::WithPlatform => command.arg(std::env::consts::OS),
            SandboxSyntax::Plain => {
                command.args(self.profile.iter().map(|it| format!("--profile={it}")))
            }
        };
        command.args(&self.config_arguments);
        command.args(["--", "/usr/bin/env"]);
        if let Some(folder) = &self.home_without_config {
            command.env("CODEX_HOME", folder.path());
            command.arg(format!("CODEX_HOME={}", self.home.display()));
        }
        command.args(
            self.variables()
                .map(|(name, value)| format!("{name}={value}")),
        );
        if let Some(shell) = &self.login_shell {
            command.arg(shell).args(["-lc", r#"exec "$0" "$@""#]);
        }
        command.arg(SHELL);
        add_script(&mut command, script, directory);
        command
    }

    /// For an agent that has full access, if its CLI cannot run the command.
    pub(crate) fn command_without_cli(&self, script: &str, directory: &Path) -> Command {
        let mut command = command_without_terminal(Path::new(SHELL));
        self.env.apply(&mut command);
        command.envs(self.variables());
        add_script(&mut command, script, directory);
        command
    }

    /// The names of the secrets that a command finds empty.
    pub(crate) fn hidden_variables(&self) -> impl Iterator<Item = &str> {
        let hidden = self
            .fixed_variables
            .iter()
            .filter(|(_, value)| value.is_empty());
        hidden.map(|(name, _)| name.as_str())
    }

    fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let fixed = self.fixed_variables.iter();
        let fixed = fixed.map(|(name, value)| (name.as_str(), value.as_str()));
        fixed.chain(TERMINAL_VARIABLES)
    }
}

fn login_shell(settings: &Settings) -> Option<PathBuf> {
    let is_allowed = settings
        .config
        .table()
        .get("allow_login_shell")?
        .as_bool()?;
    let users = settings.env.get("SHELL").map(PathBuf::from);
    let users = users.filter(|shell| shell.ends_with("bash") || shell.ends_with("zsh"));
    is_allowed.then(|| users.unwrap_or(SHELL.into()))
}

/// Sets the entries that stand for the agent's flags.
fn set_permission_entries(
    permissions: &Permissions,
    flags: &PermissionFlags,
    layers: &Layers,
    config: &mut Config,
) -> Result<()> {
    let as_text = |folder: &PathBuf| folder.to_string_lossy().into_owned();
    let added_folders: Vec<_> = flags.added_folders.iter().map(as_text).collect();
    let name = match permissions {
        Permissions::Profile(name) => name,
        Permissions::Mode(mode) => {
            // A profile among the entries gives way to the agent's flag, but would win over an entry.
            config.remove(&["default_permissions"]);
            config.set_at(&["sandbox_mode"], mode.as_str().into())?;
            if added_folders.is_empty() {
                return Ok(());
            }
            let roots = configured_roots(layers).map(str::to_owned);
            let roots: Vec<_> = roots.chain(added_folders).collect();
            return config.set_at(&["sandbox_workspace_write", "writable_roots"], roots.into());
        }
    };

    let mut name = name.as_str();
    if is_built_in(name) && !added_folders.is_empty() && permissions.is_sandbox_for_writing() {
        config.set_at(&["permissions", EXTENDED_PROFILE, "extends"], name.into())?;
        name = EXTENDED_PROFILE;
    }
    if !is_built_in(name) {
        for folder in &added_folders {
            config.set_at(
                &["permissions", name, "workspace_roots", folder],
                true.into(),
            )?;
        }
    }
    config.set_at(&["default_permissions"], name.into())
}

fn is_built_in(profile: &str) -> bool {
    profile.starts_with(':')
}

fn has_network(permissions: &Permissions, layers: &Layers) -> bool {
    let setting = match permissions {
        _ if permissions.is_full_access() => return true,
        Permissions::Mode(SandboxMode::WorkspaceWrite) => {
            layers.setting(&["sandbox_workspace_write", "network_access"])
        }
        Permissions::Mode(_) => None,
        Permissions::Profile(name) => layers.setting(&["permissions", name, "network", "enabled"]),
    };
    setting.and_then(Value::as_bool) == Some(true)
}

fn mismatch(permissions: &Permissions, flags: &PermissionFlags, layers: &Layers) -> Option<String> {
    let adds_folders = !flags.added_folders.is_empty();
    let cause = if let Some(flag) = &flags.without_equal {
        format!("`codex sandbox` cannot follow the extra argument {flag}: leave that out")
    } else if flags.added_folders.iter().any(|it| it.to_str().is_none()) {
        "the name of an added folder is not UTF-8".to_owned()
    } else if flags.mode.is_some()
        && Permissions::managed(layers).is_some_and(|it| it != *permissions)
    {
        "an administrator's managed_config.toml sets another sandbox: name no sandbox mode"
            .to_owned()
    } else if adds_folders
        && matches!(permissions, Permissions::Profile(name) if name == ":workspace")
        && Permissions::profiles_are_restricted()
    {
        "an administrator allows no profile with an added folder: name no additional directory"
            .to_owned()
    } else {
        return None;
    };
    Some(format!(
        "a check could not have the agent's permissions, as {cause}"
    ))
}

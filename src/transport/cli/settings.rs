//! The environment and the config entries that a client's and a thread's options come to.

use std::collections::BTreeMap;
use std::path::Path;

use super::command_env::Policy;
use super::config::Config;
use super::config_secrets::move_to_variables;
use super::env::Environment;
use super::home::codex_home;
use super::known_secrets::known_secrets;
use super::layers::{ConfigFlags, Layers};
use super::permissions::Permissions;
use super::provider;
use super::redirection::Redirection;
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::options::{CodexOptions, RetryPolicy, SandboxMode, ThreadOptions, TurnOptions};
use crate::secrets::{Secrets, is_secret};

/// The config entry of [`ThreadOptions::instructions`].
pub(in crate::transport) const INSTRUCTIONS: &str = "developer_instructions";

pub(in crate::transport) struct Settings {
    pub(in crate::transport) env: Environment,
    pub(in crate::transport) config: Config,
    /// The config as the files and the options have it, without what this crate adds.
    pub(in crate::transport) layers: Layers,
    pub(in crate::transport) variables: Variables,
    pub(in crate::transport) secrets: Secrets,
    /// The values that a check gets inside its sandbox, in place of the CLI's. A hidden secret's is empty.
    pub(in crate::transport) fixed_for_commands: BTreeMap<String, String>,
}

impl Settings {
    /// `config` holds the entries that come before those of the options. It blocks while it reads the
    /// CLI's files. Before a CLI is started with these settings, they have to be [protected](Self::protect).
    pub(in crate::transport) fn read(
        client: &CodexOptions,
        thread: &ThreadOptions,
        flags: &ConfigFlags<'_>,
        mut config: Config,
    ) -> Result<Self> {
        let mut env = Environment::new(client, thread)?;
        add_options(client, thread, &mut config)?;
        let home = codex_home(&env);
        let layers = trust_copy_and_read_layers(thread, flags, home.as_deref(), &mut config)?;
        if let Some(url) = &client.base_url {
            check_base_url(&url.0)?;
            provider::redirect(&url.0, &layers, flags, &mut config, &mut env)?;
        }

        let variables = Variables::new(client, thread, &env, home.as_deref(), &layers);
        let secrets = known_secrets(client, thread, &variables, &layers, home.as_deref());
        Ok(Self {
            env,
            config,
            layers,
            variables,
            secrets,
            fixed_for_commands: BTreeMap::new(),
        })
    }

    /// As [`read`](Self::read), with the flags and the entries among the thread's extra arguments.
    #[cfg(feature = "journal")]
    pub(in crate::transport) fn read_with_extra_args(
        client: &CodexOptions,
        thread: &ThreadOptions,
    ) -> Result<Self> {
        let extra = super::ExtraArgs::of(thread)?;
        let (_, config) = extra.arguments_and_config()?;
        Self::read(client, thread, &extra.config_flags(thread), config)
    }

    /// Keeps secrets out of argv and from the agent's commands, and keeps those commands from the user's
    /// checkout if they run in a worktree. The caller sees to it that the entries under `private_roots`
    /// stay out of argv.
    pub(in crate::transport) fn protect(
        &mut self,
        thread: &ThreadOptions,
        private_roots: &[&str],
    ) -> Result<()> {
        let private_variables = self.keep_secrets_out_of_argv(private_roots)?;
        let redirection = Redirection::of(thread, &self.variables);
        self.set_variables_of_commands(&private_variables, redirection)
    }

    /// The CLI would pass over a profile that does not exist, and so over the limits that it was to set.
    pub(in crate::transport) fn check_profile(&self, flags: &ConfigFlags<'_>) -> Result<()> {
        let (Some(name), Some(home)) = (flags.profile, codex_home(&self.env)) else {
            return Ok(());
        };
        // A folder that does not exist is not the home of a CLI that has profiles.
        if flags.ignore_user_config || !home.is_dir() {
            return Ok(());
        }
        let file = home.join(format!("{name}.config.toml"));
        if file.exists() || self.layers.setting(&["profiles", name]).is_some() {
            return Ok(());
        }
        Err(Error::invalid_input(format!(
            "the profile {name:?} does not exist: create {file:?}, or set CODEX_HOME to the folder that has it"
        )))
    }

    /// On Linux, the CLI's sandbox ends all that a command has started together with the CLI. `mode` is
    /// the one that the options name.
    pub(in crate::transport) fn check_can_keep_processes(
        &self,
        mode: Option<SandboxMode>,
        flags: &ConfigFlags<'_>,
    ) -> Result<()> {
        let configured = || Permissions::configured(&self.layers, flags.profile);
        let permissions = mode.map(Permissions::Mode).or_else(configured);
        if !cfg!(target_os = "linux") || permissions.is_some_and(|it| it.is_full_access()) {
            return Ok(());
        }
        Err(Error::invalid_input(
            "keep_background_processes cannot work in a sandbox, which ends them with the turn: \
             use the sandbox mode danger-full-access, or start them yourself",
        ))
    }

    /// The CLI would reconnect to an absent server for ever. If a retry policy waits out outages, the
    /// CLI is to give up instead, so that all turns wait together and for no longer than that allows.
    pub(in crate::transport) fn leave_outages_to(&mut self, turn: &TurnOptions) -> Result<()> {
        let path = ["features", "unbounded_connection_retries"];
        let waits_out_outages = turn
            .retry
            .as_ref()
            .is_some_and(RetryPolicy::waits_out_outages);
        if waits_out_outages && self.layers.setting(&path).is_none() {
            self.config.set_at(&path, false.into())?;
        }
        Ok(())
    }

    /// Returns the new variables that are for the CLI alone.
    fn keep_secrets_out_of_argv(&mut self, private_roots: &[&str]) -> Result<Vec<String>> {
        let in_use = self.variables.in_use();
        let moved = move_to_variables(&mut self.config, private_roots, &self.layers, &in_use)?;
        let mut private_variables = Vec::new();
        for secret in moved {
            self.env.set(&secret.variable, &secret.value);
            if secret.is_for_commands {
                self.variables.given.insert(secret.variable);
            } else {
                private_variables.push(secret.variable);
            }
        }
        Ok(private_variables)
    }

    fn set_variables_of_commands(
        &mut self,
        private_variables: &[String],
        redirection: Redirection,
    ) -> Result<()> {
        let policy = Policy::of(&self.layers);
        let mut env = self.variables.for_commands(&policy, private_variables);
        self.env.drop_inherited(redirection.dropped);
        let mut inside_sandbox = BTreeMap::new();
        let changed = redirection.changed.into_iter();
        let changed = changed.filter(|(name, _)| policy.inherits(name));
        for (name, value) in changed.chain(redirection.added) {
            if !policy.set.contains(&name) && !env.fixed.contains_key(&name) {
                let for_agent = redirection.without_worktree.get(&name).unwrap_or(&value);
                env.fixed.insert(name.clone(), for_agent.clone());
                inside_sandbox.insert(name, value);
            }
        }
        let present = self.variables.values.keys().map(String::as_str);
        env.add_to(&mut self.config, &policy, present)?;
        self.fixed_for_commands = env.fixed;
        self.fixed_for_commands.extend(inside_sandbox);
        // A login shell would export them again from the user's profile.
        if !self.config.table().contains_key("allow_login_shell") {
            self.config.set("allow_login_shell", &false.into())?;
        }
        Ok(())
    }
}

pub(in crate::transport) fn add_options(
    client: &CodexOptions,
    thread: &ThreadOptions,
    config: &mut Config,
) -> Result<()> {
    config.extend(&client.overrides)?;
    config.extend(&thread.overrides)?;
    if let Some(url) = &client.base_url {
        config.set("openai_base_url", &url.0.as_str().into())?;
    }
    if let Some(instructions) = &thread.instructions {
        config.set(INSTRUCTIONS, &instructions.0.as_str().into())?;
    }
    if let Some(effort) = &thread.model_reasoning_effort {
        config.set("model_reasoning_effort", &effort.as_str().into())?;
    }
    if let Some(is_enabled) = thread.network_access_enabled {
        config.set("sandbox_workspace_write.network_access", &is_enabled.into())?;
    }
    if let Some(mode) = &thread.web_search_mode {
        config.set("web_search", &mode.as_str().into())?;
    }
    if let Some(policy) = &thread.approval_policy {
        config.set("approval_policy", &policy.as_str().into())?;
    }
    Ok(())
}

/// If the thread works in a copy of a checkout, this first gives the copy that checkout's trust.
fn trust_copy_and_read_layers(
    thread: &ThreadOptions,
    flags: &ConfigFlags<'_>,
    home: Option<&Path>,
    config: &mut Config,
) -> Result<Layers> {
    let read = |config: &Config| Layers::read(flags, home, config.table(), thread.directory());
    let layers = read(config);
    let Some(copy) = &thread.copy_of_checkout else {
        return Ok(layers);
    };
    let mut has_added_trust = false;
    for (folder, _) in layers.entries(&["projects"]) {
        let folder = Path::new(folder);
        if let Some(level) = layers.trust_level(folder)
            && let Some(in_copy) = copy.place_that_needs_trust(folder)
        {
            let in_copy = in_copy.to_string_lossy();
            config.set_at(&["projects", &in_copy, "trust_level"], level.into())?;
            has_added_trust = true;
        }
    }
    // The trust decides whether the copy's own config is among the layers.
    Ok(if has_added_trust {
        read(config)
    } else {
        layers
    })
}

fn check_base_url(url: &str) -> Result<()> {
    if is_secret("", url) {
        return Err(Error::invalid_input(
            "the base URL has a login or a key in it, which every user of the machine could read in \
             the arguments of codex: give the key as CODEX_API_KEY, or by a provider's \
             env_http_headers",
        ));
    }
    Ok(())
}

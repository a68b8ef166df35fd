//! The environment and the config entries that a client's and a thread's options come to.

use super::config::Config;
use super::env::{API_KEY, Environment};
use super::provider::{ProviderFlags, Providers};
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};

pub(in crate::transport) struct Settings {
    pub(in crate::transport) env: Environment,
    pub(in crate::transport) config: Config,
    pub(in crate::transport) providers: Providers,
}

impl Settings {
    /// `config` holds the entries that come before those of the options.
    pub(in crate::transport) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        flags: &ProviderFlags<'_>,
        mut config: Config,
    ) -> Result<Self> {
        let mut env = Environment::new(client, thread)?;
        add_options(client, thread, &mut config)?;

        let providers = Providers::read(flags, &config, &env);
        if let Some(url) = &client.base_url {
            providers.redirect(&url.0, &mut config, &mut env)?;
        }
        hide_keys(&providers, &env, &mut config)?;
        Ok(Self {
            env,
            config,
            providers,
        })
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

/// Blanks the keys for the agent's commands, which could otherwise read them in every sandbox mode.
fn hide_keys(providers: &Providers, env: &Environment, config: &mut Config) -> Result<()> {
    // A provider's variable is blanked even if it is unset here, because a launcher or the CLI's
    // `.env` file may set it.
    let mut variables = providers.key_variables();
    if env.get(API_KEY).is_some() {
        variables.insert(API_KEY);
    }
    for name in variables {
        config.set_text("shell_environment_policy", &["set", name], "")?;
    }
    Ok(())
}

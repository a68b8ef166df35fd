//! What of the CLI's settings can be taken to another machine, and what must not be.

use std::fs;

use serde_json::Value;

use super::cli::{Config, add_options};
use super::sessions::home_of;
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};

const LOGIN_SECRETS: [&str; 4] = [
    "/OPENAI_API_KEY",
    "/tokens/access_token",
    "/tokens/id_token",
    "/tokens/refresh_token",
];

/// The `key=toml` entries that the options come to. Later ones win.
pub(crate) fn config_entries(client: &CodexOptions, thread: &ThreadOptions) -> Result<Vec<String>> {
    let mut config = Config::default();
    add_options(client, thread, &mut config)?;
    let entry_of = |argument: String| argument.replacen("--config=", "", 1);
    Ok(config.into_arguments().into_iter().map(entry_of).collect())
}

/// The key and the tokens of the login that the CLI has saved.
pub(crate) fn login_secrets(client: &CodexOptions) -> Result<Vec<String>> {
    let text = fs::read(home_of(client)?.join("auth.json")).unwrap_or_default();
    let login: Value = serde_json::from_slice(&text).unwrap_or_default();
    let secrets = LOGIN_SECRETS
        .iter()
        .filter_map(|pointer| login.pointer(pointer)?.as_str());
    Ok(secrets.map(str::to_owned).collect())
}

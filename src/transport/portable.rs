//! What of the CLI's settings can be taken to another machine.

use super::cli::{Config, add_options};
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};

/// The `key=toml` entries that the options come to. Later ones win.
pub(crate) fn config_entries(client: &CodexOptions, thread: &ThreadOptions) -> Result<Vec<String>> {
    let mut config = Config::default();
    add_options(client, thread, &mut config)?;
    let entry_of = |argument: String| argument.replacen("--config=", "", 1);
    Ok(config.into_arguments().into_iter().map(entry_of).collect())
}

use std::ffi::OsString;
use std::fmt;

use serde_json::Value;

/// Config and environment entries, in the order given. Any value may be a secret.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub(crate) config: Vec<(String, Value)>,
    pub(crate) raw_config: Vec<String>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// The names of the host's variables that are to reach the agent's commands.
    pub(crate) pass_env: Vec<String>,
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let raw_keys = self
            .raw_config
            .iter()
            .filter_map(|entry| Some(entry.split_once('=')?.0));
        let config_keys: Vec<_> = self
            .config
            .iter()
            .map(|(key, _)| key.as_str())
            .chain(raw_keys)
            .collect();
        let env_keys: Vec<_> = self.env.iter().map(|(key, _)| key).collect();
        f.debug_struct("Overrides")
            .field("config_keys", &config_keys)
            .field("env_keys", &env_keys)
            .field("pass_env", &self.pass_env.len())
            .finish()
    }
}

/// Text that `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Hidden<T = String>(pub(crate) T);

impl<T> fmt::Debug for Hidden<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::overrides::{Hidden, Overrides};
#[cfg(feature = "app-server")]
use super::transport::Transport;
use crate::protocol::Usage;

/// Settings for a [`Codex`](crate::Codex) and all its threads. `Debug` shows no key, URL, or config
/// or env value.
#[derive(Clone, Debug)]
#[must_use]
pub struct CodexOptions {
    pub(crate) codex_path: Option<PathBuf>,
    pub(crate) base_url: Option<Hidden>,
    pub(crate) api_key: Option<Hidden>,
    pub(crate) originator: Option<String>,
    pub(crate) clear_env: bool,
    pub(crate) overrides: Overrides,
    pub(crate) cancel_grace: Duration,
    pub(crate) exit_grace: Duration,
    pub(crate) max_line_bytes: usize,
    pub(crate) skip_launcher_output: bool,
    pub(crate) max_running_turns: usize,
    pub(crate) max_waiting_turns: usize,
    pub(crate) token_budget: Option<u64>,
    pub(crate) prior_usage: Usage,
    #[cfg(feature = "app-server")]
    pub(crate) transport: Transport,
    #[cfg(feature = "app-server")]
    pub(crate) threads_per_server: usize,
}

impl Default for CodexOptions {
    fn default() -> Self {
        Self {
            codex_path: None,
            base_url: None,
            api_key: None,
            originator: None,
            clear_env: false,
            overrides: Overrides::default(),
            cancel_grace: Duration::from_secs(5),
            exit_grace: Duration::from_secs(10),
            max_line_bytes: 64 << 20,
            skip_launcher_output: false,
            max_running_turns: 64,
            max_waiting_turns: 100_000,
            token_budget: None,
            prior_usage: Usage::default(),
            #[cfg(feature = "app-server")]
            transport: Transport::Exec,
            #[cfg(feature = "app-server")]
            threads_per_server: 256,
        }
    }
}

impl CodexOptions {
    #[cfg(any(feature = "app-server", feature = "journal"))]
    pub(crate) fn has_app_server(&self) -> bool {
        #[cfg(feature = "app-server")]
        return self.transport != Transport::Exec;
        #[cfg(not(feature = "app-server"))]
        false
    }

    /// The defaults: `codex` from `PATH`, with the user's own login and config.
    pub fn new() -> Self {
        Self::default()
    }

    /// The program to run. A bare name is looked up on `PATH`.
    pub fn codex_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.codex_path = Some(path.into());
        self
    }

    /// The API's address, such as `http://127.0.0.1:8080/v1`. It replaces the address of
    /// whichever provider the CLI's config selects, and that provider's key is sent to it.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(Hidden(url.into()));
        self
    }

    /// The API key. It reaches `exec` as `CODEX_API_KEY` and an app-server on its stdin. It is
    /// not stored, and is blank in the agent's commands.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.api_key = Some(Hidden(key.into()));
        self
    }

    /// How the CLI names its caller to the service. The default is what the child's environment
    /// holds as `CODEX_INTERNAL_ORIGINATOR_OVERRIDE`, or else `codex_sdk_rust`.
    pub fn originator(mut self, originator: impl Into<String>) -> Self {
        self.originator = Some(originator.into());
        self
    }

    /// Sets a variable for the CLI and the agent's commands, on top of the inherited environment.
    /// The commands get it even if it is a secret, unless it is the model's key.
    pub fn env(mut self, key: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.overrides.env.push((key.into(), value.into()));
        self
    }

    /// Lets the agent's commands see the host's variable of that name. Otherwise a variable that
    /// looks like a secret, such as `GITHUB_TOKEN`, is blank for them, and only the CLI has it.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.overrides.pass_env.push(name.into());
        self
    }

    /// Whether the CLI starts from an empty environment instead of the host's. The npm launcher
    /// needs a `PATH`.
    pub fn clear_env(mut self, clear: bool) -> Self {
        self.clear_env = clear;
        self
    }

    /// Overrides an entry of the CLI's `config.toml`. The key is a dotted path, and the value is
    /// sent as TOML.
    ///
    /// An object sets its entries one by one and leaves their siblings alone, unless one of its
    /// keys holds a character that a path cannot, such as a dot: then it is sent whole. TOML has no
    /// `null`, so that is refused.
    ///
    /// A secret stays out of the CLI's argv. It goes by a variable if the CLI has a form for that,
    /// as for an MCP server's `env` and `http_headers`, and is otherwise refused.
    ///
    /// A key with a quoted part is refused, because the CLI would misread it. Put that part in an
    /// object: `config("projects", json!({"/a.b": {"trust_level": "trusted"}}))`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.overrides.config.push((key.into(), value.into()));
        self
    }

    /// Passes `key=toml` to the CLI as it is, after the entries from [`config`](Self::config).
    pub fn config_override(mut self, entry: impl Into<String>) -> Self {
        self.overrides.raw_config.push(entry.into());
        self
    }

    /// How long a CLI that has been asked to stop gets before SIGKILL. The default is 5 s. It does
    /// not apply to a shared server.
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.cancel_grace = grace;
        self
    }

    /// How long the CLI may linger after reporting the turn's end before it is stopped. The default
    /// is 10 s.
    pub fn exit_grace(mut self, grace: Duration) -> Self {
        self.exit_grace = grace;
        self
    }

    /// The longest line of output to accept. The default is 64 MiB; real lines reach about 6 MB.
    pub fn max_line_bytes(mut self, bytes: usize) -> Self {
        self.max_line_bytes = bytes;
        self
    }

    /// Whether lines that are not JSON are skipped until the first event, for a launcher that
    /// prints a banner on stdout. By default, and after the first event, such a line fails the
    /// turn.
    pub fn skip_launcher_output(mut self, skip: bool) -> Self {
        self.skip_launcher_output = skip;
        self
    }

    /// How many turns run at once; the others wait, first come first served. The default is 64.
    ///
    /// A running turn takes up to five file descriptors of the host. If descriptors, processes or
    /// memory run out, fewer turns run at once, and a warning is logged.
    pub fn max_running_turns(mut self, turns: usize) -> Self {
        self.max_running_turns = turns;
        self
    }

    /// How many turns may wait for a slot before new ones are refused as
    /// [`Overloaded`](crate::ErrorKind::Overloaded). The default is 100,000.
    pub fn max_waiting_turns(mut self, turns: usize) -> Self {
        self.max_waiting_turns = turns;
        self
    }

    /// Refuses turns that have not begun, as [`BudgetExceeded`](crate::ErrorKind::BudgetExceeded),
    /// once this many input and output tokens are used.
    ///
    /// With `exec` the budget is soft. Usage arrives only at a turn's end and running turns go on,
    /// so the total can overshoot by the cost of [`max_running_turns`](Self::max_running_turns)
    /// whole turns, of turns that are between retries, and of whatever is
    /// [unmetered](crate::Spend::unmetered).
    ///
    /// With an app-server transport it is hard: running turns are stopped too, each within one
    /// model response, and sub-agents' tokens count.
    pub fn token_budget(mut self, tokens: u64) -> Self {
        self.token_budget = Some(tokens);
        self
    }

    /// What an earlier run has already used. It counts toward the budget and the totals.
    pub fn prior_usage(mut self, usage: Usage) -> Self {
        self.prior_usage = usage;
        self
    }
}

#[cfg(feature = "app-server")]
impl CodexOptions {
    /// How to talk to the CLI. The default is [`Transport::Exec`].
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    /// How many threads may run a turn at once on one server of [`Transport::SharedAppServer`]. The
    /// default is 256. More save memory, and with fewer a server's death fails fewer turns.
    pub fn threads_per_server(mut self, threads: usize) -> Self {
        self.threads_per_server = threads;
        self
    }
}

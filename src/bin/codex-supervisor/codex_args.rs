//! The flags that say which Codex CLI to start, and how. A run and a worker both have them.

use std::num::NonZero;
use std::path::PathBuf;

use codex_supervisor::CodexOptions;

#[derive(clap::Args)]
pub(crate) struct CodexArgs {
    /// The Codex CLI [default: `codex` on PATH]
    #[arg(long, value_name = "PATH")]
    codex: Option<PathBuf>,
    /// Skip lines that are not JSON before the CLI's first event, such as a launcher's banner
    #[arg(long)]
    skip_launcher_output: bool,
    /// The API's address, in place of the provider's own
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Override an entry of the CLI's config.toml; VALUE is TOML
    #[arg(short, long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// Let agents and checks see this variable, though it looks like a secret; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// How many turns one server of --transport shared runs at once; more save memory [default: 256]
    #[arg(long, value_name = "N")]
    threads_per_server: Option<NonZero<usize>>,
}

impl CodexArgs {
    pub(crate) fn options(&self) -> CodexOptions {
        let mut options = CodexOptions::new().skip_launcher_output(self.skip_launcher_output);
        for entry in &self.config {
            options = options.config_override(entry);
        }
        for name in &self.pass_env {
            options = options.pass_env(name);
        }
        if let Some(path) = &self.codex {
            options = options.codex_path(path);
        }
        if let Some(url) = &self.base_url {
            options = options.base_url(url);
        }
        if let Some(threads) = self.threads_per_server {
            options = options.threads_per_server(threads.get());
        }
        options
    }
}

//! The Codex CLI as every transport meets it: the program, its config, environment and exit.

mod command_env;
mod config;
mod config_secrets;
mod env;
pub(super) mod exit;
mod extra_args;
mod home;
mod known_secrets;
mod layers;
mod npm;
mod permissions;
#[cfg(feature = "app-server")]
mod programs;
mod project;
mod provider;
mod redirection;
mod settings;
mod text;
mod variables;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};
use crate::input::absolute;
use crate::options::CodexOptions;
use crate::process::{Executable, Launcher, Watchdog};
use crate::thread_pool::{self, ThreadPool};

pub(super) use env::Environment;
pub(super) use extra_args::ExtraArgs;
pub(super) use home::codex_home;
#[cfg(feature = "tasks")]
pub(super) use home::user_home;
#[cfg(feature = "app-server")]
pub(crate) use permissions::Permissions;
#[cfg(feature = "tasks")]
pub(super) use redirection::Redirection;
#[cfg(feature = "cluster")]
pub(super) use settings::add_options;
pub(super) use settings::{INSTRUCTIONS, Settings};
pub(super) use text::check_text;
#[cfg(feature = "app-server")]
pub(super) use {
    command_env::Policy,
    config::Config,
    env::API_KEY,
    layers::{ConfigFlags, Layers, Origin},
    project::is_checkout,
};

/// A spawn blocks until the child has been executed, so spawns have threads of their own.
const SPAWN_THREADS_PER_CORE: usize = 2;

/// The end of the error for a line that a launcher may have printed.
pub(super) const SKIP_LAUNCHER_OUTPUT: &str = "; if a launcher prints this, let it pass with \
    CodexOptions::skip_launcher_output";

/// The program of one client, and the means to start it.
pub(super) struct Cli {
    pub(super) launcher: Launcher,
    pub(super) max_line_bytes: usize,
    pub(super) skip_launcher_output: bool,
    spawn_pool: ThreadPool,
}

impl Cli {
    pub(super) fn start(options: &CodexOptions) -> Result<(Self, Watchdog)> {
        #[cfg(feature = "app-server")]
        let has_subtrees = options.transport == crate::Transport::SharedAppServer;
        #[cfg(not(feature = "app-server"))]
        let has_subtrees = false;
        let path = find_program(options)?;
        let program = npm::program_behind(&path).unwrap_or(Executable {
            path,
            variables: Vec::new(),
        });
        let (launcher, watchdog) =
            Launcher::start(program, has_subtrees).map_err(Error::cannot_start_helpers)?;
        let spawn_threads = SPAWN_THREADS_PER_CORE * thread_pool::cores_to_use();
        let spawn_pool = ThreadPool::start("codex-spawn", spawn_threads, None)
            .map_err(Error::cannot_start_helpers)?;
        let cli = Self {
            launcher,
            max_line_bytes: options.max_line_bytes,
            skip_launcher_output: options.skip_launcher_output,
            spawn_pool,
        };
        Ok((cli, watchdog))
    }

    /// Does work that blocks, such as a spawn, off the arbiters.
    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, done) = oneshot::channel();
        self.spawn_pool.run(move || {
            let _ = sender.send(work());
        });
        let panicked = |_| {
            Error::new(
                ErrorKind::Internal,
                "the thread that started codex panicked",
            )
        };
        done.await.map_err(panicked)?
    }

    pub(super) fn cannot_write(&self, cause: &io::Error) -> Error {
        let action = format!(
            "cannot write the turn's files in {:?}",
            self.launcher.temp_dir()
        );
        Error::from_io(ErrorKind::SchemaFile, &action, cause)
    }

    pub(super) fn cannot_watch(cause: io::Error) -> Error {
        Error::from_io(ErrorKind::Spawn, "cannot watch the pipes of codex", &cause)
    }

    pub(super) fn cannot_start(&self, cause: &io::Error) -> Error {
        let action = format!("cannot start {:?}", self.launcher.program());
        Error::from_io(ErrorKind::Spawn, &action, cause)
    }
}

/// The path is absolute, because a bare name makes std fork, which takes 100 ms in a host with a
/// large heap.
fn find_program(options: &CodexOptions) -> Result<PathBuf> {
    let name = options.codex_path.as_deref().unwrap_or(Path::new("codex"));
    let search = |path: &OsStr| which::which_in(name, Some(path), ".").ok();

    if let Some((_, own_path)) = options.overrides.env.iter().rfind(|(key, _)| key == "PATH")
        && let Some(program) = search(own_path)
    {
        return absolute(&program);
    }
    if let Some(program) = search(&std::env::var_os("PATH").unwrap_or_default()) {
        return absolute(&program);
    }

    let message = match &options.codex_path {
        Some(path) => format!("cannot run {path:?}: there is no such executable file"),
        None => "cannot find `codex` on PATH: install it with `npm install -g @openai/codex`, \
                 or set CodexOptions::codex_path"
            .to_owned(),
    };
    Err(Error::new(ErrorKind::Spawn, message))
}

//! One `codex exec --experimental-json` process for each attempt. The prompt goes to its stdin, and
//! it prints one JSON event a line.

mod args;
mod config;
mod env;
mod exit;
mod output;
mod provider;
mod stream;
mod usage;
mod wire;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::attempt::{AttemptRequest, CleanupGuard, ThreadTarget};
use crate::error::{Error, ErrorKind, Result};
use crate::input::{Input, absolute};
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::process::{ChildPipes, Launcher, PreparedTree, ProcessTree, Watchdog};
use crate::thread_pool::{self, ThreadPool};
use args::Files;
use output::Connection;
use stream::EventStream;
use usage::{Measurement, UsageReport};
use wire::Decoder;

pub(crate) use args::Invocation;
pub(crate) use output::Output;
pub(crate) use usage::UsageMeter;

/// A spawn blocks until the child has been executed, so spawns have threads of their own.
const SPAWN_THREADS_PER_CORE: usize = 2;

pub(crate) struct Exec {
    max_line_bytes: usize,
    skip_launcher_output: bool,
    launcher: Launcher,
    spawn_pool: ThreadPool,
}

impl Exec {
    pub(super) fn start(options: &CodexOptions) -> Result<(Self, Watchdog)> {
        // Options that no turn could start with are refused now, not at each turn.
        Invocation::new(options, &ThreadOptions::new(), &TurnOptions::new())?;
        let program = find_program(options)?;

        let (launcher, watchdog) = Launcher::start(program).map_err(Error::cannot_start_helpers)?;
        let spawn_threads = SPAWN_THREADS_PER_CORE * thread_pool::cores_to_use();
        let spawn_pool = ThreadPool::start("codex-spawn", spawn_threads, None)
            .map_err(Error::cannot_start_helpers)?;
        let exec = Self {
            max_line_bytes: options.max_line_bytes,
            skip_launcher_output: options.skip_launcher_output,
            launcher,
            spawn_pool,
        };
        Ok((exec, watchdog))
    }

    pub(super) async fn start_attempt(
        self: &Arc<Self>,
        invocation: Arc<Invocation>,
        request: AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> Result<(Box<Output>, ProcessTree)> {
        let measurement = Measurement::begin(&request, invocation.prior_usage);
        let input = request.input.clone();
        let resuming = match &request.target {
            ThreadTarget::Resume(id) => Some(id.clone()),
            ThreadTarget::New | ThreadTarget::Fork(_) => None,
        };

        let spawned = self
            .spawn_on_pool(invocation.clone(), request, cleanup_guard)
            .await;
        let connected =
            spawned.and_then(|(tree, pipes)| Ok((Connection::open(&tree, pipes, input)?, tree)));
        let (connection, tree) = match connected {
            Ok(connected) => connected,
            Err(error) => {
                measurement.finish(UsageReport::NothingSpent);
                return Err(error);
            }
        };
        let decoder =
            Decoder::new(self.max_line_bytes).skip_launcher_output(self.skip_launcher_output);
        let stream = EventStream::new(invocation, resuming, measurement, decoder);
        Ok((Box::new(Output::new(connection, stream)), tree))
    }

    async fn spawn_on_pool(
        self: &Arc<Self>,
        invocation: Arc<Invocation>,
        request: AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> Result<(ProcessTree, ChildPipes)> {
        let (sender, spawned) = oneshot::channel();
        let exec = self.clone();
        self.spawn_pool.run(move || {
            let _ = sender.send(exec.spawn(&invocation, request, cleanup_guard));
        });
        let panicked = |_| {
            Error::new(
                ErrorKind::Internal,
                "the thread that started codex panicked",
            )
        };
        spawned.await.map_err(panicked)?
    }

    fn spawn(
        &self,
        invocation: &Invocation,
        request: AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> Result<(ProcessTree, ChildPipes)> {
        // An image may have changed while the turn waited, and the CLI would drop it without a
        // word.
        request.input.check_images()?;

        let cannot_write = |cause| {
            let action = format!(
                "cannot write the turn's files in {:?}",
                self.launcher.temp_dir()
            );
            Error::from_io(ErrorKind::SchemaFile, &action, &cause)
        };
        let mut tree = self
            .launcher
            .prepare(request.keep_background_processes)
            .map_err(cannot_write)?;
        let files = write_files(&mut tree, invocation, &request.input).map_err(cannot_write)?;

        let mut command = tree.command();
        invocation.apply(&mut command, &request.target, &files);
        tree.spawn(command, request.is_alone, cleanup_guard)
            .map_err(|cause| {
                let action = format!("cannot start {:?}", self.launcher.program());
                Error::from_io(ErrorKind::Spawn, &action, &cause)
            })
    }
}

/// Writes the schema, and links to the images whose own paths the CLI cannot take.
fn write_files(
    tree: &mut PreparedTree<'_>,
    invocation: &Invocation,
    input: &Input,
) -> io::Result<Files> {
    let mut files = Files::default();
    if let Some(schema) = &invocation.output_schema {
        files.schema = Some(
            tree.temp_folder()?
                .write("schema.json", &schema.to_string())?,
        );
    }
    for (index, image) in input.images().iter().enumerate() {
        if is_usable_image_path(image) {
            files.images.push(image.clone());
            continue;
        }
        let link = tree.temp_folder()?.link(&format!("image-{index}"), image)?;
        if !is_usable_image_path(&link) {
            return Err(io::Error::other(
                "its own path holds a comma or is not UTF-8",
            ));
        }
        files.images.push(link);
    }
    Ok(files)
}

/// The CLI splits an image's path at commas, and refuses one that is not UTF-8.
fn is_usable_image_path(path: &Path) -> bool {
    path.to_str().is_some_and(|path| !path.contains(','))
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

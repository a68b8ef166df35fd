//! One `codex exec --experimental-json` process for each attempt. The prompt goes to its stdin, and
//! it prints one JSON event a line.

mod args;
mod output;
mod stream;
mod unreported;
mod usage;
mod wire;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::runtime::Handle;

use super::attempt::{AttemptRequest, CleanupGuard, ThreadTarget};
use super::cli::Cli;
use crate::error::Result;
use crate::input::Input;
use crate::process::{ChildPipes, PreparedTree, ProcessTree};
use args::Files;
use output::Connection;
use stream::EventStream;
use unreported::Unreported;
use usage::{Measurement, UsageReport};
use wire::Decoder;

pub(crate) use args::Invocation;
pub(crate) use output::Output;

pub(super) async fn start_attempt(
    cli: &Arc<Cli>,
    invocation: Arc<Invocation>,
    request: AttemptRequest,
    cleanup_guard: CleanupGuard,
) -> Result<(Box<Output>, ProcessTree)> {
    let measurement = Measurement::begin(&request, invocation.prior_usage);
    let unreported = Unreported::since(SystemTime::now());
    let resuming = match &request.target {
        ThreadTarget::Resume(id) => Some(id.clone()),
        ThreadTarget::New | ThreadTarget::Fork(_) => None,
    };

    let work = {
        let cli = cli.clone();
        let invocation = invocation.clone();
        let runtime = Handle::current();
        move || {
            let input = request.input.clone();
            let (tree, pipes) = spawn(&cli, &invocation, request, cleanup_guard)?;
            // If the prompt waited for the arbiter, the child would first go to sleep for it, which slows short turns.
            Ok((Connection::open(&runtime, &tree, pipes, input)?, tree))
        }
    };
    let (connection, tree) = match cli.run_blocking(work).await {
        Ok(connected) => connected,
        Err(error) => {
            measurement.finish(UsageReport::NothingSpent);
            return Err(error);
        }
    };
    let decoder = Decoder::new(cli.max_line_bytes).skip_launcher_output(cli.skip_launcher_output);
    let stream = EventStream::new(invocation, resuming, measurement, unreported, decoder);
    Ok((Box::new(Output::new(cli.clone(), connection, stream)), tree))
}

fn spawn(
    cli: &Cli,
    invocation: &Invocation,
    request: AttemptRequest,
    cleanup_guard: CleanupGuard,
) -> Result<(ProcessTree, ChildPipes)> {
    // An image may have changed while the turn waited, and the CLI would drop it without a word.
    request.input.check_images()?;
    invocation.check_instructions(&request.target)?;

    let cannot_write = |cause| cli.cannot_write(&cause);
    let mut tree = cli
        .launcher
        .prepare(request.keep_background_processes)
        .map_err(cannot_write)?;
    let files = write_files(&mut tree, invocation, &request.input).map_err(cannot_write)?;

    let mut command = tree.command();
    invocation.apply(&mut command, &request.target, &files);
    tree.spawn(command, request.is_alone, cleanup_guard)
        .map_err(|cause| cli.cannot_start(&cause))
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

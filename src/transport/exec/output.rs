//! Sends the prompt to the CLI, and reads its stdout and stderr until it exits.
//!
//! The end is the exit, not the end of the pipes: a grandchild may hold those open for ever.

use std::future::pending;
use std::io::{self, PipeWriter};
use std::process::ExitStatus;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::stream::EventStream;
use crate::error::Result;
use crate::input::Input;
use crate::process::{
    ChildPipes, ExitWatch, InputPipe, OutputPipe, ProcessTree, write_without_waiting,
};
use crate::transport::attempt::Batch;
use crate::transport::cli::Cli;

/// The pipes to a running CLI, and the watch on its exit.
pub(super) struct Connection {
    prompt: PromptWriter,
    stdout: OutputPipe,
    stderr: OutputPipe,
    exit: ExitWatch,
}

impl Connection {
    /// `runtime` is that of the thread that will read.
    pub(super) fn open(
        runtime: &Handle,
        tree: &ProcessTree,
        pipes: ChildPipes,
        input: Arc<Input>,
    ) -> Result<Self> {
        let _context = runtime.enter();
        Ok(Self {
            stdout: OutputPipe::new(pipes.stdout).map_err(Cli::cannot_watch)?,
            stderr: OutputPipe::new(pipes.stderr).map_err(Cli::cannot_watch)?,
            // This comes after the others, so that if they fail the CLI has no prompt to act on.
            prompt: PromptWriter::start(pipes.stdin, input).map_err(Cli::cannot_watch)?,
            exit: tree.watch_exit(),
        })
    }
}

pub(crate) struct Output {
    cli: Arc<Cli>,
    child: Connection,
    stream: EventStream,
}

impl Output {
    pub(super) fn new(cli: Arc<Cli>, child: Connection, stream: EventStream) -> Self {
        Self { cli, child, stream }
    }

    /// The prompt is written beside the reads, because the CLI may write a lot before it reads.
    ///
    /// Each read is decoded here, on one core. To keep more cores busy, a turn would have to read
    /// megabytes ahead of its subscribers.
    pub(in crate::transport) async fn read(&mut self) -> Batch {
        let mut batch = Batch::default();
        while !batch.has_events_or_warnings() && batch.fault.is_none() {
            tokio::select! {
                status = self.child.exit.wait() => {
                    // The box keeps a running turn small.
                    return Box::pin(self.read_to_the_end(status)).await;
                }
                () = self.child.stdout.readable() => {
                    self.child.stdout.read(|chunk| self.stream.push_stdout(chunk, &mut batch));
                }
                () = self.child.stderr.readable() => {
                    self.child.stderr.read(|chunk| self.stream.push_stderr(chunk, &mut batch));
                }
                () = self.child.prompt.write_more() => {}
            }
        }
        batch
    }

    async fn read_to_the_end(&mut self, status: io::Result<ExitStatus>) -> Batch {
        let mut batch = Batch::default();
        self.child
            .stdout
            .drain(|chunk| self.stream.push_stdout(chunk, &mut batch));
        self.child
            .stderr
            .drain(|chunk| self.stream.push_stderr(chunk, &mut batch));
        self.stream.push_last_line(&status, &mut batch);
        let saved = match self.stream.rollout_reading() {
            Some(read) => self.cli.run_blocking(|| Ok(read())).await.ok().flatten(),
            None => None,
        };
        self.stream.finish(status, saved.as_ref(), &mut batch);
        batch
    }
}

/// A failed write is no error here. It means that the CLI is exiting, and its exit will say why.
struct PromptWriter {
    /// It is closed, and `None`, once there is no more to write.
    stdin: Option<InputPipe>,
    input: Arc<Input>,
    written: usize,
}

impl PromptWriter {
    fn start(stdin: PipeWriter, input: Arc<Input>) -> io::Result<Self> {
        // Nearly every prompt fits in the pipe, and then there is no need to watch it.
        let prompt = input.prompt().as_bytes();
        let written = write_without_waiting(&stdin, prompt).unwrap_or(0);
        let stdin = if written < prompt.len() {
            Some(InputPipe::new(stdin)?)
        } else {
            None
        };
        Ok(Self {
            stdin,
            input,
            written,
        })
    }

    /// Never returns once the prompt is written. Cancel safe.
    async fn write_more(&mut self) {
        let Some(stdin) = &mut self.stdin else {
            return pending().await;
        };
        let rest = &self.input.prompt().as_bytes()[self.written..];
        match stdin.write(rest).await {
            Ok(length) if length < rest.len() => self.written += length,
            Ok(_) | Err(_) => self.stdin = None,
        }
    }
}

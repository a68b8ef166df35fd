//! Feeds a child its input, and gathers its output until it exits.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::process::ExitStatus;

use super::launcher::ChildPipes;
use super::pipe::{InputPipe, OutputPipe};
use super::tree::ProcessTree;

pub(crate) struct Captured {
    /// `None` if the wait was given up.
    pub(crate) status: Option<ExitStatus>,
    #[cfg_attr(
        not(feature = "tasks"),
        expect(dead_code, reason = "only tasks read it")
    )]
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

impl Captured {
    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.status?.code()
    }
}

/// Keeps the last `max_bytes` of each output. A descendant that holds a pipe open delays nothing.
/// `watch_stdout` sees all of that output, chunk by chunk.
pub(crate) async fn capture(
    tree: &ProcessTree,
    pipes: ChildPipes,
    mut input: &[u8],
    max_bytes: usize,
    mut watch_stdout: impl FnMut(&[u8]),
    give_up: impl Future<Output = ()>,
) -> io::Result<Captured> {
    let mut stdin = InputPipe::new(pipes.stdin)?;
    let mut stdout = Tail::new(OutputPipe::new(pipes.stdout)?, max_bytes);
    let mut stderr = Tail::new(OutputPipe::new(pipes.stderr)?, max_bytes);
    let exit = tree.watch_exit();
    let mut give_up = pin!(give_up);
    let mut write = pin!(async move {
        while !input.is_empty()
            && let Ok(written) = stdin.write(input).await
        {
            input = &input[written..];
        }
        drop(stdin);
        std::future::pending().await
    });

    let status = loop {
        tokio::select! {
            // An exit comes first, so that the time in which the host was suspended fails nothing.
            biased;
            status = exit.wait() => break Some(status?),
            () = &mut give_up => break None,
            () = &mut write => {}
            () = stderr.pipe.readable() => stderr.read(|_| {}),
            () = stdout.pipe.readable() => stdout.read(&mut watch_stdout),
        }
    };
    Ok(Captured {
        status,
        stdout: stdout.finish(watch_stdout),
        stderr: stderr.finish(|_| {}),
    })
}

struct Tail {
    pipe: OutputPipe,
    bytes: VecDeque<u8>,
    max_bytes: usize,
}

impl Tail {
    fn new(pipe: OutputPipe, max_bytes: usize) -> Self {
        Self {
            pipe,
            bytes: VecDeque::new(),
            max_bytes,
        }
    }

    fn read(&mut self, mut watch: impl FnMut(&[u8])) {
        self.pipe.read(|chunk| {
            watch(chunk);
            append(&mut self.bytes, chunk, self.max_bytes);
        });
    }

    fn finish(mut self, mut watch: impl FnMut(&[u8])) -> Vec<u8> {
        self.pipe.drain(|chunk| {
            watch(chunk);
            append(&mut self.bytes, chunk, self.max_bytes);
        });
        self.bytes.into()
    }
}

fn append(bytes: &mut VecDeque<u8>, chunk: &[u8], max_bytes: usize) {
    bytes.extend(&chunk[chunk.len().saturating_sub(max_bytes)..]);
    bytes.drain(..bytes.len().saturating_sub(max_bytes));
}

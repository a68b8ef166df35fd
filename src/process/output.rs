//! Reads a child's stdout and stderr until it exits.
//!
//! The end is the exit, not the end of the pipes: a grandchild may hold those open for ever.

use std::io::{self, PipeReader};
use std::process::ExitStatus;

use rustix::process::Pid;

use super::exit::ExitWatch;
use super::pipe::Pipe;
use super::tail::Tail;
use crate::protocol::{BadLine, Decoder, Event};
use crate::secrets::Secrets;

/// What one read produced.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) events: Vec<Event>,
    /// The length of their lines.
    pub(crate) bytes: usize,
    /// What followed them, already redacted. The rest of stdout is discarded.
    pub(crate) bad_line: Option<BadLine>,
}

pub(crate) struct Exit {
    pub(crate) status: io::Result<ExitStatus>,
    pub(crate) stderr: String,
}

pub(crate) enum Read {
    More(Batch),
    Last(Batch, Exit),
}

pub(crate) struct Output {
    stdout: Pipe,
    stderr: Pipe,
    exit: ExitWatch,
    /// `None` after a bad line.
    decoder: Option<Decoder>,
    tail: Tail,
    secrets: Secrets,
}

impl Output {
    pub(super) fn new(
        pid: Pid,
        (stdout, stderr): (PipeReader, PipeReader),
        max_line_bytes: usize,
        secrets: Secrets,
    ) -> io::Result<Self> {
        Ok(Self {
            stdout: Pipe::new(stdout.into())?,
            stderr: Pipe::new(stderr.into())?,
            exit: ExitWatch::new(pid),
            decoder: Some(Decoder::new(max_line_bytes)),
            tail: Tail::default(),
            secrets,
        })
    }

    /// Waits for events or the exit. It never waits to fill a batch.
    pub(crate) async fn read(&mut self) -> Read {
        let mut batch = Batch::default();
        while batch.events.is_empty() && batch.bad_line.is_none() {
            tokio::select! {
                status = self.exit.wait() => return self.finish(status),
                () = self.stdout.readable() => self.stdout.read(|chunk| feed(&mut self.decoder, chunk, &mut batch)),
                () = self.stderr.readable() => self.stderr.read(|chunk| self.tail.push(chunk)),
            }
        }
        Read::More(self.redact(batch))
    }

    fn finish(&mut self, status: io::Result<ExitStatus>) -> Read {
        let mut batch = Batch::default();
        self.stdout
            .drain(|chunk| feed(&mut self.decoder, chunk, &mut batch));
        self.stderr.drain(|chunk| self.tail.push(chunk));
        if let Some(mut decoder) = self.decoder.take() {
            batch.bytes += decoder.buffered();
            // If the child died in the middle of a line, its death is the news.
            let exited_cleanly = status.as_ref().is_ok_and(ExitStatus::success);
            batch.bad_line = decoder
                .finish(&mut batch.events)
                .err()
                .filter(|_| exited_cleanly);
        }
        Read::Last(
            self.redact(batch),
            Exit {
                status,
                stderr: self.tail.text(&self.secrets),
            },
        )
    }

    fn redact(&self, mut batch: Batch) -> Batch {
        batch
            .events
            .iter_mut()
            .for_each(|event| self.secrets.redact_notice(event));
        if let Some(line) = &mut batch.bad_line {
            line.head = self.secrets.excerpt(&line.head);
            line.cause = self.secrets.excerpt(&line.cause);
        }
        batch
    }
}

fn feed(decoder: &mut Option<Decoder>, chunk: &[u8], batch: &mut Batch) {
    let Some(live) = decoder else { return };
    let available = live.buffered() + chunk.len();
    batch.bad_line = live.feed(chunk, &mut batch.events).err();
    batch.bytes += available.saturating_sub(live.buffered());
    if batch.bad_line.is_some() {
        *decoder = None;
    }
}

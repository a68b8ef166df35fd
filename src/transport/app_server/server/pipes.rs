//! Writes to a server's stdin, and reads its stdout and stderr until it exits.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::process::ExitStatus;

use tokio::sync::mpsc;

use super::Server;
use crate::error::Result;
use crate::process::{ChildPipes, ExitWatch, InputPipe, OutputPipe, ProcessTree};
use crate::transport::app_server::wire::Envelope;
use crate::transport::cli::Cli;
use crate::transport::cli::SKIP_LAUNCHER_OUTPUT;
use crate::transport::cli::exit::StderrTail;
use crate::transport::findings::LogScanner;

/// A lower `max_line_bytes` is applied by each turn, so that one long line fails only its own.
const MIN_LINE_LIMIT: usize = 64 << 20;

pub(super) struct Pipes {
    stdin: InputPipe,
    stdout: OutputPipe,
    stderr: OutputPipe,
    exit: ExitWatch,
}

pub(super) struct Exit {
    pub(super) status: io::Result<ExitStatus>,
    pub(super) stderr: String,
}

impl Pipes {
    /// Must be called on the thread that will read.
    pub(super) fn open(tree: &ProcessTree, pipes: ChildPipes) -> Result<Self> {
        Ok(Self {
            stdin: InputPipe::new(pipes.stdin).map_err(Cli::cannot_watch)?,
            stdout: OutputPipe::new(pipes.stdout).map_err(Cli::cannot_watch)?,
            stderr: OutputPipe::new(pipes.stderr).map_err(Cli::cannot_watch)?,
            exit: tree.watch_exit(),
        })
    }

    pub(super) async fn serve(
        self,
        server: &Server,
        outgoing: mpsc::UnboundedReceiver<String>,
    ) -> Exit {
        let reader = Reader::new(server);
        tokio::select! {
            exit = reader.read_until_exit(self.stdout, self.stderr, self.exit) => exit,
            never = write_lines(self.stdin, outgoing) => match never {},
        }
    }
}

/// A failed write is no error here. It means that the server is exiting, and its exit will say why.
async fn write_lines(
    mut stdin: InputPipe,
    mut outgoing: mpsc::UnboundedReceiver<String>,
) -> Infallible {
    while let Some(line) = outgoing.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            break;
        }
    }
    drop((stdin, outgoing));
    pending().await
}

struct Reader<'a> {
    server: &'a Server,
    unfinished_line: Vec<u8>,
    may_be_launchers: bool,
    /// The rest of stdout is discarded.
    had_bad_line: bool,
    stderr: StderrTail,
    log_scanner: LogScanner,
}

impl<'a> Reader<'a> {
    fn new(server: &'a Server) -> Self {
        Self {
            server,
            unfinished_line: Vec::new(),
            may_be_launchers: true,
            had_bad_line: false,
            stderr: StderrTail::default(),
            log_scanner: LogScanner::default(),
        }
    }

    async fn read_until_exit(
        mut self,
        mut stdout: OutputPipe,
        mut stderr: OutputPipe,
        exit: ExitWatch,
    ) -> Exit {
        let status = loop {
            let may_read_stdout = async {
                self.server.wait_for_room().await;
                stdout.readable().await;
            };
            tokio::select! {
                status = exit.wait() => break status,
                () = stderr.readable() => stderr.read(|chunk| self.push_stderr(chunk)),
                () = may_read_stdout => {
                    // A refusal has to be known before the end of the turn that it was logged in.
                    stderr.read(|chunk| self.push_stderr(chunk));
                    stdout.read(|chunk| self.push_stdout(chunk));
                }
            }
        };
        stderr.drain(|chunk| self.push_stderr(chunk));
        stdout.drain(|chunk| self.push_stdout(chunk));
        Exit {
            status,
            stderr: self.stderr.text(&self.server.settings.secrets),
        }
    }

    fn push_stderr(&mut self, chunk: &[u8]) {
        self.stderr.push(chunk);
        for warning in self.log_scanner.refusals_in(chunk) {
            self.server.router().report_refusal(&warning);
        }
    }

    fn push_stdout(&mut self, chunk: &[u8]) {
        self.server.note_output();
        let max_line_bytes = self.server.cli.max_line_bytes.max(MIN_LINE_LIMIT);
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.had_bad_line {
                return;
            }
            self.unfinished_line.extend_from_slice(piece);
            if self.unfinished_line.len() > max_line_bytes {
                self.fail(format!("a line of more than {max_line_bytes} bytes"));
            } else if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished_line);
                self.take_line(String::from_utf8_lossy(&line).trim());
            }
        }
    }

    fn take_line(&mut self, line: &str) {
        let is_banner = self.may_be_launchers && !line.starts_with('{');
        if line.is_empty() || (is_banner && self.server.cli.skip_launcher_output) {
            return;
        }
        self.may_be_launchers = false;
        match serde_json::from_str::<Envelope<'_>>(line) {
            Ok(envelope) => self.server.receive(envelope),
            Err(_) => {
                let head = self.server.settings.secrets.excerpt(line);
                let advice = if is_banner { SKIP_LAUNCHER_OUTPUT } else { "" };
                self.fail(format!("a line that is not a message: {head:?}{advice}"));
            }
        }
    }

    fn fail(&mut self, what: String) {
        self.had_bad_line = true;
        self.unfinished_line = Vec::new();
        self.server.reject_output(&what);
    }
}

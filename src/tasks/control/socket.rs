//! The two ends of a run's socket. A connection carries one command and one answer, each as JSON.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use super::{Command, Effect};
use crate::Codex;

/// The socket has a folder of its own, which nobody but the owner can enter, whatever the umask
/// and the mode of the state folder are.
const FOLDER: &str = "journal.control";
const SOCKET: &str = "socket";
/// A list can grow when it is written as JSON.
const MAX_COMMAND_BYTES: u64 = 512 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The error is why the command was refused.
type Answer = Result<Effect, String>;

/// Calls `open` with the socket's address. An address holds only about 100 bytes, so on Linux it
/// goes by way of a descriptor of the folder.
fn with_address<T>(folder: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let descriptor = File::open(folder)?;
    if cfg!(target_os = "linux") {
        open(format!("/proc/self/fd/{}/{SOCKET}", descriptor.as_raw_fd()).into())
    } else {
        open(folder.join(SOCKET))
    }
}

/// Dropping it closes and removes the socket.
pub(crate) struct Listener {
    commands: mpsc::Receiver<(Command, Caller)>,
    folder: PathBuf,
}

impl Listener {
    /// Only the journal's writer may call this, as it removes the socket of a killed run.
    pub(crate) fn bind(state: &Path, codex: &Codex) -> io::Result<Self> {
        let folder = std::path::absolute(state.join(FOLDER))?;
        remove(&folder);
        DirBuilder::new().mode(0o700).create(&folder)?;
        let (sender, commands) = mpsc::channel(1);
        let listener = Self { commands, folder };
        let socket = with_address(&listener.folder, UnixListener::bind)?;
        socket.set_nonblocking(true)?;
        codex.client.runtime.next_arbiter().spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                _ = accept(socket, &sender) => {}
            }
        });
        Ok(listener)
    }

    pub(crate) fn poll_command(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<(Command, Caller)>> {
        self.commands.poll_recv(context)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

fn remove(folder: &Path) {
    let _ = fs::remove_file(folder.join(SOCKET));
    let _ = fs::remove_dir(folder);
}

async fn accept(
    socket: UnixListener,
    commands: &mpsc::Sender<(Command, Caller)>,
) -> io::Result<()> {
    let socket = tokio::net::UnixListener::from_std(socket)?;
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(actix::spawn(receive(stream, commands.clone()))),
            // Descriptors may be short for a while.
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn receive(
    mut stream: tokio::net::UnixStream,
    commands: mpsc::Sender<(Command, Caller)>,
) -> io::Result<()> {
    let mut json = Vec::new();
    (&mut stream)
        .take(MAX_COMMAND_BYTES)
        .read_to_end(&mut json)
        .await?;
    let caller = Caller(stream.into_std()?);
    match serde_json::from_slice(&json) {
        Ok(command) => drop(commands.send((command, caller)).await),
        Err(_) => caller.answer(Err(
            "the run cannot read this command: is it of another release?".into(),
        )),
    }
    Ok(())
}

/// Whoever waits for the answer to a command. Dropping it tells them that the run has ended.
pub(crate) struct Caller(UnixStream);

impl Caller {
    /// It does not block. A caller that has gone needs no answer.
    pub(crate) fn answer(mut self, answer: Answer) {
        let answer = answer.map_err(|refusal| crate::secrets::shorten(&refusal, 10_000));
        let _ = self
            .0
            .write_all(serde_json::json!(answer).to_string().as_bytes());
    }
}

pub(super) struct Connection(UnixStream);

impl Connection {
    /// `None` if nobody listens.
    pub(super) fn open(state: &Path) -> io::Result<Option<Self>> {
        match with_address(&state.join(FOLDER), UnixStream::connect) {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(cause) => Err(cause),
        }
    }

    /// `None` if the run has ended without an answer.
    pub(super) fn ask(mut self, command: &Command) -> Result<Option<Answer>> {
        match self.exchange(&serde_json::to_vec(command)?) {
            Ok(json) if json.is_empty() => Ok(None),
            Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => bail!(
                "the run has not answered within {ANSWER_LIMIT:?}: if it is suspended, or nobody reads \
                 its output, it may still carry out the command later"
            ),
            Err(_) => Ok(None),
        }
    }

    fn exchange(&mut self, json: &[u8]) -> io::Result<Vec<u8>> {
        self.0.set_write_timeout(Some(ANSWER_LIMIT))?;
        self.0.set_read_timeout(Some(ANSWER_LIMIT))?;
        self.0.write_all(json)?;
        self.0.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        self.0.read_to_end(&mut answer)?;
        Ok(answer)
    }
}

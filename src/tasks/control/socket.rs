//! The two ends of a run's socket for commands. A connection carries one command and one answer, each
//! as JSON.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use super::address::{COMMAND_SOCKET, EVENT_SOCKET, SocketFolder, accept_all, connect_to};
use super::command::{Command, Effect};
use super::feed::send_events;
use crate::tasks::host::Client;
use crate::tasks::store::Store;

/// A list can grow when it is written as JSON.
const MAX_COMMAND_BYTES: u64 = 512 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(120);

/// The error is why the command was refused.
type Answer = Result<Effect, String>;

/// Takes a run's commands, and sends its events to those who ask. Dropping it closes and removes the
/// sockets.
pub(crate) struct Listener {
    commands: mpsc::Receiver<(Command, Caller)>,
    _folder: SocketFolder,
}

impl Listener {
    /// Only the journal's writer may call this.
    pub(crate) fn bind(state: &Path, store: &Store) -> io::Result<Self> {
        let folder = SocketFolder::create(state)?;
        let event_socket = folder.bind(EVENT_SOCKET)?;
        let command_socket = folder.bind(COMMAND_SOCKET)?;
        let (sender, commands) = mpsc::channel(1);
        let events = store.events.clone();
        Client(&store.codex).spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                _ = accept_all(command_socket, |stream| receive(stream, sender.clone())) => {}
                _ = accept_all(event_socket, |stream| send_events(stream, events.clone())) => {}
            }
        });
        Ok(Self {
            commands,
            _folder: folder,
        })
    }

    /// It is cancel safe.
    pub(crate) async fn next_command(&mut self) -> Option<(Command, Caller)> {
        self.commands.recv().await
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
        Ok(connect_to(state, COMMAND_SOCKET)?.map(Self))
    }

    /// `None` if the run has ended without an answer.
    pub(super) fn ask(mut self, command: &Command) -> Result<Option<Answer>> {
        match self.exchange(&serde_json::to_vec(command)?) {
            Ok(json) if json.is_empty() => Ok(None),
            Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => bail!(
                "the run has not answered within {ANSWER_LIMIT:?}: if it is suspended, it \
                 may still carry out the command later"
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

//! Where a run's sockets are, and how both ends get at them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The sockets have a folder of their own, which nobody but the owner can enter, whatever the umask
/// and the mode of the state folder are.
const FOLDER: &str = "journal.control";
pub(super) const COMMAND_SOCKET: &str = "socket";
pub(super) const EVENT_SOCKET: &str = "events";
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it removes the sockets.
pub(super) struct SocketFolder(PathBuf);

impl SocketFolder {
    /// Only the journal's writer may call this, as it removes the sockets of a killed run.
    pub(super) fn create(state: &Path) -> io::Result<Self> {
        let folder = Self(std::path::absolute(state.join(FOLDER))?);
        folder.remove();
        DirBuilder::new().mode(0o700).create(&folder.0)?;
        Ok(folder)
    }

    pub(super) fn bind(&self, socket: &str) -> io::Result<UnixListener> {
        let listener = with_address(&self.0, socket, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    fn remove(&self) {
        let _ = fs::remove_file(self.0.join(COMMAND_SOCKET));
        let _ = fs::remove_file(self.0.join(EVENT_SOCKET));
        let _ = fs::remove_dir(&self.0);
    }
}

impl Drop for SocketFolder {
    fn drop(&mut self) {
        self.remove();
    }
}

/// `None` if nobody listens.
pub(super) fn connect_to(state: &Path, socket: &str) -> io::Result<Option<UnixStream>> {
    use ErrorKind::{ConnectionRefused, NotADirectory, NotFound};

    match with_address(&state.join(FOLDER), socket, UnixStream::connect) {
        Ok(stream) => Ok(Some(stream)),
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | ConnectionRefused) => {
            Ok(None)
        }
        Err(cause) => Err(cause),
    }
}

/// Serves each connection in a task of its own, for ever. It has to run on one of the client's threads.
pub(super) async fn accept_all<F: Future + 'static>(
    socket: UnixListener,
    serve: impl Fn(tokio::net::UnixStream) -> F,
) -> io::Result<()> {
    let socket = tokio::net::UnixListener::from_std(socket)?;
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(actix::spawn(serve(stream))),
            // Descriptors may be short for a while.
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Calls `open` with the socket's address. An address holds only about 100 bytes, so on Linux it
/// goes by way of a descriptor of the folder.
fn with_address<T>(
    folder: &Path,
    socket: &str,
    open: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let descriptor = File::open(folder)?;
    if cfg!(target_os = "linux") {
        open(format!("/proc/self/fd/{}/{socket}", descriptor.as_raw_fd()).into())
    } else {
        open(folder.join(socket))
    }
}

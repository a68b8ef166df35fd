//! Serves the page of a state folder on loopback, and carries out what is asked there.

mod access;
mod actions;
mod index;
mod routes;
mod watcher;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use crate::ErrorKind;
use crate::tasks::error::{Error, Result};
use crate::tasks::store::StateReader;
use access::random_token;
use routes::{Site, router};
use watcher::Watcher;

/// The [page](StateReader::write_report) on a run, kept up to date, with the commands of a
/// [`Controller`](crate::tasks::Controller). It works during a run and between runs.
///
/// It listens on loopback only. Whoever has its [link](Self::link) can read the run and give its agents prompts.
pub struct PageServer {
    state: StateReader,
    listener: TcpListener,
    address: SocketAddr,
    token: String,
}

impl PageServer {
    /// Listens on that port, or on any free one for 0. It answers once it is [run](Self::run).
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the port cannot be had.
    pub fn bind(state: StateReader, port: u16) -> Result<Self> {
        let cannot_listen =
            |cause| Error::Refused(format!("cannot listen on port {port}: {cause}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(cannot_listen)?;
        listener.set_nonblocking(true).map_err(cannot_listen)?;
        Ok(Self {
            address: listener.local_addr().map_err(cannot_listen)?,
            token: random_token()?,
            state,
            listener,
        })
    }

    /// The page's address. It has a random token, so keep it as you would a password.
    pub fn link(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    /// Serves until its future is dropped. That needs a tokio runtime with I/O and time.
    ///
    /// # Errors
    ///
    /// [`Error::Codex`] if it cannot start.
    pub async fn run(self) -> Result<()> {
        let Self {
            state,
            listener,
            token,
            ..
        } = self;
        let cannot_start =
            |cause| crate::Error::from_io(ErrorKind::Spawn, "cannot serve the page", &cause);
        let listener = tokio::net::TcpListener::from_std(listener).map_err(cannot_start)?;
        let (folder, reword) = (state.folder.clone(), state.reword);
        drop(state);
        let (index, notices) = Watcher::start(folder.clone(), reword).map_err(cannot_start)?;
        let site = Site {
            folder,
            reword,
            index,
            notices,
        };
        Ok(axum::serve(listener, router(site, token))
            .await
            .map_err(cannot_start)?)
    }
}

impl fmt::Debug for PageServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageServer")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

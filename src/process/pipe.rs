//! The host's ends of a child's pipes, for async code.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::Arc;

use rustix::io::{ioctl_fionbio, ioctl_fionread};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Mutex;

use super::os;

/// A flooded pipe is widened to this too. At 1 MiB a long turn is 4% faster, but a fleet's pipes
/// could use up the user's quota, and the kernel then makes every new pipe of theirs tiny.
const READ_BYTES: usize = 256 << 10;
/// A read this large means that the child writes faster than we read.
const FLOOD_BYTES: usize = 32 << 10;

thread_local! {
    /// All pipes of a thread share it, so that a quiet child costs no buffer.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
    /// Flooded pipes take this lock in turn, so that the thread's other work waits for one read and
    /// not for one of each.
    static FLOOD_LOCK: Arc<Mutex<()>> = Arc::default();
}

/// Writes as much as the pipe has room for. Returns how many bytes that was.
pub(crate) fn write_without_waiting(mut pipe: &PipeWriter, bytes: &[u8]) -> io::Result<usize> {
    ioctl_fionbio(pipe, true)?;
    pipe.write(bytes)
}

/// A child's stdin. Dropping it closes the pipe.
pub(crate) struct InputPipe(Sender);

impl InputPipe {
    pub(crate) fn new(pipe: PipeWriter) -> io::Result<Self> {
        Ok(Self(Sender::from_owned_fd(pipe.into())?))
    }

    /// Waits for room, and returns how many bytes were written. Cancel safe.
    pub(crate) async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).await
    }

    #[cfg(feature = "app-server")]
    pub(crate) async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await
    }
}

/// A child's stdout or stderr.
pub(crate) struct OutputPipe {
    /// `None` once the pipe has ended.
    receiver: Option<Receiver>,
    is_flooded: bool,
    is_widened: bool,
}

impl OutputPipe {
    pub(crate) fn new(pipe: PipeReader) -> io::Result<Self> {
        // Tokio's checked constructor would take three system calls for this one.
        ioctl_fionbio(&pipe, true)?;
        Ok(Self {
            receiver: Some(Receiver::from_owned_fd_unchecked(pipe.into())?),
            is_flooded: false,
            is_widened: false,
        })
    }

    /// Waits until there may be something to read, which is never once the pipe has ended. Cancel
    /// safe.
    pub(crate) async fn readable(&self) {
        let Some(receiver) = &self.receiver else {
            return pending().await;
        };
        // If this fails, so does the read that follows.
        let _ = poll_fn(|cx| receiver.poll_read_ready(cx)).await;
        if self.is_flooded {
            // The box keeps this rare wait out of the size of every reader's future.
            let _lock = Box::pin(FLOOD_LOCK.with(Arc::clone).lock_owned()).await;
            tokio::task::yield_now().await;
        }
    }

    /// Reads once, without waiting, and passes on what came.
    pub(crate) fn read(&mut self, consume: impl FnOnce(&[u8])) {
        let Some(receiver) = &self.receiver else {
            return;
        };
        let read = BUFFER.with_borrow_mut(|buffer| {
            let length = receiver.try_read(buffer)?;
            consume(&buffer[..length]);
            io::Result::Ok(length)
        });
        self.is_flooded = false;
        match read {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.receiver = None,
            Ok(..FLOOD_BYTES) => {}
            Ok(_) => {
                self.is_flooded = true;
                // A user's pipes share a quota, so only those that need it are widened.
                if !self.is_widened {
                    os::widen_pipe(receiver, READ_BYTES);
                    self.is_widened = true;
                }
            }
        }
    }

    /// Reads what is in the pipe now and no more, whatever a grandchild goes on writing. Then
    /// closes it.
    pub(crate) fn drain(&mut self, mut consume: impl FnMut(&[u8])) {
        let Some(receiver) = self.receiver.take() else {
            return;
        };
        let mut left = ioctl_fionread(&receiver).unwrap_or_default() as usize;
        BUFFER.with_borrow_mut(|buffer| {
            while left > 0 {
                let wanted = left.min(buffer.len());
                let Ok(length @ 1..) = rustix::io::read(&receiver, &mut buffer[..wanted]) else {
                    break;
                };
                consume(&buffer[..length]);
                left -= length;
            }
        });
    }
}

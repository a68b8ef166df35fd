//! The reading end of a child's pipe.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::Mutex;

use super::os;

const READ_BYTES: usize = 256 << 10;
/// A read this large means that the child writes faster than we read.
const FLOOD_BYTES: usize = 32 << 10;

thread_local! {
    /// Shared by all turns of an arbiter, so that a quiet turn holds none.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
    /// Flooded pipes take turns at this, so that other work waits for one of them and not for all.
    static TURNSTILE: Arc<Mutex<()>> = Arc::default();
}

pub(super) struct Pipe {
    /// `None` once it has ended.
    receiver: Option<Receiver>,
    is_flooded: bool,
    is_widened: bool,
}

impl Pipe {
    pub(super) fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            receiver: Some(Receiver::from_owned_fd(fd)?),
            is_flooded: false,
            is_widened: false,
        })
    }

    /// Cancel safe.
    pub(super) async fn readable(&self) {
        let Some(receiver) = &self.receiver else {
            return pending().await;
        };
        // The read reports errors.
        let _ = poll_fn(|cx| receiver.poll_read_ready(cx)).await;
        if self.is_flooded {
            let _turn = Box::pin(TURNSTILE.with(Arc::clone).lock_owned()).await;
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn read(&mut self, consume: impl FnOnce(&[u8])) {
        let Some(receiver) = &self.receiver else {
            return;
        };
        let read = BUFFER.with_borrow_mut(|buffer| {
            receiver
                .try_read(buffer)
                .inspect(|&length| consume(&buffer[..length]))
        });
        self.is_flooded = read.as_ref().is_ok_and(|&length| length >= FLOOD_BYTES);
        // Only now, because a user's pipes share a quota.
        if self.is_flooded && !std::mem::replace(&mut self.is_widened, true) {
            os::widen_pipe(receiver, READ_BYTES);
        }
        if read.map_or_else(
            |cause| cause.kind() != io::ErrorKind::WouldBlock,
            |length| length == 0,
        ) {
            self.receiver = None;
        }
    }

    /// Reads what is in the pipe now and no more, whatever a grandchild goes on writing. Then
    /// closes it.
    pub(super) fn drain(&mut self, mut consume: impl FnMut(&[u8])) {
        let Some(receiver) = self.receiver.take() else {
            return;
        };
        let mut left = rustix::io::ioctl_fionread(&receiver).unwrap_or_default() as usize;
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

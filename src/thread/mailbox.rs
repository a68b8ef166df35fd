//! The actor through which a user's own actors reach a thread.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use actix::dev::EnvelopeProxy;
use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use futures_core::Stream;
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::options::TurnOptions;
use crate::outcome::Turn;
use crate::runtime::Runtime;
use crate::turn::TurnHandle;

/// This is the default of actix.
const CAPACITY: usize = 16;

/// Runs a turn, and is answered with its outcome or its refusal.
///
/// Once the thread has the message, the turn runs whether or not anyone waits for the answer. A second
/// turn is refused or queued, as with [`Thread::run`](crate::Thread::run). A journal's thread queues it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    pub(crate) input: Input,
    pub(crate) options: TurnOptions,
    pub(crate) key: Option<String>,
}

impl Run {
    /// A turn with the default options.
    pub fn new(input: impl Into<Input>) -> Self {
        Self {
            input: input.into(),
            options: TurnOptions::new(),
            key: None,
        }
    }

    /// The turn's schema, clocks and retries.
    pub fn options(mut self, options: TurnOptions) -> Self {
        self.options = options;
        self
    }

    /// The turn's key. A journal's thread needs one, and any other refuses it.
    #[cfg(feature = "journal")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl Message for Run {
    type Result = Result<Turn>;
}

/// [Steers](TurnHandle::steer) the thread's current turn. With none, the answer is
/// [`TurnEnded`](crate::ErrorKind::TurnEnded).
#[cfg(feature = "app-server")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Steer(Input);

#[cfg(feature = "app-server")]
impl Steer {
    /// The message with that correction.
    pub fn new(input: impl Into<Input>) -> Self {
        Self(input.into())
    }
}

#[cfg(feature = "app-server")]
impl Message for Steer {
    type Result = Result<()>;
}

/// [Cancels](TurnHandle::cancel) the thread's current turn, and leaves those that are queued. The answer
/// says whether there was one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cancel;

impl Message for Cancel {
    type Result = bool;
}

/// A plain thread or a journal's.
pub(crate) trait TakesTurns: Send + Sync + 'static {
    fn start(&self, run: Run) -> Result<TurnHandle>;
    fn current_turn(&self) -> Option<TurnHandle>;
}

/// The actor behind [`Thread::address`](crate::Thread::address). It takes its messages in order, and waits
/// for no turn. It stops once its last address is gone and its mailbox is empty, which cancels nothing.
pub struct ThreadMailbox {
    thread: Arc<dyn TakesTurns>,
    runtime: Arc<Runtime>,
    /// It closes once the thread has taken or refused the latest `Run`. The next message waits for that.
    starting: Option<oneshot::Receiver<()>>,
}

impl Actor for ThreadMailbox {
    type Context = Context<Self>;
}

impl ThreadMailbox {
    pub(crate) fn start(thread: impl TakesTurns, runtime: &Arc<Runtime>) -> Addr<Self> {
        let (sender, mailbox) = channel(CAPACITY);
        let actor = Self {
            thread: Arc::new(thread),
            starting: None,
            runtime: runtime.clone(),
        };
        runtime.next_arbiter().spawn_fn(move || {
            actix::spawn(actor.serve(mailbox));
        });
        Addr::new(sender)
    }

    /// The loop of actix stops with the last address, and drops the messages that are left. This one
    /// does not poll its `Context`, so no handler may spawn anything into that.
    async fn serve(mut self, mut mailbox: AddressReceiver<Self>) {
        let mut ctx = Context::new();
        loop {
            let next = poll_fn(|cx| {
                // This comes first, so that a message which is sent just before the last drop is seen.
                let has_address = mailbox.connected();
                match Pin::new(&mut mailbox).poll_next(cx) {
                    Poll::Pending if !has_address => Poll::Ready(None),
                    Poll::Pending if !mailbox.connected() => {
                        cx.waker().wake_by_ref();
                        Poll::Pending
                    }
                    next => next,
                }
            });
            let Some(mut envelope) = next.await else {
                return;
            };
            envelope.handle(&mut self, &mut ctx);
            match self.starting.take() {
                Some(starting) => _ = starting.await,
                None => tokio::task::yield_now().await,
            }
        }
    }
}

impl Handler<Run> for ThreadMailbox {
    type Result = ResponseFuture<Result<Turn>>;

    fn handle(&mut self, run: Run, _: &mut Context<Self>) -> Self::Result {
        // A thread reads the CLI's config as it takes a turn, which must not hold up an arbiter.
        let (sender, started) = oneshot::channel();
        let (is_starting, starting) = oneshot::channel();
        self.starting = Some(starting);
        let thread = self.thread.clone();
        self.runtime.callback_pool().run(move || {
            let _is_starting = is_starting;
            let _ = sender.send(thread.start(run));
        });
        // The answer is sent from an arbiter, which must not stop with the last handle on the client.
        let runtime = self.runtime.clone();
        Box::pin(async move {
            let _runtime = runtime;
            let panicked =
                |_| Error::new(ErrorKind::Internal, "the work that began the turn panicked");
            started.await.map_err(panicked)??.await
        })
    }
}

#[cfg(feature = "app-server")]
impl Handler<Steer> for ThreadMailbox {
    type Result = ResponseFuture<Result<()>>;

    fn handle(&mut self, Steer(input): Steer, _: &mut Context<Self>) -> Self::Result {
        let turn = self.thread.current_turn();
        let is_idle = || Error::new(ErrorKind::TurnEnded, "the thread has no turn to steer");
        Box::pin(async move { turn.ok_or_else(is_idle)?.steer(input).await })
    }
}

impl Handler<Cancel> for ThreadMailbox {
    type Result = bool;

    fn handle(&mut self, _: Cancel, _: &mut Context<Self>) -> bool {
        let turn = self.thread.current_turn();
        turn.inspect(TurnHandle::cancel).is_some()
    }
}

impl std::fmt::Debug for ThreadMailbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadMailbox").finish_non_exhaustive()
    }
}

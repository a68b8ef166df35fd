use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use actix::{Addr, Recipient};
use parking_lot::Mutex;

use super::accepted_turn::AcceptedTurn;
use super::actor::ThreadActor;
use super::client::ClientShared;
use super::mailbox::{Run, TakesTurns, ThreadMailbox};
use super::new_turn::NewTurn;
use super::shared::{ThreadRegistry, ThreadShared};
use crate::delivery::{Callbacks, Delivery, Events, Subscription, WhenSlow};
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::options::{ThreadOptions, TurnOptions};
use crate::outcome::{Spend, Turn};
use crate::protocol::ThreadId;
use crate::transport::{PreparedTurn, ThreadTarget};
use crate::turn::TurnHandle;

/// A conversation with an agent, which runs one turn at a time.
///
/// Clones, and other handles on the same id from the same [`Codex`](crate::Codex), share that rule,
/// the usage total and the subscribers. Dropping a `Thread` cancels nothing.
#[derive(Clone)]
pub struct Thread {
    client: Arc<ClientShared>,
    shared: Arc<ThreadShared>,
    options: Arc<ThreadOptions>,
}

impl Thread {
    pub(crate) fn open(
        client: &Arc<ClientShared>,
        registry: &Arc<ThreadRegistry>,
        origin: ThreadTarget,
        options: ThreadOptions,
    ) -> Self {
        let create = || {
            let actor = ThreadActor::start_on(&client.runtime);
            ThreadShared::new(origin.clone(), actor, registry)
        };
        let shared = match &origin {
            ThreadTarget::Resume(id) => registry.get_or_insert(id, create),
            ThreadTarget::New | ThreadTarget::Fork(_) => create(),
        };
        Self {
            client: client.clone(),
            shared,
            options: Arc::new(options),
        }
    }

    /// The id to resume it by. A new or forked thread gets one during its first turn, before
    /// [`ThreadStarted`](crate::Event::ThreadStarted) is delivered.
    ///
    /// If that turn is stopped so early that the CLI never saves the thread, the next starts afresh
    /// with a new id.
    pub fn id(&self) -> Option<ThreadId> {
        self.shared.id()
    }

    /// What its turns on this `Codex` have used. What it had used before, or inherited as a fork,
    /// is left out.
    pub fn spend(&self) -> Spend {
        self.shared.spend()
    }

    /// Runs a turn to its end. Dropping the future cancels the turn.
    ///
    /// ```no_run
    /// # async fn example(thread: codex_supervisor::Thread) -> codex_supervisor::Result<()> {
    /// let turn = thread.run("Why does the build fail?").await?;
    /// println!("{}", turn.final_response());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any [`ErrorKind`] but `InvalidOutput`. A turn succeeds only if the CLI both reports
    /// `turn.completed` and exits cleanly.
    pub async fn run(&self, input: impl Into<Input>) -> Result<Turn> {
        self.run_with(input, TurnOptions::new()).await
    }

    /// As [`run`](Self::run), with a schema, clocks or retries.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    pub async fn run_with(&self, input: impl Into<Input>, options: TurnOptions) -> Result<Turn> {
        self.run_streamed(input, options, Callbacks::new())?.await
    }

    /// Starts a turn and returns at once. It needs no async runtime.
    ///
    /// ```no_run
    /// # use codex_supervisor::{Callbacks, TurnOptions};
    /// # fn example(thread: codex_supervisor::Thread) -> codex_supervisor::Result<()> {
    /// let callbacks = Callbacks::new().on_event(|event| println!("{event:?}"));
    /// let turn = thread.run_streamed("Fix the build.", TurnOptions::new(), callbacks)?.wait_blocking()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The turn is refused, with nothing spawned, called or delivered, as `InvalidInput`,
    /// `InvalidSchema`, `Busy`, `Overloaded`, `BudgetExceeded` or `Shutdown`. Every later failure
    /// is the turn's outcome.
    pub fn run_streamed(
        &self,
        input: impl Into<Input>,
        options: TurnOptions,
        callbacks: Callbacks,
    ) -> Result<TurnHandle> {
        let turn = NewTurn::new(&self.client, &self.options, &options, None, callbacks)?;
        let handle = TurnHandle::new(turn.shared.clone());
        let accepted = self.accept(turn, input.into(), options)?;
        self.shared
            .submit(Arc::new(accepted), self.options.queue_turns)?;
        Ok(handle)
    }

    fn accept(&self, turn: NewTurn, input: Input, options: TurnOptions) -> Result<AcceptedTurn> {
        self.client.open_turns.check_not_shut_down()?;
        turn.group.check_takes_turns()?;
        self.shared.origin.check()?;
        check_turn_options(&options)?;
        let input = input.into_checked()?;
        let thread_options = self.options.for_turn(&options);
        let prepared = PreparedTurn::new(&self.client.options, &thread_options, &options)?;
        #[cfg(feature = "app-server")]
        prepared.check_input(&input)?;
        if input.is_compaction && self.shared.target() == ThreadTarget::New {
            return Err(Error::invalid_input(
                "the thread has had no turn, so there is nothing to compact",
            ));
        }

        if let Some(id) = self.id() {
            turn.span.record("thread", id.as_str());
            turn.shared.status().thread_id = Some(id);
        }
        Ok(AcceptedTurn {
            client: turn.client,
            group: turn.group,
            shared: turn.shared,
            callbacks: turn.callbacks,
            span: turn.span,
            urgency: turn.urgency,
            named_group: Mutex::new(self.options.group.clone()),
            #[cfg(feature = "journal")]
            recording: Mutex::new(None),
            session: self.shared.session.clone(),
            input: Arc::new(input),
            prepared,
            names_model: thread_options.model.is_some(),
            is_ephemeral: self.options.is_ephemeral(),
            keep_background_processes: self.options.keep_background_processes,
            options,
            probe: Mutex::new(None),
            is_submitted: AtomicBool::new(false),
        })
    }

    /// A handle on the turn that it runs or is about to, if there is one. Dropping this handle cancels
    /// nothing.
    pub fn current_turn(&self) -> Option<TurnHandle> {
        let turn = self.client.open_turns.get(self.shared.current_turn()?)?;
        Some(TurnHandle::detached(turn))
    }

    /// An address that takes the [messages](crate::message) `Run`, `Steer` and `Cancel` for this thread.
    /// Each call starts an actor, so keep the address, and clone it or make [`Recipient`]s of it.
    pub fn address(&self) -> Addr<ThreadMailbox> {
        ThreadMailbox::start(self.clone(), &self.client.runtime)
    }

    /// Has the CLI replace the older part of the conversation with a summary, as it does by itself when
    /// the [context](Turn::context) is nearly full. This is a turn, with a slot and a cost but no answer.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run). It needs an app-server [transport](crate::CodexOptions::transport).
    #[cfg(feature = "app-server")]
    pub async fn compact(&self) -> Result<Turn> {
        self.run(Input::compaction()).await
    }

    /// Sends an actor the deliveries of this thread's turns from now on. An actor that stops is
    /// dropped.
    #[track_caller]
    pub fn subscribe(&self, to: Recipient<Delivery>, when_slow: WhenSlow) -> Subscription {
        self.shared.session.subscribers.add_actor(to, when_slow)
    }

    /// The deliveries of this thread's turns from now on, as a stream.
    #[track_caller]
    pub fn events(&self, when_slow: WhenSlow) -> Events {
        Events::new(
            &self.shared.session.subscribers,
            when_slow,
            self.client.runtime.closed().clone(),
        )
    }
}

impl TakesTurns for Thread {
    fn start(&self, run: Run) -> Result<TurnHandle> {
        if run.key.is_some() {
            return Err(Error::invalid_input(
                "only a journal's thread takes a Run with a key",
            ));
        }
        self.run_streamed(run.input, run.options, Callbacks::new())
    }

    fn current_turn(&self) -> Option<TurnHandle> {
        self.current_turn()
    }
}

/// What a journal needs of a thread.
#[cfg(feature = "journal")]
impl Thread {
    /// Opens the thread with an id that the CLI may never have saved. If it has not, the thread starts
    /// from its origin again.
    pub(crate) fn open_unsaved(
        client: &Arc<ClientShared>,
        registry: &Arc<ThreadRegistry>,
        id: &ThreadId,
        origin: ThreadTarget,
        options: ThreadOptions,
    ) -> Self {
        let new = Self::open(client, registry, origin, options);
        new.shared.assume_id(id);
        let shared = registry.get_or_insert(id, || new.shared.clone());
        Self { shared, ..new }
    }

    /// As [`run_streamed`](Self::run_streamed). It blocks while it reads the CLI's config.
    pub(crate) fn run_recorded(
        &self,
        turn: NewTurn,
        input: Input,
        options: TurnOptions,
        session: Arc<super::Session>,
        recording: crate::delivery::Recording,
    ) -> Result<()> {
        let mut accepted = self.accept(turn, input, options)?;
        accepted.session = session;
        accepted.recording = Mutex::new(Some(recording));
        self.shared
            .submit(Arc::new(accepted), self.options.queue_turns)
    }
}

fn check_turn_options(options: &TurnOptions) -> Result<()> {
    if options
        .output_schema
        .as_ref()
        .is_some_and(|schema| !schema.is_object())
    {
        return Err(Error::new(
            ErrorKind::InvalidSchema,
            "the output schema must be a JSON object",
        ));
    }
    let continuation = Input::from(options.get_continuation_prompt());
    continuation.check().map_err(|cause| {
        Error::invalid_input(format!("cannot use the continuation prompt: {cause}"))
    })
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

//! A client on the fake, and the checks that must hold after every ending.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use codex_supervisor::testing::{Call, Fake, Script};
use codex_supervisor::{
    Callbacks, Codex, CodexOptions, Delivery, Error, Event, Events, Input, Result, Stage, Thread,
    ThreadOptions, Turn, TurnHandle, TurnOptions, WhenSlow,
};
use futures_util::FutureExt;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{processes, user, wait_until};

pub(crate) const FAKE: &str = env!("CARGO_BIN_EXE_codex-supervisor-fake");

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_codex-supervisor");

/// The fake, where the present user can reach it.
pub(crate) fn fake() -> PathBuf {
    user::reachable(FAKE)
}

pub(crate) struct Rig {
    pub(crate) codex: Codex,
    pub(crate) thread: Thread,
    pub(crate) fake: Fake,
    folder: TempDir,
    log: Mutex<DeliveryLog>,
}

/// A subscription to the whole client, and what has been received from it so far.
struct DeliveryLog {
    events: Events,
    received: Vec<Delivery>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|options| options)
    }

    pub(crate) fn with(options: impl FnOnce(CodexOptions) -> CodexOptions) -> Self {
        let fake = Fake::new(fake()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let defaults = fake.codex_options().env(processes::TAG, folder.path());
        let codex = Codex::new(options(defaults)).unwrap();
        let log = Mutex::new(DeliveryLog {
            events: codex.events(WhenSlow::Skip),
            received: Vec::new(),
        });
        Self {
            thread: codex.start_thread(ThreadOptions::new()),
            codex,
            fake,
            folder,
            log,
        }
    }

    pub(crate) fn on_thread(mut self, open: impl FnOnce(&Codex) -> Thread) -> Self {
        self.thread = open(&self.codex);
        self
    }

    pub(crate) fn another_thread(&self) -> Thread {
        self.codex.start_thread(ThreadOptions::new())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Lets a script that waits for this file go on.
    pub(crate) fn open(&self, name: &str) {
        std::fs::write(self.path(name), "").unwrap();
    }

    pub(crate) fn push(&self, scripts: impl IntoIterator<Item = Script>) {
        for script in scripts {
            self.fake.push(&script).unwrap();
        }
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.fake.calls().unwrap()
    }

    pub(crate) fn prompts(&self) -> Vec<String> {
        self.calls()
            .into_iter()
            .filter_map(|call| call.prompt)
            .collect()
    }

    /// Starts a turn that has a schema file.
    pub(crate) fn start(&self, script: Script) -> TurnHandle {
        self.push([script]);
        let options = TurnOptions::new().output_schema(json!({"type": "object"}));
        start_with(&self.thread, "go", options)
    }

    /// Plays a script, and checks what must hold after every ending.
    pub(crate) fn play(&self, script: Script) -> Result<Turn> {
        self.finish(&self.start(script))
    }

    pub(crate) fn finish(&self, turn: &TurnHandle) -> Result<Turn> {
        let outcome = turn.wait_blocking();
        self.assert_clean();
        outcome
    }

    /// Checks that no process or schema folder is left, that each turn's last delivery is its only
    /// outcome, and that the thread can run another turn.
    pub(crate) fn assert_clean(&self) {
        let survivors: Vec<String> = self
            .processes()
            .into_iter()
            .map(processes::command_line)
            .collect();
        assert_eq!(survivors, Vec::<String>::new());

        let children = processes::children_of(std::process::id());
        for call in self.calls() {
            assert!(!children.contains(&call.process_id), "not reaped: {call:?}");
            for schema_file in call.values_of("--output-schema") {
                let schema_folder = Path::new(schema_file).parent().unwrap();
                assert!(!schema_folder.exists());
            }
        }

        let mut ended = BTreeMap::new();
        for delivery in self.deliveries() {
            let had_ended = ended.insert(delivery.turn_id(), delivery.outcome().is_some());
            assert_ne!(had_ended, Some(true), "after the ending");
        }
        assert!(ended.values().all(|&ended| ended));

        let next_turn = run(&self.thread, "again").unwrap();
        assert_eq!(next_turn.final_response(), "again");
    }

    pub(crate) fn processes(&self) -> Vec<u32> {
        processes::tagged(self.folder.path())
    }

    /// Returns every delivery that has arrived so far, without waiting for more.
    pub(crate) fn deliveries(&self) -> Vec<Delivery> {
        let mut log = self.log.lock().unwrap();
        loop {
            // Without `unconstrained`, tokio's cooperative budget could make a delivery that has
            // arrived look pending.
            let next = tokio::task::unconstrained(log.events.recv()).now_or_never();
            match next {
                Some(Some(delivery)) => log.received.push(delivery),
                Some(None) | None => return log.received.clone(),
            }
        }
    }

    pub(crate) fn events_of(&self, turn: &TurnHandle) -> Vec<Event> {
        let mut events = Vec::new();
        for delivery in self.deliveries() {
            if delivery.turn_id() == turn.id() {
                events.extend_from_slice(delivery.events());
            }
        }
        events
    }

    /// Waits until the turn has completed an item.
    pub(crate) fn hear(&self, turn: &TurnHandle) {
        let has_spoken = || {
            self.events_of(turn)
                .iter()
                .any(|event| matches!(event, Event::ItemCompleted { .. }))
        };
        wait_until("the fake has said something", has_spoken);
    }

    pub(crate) fn wait_for_backoff(&self) {
        wait_until("a turn backs off", || {
            let waiting = self.codex.snapshot().waiting;
            waiting.iter().any(|turn| turn.stage == Stage::Backoff)
        });
    }
}

pub(crate) fn start_with(
    thread: &Thread,
    input: impl Into<Input>,
    options: TurnOptions,
) -> TurnHandle {
    thread
        .run_streamed(input, options, Callbacks::new())
        .unwrap()
}

pub(crate) fn start(thread: &Thread, script: &Script) -> TurnHandle {
    start_with(thread, script.to_prompt(), TurnOptions::new())
}

pub(crate) fn run(thread: &Thread, input: impl Into<Input>) -> Result<Turn> {
    run_with(thread, input, TurnOptions::new())
}

pub(crate) fn run_with(
    thread: &Thread,
    input: impl Into<Input>,
    options: TurnOptions,
) -> Result<Turn> {
    thread
        .run_streamed(input, options, Callbacks::new())?
        .wait_blocking()
}

/// A script that prints `thread.started` and `turn.started`.
pub(crate) fn started() -> Script {
    Script::new().start()
}

/// Says something, and then waits to be stopped.
pub(crate) fn hanging() -> Script {
    started().say("ready").hang()
}

/// That many agent messages of about 1 KiB.
pub(crate) fn flood(script: Script, messages: u64) -> Script {
    let item = json!({"id": "item_0", "type": "agent_message", "text": "x".repeat(1000)});
    let event = json!({"type": "item.completed", "item": item});
    script.stdout(format!("{event}\n"), messages)
}

#[track_caller]
pub(crate) fn assert_error<T: std::fmt::Debug>(
    result: Result<T>,
    kind: codex_supervisor::ErrorKind,
    part: &str,
) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error:?}");
    assert!(error.to_string().contains(part), "{error}");
    error
}

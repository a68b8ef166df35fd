//! A mix of faults with their right outcomes, for the leak test and the soak benchmark.

use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{Callbacks, CodexOptions, ErrorKind, Event, Thread, TurnOptions};
use serde_json::json;
use tokio::sync::mpsc;

/// Descendants in the same group, in a session of their own, and orphaned.
pub const DESCENDANTS: &str = "sleep 300 & setsid sleep 300 & (setsid sleep 300 &)";

pub struct Fault {
    pub name: &'static str,
    script: Script,
    /// Cancel once the fake has said something.
    cancel: bool,
    pub expected: Option<ErrorKind>,
}

/// The limits that the mix needs.
pub fn options(options: CodexOptions) -> CodexOptions {
    options
        .cancel_grace(Duration::from_millis(100))
        .exit_grace(Duration::from_secs(2))
        .max_line_bytes(256 << 10)
}

pub fn all() -> Vec<Fault> {
    use ErrorKind::{Cancelled, Exit, Incomplete, Protocol, TurnFailed};
    let start = || Script::new().start();
    let faults = [
        ("success", Script::answer("ok"), false, None),
        (
            "unknown event",
            start().line(r#"{"type":"novel"}"#).complete(),
            false,
            None,
        ),
        (
            "noisy stderr",
            start().stderr("e".repeat(1024), 200).complete(),
            false,
            None,
        ),
        (
            "descendants hold stdout",
            start().shell(DESCENDANTS).complete(),
            false,
            None,
        ),
        ("never exits", Script::answer("ok").hang(), false, None),
        (
            "not JSON",
            start().line("oops").hang(),
            false,
            Some(Protocol),
        ),
        (
            "endless line",
            start().stdout("x".repeat(1024), u64::MAX),
            false,
            Some(Protocol),
        ),
        (
            "no turn.completed",
            start().say("half"),
            false,
            Some(Incomplete),
        ),
        ("exit 7", start().exit(7), false, Some(Exit)),
        (
            "killed",
            start().shell("kill -9 $PPID").hang(),
            false,
            Some(Exit),
        ),
        ("turn.failed", start().fail("no"), false, Some(TurnFailed)),
        (
            "cancel with descendants",
            start().shell(DESCENDANTS).say("ready").hang(),
            true,
            Some(Cancelled),
        ),
        (
            "cancel ignored",
            start().ignore_signals().say("ready").hang(),
            true,
            Some(Cancelled),
        ),
    ];
    faults
        .into_iter()
        .map(|(name, script, cancel, expected)| Fault {
            name,
            script,
            cancel,
            expected,
        })
        .collect()
}

impl Fault {
    /// A turn that succeeds, and leaves behind whatever that shell command starts.
    pub fn leaving(command: String) -> Self {
        Self {
            name: "daemon",
            script: Script::new().start().shell(command).complete(),
            cancel: false,
            expected: None,
        }
    }

    /// Runs it with a schema file, and panics unless it ends as it should.
    pub async fn check(&self, thread: &Thread) {
        let (said, mut heard) = mpsc::unbounded_channel();
        let callbacks = Callbacks::new().on_event(move |event| {
            if matches!(event, Event::ItemCompleted { .. }) {
                let _ = said.send(());
            }
        });
        let options = TurnOptions::new().output_schema(json!({"type": "object"}));
        let turn = thread
            .run_streamed(self.script.to_prompt(), options, callbacks)
            .unwrap();
        if self.cancel {
            heard.recv().await;
            turn.cancel();
        }
        let outcome = turn.await;
        assert_eq!(
            outcome.as_ref().err().map(|error| error.kind()),
            self.expected,
            "{}: {outcome:?}",
            self.name
        );
    }
}

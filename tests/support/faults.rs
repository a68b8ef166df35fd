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
    use ErrorKind::{Exit, Incomplete, Protocol, TurnFailed};
    let start = || Script::new().start();
    vec![
        Fault::succeeds("success", Script::answer("ok")),
        Fault::succeeds(
            "unknown event",
            start().line(r#"{"type":"novel"}"#).complete(),
        ),
        Fault::succeeds(
            "noisy stderr",
            start().stderr("e".repeat(1024), 200).complete(),
        ),
        Fault::succeeds(
            "descendants hold stdout",
            start().shell(DESCENDANTS).complete(),
        ),
        Fault::succeeds("never exits", Script::answer("ok").hang()),
        Fault::fails("not JSON", start().line("oops").hang(), Protocol),
        Fault::fails(
            "endless line",
            start().stdout("x".repeat(1024), u64::MAX),
            Protocol,
        ),
        Fault::fails("no turn.completed", start().say("half"), Incomplete),
        Fault::fails("exit 7", start().exit(7), Exit),
        Fault::fails("killed", start().shell("kill -9 $PPID").hang(), Exit),
        Fault::fails("turn.failed", start().fail("no"), TurnFailed),
        Fault::cancelled(
            "cancel with descendants",
            start().shell(DESCENDANTS).say("ready").hang(),
        ),
        Fault::cancelled(
            "cancel ignored",
            start().ignore_signals().say("ready").hang(),
        ),
    ]
}

impl Fault {
    fn succeeds(name: &'static str, script: Script) -> Self {
        Self {
            name,
            script,
            cancel: false,
            expected: None,
        }
    }

    fn fails(name: &'static str, script: Script, kind: ErrorKind) -> Self {
        Self {
            name,
            script,
            cancel: false,
            expected: Some(kind),
        }
    }

    fn cancelled(name: &'static str, script: Script) -> Self {
        Self {
            name,
            script,
            cancel: true,
            expected: Some(ErrorKind::Cancelled),
        }
    }

    /// A turn that succeeds, and leaves behind whatever that shell command starts.
    pub fn leaving(command: String) -> Self {
        Self::succeeds("daemon", Script::new().start().shell(command).complete())
    }

    /// Runs it with a schema file, and panics unless it ends as it should.
    pub async fn check(&self, thread: &Thread) {
        let (item_completed, mut completed_items) = mpsc::unbounded_channel();
        let callbacks = Callbacks::new().on_event(move |event| {
            if matches!(event, Event::ItemCompleted { .. }) {
                let _ = item_completed.send(());
            }
        });
        let options = TurnOptions::new().output_schema(json!({"type": "object"}));
        let turn = thread
            .run_streamed(self.script.to_prompt(), options, callbacks)
            .unwrap();
        if self.cancel {
            completed_items.recv().await;
            turn.cancel();
        }
        let outcome = turn.await;
        let error_kind = outcome.as_ref().err().map(|error| error.kind());
        assert_eq!(error_kind, self.expected, "{}: {outcome:?}", self.name);
    }
}

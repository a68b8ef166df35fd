//! A recorder is global, so this test has a process to itself.

use std::collections::BTreeMap;

use codex_supervisor::testing::{Fake, Script};
use codex_supervisor::{Callbacks, Codex, ThreadOptions, TurnOptions};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

#[tokio::test]
async fn turns_waits_durations_and_tokens_are_recorded() {
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let fake = Fake::new(env!("CARGO_BIN_EXE_codex-supervisor-fake")).unwrap();
    let codex = Codex::new(fake.codex_options()).unwrap();
    let thread = codex.start_thread(ThreadOptions::new());

    thread.run("one").await.unwrap();
    thread.run("two").await.unwrap();
    thread
        .run(Script::new().start().fail("no").to_prompt())
        .await
        .unwrap_err();
    codex.set_max_running_turns(0);
    let waiting = thread
        .run_streamed("never", TurnOptions::new(), Callbacks::new())
        .unwrap();
    waiting.cancel();
    waiting.await.unwrap_err();

    let mut counts = BTreeMap::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        let mut name = key.key().name().to_owned();
        for label in key.key().labels() {
            name += &format!(" {}={}", label.key(), label.value());
        }
        let count = match value {
            DebugValue::Histogram(samples) => samples.len() as u64,
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(_) => panic!("{name} is a gauge"),
        };
        counts.insert(name, count);
    }
    let expected = [
        ("codex_attempts_total", 3),
        (
            "codex_cached_input_tokens_total",
            codex.spend().usage.cached_input_tokens,
        ),
        ("codex_input_tokens_total", 200),
        ("codex_output_tokens_total", 20),
        ("codex_turn_duration_seconds outcome=completed", 2),
        ("codex_turn_duration_seconds outcome=turn-failed", 1),
        ("codex_turn_wait_seconds", 3),
        ("codex_turns_total outcome=cancelled", 1),
        ("codex_turns_total outcome=completed", 2),
        ("codex_turns_total outcome=turn-failed", 1),
        ("codex_unmetered_attempts_total", 1),
    ];
    assert_eq!(
        counts,
        expected
            .map(|(name, count)| (name.to_owned(), count))
            .into()
    );
}

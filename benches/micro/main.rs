//! The decoder alone, admission, and delivery to streams. See `scripts/bench`.

#[allow(dead_code, unused_imports)]
#[path = "../../src/protocol/mod.rs"]
mod protocol;
#[allow(dead_code, unused_imports)]
#[path = "../../src/transport/exec/wire/mod.rs"]
mod wire;

use codex_supervisor::{
    Callbacks, Codex, CodexOptions, GroupOptions, ThreadOptions, TurnOptions, WhenSlow,
};
use codex_supervisor_benches::{MODE, lines};
use divan::Bencher;
use divan::counter::ItemsCount;
use futures_util::future::join_all;

fn main() {
    divan::main();
}

#[divan::bench(args = ["message", "mix", "other key order"])]
fn decode(bencher: Bencher, kind: &str) {
    let chunk = match kind {
        "message" => lines::short_message().repeat(60),
        "mix" => lines::three_events().repeat(20),
        _ => lines::three_events()
            .replace(r#"{"type""#, r#"{"first":0,"type""#)
            .repeat(20),
    };
    bencher.counter(ItemsCount::new(60usize)).bench(|| {
        let mut events = Vec::new();
        wire::Decoder::new(1 << 20)
            .feed(chunk.as_bytes(), &mut events)
            .unwrap();
        assert_eq!(events.len(), 60);
    });
}

/// A turn joins that many waiting ones, of ten groups and five priorities, and is cancelled.
#[divan::bench(args = [100, 100_000], sample_count = 2000)]
fn admit(bencher: Bencher, waiting: i32) {
    let options = CodexOptions::new().codex_path(env!("CARGO_BIN_EXE_cheap-codex"));
    let codex = Codex::new(options.max_waiting_turns(usize::MAX)).unwrap();
    codex.set_max_running_turns(0);
    let submit = |number: i32| {
        let group = codex.group((number % 10).to_string(), GroupOptions::new());
        let thread = codex.start_thread(ThreadOptions::new().group(&group));
        let options = TurnOptions::new().priority(number / 10 % 5);
        thread
            .run_streamed("go", options, Callbacks::new())
            .unwrap()
    };
    let _backlog: Vec<_> = (0..waiting).map(submit).collect();
    bencher.bench_local(|| {
        let turn = submit(fastrand::i32(0..50));
        turn.cancel();
        turn.wait_blocking().unwrap_err();
    });
}

#[divan::bench(args = [1, 64, 1000], sample_count = 20)]
fn deliver(bencher: Bencher, streams: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let codex =
        Codex::new(CodexOptions::new().codex_path(env!("CARGO_BIN_EXE_cheap-codex"))).unwrap();
    bencher
        .counter(ItemsCount::new(20_000 * streams))
        .bench_local(|| {
            let thread = codex.start_thread(ThreadOptions::new().env(MODE, "bursts 20000"));
            let readers = (0..streams)
                .map(|_| thread.events(WhenSlow::Wait))
                .map(|mut events| {
                    runtime.spawn(async move {
                        let mut seen = 0;
                        while let Some(delivery) = events
                            .recv()
                            .await
                            .filter(|delivery| delivery.outcome().is_none())
                        {
                            seen += delivery.events().len();
                        }
                        seen
                    })
                });
            let readers = join_all(readers);
            runtime
                .block_on(thread.run_with("go", TurnOptions::new().keep_items(false)))
                .unwrap();
            assert!(
                runtime
                    .block_on(readers)
                    .into_iter()
                    .all(|seen| seen.unwrap() == 20_003)
            );
        });
}

//! The workloads that no Rust peer runs.

use std::time::{Duration, Instant};

use codex_supervisor::{
    Callbacks, Codex, CodexOptions, ErrorKind, ThreadOptions, TurnOptions, WhenSlow,
};
use codex_supervisor_benches::{MODE, own_status, percentile, sibling};
use serde_json::{Value, json};

fn client(slots: usize) -> Codex {
    Codex::new(
        CodexOptions::new()
            .codex_path(sibling("cheap-codex"))
            .max_running_turns(slots),
    )
    .unwrap()
}

pub async fn idle(count: usize) -> Value {
    let codex = client(64);
    let (before, start) = (own_status("VmRSS"), Instant::now());
    let threads: Vec<_> = (0..count)
        .map(|_| codex.start_thread(ThreadOptions::new()))
        .collect();
    // Once the last thread of each arbiter has answered, all the actors have started.
    for thread in threads.iter().rev().take(4) {
        thread.run("go").await.unwrap();
    }
    let micros = start.elapsed().as_secs_f64() * 1e6;
    json!({"kib": (own_status("VmRSS") - before) / count as f64, "micros": micros / count as f64})
}

/// Each cancelled turn has a command in a process group of its own, which only the sweep ends.
pub async fn cancel(floods: usize) -> Value {
    let codex = client(floods + 1);
    let start = |thread: &codex_supervisor::Thread| {
        thread
            .run_streamed("go", TurnOptions::new().keep_items(false), Callbacks::new())
            .unwrap()
    };
    let flooding = ThreadOptions::new().env(MODE, format!("flood {}", u64::MAX));
    let floods: Vec<_> = (0..floods)
        .map(|_| start(&codex.start_thread(flooding.clone())))
        .collect();
    while codex
        .snapshot()
        .running
        .iter()
        .filter(|turn| turn.since_last_event.is_some())
        .count()
        < floods.len()
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let mut millis = Vec::new();
    for _ in 0..300 {
        let thread = codex.start_thread(ThreadOptions::new().env(MODE, "command"));
        let (mut events, turn) = (thread.events(WhenSlow::Skip), start(&thread));
        events.recv().await;
        let cancelled = Instant::now();
        turn.cancel();
        assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::Cancelled);
        millis.push(cancelled.elapsed().as_secs_f64() * 1e3);
    }
    assert!(floods.iter().all(|flood| flood.is_running()));
    codex.shutdown().await;
    json!({"p50": percentile(millis.clone(), 50), "p99": percentile(millis, 99)})
}

//! The workloads that every contender runs.

use std::fs::File;
use std::hint::black_box;
use std::time::{Duration, Instant};

use codex_supervisor_benches::{MODE, own_status};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::clients::{Client, seen};

async fn until_seen(expected: usize) {
    let start = Instant::now();
    while seen() < expected && start.elapsed() < Duration::from_secs(60) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(seen(), expected);
}

pub async fn many(client: &'static Client, turns: usize, at_once: usize, heap_mib: usize) -> Value {
    let heap = black_box(vec![1u8; heap_mib << 20]);
    let start = Instant::now();
    stream::iter(0..turns)
        .for_each_concurrent(at_once, async |_| {
            tokio::spawn(client.turn()).await.unwrap()
        })
        .await;
    until_seen(7 * turns).await;
    let rate = turns as f64 / start.elapsed().as_secs_f64();
    black_box(heap);
    json!({"rate": rate})
}

pub async fn long(client: &'static Client, events: usize) -> Value {
    let (start, expected) = (Instant::now(), events.next_multiple_of(60) + 3);
    tokio::spawn(client.turn()).await.unwrap();
    until_seen(expected).await;
    json!({"rate": expected as f64 / start.elapsed().as_secs_f64()})
}

pub async fn in_flight(client: &'static Client, turns: usize) -> Value {
    let gate = File::create(std::env::var(MODE).unwrap().strip_prefix("hold ").unwrap()).unwrap();
    gate.lock().unwrap();
    let running: Vec<_> = (0..turns).map(|_| tokio::spawn(client.turn())).collect();
    until_seen(2 * turns).await;
    let result = json!({"rss": own_status("VmRSS") / 1024.0, "threads": own_status("Threads")});
    gate.unlock().unwrap();
    futures_util::future::try_join_all(running).await.unwrap();
    until_seen(3 * turns).await;
    result
}

//! 100,000 journalled turns, 64 at once, as a daemon runs them: a thread for each issue, in one of ten
//! groups, with a reader of all deliveries. Finished issues are deleted, and old turns are pruned after
//! each 10,000. Panics unless the heap, the descriptors and the files stay level, or if the reader has a gap.
//!
//! `STAGES` sets how many times 10,000 turns are run.

use std::alloc::System;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use cap::Cap;
use codex_supervisor::journal::{Deliveries, Journal};
use codex_supervisor::{CodexOptions, GroupOptions, ThreadOptions, TurnOptions};
use codex_supervisor_benches::processes::open_descriptors;
use codex_supervisor_benches::{own_status, sibling};
use futures_util::{StreamExt, stream};

const TURNS_PER_STAGE: usize = 10_000;
/// Tables and queues keep the room of their fullest moment. Over 100,000 turns, this is a byte for each.
const MAX_GROWTH: u64 = 100_000;

/// SQLite's own memory is not in it, but it is in the RSS.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let options = CodexOptions::new().codex_path(sibling("cheap-codex"));
    let journal =
        Journal::open(folder.path(), options.clear_env(true).max_running_turns(64)).unwrap();
    let mut deliveries = journal.deliveries(0);

    let start = Instant::now();
    let mut first = None;
    let stages = env::var("STAGES").map_or(10, |stages| stages.parse().unwrap());
    for stage in 1..=stages {
        let issues = stream::iter(0..TURNS_PER_STAGE);
        let work = issues.for_each_concurrent(64, |number| {
            solve(&journal, stage * TURNS_PER_STAGE + number)
        });
        tokio::join!(work, read_a_stage(&mut deliveries));
        let fullest = size_of_files(folder.path());
        assert_eq!(
            journal.prune(Duration::ZERO).await.unwrap(),
            TURNS_PER_STAGE
        );

        let (heap, descriptors, files) = (
            HEAP.allocated() as u64,
            open_descriptors(),
            size_of_files(folder.path()),
        );
        println!(
            "{} turns: {} KiB live, {:.2} MiB RSS, {descriptors} descriptors, files from {} to {} KiB, {:.0?}",
            stage * TURNS_PER_STAGE,
            heap / 1024,
            own_status("VmRSS") / 1024.0,
            fullest / 1024,
            files / 1024,
            start.elapsed()
        );
        let (first_heap, first_descriptors, first_files) =
            *first.get_or_insert((heap, descriptors, files));
        assert!(heap <= first_heap + MAX_GROWTH, "the live heap grows");
        assert!(files <= first_files + MAX_GROWTH, "the files grow");
        assert_eq!(descriptors, first_descriptors);
    }
    journal.close().await;
}

async fn solve(journal: &Journal, number: usize) {
    let tenant = journal
        .codex()
        .group(format!("tenant-{}", number % 10), GroupOptions::new());
    let thread = journal.thread(
        format!("issue-{number}"),
        ThreadOptions::new().group(&tenant),
    );
    thread
        .run("solve", "Solve it.", TurnOptions::new())
        .await
        .unwrap();
    thread.delete().await.unwrap();
}

async fn read_a_stage(deliveries: &mut Deliveries) {
    let mut outcomes = 0;
    while outcomes < TURNS_PER_STAGE {
        let delivery = deliveries.recv().await.unwrap().unwrap();
        assert_eq!(delivery.missed(), 0, "the reader has a gap");
        outcomes += usize::from(delivery.outcome().is_some());
    }
}

fn size_of_files(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap();
    files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

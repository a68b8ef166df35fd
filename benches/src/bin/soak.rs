//! 100,000 turns, 64 at once, a fifth of them with a seeded fault. Panics if anything is wrong or left behind.
//! `STAGES` sets how many times 10,000 turns are run.

#[path = "../../../tests/support/faults.rs"]
mod faults;

use std::time::Instant;
use std::{env, fs, process};

use codex_supervisor::{Codex, CodexOptions, ThreadOptions};
use codex_supervisor_benches::processes::{TAG, children_of, open_descriptors, tagged};
use codex_supervisor_benches::{own_status, sibling};
use futures_util::{StreamExt, stream};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let tag = tempfile::tempdir().unwrap();
    let options = CodexOptions::new().codex_path(sibling("scripted-codex")).clear_env(true).env(TAG, tag.path());
    let codex = Codex::new(faults::options(options)).unwrap();
    let (faults, mut rng, start) = (faults::all(), fastrand::Rng::with_seed(1), Instant::now());
    let (descriptors, mut rss) = (open_descriptors(), Vec::new());

    let stages = env::var("STAGES").map_or(10, |stages| stages.parse().unwrap());
    for stage in 1..=stages {
        let mix = (0..10_000).map(|_| &faults[if rng.u8(..5) == 0 { rng.usize(1..faults.len()) } else { 0 }]);
        let check = async |fault: &faults::Fault| fault.check(&codex.start_thread(ThreadOptions::new())).await;
        stream::iter(mix).for_each_concurrent(64, check).await;

        let prefix = format!("codex-supervisor-{}-", process::id());
        let mut temp = fs::read_dir(env::temp_dir()).unwrap().flatten();
        assert!(!temp.any(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)), "a temp folder is left");
        assert_eq!(tagged(tag.path()), [0; 0], "processes are left");
        assert_eq!(children_of(process::id()).len(), 1, "the watchdog should be the only child");
        assert_eq!(open_descriptors(), descriptors);
        rss.push(own_status("VmRSS") / 1024.0);
        println!("{stage}0,000 turns: {:.2} MiB, {descriptors} descriptors, {:.0?}", rss[stage - 1], start.elapsed());
    }
    let snapshot = codex.snapshot();
    println!("{} completed, and as expected: {:?}", snapshot.completed, snapshot.failed);
    assert!(rss[stages - 1] <= 1.1 * rss[0], "RSS grew by more than 10%");
}

//! What the test layers and the benchmarks share. Each uses a part.
#![allow(dead_code, unreachable_pub)]

pub mod daemons;
pub mod faults;
pub mod git;
pub mod host;
pub mod live;
pub mod processes;
pub mod user;

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A red square of 32 by 32 pixels.
pub const PNG: &[u8] = include_bytes!("../../examples/red.png");

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

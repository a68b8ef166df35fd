//! What the benchmark programs share.

#[path = "../../tests/support/git.rs"]
pub mod git;
pub mod lines;
#[path = "../../tests/support/processes.rs"]
pub mod processes;
#[path = "../../tests/support/servers.rs"]
pub mod servers;
#[path = "../../tests/support/wait.rs"]
mod wait;

use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub use wait::wait_until;

/// Tells `cheap-codex` what to do.
pub const MODE: &str = "BENCH_MODE";

/// Another program of this package.
pub fn sibling(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

pub fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().unwrap()
}

/// A number from `/proc/PID/status`, such as `VmRSS` in KiB.
pub fn status(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    })
}

pub fn own_status(field: &str) -> f64 {
    status(std::process::id(), field).unwrap()
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

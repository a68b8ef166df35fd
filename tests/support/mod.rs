//! What the test layers and the benchmarks share. Each uses a part.
#![allow(dead_code, unreachable_pub)]

pub mod daemons;
pub mod faults;
pub mod git;
pub mod host;
pub mod live;
pub mod processes;
pub mod servers;
pub mod user;
mod wait;

#[allow(unused_imports)]
pub use wait::{PATIENCE, wait_until};

/// A red square of 32 by 32 pixels.
pub const PNG: &[u8] = include_bytes!("../../examples/red.png");

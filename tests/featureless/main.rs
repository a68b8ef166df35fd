//! The fast tests of the core, once more, on a library that has no feature.
//! `scripts/test-featureless` runs them.
//!
//! Those tests direct the fake through `codex_supervisor::testing`, which such a library lacks. So
//! this crate takes the library's name, exports all that the library does, and adds that module.

// The tests here use only a part of the rig and of `testing`.
#![allow(dead_code, missing_docs, unreachable_pub)]

extern crate codex_supervisor as library;
extern crate self as codex_supervisor;

pub use library::*;

/// The part of the library's module that writes the fake's scripts and reads its records.
#[path = "../../src/testing"]
pub mod testing {
    mod call;
    mod fake;
    mod records;
    mod script;

    pub use call::Call;
    pub use fake::Fake;
    pub use script::Script;
}

#[path = "../support/mod.rs"]
mod support;

#[path = "../fast/accounting.rs"]
mod accounting;
#[path = "../fast/admission.rs"]
mod admission;
#[path = "../fast/callbacks.rs"]
mod callbacks;
#[path = "../fast/input.rs"]
mod input;
#[path = "../fast/processes.rs"]
mod processes;
#[path = "../fast/retry.rs"]
mod retry;
#[path = "../fast/rig.rs"]
mod rig;
#[path = "../fast/stream.rs"]
mod stream;
#[path = "../fast/subscribers.rs"]
mod subscribers;
#[path = "../fast/threads.rs"]
mod threads;

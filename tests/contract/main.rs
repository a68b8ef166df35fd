//! The contract layer: the real CLI against a scripted model on loopback. Run
//! `scripts/test contract`.

#[path = "../support/mod.rs"]
mod support;

mod cleanup;
mod command_line;
mod fleet;
mod official;
mod providers;
mod reasons;
mod rig;
mod schemas;
mod turns;
mod warnings;

//! The contract layer: the real CLI against a scripted model on loopback. Run
//! `scripts/test contract`, which runs these tests once for each transport.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod checks;
mod cleanup;
mod command_line;
mod daemon;
mod durable;
mod exec_only;
mod fleet;
mod guides;
mod handlers;
mod live_turns;
mod local_model;
mod moving;
mod official;
mod permissions;
mod project;
mod providers;
mod reasons;
mod requests;
mod rig;
mod roles;
mod rules;
mod schemas;
mod secrets;
mod sharing;
mod toolchains;
mod totals;
mod turns;
mod warnings;

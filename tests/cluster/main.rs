//! Runs on workers, with a real Temporal server, a real Git server and the real CLI against a scripted
//! model. Run `scripts/test cluster`.

#[path = "../support/mod.rs"]
mod support;

mod chaos;
mod connection;
mod control;
mod cost;
mod delivery;
mod network;
mod newer_run;
mod refusals;
mod rig;
mod stray_worker;
mod takeover;
mod unfit;

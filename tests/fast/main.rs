//! The fast layer: real child processes of the fake CLI. Offline, with no Node and no login.

#[path = "../support/mod.rs"]
mod support;

mod accounting;
mod admission;
mod app_server;
mod callbacks;
mod checks;
mod cli;
mod clocks;
mod control;
mod crash;
mod daemons;
mod format_2;
mod groups;
mod host;
mod input;
mod invocation;
mod isolation;
mod journal;
mod lists;
mod logger;
mod order;
mod outages;
mod processes;
mod project;
mod reasons;
mod remedies;
mod report;
mod retry;
mod rig;
mod runner;
mod schemas;
mod secrets;
mod service;
mod shortage;
mod stream;
mod subscribers;
mod terminal;
mod threads;
mod transcripts;
mod typed;
mod warnings;
mod worktrees;

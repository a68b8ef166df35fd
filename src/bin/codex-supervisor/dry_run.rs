//! `run --dry-run`.

use anyhow::Result;
use codex_supervisor::journal::Reader;
use serde_json::json;

use crate::report::Status;
use crate::task::{Runner, Settings};
use crate::task_list::Task;
use crate::terminal::print_json;
use crate::{inspect, register};

/// Prints each task with how far earlier runs got, and refuses what a real run would.
pub(crate) fn run(tasks: &[Task], settings: Settings) -> Result<()> {
    let state = settings
        .state
        .as_ref()
        .filter(|state| state.join("journal.sqlite").exists());
    let reader = state.map(Reader::open).transpose()?;
    if reader.is_some() {
        let runner = Runner::new(settings)?;
        tokio::runtime::Builder::new_current_thread()
            .build()?
            .block_on(async {
                let checked = register::check(&runner, tasks).await;
                runner.close().await;
                checked
            })?;
    }
    for Task { name, inputs, .. } in tasks {
        let record = reader
            .as_ref()
            .map(|reader| reader.thread(name))
            .transpose()?
            .flatten();
        let status = record.map_or(Status::Pending, |record| {
            inspect::current_report(&record, false).status
        });
        let prompts: Vec<_> = inputs.iter().map(|input| input.prompt()).collect();
        print_json(&json!({"name": name, "status": status, "prompts": prompts}))?;
    }
    Ok(())
}

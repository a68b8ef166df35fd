//! Streams a turn to callbacks and cancels it at its first command, with no async runtime.

use std::sync::mpsc;

use codex_supervisor::{Callbacks, Codex, CodexOptions, Item, ThreadOptions, TurnOptions};

fn main() -> codex_supervisor::Result<()> {
    let thread = Codex::new(CodexOptions::new())?.start_thread(ThreadOptions::new());
    let (command_seen, first_command) = mpsc::channel();
    let callbacks = Callbacks::new()
        .on_event(move |event| {
            println!("{event:?}");
            if let Some(Item::CommandExecution(_)) = event.item() {
                let _ = command_seen.send(());
            }
        })
        .on_complete(|turn| println!("completed: {}", turn.final_response()))
        .on_error(|error| println!("ended: {error}"));

    let turn = thread.run_streamed("Run `sleep 60`.", TurnOptions::new(), callbacks)?;
    if first_command.recv().is_ok() {
        turn.cancel();
    }
    // When this returns, the `sleep` is gone too.
    let _ = turn.wait_blocking();
    Ok(())
}

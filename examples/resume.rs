//! Continues a conversation from a second client, as a later process would.

use codex_supervisor::{Codex, CodexOptions, ThreadOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let thread = Codex::new(CodexOptions::new())?.start_thread(ThreadOptions::new());
    let first = thread.run("Remember the word `heron`.").await?;
    let id = thread.id().ok_or("the thread has no id")?;

    // The CLI reports only running totals. Knowing the last one lets the next turn tell its own
    // share.
    let options = ThreadOptions::new().prior_usage(first.thread_usage());
    let resumed = Codex::new(CodexOptions::new())?.resume_thread(id, options);
    let second = resumed.run("Which word was it?").await?;
    println!("{}\n{:?}", second.final_response(), second.usage());
    Ok(())
}

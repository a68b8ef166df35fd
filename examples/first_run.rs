//! One turn, with the `codex` on PATH and your own login.

use codex_supervisor::{Codex, CodexOptions, ThreadOptions};

#[tokio::main]
async fn main() -> codex_supervisor::Result<()> {
    let codex = Codex::new(CodexOptions::new())?;
    let turn = codex
        .start_thread(ThreadOptions::new())
        .run("Describe this repository in one sentence.")
        .await?;
    println!("{}\n{:?}", turn.final_response(), turn.usage());
    Ok(())
}

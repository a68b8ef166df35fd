//! Asks about an image.

use codex_supervisor::{Codex, CodexOptions, Input, ThreadOptions};

#[tokio::main]
async fn main() -> codex_supervisor::Result<()> {
    let thread = Codex::new(CodexOptions::new())?.start_thread(ThreadOptions::new());
    let input = Input::new()
        .text("What colour is this?")
        .local_image("examples/red.png");
    println!("{}", thread.run(input).await?.final_response());
    Ok(())
}

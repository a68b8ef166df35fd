//! Structured output, from a schema and from a type.

use codex_supervisor::{Codex, CodexOptions, ThreadOptions, TurnOptions};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Summary {
    language: String,
}

#[tokio::main]
async fn main() -> codex_supervisor::Result<()> {
    let thread = Codex::new(CodexOptions::new())?.start_thread(ThreadOptions::new());
    let schema = json!({
        "type": "object",
        "properties": {"language": {"type": "string"}},
        "required": ["language"],
        "additionalProperties": false,
    });
    let options = TurnOptions::new().output_schema(schema);
    let turn = thread
        .run_with("What is this project written in?", options)
        .await?;
    println!("{}", turn.parse::<Summary>()?.language);

    // With the `schemars` feature, the type is the schema.
    let (summary, _) = thread
        .run_typed::<Summary>("And its scripts?", TurnOptions::new())
        .await?;
    println!("{}", summary.language);
    Ok(())
}

//! What the real CLI does with an output schema.

use codex_supervisor::TurnOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::rig::Rig;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Verdict {
    reasoning: Option<String>,
    evidence: Vec<Evidence>,
    answer: bool,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Evidence {
    quote: String,
    meaning: Option<String>,
}

fn fields_of(schema: &Value) -> Vec<&String> {
    schema["properties"].as_object().unwrap().keys().collect()
}

#[tokio::test]
async fn fields_reach_the_model_in_the_order_written() {
    let rig = Rig::new();
    let prompt = "say ```json\n{\"evidence\": [], \"answer\": true}\n```";
    let (verdict, _) = rig
        .thread()
        .run_typed::<Verdict>(prompt, TurnOptions::new())
        .await
        .unwrap();
    assert!(verdict.answer);

    let request = rig.last_request();
    let schema = request.output_schema().unwrap();
    assert_eq!(fields_of(schema), ["reasoning", "evidence", "answer"]);
    let evidence = &schema["properties"]["evidence"]["items"];
    assert_eq!(fields_of(evidence), ["quote", "meaning"]);
}

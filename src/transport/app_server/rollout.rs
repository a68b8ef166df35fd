//! Two facts that a server tells only to the file in which it saves a thread. These reads block.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use crate::warning::Warning;

/// What the model is told in place of a call's output if the call is refused.
const REFUSALS: [(&str, Warning); 3] = [
    ("patch rejected", Warning::PatchRefused),
    ("; reject command", Warning::CommandRefused),
    ("Rejected(", Warning::CommandRefused),
];

fn lines(path: &Path) -> impl Iterator<Item = String> + use<> {
    let file = File::open(path).into_iter();
    file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
}

/// The tools that the thread was created with. `None` if the file is not as expected.
pub(super) fn tool_names(path: &Path) -> Option<Vec<Value>> {
    let first_line: Value = serde_json::from_str(&lines(path).next()?).ok()?;
    let tools = first_line.get("payload")?["dynamic_tools"].as_array();
    let names = tools.into_iter().flatten().map(|tool| tool["name"].clone());
    Some(names.collect())
}

/// The kinds of refusal that the model was told of in the latest turn, which has this id.
pub(super) fn refusals(path: &Path, turn_id: &str) -> Vec<Warning> {
    let mut found = Vec::new();
    let outputs = lines(path)
        .skip_while(|line| !line.contains(turn_id))
        .filter(|line| line.contains("_call_output\""));
    for line in outputs {
        let entry: Value = serde_json::from_str(&line).unwrap_or_default();
        if let Some(warning) = refusal_in(&entry["payload"])
            && !found.contains(&warning)
        {
            found.push(warning);
        }
    }
    found
}

/// The refusal that an item of the model's history tells of, if it is a call's output.
pub(super) fn refusal_in(item: &Value) -> Option<Warning> {
    let output = item.get("output")?.to_string();
    // A command that has run may print anything.
    if output.starts_with("\"Chunk ID: ") {
        return None;
    }
    let mut refusals = REFUSALS.into_iter();
    refusals.find_map(|(phrase, warning)| output.contains(phrase).then_some(warning))
}

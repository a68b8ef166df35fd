//! The fake answers with its prompt, so each prompt here is the model's answer.

use std::collections::BTreeMap;
use std::fmt::Debug;

use codex_supervisor::{ErrorKind, TurnOptions};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_error};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Report {
    /// A field may share its name with a keyword.
    format: Option<u32>,
    #[serde(default)]
    default: Vec<Finding>,
    place: Option<Place>,
    level: Level,
    action: Action,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Place {
    line: u16,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Level {
    /// A documented variant makes schemars write `oneOf`.
    Low,
    High,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Finding {
    Unit,
    At(Place),
    Note { text: Option<String> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "do")]
enum Action {
    Nothing,
    Edit(Place),
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Tree {
    /// A description may not stand beside a `$ref`.
    first: Option<Box<Tree>>,
    rest: Vec<Tree>,
}

fn assert_strict(schema: &Value) {
    let fields = schema.as_object().unwrap();
    for keyword in ["oneOf", "allOf", "default", "$schema", "format"] {
        assert!(!fields.contains_key(keyword), "{schema}");
    }
    assert!(
        !fields.contains_key("$ref") || fields.len() == 1,
        "{schema}"
    );
    if let Some(properties) = schema["properties"].as_object() {
        assert_eq!(
            schema["required"],
            json!(properties.keys().collect::<Vec<_>>())
        );
        assert_eq!(schema["additionalProperties"], false);
    }
    let named = ["properties", "$defs"]
        .into_iter()
        .filter_map(|key| schema[key].as_object())
        .flat_map(|it| it.values());
    named
        .chain(schema["anyOf"].as_array().into_iter().flatten())
        .chain(schema.get("items"))
        .for_each(assert_strict);
}

async fn assert_round_trip<T: Debug + PartialEq + DeserializeOwned + JsonSchema>(
    expected: T,
    answer: Value,
) {
    let rig = Rig::new();
    let (value, _) = rig
        .thread
        .run_typed::<T>(answer.to_string(), TurnOptions::new())
        .await
        .unwrap();
    assert_eq!(value, expected);
    let schema = rig.calls().remove(0).schema.unwrap();
    assert_eq!(schema["type"], "object");
    assert_strict(&schema);
    assert!(
        jsonschema::is_valid(&schema, &answer) && !jsonschema::is_valid(&schema, &json!({})),
        "{schema}"
    );
}

#[tokio::test]
async fn options_enums_and_nesting_fit_strict_mode() {
    let findings = vec![
        Finding::Unit,
        Finding::At(Place { line: 1 }),
        Finding::Note { text: None },
    ];
    let action = Action::Edit(Place { line: 2 });
    let report = Report {
        format: None,
        default: findings,
        place: None,
        level: Level::Low,
        action,
    };
    let answer = json!(report);
    assert_round_trip(report, answer).await;
}

#[tokio::test]
async fn recursive_types_and_roots_that_are_not_structs_fit_too() {
    let tree = || Tree {
        first: Some(Box::new(Tree {
            first: None,
            rest: vec![],
        })),
        rest: vec![],
    };
    assert_round_trip(tree(), json!(tree())).await;
    assert_round_trip(vec![tree()], json!({"value": [tree()]})).await;
    assert_round_trip(Level::High, json!({"value": "High"})).await;
    assert_round_trip(None::<Place>, json!({"value": null})).await;
    assert_round_trip(Action::Nothing, json!({"value": {"do": "Nothing"}})).await;
}

#[tokio::test]
async fn what_strict_mode_cannot_express_is_refused_by_name() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Holder<T> {
        _field: T,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Flat {
        _name: String,
        #[serde(flatten)]
        _action: Action,
    }
    async fn assert_refused<T: Debug + DeserializeOwned + JsonSchema>(what: &str) {
        let result = Rig::new()
            .thread
            .run_typed::<Holder<T>>("{}", TurnOptions::new())
            .await;
        assert_error(
            result,
            ErrorKind::InvalidSchema,
            &format!("._field` is {what}"),
        );
    }
    assert_refused::<BTreeMap<String, u8>>("a map").await;
    assert_refused::<BTreeMap<u8, u8>>("a map").await;
    assert_refused::<(u8, String)>("a tuple").await;
    assert_refused::<Value>("arbitrary JSON").await;
    assert_refused::<Flat>("a struct with a flattened enum").await;
}

#[tokio::test]
async fn an_answer_that_does_not_fit_is_invalid_output_with_its_text() {
    let result = Rig::new()
        .thread
        .run_typed::<Place>(r#"{"line":-1}"#, TurnOptions::new())
        .await;
    assert_eq!(
        assert_error(result, ErrorKind::InvalidOutput, "u16").output(),
        Some(r#"{"line":-1}"#)
    );
}

#[tokio::test]
async fn fields_are_asked_for_in_the_order_of_their_declaration() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Review {
        reasoning: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<Note>,
        #[serde(flatten)]
        place: Place,
        choice: Choice,
        answer: bool,
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    enum Note {
        Doubt { why: Option<String>, about: String },
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Choice {
        Fix { why: Option<String>, how: String },
    }

    let rig = Rig::new();
    let answer = json!({"line": 1, "choice": {"kind": "Fix", "how": ""}, "answer": true});
    rig.thread
        .run_typed::<Review>(answer.to_string(), TurnOptions::new())
        .await
        .unwrap();
    let schema = rig.calls().remove(0).schema.unwrap();
    let fields_at = |place: &str| -> Vec<&String> {
        let properties = &schema.pointer(place).unwrap()["properties"];
        properties.as_object().unwrap().keys().collect()
    };
    assert_eq!(
        fields_at(""),
        ["reasoning", "notes", "line", "choice", "answer"]
    );
    assert_eq!(
        fields_at("/properties/notes/items/anyOf/0/properties/Doubt"),
        ["why", "about"]
    );
    assert_eq!(
        fields_at("/properties/choice/anyOf/0"),
        ["kind", "why", "how"]
    );
}

#[tokio::test]
async fn a_typed_answer_may_be_fenced() {
    let (numbers, _) = Rig::new()
        .thread
        .run_typed::<Vec<u8>>("```json\n{\"value\": [1]}\n```", TurnOptions::new())
        .await
        .unwrap();
    assert_eq!(numbers, [1]);
}

//! Output schemas, fenced answers and prompt files. The fake answers with its prompt.

use std::fs::{self, File};
use std::process::Command;

use codex_supervisor::ErrorKind;
use codex_supervisor::tasks::{ListReader, Preview, RunOptions};
use serde_json::{Map, Value, json};

use crate::cli::{cli, with_tasks};
use crate::rig::{Rig, run};

const RUN: &str = "run tasks.jsonl --state state";

/// An object that strict mode accepts if it accepts the properties.
fn object(properties: Value) -> Value {
    let names: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": names,
        "additionalProperties": false,
    })
}

fn with_fields(count: usize, field: &Value) -> Value {
    let properties: Map<_, _> = (0..count)
        .map(|index| (format!("f{index}"), field.clone()))
        .collect();
    object(properties.into())
}

fn task(index: usize, prompt: &str, schema: &Value) -> Value {
    json!({"name": format!("t{index}"), "prompt": prompt, "output-schema": schema})
}

fn warnings_for(schemas: impl IntoIterator<Item = Value>) -> Vec<String> {
    let lines: Vec<String> = (1..)
        .zip(schemas)
        .map(|(index, schema)| task(index, "p", &schema).to_string())
        .collect();
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, lines.join("\n")).unwrap();
    let tasks = ListReader::new().read(&list).unwrap();
    Preview::new(&tasks, &RunOptions::new()).unwrap().warnings
}

#[track_caller]
fn assert_only_warning(schema: Value, expected: &str) {
    let warnings = warnings_for([schema]);
    assert!(
        warnings.len() == 1 && warnings[0].contains(expected),
        "{expected}: {warnings:#?}"
    );
}

#[test]
fn a_schema_keeps_its_order_and_its_stored_copy_matches_in_any_order() {
    let text = json!({"type": "string"});
    let answer = r#"{"reasoning": "r", "answer": "a"}"#;
    let mut schema = object(json!({"reasoning": text, "answer": text}));
    schema["required"] = json!(["answer", "reasoning"]);
    let rig = with_tasks([task(1, answer, &schema)]);
    cli(&rig, RUN).exits(0, "");
    let sent = rig.calls().remove(0).schema.unwrap();
    assert_eq!(sent.to_string(), schema.to_string());

    schema.sort_all_objects();
    fs::write(
        rig.path("tasks.jsonl"),
        task(1, answer, &schema).to_string(),
    )
    .unwrap();
    cli(&rig, RUN).exits(0, "");
    assert_eq!(rig.calls().len(), 1);
}

#[test]
fn a_schema_that_is_not_an_object_is_an_error() {
    for schema in [json!(true), json!([]), json!("schema.json")] {
        let rig = with_tasks([task(1, "p", &schema)]);
        cli(&rig, RUN).exits(2, "line 1: bad output-schema: it must be a JSON object");
    }
}

#[test]
fn a_refusable_schema_is_a_warning_in_dry_and_real_runs() {
    let rig = with_tasks([task(1, "{}", &json!({"type": "object"}))]);
    let warning = "warning: line 1 (task \"t1\"): strict mode would refuse the output-schema at #: \
                   an object needs \"additionalProperties\": false\n";
    cli(&rig, "run tasks.jsonl --dry-run").exits(0, warning);
    assert!(rig.calls().is_empty());
    let ran = cli(&rig, RUN).exits(0, warning);
    assert!(ran.stderr.starts_with(warning));
}

#[test]
fn what_strict_mode_accepts_gets_no_warning() {
    let mut schema = object(json!({
        "not": {"type": ["string", "null"], "format": "uuid", "description": "Not a keyword."},
        "properties": {"type": "array", "items": {"$ref": "#"}, "maxItems": 3},
        "choice": {"anyOf": [{"$ref": "#/$defs/leaf"}, {"type": "null"}]},
        "level": {"type": "string", "enum": ["allOf", "oneOf"]},
    }));
    schema["$defs"] = json!({"leaf": object(json!({"n": {"type": "integer", "minimum": 0}}))});
    assert_eq!(warnings_for([schema]), Vec::<String>::new());
}

#[test]
fn each_broken_rule_is_named_with_its_place() {
    let text = json!({"type": "string"});
    let mut optional = object(json!({"a": text}));
    optional["required"] = json!([]);
    let mut unknown = object(json!({}));
    unknown["required"] = json!(["a"]);
    let fields = [
        (json!({"type": ["object", "null"]}), ": an object needs"),
        (optional, r#": `required` lacks "a""#),
        (unknown, r#": `required` has "a""#),
        (json!({"oneOf": [text]}), ": `oneOf` is not supported"),
        (json!({"allOf": [text]}), ": `allOf` is not supported"),
        (json!({"$ref": "#", "title": "t"}), ": `$ref` may have no"),
        (json!({"type": "string", "format": "uri"}), ": the `format`"),
        (json!({"type": "array"}), ": an array needs `items`"),
        (json!(true), ": a schema must be a JSON object"),
        (json!({"type": "array", "items": {}}), "/items: a schema"),
        (json!({"anyOf": [text, {}]}), "/anyOf/1: a schema needs"),
    ];
    for (field, rule) in fields {
        let schema = object(json!({"x/y": field}));
        assert_only_warning(schema, &format!("at #/properties/x~1y{rule}"));
    }

    let mut schema = object(json!({}));
    schema["$defs"] = json!({"open": {"type": "object"}});
    assert_only_warning(schema, "at #/$defs/open: an object needs");
    assert_only_warning(text, "at #: the root needs");
    assert_only_warning(
        json!({"anyOf": [object(json!({}))]}),
        "at #: the root needs",
    );
}

#[test]
fn a_schema_may_reach_each_limit_but_not_pass_it() {
    fn nested(levels: usize) -> Value {
        let mut schema = json!({"type": "null"});
        for _ in 0..levels {
            schema = object(json!({"a": schema}));
        }
        schema
    }
    fn properties(count: usize) -> Value {
        with_fields(count, &json!({"type": "null"}))
    }
    fn enum_values(count: usize) -> Value {
        let rest: Vec<usize> = (1..count).collect();
        object(json!({"a": {"enum": [0]}, "b": {"enum": rest}}))
    }
    fn chars(count: usize) -> Value {
        object(json!({"a": {"const": "é".repeat(count - 1)}}))
    }
    fn wide_enum(count: usize) -> Value {
        let values: Vec<String> = (0..count).map(|index| format!("{index:060}")).collect();
        object(json!({"a": {"enum": values}}))
    }
    #[track_caller]
    fn assert_limit(schema_of_size: fn(usize) -> Value, limit: usize, warning: &str) {
        assert_eq!(warnings_for([schema_of_size(limit)]), Vec::<String>::new());
        assert_only_warning(schema_of_size(limit + 1), warning);
    }
    assert_limit(nested, 10, "/a: objects are nested more than 10 levels");
    assert_limit(properties, 5_000, "5001 properties");
    assert_limit(enum_values, 1_000, "1001 enum values");
    assert_limit(chars, 120_000, "120001 characters");
    assert_limit(wide_enum, 250, "/a: the enum has 15060 characters");
}

#[test]
fn warnings_are_few_however_many_tasks_and_problems_there_are() {
    let shared = warnings_for(vec![json!({"type": "object"}); 10_000]);
    assert_eq!(shared.len(), 1);
    assert!(shared[0].starts_with(r#"line 1 (task "t1", and 9999 more with this schema)"#));

    let distinct =
        warnings_for((0..100).map(|n| json!({"type": "object", "title": n.to_string()})));
    assert_eq!(distinct.len(), 21);
    assert!(distinct[20].starts_with("line 21 "));

    let many = warnings_for([with_fields(100, &json!({}))]);
    assert_eq!(many.len(), 11);
    assert!(many[10].ends_with("for 90 more like these"));
}

const FENCED: &[&str] = &[
    "```json\n{\"n\": \"```\"}\n```",
    "```\n{\"n\": \"```\"}\n```",
    " \r\n``` JSON \r\n{\r\n\"n\": \"```\"\r\n}\r\n  ```\r\n\r\n",
    "````json\n{\"n\": \"```\"}\n````",
    "~~~json\n{\"n\": \"```\"}\n~~~",
];
const NOT_ONE_BLOCK_OF_JSON: &[&str] = &[
    "Here:\n```json\n{\"n\": \"\"}\n```",
    "```json\n{\"n\": \"\"}\n```\nDone.",
    "```json\n{\"n\": \"\"}\n``` Done.",
    "```json {\"n\": 1}\n{\"n\": \"\"}\n```",
    "```json\n{\"n\": \"\"}\n```\n```json\n{\"n\": \"\"}\n```",
    "```json\n{\"n\": \"\"}\n",
    "```json\n{\"n\": \"\"}\n~~~",
    "``\n{\"n\": \"\"}\n``",
    "```\n```",
];

#[test]
fn parse_accepts_exactly_one_fenced_block() {
    let rig = Rig::new();
    for &answer in FENCED {
        let turn = run(&rig.thread, answer).unwrap();
        assert_eq!(turn.parse::<Value>().unwrap(), json!({"n": "```"}));
        assert_eq!(turn.final_response(), answer);
    }
    for &answer in NOT_ONE_BLOCK_OF_JSON {
        let turn = run(&rig.thread, answer).unwrap();
        let error = turn.parse::<Value>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOutput);
        assert_eq!(error.output(), Some(answer));
    }
}

#[test]
fn a_task_accepts_a_fenced_answer_only_if_it_fits() {
    let schema = object(json!({"n": {"type": "string"}}));
    let rig = with_tasks([
        task(1, FENCED[0], &schema),
        task(2, "```json\n{\"n\": 3}\n```", &schema),
        task(3, NOT_ONE_BLOCK_OF_JSON[0], &schema),
    ]);
    let results = cli(&rig, RUN).exits(1, "").lines();
    assert_eq!(results[0]["output"], json!({"n": "```"}));
    assert_eq!(results[1]["error-kind"], "invalid-output");
    assert_eq!(results[2]["error-kind"], "invalid-output");
}

#[test]
fn a_prompt_file_is_one_prompt_whatever_editor_saved_it() {
    let rig = Rig::new();
    fs::create_dir(rig.path("lists")).unwrap();
    let task = json!({"name": "t", "prompt-file": "p.md", "working-directory": "lists"});
    fs::write(rig.path("lists/t.jsonl"), task.to_string()).unwrap();
    for text in ["\u{feff}# Tidy\r\n\r\n  it\r\n", "# Tidy\n\n  it"] {
        fs::write(rig.path("p.md"), text).unwrap();
        cli(&rig, "run lists/t.jsonl --state state").exits(0, "");
        assert_eq!(rig.prompts(), ["# Tidy\n\n  it"]);
    }
}

#[test]
fn an_unusable_prompt_file_is_refused_with_its_line_and_cause() {
    let files = [
        ("missing", "No such file"),
        ("folder", "it is a folder"),
        ("fifo", "it is not a regular file"),
        ("latin-1", "save it as UTF-8"),
        ("utf-16", "it holds a NUL"),
        ("blank", "it is blank"),
        ("long", "it is longer than 1048576 characters"),
        ("huge", "it is longer than 1048576 characters"),
    ];
    let rig = with_tasks(files.map(|(name, _)| json!({"name": name, "prompt-file": name})));
    fs::create_dir(rig.path("folder")).unwrap();
    let mkfifo = Command::new("mkfifo").arg(rig.path("fifo")).status();
    assert!(mkfifo.unwrap().success());
    fs::write(rig.path("latin-1"), b"caf\xe9").unwrap();
    fs::write(rig.path("utf-16"), b"h\0i\0").unwrap();
    fs::write(rig.path("blank"), "\u{feff} \r\n").unwrap();
    fs::write(rig.path("long"), "x".repeat((1 << 20) + 1)).unwrap();
    let huge = File::create(rig.path("huge")).unwrap();
    huge.set_len(1 << 30).unwrap();

    let mut ran = cli(&rig, RUN);
    for (line, (name, cause)) in (1..).zip(files) {
        let problem = format!("line {line}: cannot use the prompt-file {name:?}: {cause}");
        ran = ran.exits(2, &problem);
    }
    assert!(rig.calls().is_empty());
}

#[test]
fn a_prompt_file_excludes_other_prompts() {
    let rig = with_tasks([
        json!({"name": "a", "prompt-file": "p", "prompt": "p"}),
        json!({"name": "b", "prompt-file": "p", "prompts": ["p"]}),
    ]);
    cli(&rig, RUN)
        .exits(2, "line 1: a task needs either")
        .exits(2, "line 2: a task needs either");
}

#[test]
fn the_prompt_files_of_a_list_have_a_limit_together() {
    let rig = with_tasks((0..100).map(|n| json!({"name": n.to_string(), "prompt-file": "p"})));
    fs::write(rig.path("p"), "🦀".repeat(1 << 20)).unwrap();
    let ran = cli(&rig, RUN).exits(
        2,
        "line 17: the prompt files and templates up to here are larger than 64",
    );
    assert!(!ran.stderr.contains("line 18"));
}

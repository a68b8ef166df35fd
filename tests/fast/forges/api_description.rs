//! GitHub's published description of its API, against which each request and each reply of the stand-in is validated.

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::install;

const REPOSITORY: &str = "/repos/{owner}/{repo}";

/// Those that `publish` may call, behind the path of the repository.
const CALLS: [&str; 10] = [
    "get /pulls",
    "post /pulls",
    "get /pulls/{pull_number}",
    "patch /pulls/{pull_number}",
    "get /pulls/{pull_number}/reviews",
    "get /pulls/{pull_number}/comments",
    "get /issues/{issue_number}/comments",
    "get /commits/{ref}/statuses",
    "get /commits/{ref}/check-runs",
    "get /collaborators/{username}/permission",
];

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let description =
        serde_json::from_slice(&fs::read(install("install-github-api")).unwrap()).unwrap();
    CALLS
        .iter()
        .map(|call| Operation::read(&description, call))
        .collect()
});

struct Schema {
    json: Value,
    validator: Validator,
}

pub(super) struct Operation {
    pub(super) call: &'static str,
    parameters: BTreeMap<String, Schema>,
    body: Option<Schema>,
    replies: BTreeMap<String, Schema>,
}

impl Operation {
    pub(super) fn load_all() {
        LazyLock::force(&OPERATIONS);
    }

    pub(super) fn find(method: &str, path: &str) -> Result<&'static Self, String> {
        let call = format!("{} {path}", method.to_lowercase());
        let is_match = |operation: &&Self| {
            let (wanted, given): (Vec<_>, Vec<_>) = (
                operation.call.split('/').collect(),
                call.split('/').collect(),
            );
            wanted.len() == given.len()
                && wanted
                    .iter()
                    .zip(given)
                    .all(|(wanted, given)| *wanted == given || wanted.starts_with('{'))
        };
        OPERATIONS
            .iter()
            .find(is_match)
            .ok_or(format!("{call} is not described"))
    }

    fn read(description: &Value, call: &'static str) -> Self {
        let (method, path) = call.split_once(' ').unwrap();
        let operation = as_json_schema(
            &description["paths"][format!("{REPOSITORY}{path}")][method],
            description,
        );
        let of_content = |part: &Value| {
            part["content"]["application/json"]
                .get("schema")
                .map(Schema::new)
        };
        let parameters = operation["parameters"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["in"] == "query");
        let replies = operation["responses"].as_object().unwrap().iter();
        Self {
            call,
            parameters: parameters
                .map(|it| {
                    (
                        it["name"].as_str().unwrap().to_owned(),
                        Schema::new(&it["schema"]),
                    )
                })
                .collect(),
            body: of_content(&operation["requestBody"]),
            replies: replies
                .filter_map(|(status, reply)| Some((status.clone(), of_content(reply)?)))
                .collect(),
        }
    }

    pub(super) fn check_request(
        &self,
        query: &BTreeMap<&str, &str>,
        body: &Value,
    ) -> Result<(), String> {
        for (name, text) in query {
            let schema = self
                .parameters
                .get(*name)
                .ok_or(format!("{} has no parameter {name}", self.call))?;
            schema.check(
                &text
                    .parse::<u64>()
                    .map_or_else(|_| json!(text), Value::from),
            )?;
        }
        match &self.body {
            Some(schema) => schema
                .check(body)
                .and_then(|()| completed(body, &schema.json).map(drop)),
            None if body.is_null() => Ok(()),
            None => Err(format!("{} takes no body", self.call)),
        }
    }

    /// Adds the fields that are required, to a reply that has only those which matter.
    pub(super) fn whole_reply(&self, status: u16, reply: &Value) -> Result<Value, String> {
        let schema = self
            .replies
            .get(&status.to_string())
            .ok_or(format!("{} never answers {status}", self.call))?;
        let whole = completed(reply, &schema.json)?;
        schema.check(&whole).map(|()| whole)
    }
}

impl Schema {
    fn new(json: &Value) -> Self {
        let validator = jsonschema::draft4::options()
            .should_validate_formats(false)
            .build(json)
            .unwrap();
        Self {
            json: json.clone(),
            validator,
        }
    }

    fn check(&self, value: &Value) -> Result<(), String> {
        self.validator
            .validate(value)
            .map_err(|error| format!("{}: {error}", error.instance_path()))
    }
}

/// Resolves the references, and says in JSON Schema's words what may be null.
fn as_json_schema(part: &Value, description: &Value) -> Value {
    match part {
        Value::Array(items) => items
            .iter()
            .map(|item| as_json_schema(item, description))
            .collect(),
        Value::Object(_) if part["$ref"].is_string() => as_json_schema(
            description
                .pointer(&part["$ref"].as_str().unwrap()[1..])
                .unwrap(),
            description,
        ),
        Value::Object(entries) => {
            let entries = entries
                .iter()
                .filter(|(key, _)| !key.starts_with("example") && *key != "nullable");
            let schema: Value = entries
                .map(|(key, value)| (key, as_json_schema(value, description)))
                .collect();
            if part["nullable"] == true {
                json!({"anyOf": [schema, {"type": "null"}], "nullable": true})
            } else {
                schema
            }
        }
        _ => part.clone(),
    }
}

/// It fails for a field that the description does not have, which JSON Schema would let pass.
fn completed(given: &Value, schema: &Value) -> Result<Value, String> {
    match given {
        _ if schema["nullable"] == true => completed(given, &schema["anyOf"][0]),
        Value::Array(items) => items
            .iter()
            .map(|item| completed(item, &schema["items"]))
            .collect(),
        Value::Object(entries) => {
            let mut whole = plainest(schema);
            for (key, value) in entries {
                whole[key] = completed(
                    value,
                    schema["properties"]
                        .get(key)
                        .ok_or(format!("no field {key} is described"))?,
                )?;
            }
            Ok(whole)
        }
        _ => Ok(given.clone()),
    }
}

fn plainest(schema: &Value) -> Value {
    let required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    match schema["type"].as_str() {
        _ if schema["nullable"] == true => Value::Null,
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        Some("object") => required
            .map(|key| (key, plainest(&schema["properties"][key])))
            .collect(),
        Some("array") => json!([]),
        Some("string") => json!(""),
        Some("boolean") => json!(false),
        _ => json!(0),
    }
}

//! Finds what OpenAI's strict mode would refuse in the schemas of a list.
//!
//! The CLI sends every schema as strict, and a task's schema goes with its last turn, so a refusal
//! comes only after the earlier turns have been paid for. These are warnings and not errors,
//! because other providers accept more, and OpenAI raises its limits from time to time.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::task::Task;
use crate::schema::{STRICT_FORMATS, has_type};
use crate::secrets::shorten;
use crate::tasks::error::Problems;

// The limits are those under "Supported schemas" in OpenAI's guide to Structured Outputs.
const MAX_PROPERTIES: usize = 5_000;
const MAX_NESTING: usize = 10;
const MAX_ENUM_VALUES: usize = 1_000;
/// This covers the names of properties and definitions, and the values of `enum` and `const`.
const MAX_CHARS: usize = 120_000;
/// An enum with more values than this is a large one.
const MAX_SMALL_ENUM_VALUES: usize = 250;
const MAX_LARGE_ENUM_CHARS: usize = 15_000;

/// The guide lists none of these as supported. It rules some out by name, and OpenAI's Node library
/// refuses most of the others before it sends a schema.
const UNSUPPORTED_KEYWORDS: &[&str] = &[
    "allOf",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "maxContains",
    "maxProperties",
    "minContains",
    "minProperties",
    "not",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

const MAX_PROBLEMS_PER_SCHEMA: usize = 10;
/// A longer name is cut short in a warning.
const MAX_NAME_CHARS: usize = 80;
const ROOT: &str = "#";

/// One line for each rule that a schema breaks. Tasks with the same schema share their warnings.
pub(crate) fn schema_warnings(tasks: &[Task]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut refused_schemas = 0;
    for group in group_by_schema(tasks) {
        // A schema that cannot be parsed has already failed the whole list.
        let Ok(schema) = serde_json::from_str(group.schema) else {
            continue;
        };
        let problems = find_problems(&schema);
        if problems.is_empty() {
            continue;
        }
        if refused_schemas == Problems::MAX {
            warnings.push(format!(
                "{}: strict mode would refuse this output-schema too, and perhaps later ones",
                group.describe()
            ));
            break;
        }
        refused_schemas += 1;
        for problem in problems {
            warnings.push(format!(
                "{}: strict mode would refuse the output-schema {problem}",
                group.describe()
            ));
        }
    }
    warnings
}

/// The tasks that have one schema.
struct Group<'a> {
    schema: &'a str,
    first_position: usize,
    first_task: &'a Task,
    later_tasks: usize,
}

impl Group<'_> {
    fn describe(&self) -> String {
        let mut tasks = format!("task {}", quoted(&self.first_task.name));
        if self.later_tasks > 0 {
            tasks += &format!(", and {} more with this schema", self.later_tasks);
        }
        match self.first_task.line {
            Some(line) => format!("line {line} ({tasks})"),
            None => tasks,
        }
    }
}

/// The groups are in the order of their first tasks.
fn group_by_schema(tasks: &[Task]) -> Vec<Group<'_>> {
    let mut groups: HashMap<&str, Group<'_>> = HashMap::new();
    for (position, task) in tasks.iter().enumerate() {
        let Some(schema) = task.schema_text() else {
            continue;
        };
        groups
            .entry(schema)
            .and_modify(|group| group.later_tasks += 1)
            .or_insert(Group {
                schema,
                first_position: position,
                first_task: task,
                later_tasks: 0,
            });
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| group.first_position);
    groups
}

/// Each problem reads "at PLACE: RULE", where the place is a JSON Pointer.
fn find_problems(schema: &Value) -> Vec<String> {
    let mut check = Check::default();
    if schema["type"] != "object" || schema.get("anyOf").is_some() {
        check.report(ROOT, r#"the root needs "type": "object", and no `anyOf`"#);
    }
    check.visit(schema, ROOT, 0);
    check.finish()
}

/// What a walk through one schema has found so far.
#[derive(Default)]
struct Check {
    problems: Vec<String>,
    unlisted_problems: usize,
    properties: usize,
    enum_values: usize,
    chars: usize,
}

impl Check {
    fn report(&mut self, place: &str, rule: &str) {
        if self.problems.len() < MAX_PROBLEMS_PER_SCHEMA {
            self.problems.push(format!("at {place}: {rule}"));
        } else {
            self.unlisted_problems += 1;
        }
    }

    /// `outer_objects` is how many objects enclose the value that this schema describes. A `$ref`
    /// is not followed, so the recursion is no deeper than serde_json's limit on parsing.
    fn visit(&mut self, schema: &Value, place: &str, outer_objects: usize) {
        let Value::Object(schema) = schema else {
            self.report(place, "a schema must be a JSON object with a `type`");
            return;
        };
        self.check_keywords(schema, place);
        self.check_values(schema, place);

        let mut nesting = outer_objects;
        if has_type(schema, "object") || schema.contains_key("properties") {
            self.check_object(schema, place);
            nesting += 1;
            // Whatever lies deeper still is part of the same problem.
            if nesting == MAX_NESTING + 1 {
                let rule = format!("objects are nested more than {MAX_NESTING} levels deep");
                self.report(place, &rule);
            }
        }

        for (keyword, value) in schema {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(properties)) => {
                    self.properties += properties.len();
                    self.visit_named(properties, &format!("{place}/{keyword}"), nesting);
                }
                ("$defs" | "definitions", Value::Object(definitions)) => {
                    self.visit_named(definitions, &format!("{place}/{keyword}"), 0);
                }
                ("anyOf" | "oneOf" | "allOf", Value::Array(choices)) => {
                    for (index, choice) in choices.iter().enumerate() {
                        self.visit(choice, &format!("{place}/{keyword}/{index}"), outer_objects);
                    }
                }
                ("items", item) => self.visit(item, &format!("{place}/{keyword}"), nesting),
                _ => {}
            }
        }
    }

    fn visit_named(&mut self, schemas: &Map<String, Value>, place: &str, outer_objects: usize) {
        for (name, schema) in schemas {
            self.chars += name.chars().count();
            let segment = shorten(name, MAX_NAME_CHARS)
                .replace('~', "~0")
                .replace('/', "~1");
            self.visit(schema, &format!("{place}/{segment}"), outer_objects);
        }
    }

    fn check_keywords(&mut self, schema: &Map<String, Value>, place: &str) {
        let has = |keyword: &str| schema.contains_key(keyword);
        for keyword in UNSUPPORTED_KEYWORDS {
            if has(keyword) {
                self.report(place, &format!("`{keyword}` is not supported"));
            }
        }
        if has("oneOf") {
            self.report(place, "`oneOf` is not supported: use `anyOf`");
        }
        if has("$ref") && schema.len() > 1 {
            self.report(place, "`$ref` may have no other keyword beside it");
        }
        if let Some(Value::String(format)) = schema.get("format")
            && !STRICT_FORMATS.contains(&format.as_str())
        {
            let rule = format!(
                "the `format` {} is not one of {}",
                quoted(format),
                STRICT_FORMATS.join(", ")
            );
            self.report(place, &rule);
        }
        if has_type(schema, "array") && !has("items") {
            self.report(place, "an array needs `items`");
        }
        let implies_type = ["$ref", "allOf", "anyOf", "const", "enum", "oneOf"]
            .into_iter()
            .any(has);
        // The root's type has a stricter rule of its own.
        if !has("type") && !implies_type && place != ROOT {
            self.report(place, "a schema needs a `type`");
        }
    }

    fn check_object(&mut self, schema: &Map<String, Value>, place: &str) {
        if schema.get("additionalProperties") != Some(&Value::Bool(false)) {
            self.report(place, r#"an object needs "additionalProperties": false"#);
        }

        let properties: Vec<&str> = match schema.get("properties") {
            Some(Value::Object(properties)) => properties.keys().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        let required: Vec<&str> = match schema.get("required") {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        };
        if let Some(names) = describe_missing(&properties, &required) {
            let rule = format!(
                "`required` lacks {names}: list every property, and let an optional one be null"
            );
            self.report(place, &rule);
        }
        if let Some(names) = describe_missing(&required, &properties) {
            let rule = format!("`required` has {names}, which `properties` lacks");
            self.report(place, &rule);
        }
    }

    fn check_values(&mut self, schema: &Map<String, Value>, place: &str) {
        if let Some(value) = schema.get("const") {
            self.chars += string_chars(value);
        }
        let Some(Value::Array(values)) = schema.get("enum") else {
            return;
        };
        let chars: usize = values.iter().map(string_chars).sum();
        self.enum_values += values.len();
        self.chars += chars;
        if values.len() > MAX_SMALL_ENUM_VALUES && chars > MAX_LARGE_ENUM_CHARS {
            let rule = format!(
                "the enum has {chars} characters, and with more than {MAX_SMALL_ENUM_VALUES} \
                 values the limit is {MAX_LARGE_ENUM_CHARS}"
            );
            self.report(place, &rule);
        }
    }

    /// Adds the limits on the whole schema, which are listed however many problems came before.
    fn finish(mut self) -> Vec<String> {
        let totals = [
            (self.properties, MAX_PROPERTIES, "properties"),
            (self.enum_values, MAX_ENUM_VALUES, "enum values"),
            (self.chars, MAX_CHARS, "characters of names and values"),
        ];
        for (total, limit, what) in totals {
            if total > limit {
                self.problems.push(format!(
                    "at {ROOT}: it has {total} {what} in all, and the limit is {limit}"
                ));
            }
        }
        if self.unlisted_problems > 0 {
            let unlisted = self.unlisted_problems;
            self.problems
                .push(format!("for {unlisted} more like these"));
        }
        self.problems
    }
}

/// Names the first few of `wanted` that are not in `present`, if there are any.
fn describe_missing(wanted: &[&str], present: &[&str]) -> Option<String> {
    const MAX_NAMES: usize = 5;

    let present: HashSet<_> = present.iter().collect();
    let mut missing = wanted.iter().filter(|name| !present.contains(name));
    let names: Vec<String> = missing
        .by_ref()
        .take(MAX_NAMES)
        .map(|name| quoted(name))
        .collect();
    if names.is_empty() {
        return None;
    }
    match missing.count() {
        0 => Some(names.join(", ")),
        more => Some(format!("{} and {more} more", names.join(", "))),
    }
}

fn quoted(name: &str) -> String {
    format!("{:?}", shorten(name, MAX_NAME_CHARS))
}

fn string_chars(value: &Value) -> usize {
    value.as_str().map_or(0, |text| text.chars().count())
}

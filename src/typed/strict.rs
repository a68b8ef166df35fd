//! Turns what schemars writes into the subset of JSON Schema that Structured Outputs accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use crate::{Error, ErrorKind, Result};

/// Any other keyword is dropped: it only narrows or annotates, and the answer is checked by parsing
/// it.
const KEYWORDS: &[&str] = &[
    "$defs",
    "$ref",
    "additionalProperties",
    "anyOf",
    "const",
    "description",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "items",
    "maxItems",
    "maximum",
    "minItems",
    "minimum",
    "multipleOf",
    "pattern",
    "properties",
    "required",
    "type",
];
const FORMATS: &[&str] = &[
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uuid",
];

pub(super) fn schema_for<T: JsonSchema>() -> Result<Value> {
    // Inlined, because strict mode allows nothing beside a `$ref`. Only recursion still needs one.
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    tighten(&mut schema, &T::schema_name())?;
    Ok(schema)
}

fn tighten(schema: &mut Value, path: &str) -> Result<()> {
    let refuse = |what| {
        Err(Error::new(
            ErrorKind::InvalidSchema,
            format!("`{path}` is {what}, which strict mode cannot express"),
        ))
    };
    let Value::Object(schema) = schema else {
        return refuse("arbitrary JSON");
    };
    if let Some(choices) = schema.remove("oneOf") {
        schema.insert("anyOf".into(), choices);
    }
    if let Some(what) = inexpressible(schema) {
        return refuse(what);
    }

    let is_reference = schema.contains_key("$ref");
    schema.retain(|keyword, value| match keyword.as_str() {
        "format" => FORMATS.iter().any(|format| value == format),
        "description" => !is_reference && value != "",
        keyword => KEYWORDS.contains(&keyword),
    });
    if allows_objects(schema) {
        let properties = schema.entry("properties").or_insert(Map::new().into());
        let names: Value = properties
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .cloned()
            .collect();
        schema.extend([
            ("required".into(), names),
            ("additionalProperties".into(), false.into()),
        ]);
    }

    schema
        .iter_mut()
        .try_for_each(|(keyword, value)| match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(named)) => named
                .iter_mut()
                .try_for_each(|(name, schema)| tighten(schema, &format!("{path}.{name}"))),
            ("anyOf", Value::Array(choices)) => choices
                .iter_mut()
                .try_for_each(|choice| tighten(choice, path)),
            ("items", item) => tighten(item, &format!("{path}[]")),
            _ => Ok(()),
        })
}

fn inexpressible(schema: &Map<String, Value>) -> Option<&'static str> {
    let has = |keyword| schema.contains_key(keyword);
    if has("patternProperties")
        || schema
            .get("additionalProperties")
            .is_some_and(|others| others != false)
    {
        Some("a map")
    } else if has("prefixItems") {
        Some("a tuple")
    } else if has("allOf") || (allows_objects(schema) && (has("anyOf") || has("$ref"))) {
        Some("a struct with a flattened enum")
    } else if !["type", "anyOf", "$ref", "enum", "const"]
        .into_iter()
        .any(has)
    {
        Some("arbitrary JSON")
    } else {
        None
    }
}

fn allows_objects(schema: &Map<String, Value>) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|name| name == "object"),
        name => name.is_some_and(|name| name == "object"),
    }
}

//! Turns what schemars writes into the subset of JSON Schema that Structured Outputs accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use crate::schema::{STRICT_FORMATS, has_type};
use crate::{Error, ErrorKind, Result};

/// The keywords that are kept. Any other only narrows or annotates a schema, and is safe to drop
/// because the answer is checked by parsing it.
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

pub(super) fn schema_for<T: JsonSchema>() -> Result<Value> {
    let mut schema = inlined_schema_for::<T>();
    make_strict(&mut schema, &T::schema_name())?;
    Ok(schema)
}

/// Subschemas are inlined because strict mode allows no other keyword beside a `$ref`. Only a
/// recursive type still needs one.
pub(super) fn inlined_schema_for<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

/// Rewrites a schema and its subschemas in place. `path` names the schema in errors.
fn make_strict(schema: &mut Value, path: &str) -> Result<()> {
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
    if let Some(what) = unsupported_shape(schema) {
        return refuse(what);
    }

    let is_reference = schema.contains_key("$ref");
    schema.retain(|keyword, value| match keyword.as_str() {
        "format" => STRICT_FORMATS.iter().any(|format| value == format),
        "description" => !is_reference && value != "",
        keyword => KEYWORDS.contains(&keyword),
    });
    if has_type(schema, "object") {
        close_object(schema);
    }

    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(subschemas)) => {
                for (name, subschema) in subschemas {
                    make_strict(subschema, &format!("{path}.{name}"))?;
                }
            }
            ("anyOf", Value::Array(choices)) => {
                for choice in choices {
                    make_strict(choice, path)?;
                }
            }
            ("items", item) => make_strict(item, &format!("{path}[]"))?,
            _ => {}
        }
    }
    Ok(())
}

/// Requires every property of an object and forbids any other, as strict mode demands.
fn close_object(schema: &mut Map<String, Value>) {
    let properties = schema.entry("properties").or_insert(Map::new().into());
    let names: Vec<String> = match properties.as_object() {
        Some(properties) => properties.keys().cloned().collect(),
        None => Vec::new(),
    };
    schema.insert("required".into(), names.into());
    schema.insert("additionalProperties".into(), false.into());
}

/// Says what the schema describes, if that is something that strict mode cannot express.
fn unsupported_shape(schema: &Map<String, Value>) -> Option<&'static str> {
    let has = |keyword| schema.contains_key(keyword);
    let allows_other_properties = schema
        .get("additionalProperties")
        .is_some_and(|others| others != false);
    let restricts_values = ["type", "anyOf", "$ref", "enum", "const"]
        .into_iter()
        .any(has);

    if has("patternProperties") || allows_other_properties {
        Some("a map")
    } else if has("prefixItems") {
        Some("a tuple")
    } else if has("allOf") || (has_type(schema, "object") && (has("anyOf") || has("$ref"))) {
        Some("a struct with a flattened enum")
    } else if !restricts_values {
        Some("arbitrary JSON")
    } else {
        None
    }
}

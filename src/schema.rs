//! An output schema as it goes to the CLI, and the JSON in an answer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

/// The values of `format` that the API's strict mode accepts.
#[cfg(any(feature = "tasks", feature = "schemars"))]
pub(crate) const STRICT_FORMATS: &[&str] = &[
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

/// A JSON Schema for an answer. `Display` gives the text of the file that the CLI reads.
///
/// The model writes an object's fields in the order of its `properties`. That order matters, since
/// reasoning that comes after an answer cannot inform it, and a [`Value`] usually sorts its keys.
#[derive(Debug)]
pub(crate) struct OutputSchema {
    value: Value,
    /// What the user wrote, if the schema came as text.
    text: Option<Arc<str>>,
}

impl OutputSchema {
    pub(crate) fn from_value(value: Value) -> Self {
        Self { value, text: None }
    }

    #[cfg(feature = "tasks")]
    pub(crate) fn from_text(text: Arc<str>) -> serde_json::Result<Self> {
        Ok(Self {
            value: serde_json::from_str(&text)?,
            text: Some(text),
        })
    }

    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn is_object(&self) -> bool {
        self.value.is_object()
    }
}

impl fmt::Display for OutputSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = &self.text {
            return f.write_str(text);
        }
        if maps_keep_their_order() {
            return write!(f, "{}", self.value);
        }
        let text = serde_json::to_string(&InRequiredOrder(&self.value)).map_err(|_| fmt::Error)?;
        f.write_str(&text)
    }
}

/// Whether serde_json was built with `preserve_order`. Any crate in the program can turn that on,
/// so no `cfg` of this one can tell.
fn maps_keep_their_order() -> bool {
    let mut map = Map::new();
    map.insert("b".into(), Value::Null);
    map.insert("a".into(), Value::Null);
    map.keys().eq(["b", "a"])
}

/// Serializes a schema with each `properties` in the order of the `required` beside it. When the
/// keys have been sorted, that list is all that is left of the order in which they were written.
struct InRequiredOrder<'a>(&'a Value);

impl Serialize for InRequiredOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let schema = match self.0 {
            Value::Object(schema) => schema,
            Value::Array(items) => return serializer.collect_seq(items.iter().map(Self)),
            other => return other.serialize(serializer),
        };
        let mut map = serializer.serialize_map(Some(schema.len()))?;
        for (keyword, value) in schema {
            if keyword == "properties"
                && let Value::Object(by_name) = value
                && let Some(Value::Array(required)) = schema.get("required")
            {
                map.serialize_entry(keyword, &Properties { by_name, required })?;
            } else {
                map.serialize_entry(keyword, &Self(value))?;
            }
        }
        map.end()
    }
}

/// Serializes the required properties in the order of their list, and then any others.
struct Properties<'a> {
    by_name: &'a Map<String, Value>,
    required: &'a [Value],
}

impl Serialize for Properties<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut positions = HashMap::new();
        for (position, name) in self.required.iter().filter_map(Value::as_str).enumerate() {
            positions.entry(name).or_insert(position);
        }
        let mut properties: Vec<_> = self
            .by_name
            .iter()
            .map(|(name, schema)| (name.as_str(), InRequiredOrder(schema)))
            .collect();
        properties.sort_by_key(|(name, _)| positions.get(name).copied().unwrap_or(usize::MAX));
        serializer.collect_map(properties)
    }
}

/// Whether `name` is the schema's `type`, or one of its types.
#[cfg(any(feature = "tasks", feature = "schemars"))]
pub(crate) fn has_type(schema: &Map<String, Value>, name: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|one| one == name),
        Some(only) => only == name,
        None => false,
    }
}

/// Returns what is inside the fence if the answer is one Markdown code block, and else the whole
/// answer. Models add a fence when their provider does not enforce the schema.
pub(crate) fn without_fence(answer: &str) -> &str {
    fenced_text(answer).unwrap_or(answer)
}

/// If there are several blocks, the text between the outermost fences holds the inner fences. It is
/// then not JSON, so the answer fails as it should.
fn fenced_text(answer: &str) -> Option<&str> {
    let (first_line, rest) = answer.trim().split_once('\n')?;
    let (inside, last_line) = rest.rsplit_once('\n')?;
    let mark = ['`', '~']
        .into_iter()
        .find(|&mark| first_line.starts_with(mark))?;
    let after_fence = first_line.trim_start_matches(mark);
    let opening_fence = first_line.strip_suffix(after_fence)?;
    let closing_fence = last_line.trim();
    let language = after_fence.trim();

    let is_opened = opening_fence.len() >= 3 && language.chars().all(char::is_alphanumeric);
    let is_closed = closing_fence.len() >= opening_fence.len()
        && closing_fence.chars().all(|character| character == mark);
    if is_opened && is_closed {
        Some(inside)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    // Every key here is in alphabetical order, so these hold with and without `preserve_order`.
    #[test]
    fn sorted_properties_take_the_order_of_required_at_every_depth() {
        let sorted = json!({"properties": {"a": {}, "b": {}}, "required": ["b", "a"]});
        let restored = r#"{"properties":{"b":{},"a":{}},"required":["b","a"]}"#;
        let places = [
            "HERE",
            r#"{"$defs":{"x":HERE}}"#,
            r#"{"anyOf":[null,HERE]}"#,
            r#"{"items":HERE}"#,
            r#"{"properties":{"properties":HERE,"required":HERE},"required":[]}"#,
        ];
        for place in places {
            let schema = serde_json::from_str(&place.replace("HERE", &sorted.to_string())).unwrap();
            assert_eq!(
                serde_json::to_string(&InRequiredOrder(&schema)).unwrap(),
                place.replace("HERE", restored)
            );
        }
    }

    #[test]
    fn an_odd_required_list_loses_and_repeats_no_property() {
        let schema = json!({
            "properties": {"a": 1, "b": 2, "c": 3, "d": 4},
            "required": ["d", 7, "absent", "b", "d"],
        });
        assert_eq!(
            serde_json::to_string(&InRequiredOrder(&schema)).unwrap(),
            r#"{"properties":{"d":4,"b":2,"a":1,"c":3},"required":["d",7,"absent","b","d"]}"#
        );
    }
}

//! The values of keys that have a written form of their own.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::SandboxMode;

/// A time above zero. It is written in words, or as a number of seconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub(crate) struct Timeout(pub(crate) Duration);

impl TryFrom<Value> for Timeout {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let time = match &value {
            Value::String(text) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
            _ => value
                .as_f64()
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
        match time {
            Some(time) if !time.is_zero() => Ok(Self(time)),
            _ => Err(format!(
                r#"a timeout must be a time above zero, such as "90s" or "1h 30m", and is {}"#,
                crate::secrets::shorten(&value.to_string(), 40)
            )),
        }
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> Self {
        humantime::format_duration(timeout.0).to_string()
    }
}

/// A sandbox mode, which a list may write in any letter case and with spaces.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub(crate) struct SandboxName(pub(crate) SandboxMode);

impl TryFrom<String> for SandboxName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let mode = SandboxMode::named(&in_kebab_case(&name));
        mode.map(Self)
            .ok_or("the sandbox must be read-only, workspace-write or danger-full-access")
    }
}

impl From<SandboxName> for &str {
    fn from(name: SandboxName) -> Self {
        name.0.as_str()
    }
}

/// A schema as it was written. Parsing it would lose the order of its fields, and would take ten
/// times the memory.
#[derive(Clone, Debug)]
pub(crate) struct SchemaText(pub(crate) Arc<str>);

impl Serialize for SchemaText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json: &RawValue = serde_json::from_str(&self.0).map_err(ser::Error::custom)?;
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SchemaText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self(json.get().into()))
    }
}

/// Gives `Check rounds`, `check_rounds` and `check-rounds` the same text.
pub(crate) fn in_kebab_case(text: &str) -> String {
    text.trim().to_lowercase().replace([' ', '_'], "-")
}

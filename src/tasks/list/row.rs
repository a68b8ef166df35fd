//! One entry of a list, in whatever form: its columns for templates, and its task keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::SandboxMode;
use crate::secrets::shorten;
use crate::tasks::spec::Task;

/// How a key's value is written in a cell of a table.
#[derive(Clone, Copy)]
enum Cell {
    Text,
    Switch,
    Count,
    Time,
    List,
    Json,
}

const KEYS: [(&str, Cell); 22] = [
    ("name", Cell::Text),
    ("prompt", Cell::Text),
    ("prompts", Cell::Json),
    ("prompt-file", Cell::Text),
    ("working-directory", Cell::Text),
    ("model", Cell::Text),
    ("timeout", Cell::Time),
    ("images", Cell::List),
    ("output-schema", Cell::Json),
    ("sandbox", Cell::Text),
    ("env", Cell::Json),
    ("config", Cell::Json),
    ("worktree", Cell::Switch),
    ("branch", Cell::Text),
    ("setup", Cell::Text),
    ("check", Cell::Text),
    ("check-rounds", Cell::Count),
    ("check-timeout", Cell::Time),
    ("require-change", Cell::Switch),
    ("after", Cell::List),
    ("candidates", Cell::Count),
    ("priority", Cell::Count),
];

pub(super) const PROMPT_KEYS: [&str; 3] = ["prompt", "prompts", "prompt-file"];

pub(super) type Columns = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) columns: Columns,
    pub(super) keys: Keys,
}

/// A task as the user wrote it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Keys {
    pub(super) name: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) prompts: Option<Vec<String>>,
    pub(super) prompt_file: Option<PathBuf>,
    pub(super) working_directory: Option<PathBuf>,
    model: Option<String>,
    timeout: Option<Value>,
    pub(super) images: Option<Vec<PathBuf>>,
    output_schema: Option<Box<RawValue>>,
    sandbox: Option<String>,
    // These two are checked by hand, because serde would quote a secret of the wrong type.
    pub(super) env: Option<Value>,
    pub(super) config: Option<Value>,
    pub(super) worktree: Option<bool>,
    pub(super) branch: Option<String>,
    pub(super) setup: Option<String>,
    pub(super) check: Option<String>,
    check_rounds: Option<u32>,
    check_timeout: Option<Value>,
    require_change: Option<bool>,
    after: Option<Vec<String>>,
    candidates: Option<usize>,
    priority: Option<i32>,
}

/// Gives `Check rounds`, `check_rounds` and `check-rounds` the same name.
pub(super) fn column_name(text: &str) -> String {
    text.trim().to_lowercase().replace([' ', '_'], "-")
}

pub(super) fn is_key(name: &str) -> bool {
    KEYS.iter().any(|(key, _)| *key == name)
}

/// A key from which this name differs by one slip of the fingers.
pub(super) fn key_like(name: &str) -> Option<&'static str> {
    let mut keys = KEYS.into_iter().map(|(key, _)| key);
    keys.find(|key| key.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(key, name) == 1)
}

impl Row {
    /// A column that has the name of a key sets that key, unless it is blank or `is_only_data`.
    pub(super) fn from_cells(
        columns: Columns,
        is_only_data: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut members = Vec::new();
        for (key, cell) in KEYS {
            if let Some(text) = columns.get(key)
                && !text.is_empty()
                && !is_only_data(key)
            {
                let value = cell
                    .to_json(text)
                    .with_context(|| format!("the column `{key}`"))?;
                members.push((key, value));
            }
        }
        let keys = Keys::from_members(members.iter().map(|(key, value)| (*key, value.as_str())))?;
        Ok(Self { columns, keys })
    }
}

impl Cell {
    fn to_json(self, text: &str) -> Result<String> {
        let value = match self {
            Self::Text => json!(text),
            Self::Switch => match text.to_lowercase().as_str() {
                "true" | "yes" | "1" => json!(true),
                "false" | "no" | "0" => json!(false),
                _ => bail!("it must be true or false"),
            },
            Self::Count => match text.parse::<f64>() {
                // Spreadsheets and pandas write 2 as `2.0`.
                Ok(number) if number == f64::from(number as i32) => json!(number as i32),
                _ => bail!("it must be a whole number, and is {:?}", shorten(text, 40)),
            },
            Self::Time => text
                .parse::<f64>()
                .map_or(json!(text), |seconds| json!(seconds)),
            Self::List if !text.starts_with('[') => {
                let items = text.split([',', ';', '\n']).map(str::trim);
                items.filter(|item| !item.is_empty()).collect()
            }
            Self::List | Self::Json => {
                serde_json::from_str::<&RawValue>(text).context("it must be JSON")?;
                return Ok(text.to_owned());
            }
        };
        Ok(value.to_string())
    }
}

impl Keys {
    /// Each value is JSON text.
    pub(super) fn from_members<'a>(
        members: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let members: Vec<_> = members
            .map(|(key, value)| format!("{}:{value}", json!(key)))
            .collect();
        serde_json::from_str(&format!("{{{}}}", members.join(","))).map_err(|cause| {
            // The place would be one in a text that the user has never seen.
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            anyhow!(cause.to_string().replace(&place, ""))
        })
    }

    /// Sets the keys for which there is no template.
    pub(super) fn apply(self, mut task: Task) -> Result<Task> {
        task.working_directory = self.working_directory;
        task.model = self.model;
        task.priority = self.priority;
        task.output_schema = self.output_schema.map(|schema| schema.get().into());
        task.after = self.after.unwrap_or_default();
        if let Some(timeout) = &self.timeout {
            task = task.timeout(parse_time("timeout", timeout)?);
        }
        if let Some(name) = &self.sandbox {
            task = task.sandbox_mode(parse_sandbox(name)?);
        }
        for (key, value) in object("env", self.env)? {
            task = match value {
                Value::String(text) => task.env(key, text),
                Value::Number(_) | Value::Bool(_) => task.env(key, value.to_string()),
                _ => bail!("the env value of {key:?} must be a text"),
            };
        }
        for (key, value) in object("config", self.config)? {
            task = task.config(key, value);
        }
        if let Some(rounds) = self.check_rounds {
            task = task.check_rounds(rounds);
        }
        if let Some(timeout) = &self.check_timeout {
            task = task.check_timeout(parse_time("check-timeout", timeout)?);
        }
        if let Some(is_required) = self.require_change {
            task = task.require_change(is_required);
        }
        if let Some(count) = self.candidates {
            task = task.candidates(count);
        }
        Ok(task)
    }
}

fn object(key: &str, value: Option<Value>) -> Result<Map<String, Value>> {
    match value {
        None => Ok(Map::new()),
        Some(Value::Object(entries)) => Ok(entries),
        Some(_) => bail!(r#"`{key}` must be an object, such as {{"NAME": "value"}}"#),
    }
}

fn parse_sandbox(name: &str) -> Result<SandboxMode> {
    use SandboxMode::*;

    let mut modes = [ReadOnly, WorkspaceWrite, DangerFullAccess].into_iter();
    modes
        .find(|mode| mode.as_str() == column_name(name))
        .context("the sandbox must be read-only, workspace-write or danger-full-access")
}

/// A number counts seconds.
fn parse_time(key: &str, value: &Value) -> Result<Duration> {
    let time = match value {
        Value::String(text) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        _ => value
            .as_f64()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    };
    match time {
        Some(time) if !time.is_zero() => Ok(time),
        _ => bail!(r#"the {key} must be a time above zero, such as "90s" or "1h 30m""#),
    }
}

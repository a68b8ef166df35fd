//! One entry of a list, in whatever form: its columns for templates, and its task keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::options::Overrides;
use crate::secrets::shorten;
use crate::tasks::spec::{CELLS, Cell, RowKeys, in_kebab_case};

pub(super) const PROMPT_KEYS: [&str; 3] = ["prompt", "prompts", "prompt-file"];

/// Each is one slip away from a key, and is far more often meant as it is.
const USUAL_COLUMNS: [&str; 3] = ["case", "project", "score"];

pub(super) type Columns = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) columns: Columns,
    pub(super) keys: RowKeys,
}

/// The name of each key, and how a table writes its value.
static KEYS: LazyLock<Vec<(String, Cell)>> = LazyLock::new(|| {
    let with_name =
        |&(field, cell): &(&str, Cell)| (in_kebab_case(field.trim_start_matches("r#")), cell);
    CELLS.iter().map(with_name).collect()
});

pub(super) fn is_key(name: &str) -> bool {
    KEYS.iter().any(|(key, _)| key == name)
}

/// How a table writes the key with that name, if a column can set it.
pub(super) fn cell_of(name: &str) -> Option<Cell> {
    let (_, cell) = KEYS.iter().find(|(key, _)| key == name)?;
    (!matches!(cell, Cell::NoColumn)).then_some(*cell)
}

/// Whether a table's value is meant for the key. An ambiguous number is, so that it is refused and not passed over.
pub(super) fn cell_fits(key: &str, cell: Cell, text: &str) -> bool {
    is_ambiguous(cell, text) || json_of_cell(cell, text).is_ok_and(|json| value_fits(key, &json))
}

/// Whether the key can have that JSON text as its value.
pub(super) fn value_fits(key: &str, json: &str) -> bool {
    keys_of_members([(key, json)].into_iter())
        .is_ok_and(|mut keys| take_overrides(&mut keys).is_ok())
}

/// Whether spreadsheets of two countries would mean different numbers by it, as by `1.200`. A time such as `1:30`
/// may be in hours or in minutes.
fn is_ambiguous(cell: Cell, text: &str) -> bool {
    let number = text
        .trim_start_matches('-')
        .trim_end_matches(|it: char| it.is_alphabetic() || it == ' ');
    let parts: Vec<_> = number.split(['.', ',', ':']).collect();
    let is_number = parts
        .iter()
        .all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit()));
    let has_thousands = matches!(parts[..], [first, .., last] if first.len() <= 3 && !first.starts_with('0') && last.len() == 3);
    match cell {
        Cell::Time => is_number && (has_thousands || number.contains([',', ':'])),
        Cell::Count => is_number && has_thousands,
        _ => false,
    }
}

/// A key from which this name differs by one slip of the fingers.
pub(super) fn key_like(name: &str) -> Option<&'static str> {
    let mut keys = KEYS
        .iter()
        .map(|(key, _)| key.as_str())
        .filter(|_| !USUAL_COLUMNS.contains(&name));
    // Any short name, such as `id`, is one slip away from `if`.
    keys.find(|key| {
        key.len() > 2 && key.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(key, name) == 1
    })
}

impl Row {
    /// A column that has the name of a key sets that key, unless it is blank or `is_only_data`.
    pub(super) fn from_cells(
        columns: Columns,
        is_only_data: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut members = Vec::new();
        for (key, cell) in &*KEYS {
            if let Some(text) = columns.get(key)
                && !text.is_empty()
                && !matches!(cell, Cell::NoColumn)
                && !is_only_data(key)
            {
                let value =
                    json_of_cell(*cell, text).with_context(|| format!("the column `{key}`"))?;
                members.push((key, value));
            }
        }
        let keys = keys_of_members(
            members
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str())),
        )?;
        Ok(Self { columns, keys })
    }
}

fn json_of_cell(cell: Cell, text: &str) -> Result<String> {
    ensure!(
        !is_ambiguous(cell, text),
        "{:?} can be read in two ways: write a number without separators, such as 1200, or a time such as \"1m 30s\"",
        shorten(text, 40)
    );
    let value = match cell {
        Cell::Text | Cell::NoColumn => json!(text),
        Cell::Switch => match text.to_lowercase().as_str() {
            "true" | "yes" | "1" => json!(true),
            "false" | "no" | "0" => json!(false),
            _ => bail!("it must be true or false"),
        },
        Cell::Count => match text.parse::<f64>() {
            // Spreadsheets and pandas write 2 as `2.0`.
            Ok(number) if number == f64::from(number as i32) => json!(number as i32),
            _ => bail!("it must be a whole number, and is {:?}", shorten(text, 40)),
        },
        Cell::Time => text
            .parse::<f64>()
            .ok()
            .filter(|seconds| seconds.is_finite())
            .map_or(json!(text), |seconds| json!(seconds)),
        Cell::List if !text.starts_with('[') => {
            let items = text.split([',', ';', '\n']).map(str::trim);
            items.filter(|item| !item.is_empty()).collect()
        }
        Cell::List | Cell::Json => {
            serde_json::from_str::<&RawValue>(text).context("it must be JSON")?;
            return Ok(text.to_owned());
        }
    };
    Ok(value.to_string())
}

/// Each value is JSON text.
pub(super) fn keys_of_members<'a>(
    members: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<RowKeys> {
    let members: Vec<_> = members
        .map(|(key, value)| format!("{}:{value}", json!(key)))
        .collect();
    serde_json::from_str(&format!("{{{}}}", members.join(","))).map_err(|cause| {
        // The place would be one in a text that the user has never seen.
        let place = format!(" at line {} column {}", cause.line(), cause.column());
        anyhow!(cause.to_string().replace(&place, ""))
    })
}

/// Takes a row's `env` and `config` out of its keys.
pub(super) fn take_overrides(keys: &mut RowKeys) -> Result<Overrides> {
    let mut overrides = Overrides::default();
    for (key, value) in object("env", keys.env.take())? {
        let text = match value {
            Value::String(text) => text,
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => bail!("the env value of {key:?} must be a text"),
        };
        overrides.env.push((key.into(), text.into()));
    }
    overrides
        .config
        .extend(object("config", keys.config.take())?);
    Ok(overrides)
}

fn object(key: &str, value: Option<Value>) -> Result<Map<String, Value>> {
    match value {
        None => Ok(Map::new()),
        Some(Value::Object(entries)) => Ok(entries),
        Some(_) => bail!(r#"`{key}` must be an object, such as {{"NAME": "value"}}"#),
    }
}

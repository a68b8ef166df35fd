//! Lists of plain prompts, of JSON lines, and in a JSON array.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use super::builder::ListBuilder;
use super::defaults::Templates;
use super::row::{Columns, Row, is_key, keys_of_members};
use crate::tasks::spec::{RowKeys, in_kebab_case};

/// One prompt a line, which is the column `prompt`.
pub(super) fn read_prompts(text: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    list.check_columns(&["prompt".to_owned()])?;
    for (number, line) in lines(text) {
        let row = line.and_then(|line| {
            let is_task =
                serde_json::from_str::<RowKeys>(line).is_ok_and(|keys| keys.name.is_some());
            ensure!(
                !line.trim_start().starts_with('{') || !is_task,
                "this is a JSON task, not a prompt: put it in a file named *.jsonl"
            );
            row_of_prompt(line.trim(), list)
        });
        list.add_line(number, row)?;
    }
    Ok(())
}

pub(super) fn read_json_lines(text: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    let templates = list.templates;
    for (number, line) in lines(text) {
        let row = line.and_then(|line| {
            ensure!(
                line.trim_start().starts_with('{'),
                "expected one JSON object a line, as `jq -c` writes them, or plain prompts in a \
                 *.txt file, or a table in a *.csv file"
            );
            let row = row_of_object(line, templates)?;
            let may_lack_name = templates.prompt.is_some() || templates.name.is_some();
            ensure!(
                row.keys.name.is_some() || may_lack_name,
                "missing field `name`"
            );
            Ok(row)
        });
        list.add_line(number, row)?;
    }
    Ok(())
}

/// An element is a task, or else a plain prompt.
pub(super) fn read_json_array(text: &str, source: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    let elements: Vec<&RawValue> =
        serde_json::from_str(text).with_context(|| format!("{source} is not a JSON array"))?;
    let mut line = 1;
    let mut counted_bytes = 0;
    for element in elements {
        // An element is a slice of the text.
        let element = element.get();
        let start = element.as_ptr().addr() - text.as_ptr().addr();
        line += text[counted_bytes..start].matches('\n').count();
        counted_bytes = start;

        let row = match serde_json::from_str::<String>(element) {
            Ok(prompt) => row_of_prompt(&prompt, list),
            Err(_) if element.starts_with('{') => row_of_object(element, list.templates),
            Err(_) => Err(anyhow!("expected a JSON object, or a prompt in quotes")),
        };
        list.add_line(line, row)?;
    }
    Ok(())
}

/// The lines that are not blank, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, Result<&str>)> {
    (1..)
        .zip(text.lines())
        // Files that were joined have a BOM in the middle too.
        .map(|(number, line)| (number, line.trim_start_matches('\u{feff}')))
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(number, line)| (number, check_line(line)))
}

fn check_line(line: &str) -> Result<&str> {
    if line.trim().contains(['\r', '\0']) {
        bail!("it holds a NUL or a bare CR: save the file as UTF-8 with LF or CRLF");
    }
    Ok(line)
}

fn row_of_prompt(prompt: &str, list: &ListBuilder<'_>) -> Result<Row> {
    list.row_of_cells(Columns::from([("prompt".to_owned(), prompt.to_owned())]))
}

fn row_of_object(text: &str, templates: &Templates) -> Result<Row> {
    // serde_json counts lines too, and to it the object begins on the first.
    let explain = |cause: serde_json::Error| {
        let message = cause.to_string().replace(" at line 1 column", " at column");
        anyhow!(message.replace(" at line ", " at its line "))
    };
    let mut columns = Columns::new();
    if !templates.are_used() {
        let keys = serde_json::from_str(text).map_err(explain)?;
        return Ok(Row { columns, keys });
    }

    let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(explain)?;
    let mut keys = Vec::new();
    for (key, value) in &members {
        let name = in_kebab_case(key);
        // A member that is neither a key nor data is passed on, to be refused as a misspelled key.
        let is_data = templates.prompt.is_some() || templates.use_column(&name);
        if is_key(&name) && !templates.is_only_data(&name) {
            keys.push((name.clone(), value.get()));
        } else if !is_data {
            keys.push((key.clone(), value.get()));
        }
        let cell = match serde_json::from_str(value.get()) {
            Ok(Value::String(text)) => text,
            Ok(Value::Null) if name == "name" => continue,
            Ok(Value::Null) => String::new(),
            _ => value.get().to_owned(),
        };
        columns.insert(name, cell);
    }
    let keys = keys_of_members(keys.iter().map(|(key, value)| (key.as_str(), *value)))?;
    Ok(Row { columns, keys })
}

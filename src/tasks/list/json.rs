//! Lists of JSON objects: one a line, in an array, or in an array that an object holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::builder::ListBuilder;
use super::defaults::Templates;
use super::key_columns::KeyColumns;
use super::lines::{check_line, lines, row_of_prompt};
use super::row::{Columns, PROMPT_KEYS, Row, is_key, keys_of_members, value_fits};
use super::text::check_row_count;
use crate::secrets::shorten;
use crate::tasks::spec::in_kebab_case;

/// An API's answer may have its list this many objects deep, as in `data.team.issues.nodes`.
const MAX_DEPTH_OF_LIST: usize = 4;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// For a text that is no array.
pub(super) fn read_json_objects(text: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    if serde_json::from_str::<IgnoredAny>(text).is_ok() && text.trim_start().starts_with('{') {
        return match list_within(text, list)? {
            Some(array) => read_json_array(text, array, list),
            None => read_objects(&[(line_of(text.trim_start(), text), text.trim())], list, Ok),
        };
    }
    read_objects(&lines(text, list.source)?, list, check_line)
}

fn read_objects<'a>(
    objects: &[(usize, &'a str)],
    list: &mut ListBuilder<'_>,
    check: fn(&'a str) -> Result<&'a str>,
) -> Result<()> {
    let fields = survey(objects.iter().map(|(_, object)| *object), list);
    check_has_prompts(objects.iter().map(|(_, object)| *object), list)?;
    let may_lack_name = list.templates.prompt.is_some() || list.templates.name.is_some();
    for &(number, object) in objects {
        let row = check(object).and_then(|object| {
            ensure!(
                object.trim_start().starts_with('{'),
                "expected one JSON object a line, as `jq -c` writes them, or plain prompts in a \
                 *.txt file, or a table in a *.csv file"
            );
            let row = row_of_object(object, &fields, list)?;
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

/// The array is the text, or a slice of it. An element is a task, or else a plain prompt.
pub(super) fn read_json_array(text: &str, array: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    let elements = elements_of(array, list.source)?;
    let fields = survey(elements.iter().copied(), list);
    check_has_prompts(elements.iter().copied(), list)?;
    let (mut line, mut rest) = (1, text);
    for element in elements {
        line += line_of(element, rest) - 1;
        rest = &rest[offset_of(element, rest)..];
        let row = match serde_json::from_str::<String>(element) {
            Ok(prompt) => row_of_prompt(&prompt, list),
            Err(_) if element.starts_with('{') => row_of_object(element, &fields, list),
            Err(_) => Err(anyhow!("expected a JSON object, or a prompt in quotes")),
        };
        list.add_line(line, row)?;
    }
    Ok(())
}

/// An export that is given no template would else be refused for an unknown key in every row.
fn check_has_prompts<'a>(
    mut objects: impl Iterator<Item = &'a str>,
    list: &ListBuilder<'_>,
) -> Result<()> {
    let names_in = |object| {
        serde_json::from_str::<Members<'_>>(object).map(|it| Vec::from_iter(it.into_keys()))
    };
    let is_export = |names: &Vec<String>| {
        let has_prompt = names
            .iter()
            .any(|name| PROMPT_KEYS.contains(&&*in_kebab_case(name)));
        !has_prompt && names.iter().filter(|name| !is_key(name)).count() > 1
    };
    match objects
        .next()
        .and_then(|first| names_in(first).ok())
        .filter(is_export)
    {
        Some(names) if list.templates.prompt.is_none() => bail!(
            "{}: it needs a field named `prompt`, or else ListReader::prompt with a template over its fields: {}",
            list.source,
            shorten(&names.join(", "), 500)
        ),
        _ => Ok(()),
    }
}

fn elements_of<'a>(array: &'a str, source: &str) -> Result<Vec<&'a str>> {
    // These take no memory, however many there are.
    let counted: Vec<IgnoredAny> =
        serde_json::from_str(array).with_context(|| format!("{source} is not a JSON array"))?;
    check_row_count(counted.len(), source)?;
    let elements: Vec<&RawValue> = serde_json::from_str(array)?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

fn offset_of(slice: &str, text: &str) -> usize {
    slice.as_ptr().addr() - text.as_ptr().addr()
}

fn line_of(slice: &str, text: &str) -> usize {
    text[..offset_of(slice, text)].matches('\n').count() + 1
}

/// The array that has the tasks, unless the object is a task itself.
fn list_within<'a>(object: &'a str, list: &ListBuilder<'_>) -> Result<Option<&'a str>> {
    let columns = columns_of(&serde_json::from_str(object)?, list.templates);
    let has_own_prompt = PROMPT_KEYS.iter().any(|key| columns.contains_key(*key));
    let mut arrays = arrays_of_objects(object, "", MAX_DEPTH_OF_LIST);
    if has_own_prompt || arrays.is_empty() {
        return Ok(None);
    }
    let could_be_list = |array: &str| {
        let first = serde_json::Deserializer::from_str(&array[1..])
            .into_iter()
            .next();
        let columns = first
            .and_then(Result::ok)
            .map(|first| columns_of(&first, list.templates));
        columns.is_some_and(|columns| {
            list.templates
                .are_served_by(|name| columns.contains_key(name))
        })
    };
    if arrays.iter().any(|(_, array)| could_be_list(array)) {
        arrays.retain(|(_, array)| could_be_list(array));
    }
    let could_be_task = list
        .templates
        .are_served_by(|name| columns.contains_key(name));
    match &arrays[..] {
        _ if could_be_task && !arrays.iter().any(|(_, array)| could_be_list(array)) => Ok(None),
        [(path, array)] if !could_be_task => {
            tracing::info!(
                "{}: the tasks are those under `{}`",
                list.source,
                shorten(path, 100)
            );
            Ok(Some(array))
        }
        _ => {
            let paths: Vec<_> = arrays.iter().map(|(path, _)| path.as_str()).collect();
            bail!(
                "{} is one object, and it is not clear whether the tasks are under `{}`: save them as an array, as with `jq`",
                list.source,
                shorten(&paths.join("`, or `"), 300)
            )
        }
    }
}

/// Each comes with its path, such as `.data.issues`.
fn arrays_of_objects<'a>(json: &'a str, path: &str, depth: usize) -> Vec<(String, &'a str)> {
    if json
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with('{'))
    {
        return vec![(path.to_owned(), json)];
    }
    let members = serde_json::from_str::<Members<'_>>(json)
        .ok()
        .filter(|_| depth > 0);
    let within = |(key, value): (String, &'a RawValue)| {
        arrays_of_objects(value.get(), &format!("{path}.{key}"), depth - 1)
    };
    members.into_iter().flatten().flat_map(within).collect()
}

/// Looks at all objects, to tell which of their members set keys. Returns the fields that a template uses and
/// some object has. Those are blank in the others.
fn survey<'a>(
    objects: impl Iterator<Item = &'a str>,
    list: &mut ListBuilder<'_>,
) -> BTreeSet<String> {
    let templates = list.templates;
    let mut fields = BTreeSet::new();
    let mut key_columns = KeyColumns::default();
    let objects = objects.take_while(|_| templates.are_used());
    for members in objects.filter_map(|object| serde_json::from_str::<Members<'_>>(object).ok()) {
        let columns = columns_of(&members, templates).into_keys();
        fields.extend(columns.filter(|name| name != "name" && templates.use_column(name)));
        // Without a template for the prompt, the objects are written as tasks, and a value that does not fit is a mistake.
        for (key, value) in members.iter().filter(|_| templates.prompt.is_some()) {
            let name = in_kebab_case(key);
            if is_key(&name) && !templates.is_only_data(&name) && value.get() != "null" {
                key_columns.note(&name, || value_fits(&name, value.get()));
            }
        }
    }
    list.set_key_columns(key_columns);
    fields
}

fn row_of_object(text: &str, fields: &BTreeSet<String>, list: &ListBuilder<'_>) -> Result<Row> {
    // serde_json counts lines too, and to it the object begins on the first.
    let explain = |cause: serde_json::Error| {
        let message = cause.to_string().replace(" at line 1 column", " at column");
        anyhow!(message.replace(" at line ", " at its line "))
    };
    let templates = list.templates;
    if !templates.are_used() {
        let keys = serde_json::from_str(text).map_err(explain)?;
        return Ok(Row {
            columns: Columns::new(),
            keys,
        });
    }

    let members: Members<'_> = serde_json::from_str(text).map_err(explain)?;
    let mut keys = Vec::new();
    for (key, value) in &members {
        let name = in_kebab_case(key);
        // A member that is neither a key nor data is passed on, to be refused as a misspelled key.
        let is_data =
            templates.prompt.is_some() || templates.use_column(&name) || templates.look_into(&name);
        if is_key(&name) && !list.is_data(&name) {
            keys.push((name, value.get()));
        } else if !is_data {
            keys.push((key.clone(), value.get()));
        }
    }
    let keys = keys_of_members(keys.iter().map(|(key, value)| (key.as_str(), *value)))?;
    let mut columns = columns_of(&members, templates);
    for field in fields {
        columns.entry(field.clone()).or_default();
    }
    Ok(Row { columns, keys })
}

/// An inner object that a template looks into gives columns such as `fields.summary`.
fn columns_of(members: &Members<'_>, templates: &Templates) -> Columns {
    let mut columns = Columns::new();
    let mut unvisited: Vec<_> = members
        .iter()
        .map(|(key, value)| (in_kebab_case(key), value.get()))
        .collect();
    while let Some((name, json)) = unvisited.pop() {
        if templates.look_into(&name) {
            let inner = serde_json::from_str::<Members<'_>>(json)
                .into_iter()
                .flatten();
            unvisited.extend(
                inner.map(|(key, value)| (format!("{name}.{}", in_kebab_case(&key)), value.get())),
            );
        }
        let cell = match serde_json::from_str::<Option<String>>(json) {
            Ok(None) if name == "name" => continue,
            Ok(text) => text.unwrap_or_default(),
            Err(_) => json.to_owned(),
        };
        columns.insert(name, cell);
    }
    columns
}

//! Reads and checks a whole list of tasks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Input;

const MAX_BYTES: u64 = 64 << 20;
/// No more problems than this are reported for one list.
pub(super) const MAX_PROBLEMS: usize = 20;

/// Prompts to run in order on one thread.
#[derive(Debug)]
pub struct Task {
    pub name: String,
    /// Where it stands in its list.
    pub(super) line: usize,
    /// One for each turn. The first has the images.
    pub inputs: Vec<Input>,
    pub(super) working_directory: Option<PathBuf>,
    pub(super) model: Option<String>,
    /// It is kept as text, which takes a tenth of the memory in a long list.
    output_schema: Option<String>,
}

/// A task as the user wrote it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct TaskFields {
    name: String,
    prompt: Option<String>,
    prompts: Option<Vec<String>>,
    working_directory: Option<PathBuf>,
    model: Option<String>,
    images: Option<Vec<PathBuf>>,
    output_schema: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    JsonLines,
    /// One prompt a line.
    Prompts,
}

/// Reads the list in a file, or on stdin for `-`. It fails with every problem in it.
pub fn read_list(path: &Path) -> Result<Vec<Task>> {
    if path == Path::new("-") {
        let text = read_text(io::stdin()).context("cannot read stdin")?;
        return parse_list("stdin", &text, Format::Prompts);
    }

    let source = path.display().to_string();
    let cannot_read = || format!("cannot read {source}");
    let file = File::open(path).with_context(cannot_read)?;
    let text = read_text(file).with_context(cannot_read)?;
    let format = match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("txt") => Format::Prompts,
        _ => Format::JsonLines,
    };
    parse_list(&source, &text, format)
}

fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is larger than {} MiB: split it",
        MAX_BYTES >> 20
    );
    String::from_utf8(bytes).context("save it as UTF-8")
}

/// `source` names the text in errors.
pub fn parse_list(source: &str, text: &str, format: Format) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let mut problems = Vec::new();
    let mut lines_by_name = HashMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined have a BOM in the middle too.
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        let fields = parse_line(line, format, tasks.len() + 1);
        match fields.and_then(|fields| Task::new(fields, number)) {
            Ok(task) => match lines_by_name.insert(task.name.clone(), number) {
                Some(earlier) => problems.push(format!(
                    "{source}, line {number}: the name {:?} is also on line {earlier}",
                    task.name
                )),
                None => tasks.push(task),
            },
            Err(problem) => problems.push(format!("{source}, line {number}: {problem:#}")),
        }
        if problems.len() == MAX_PROBLEMS {
            problems.push("and perhaps more".into());
            break;
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    ensure!(!tasks.is_empty(), "{source} has no tasks");
    Ok(tasks)
}

/// A plain prompt is named by its `position` among the prompts, so that blank lines do not matter.
fn parse_line(line: &str, format: Format, position: usize) -> Result<TaskFields> {
    ensure!(
        !line.trim().contains(['\r', '\0']),
        "it holds a NUL or a bare CR: save the file as UTF-8 with LF or CRLF"
    );
    match format {
        Format::JsonLines => parse_json_line(line),
        Format::Prompts => {
            ensure!(
                parse_json_line(line).is_err(),
                "this is a JSON task, not a prompt: put it in a file named *.jsonl"
            );
            Ok(TaskFields {
                name: format!("task-{position}"),
                prompt: Some(line.trim().to_owned()),
                ..TaskFields::default()
            })
        }
    }
}

fn parse_json_line(line: &str) -> Result<TaskFields> {
    ensure!(
        line.trim_start().starts_with('{'),
        "expected one JSON object a line, as `jq -c` writes them, or plain prompts in a *.txt file"
    );
    // serde_json counts lines too, and to it each is the first.
    serde_json::from_str(line)
        .map_err(|cause| anyhow!(cause.to_string().replace(" at line 1 column", " at column")))
}

impl Task {
    fn new(fields: TaskFields, line: usize) -> Result<Self> {
        ensure!(!fields.name.trim().is_empty(), "the name is blank");
        let prompts = match (fields.prompt, fields.prompts) {
            (Some(prompt), None) => vec![prompt],
            (None, Some(prompts)) if !prompts.is_empty() => prompts,
            _ => bail!("a task needs either `prompt` or a list of `prompts` that is not empty"),
        };
        let mut images = fields.images.unwrap_or_default();
        let mut inputs = Vec::with_capacity(prompts.len());
        for prompt in prompts {
            let mut input = Input::from(prompt);
            // The first prompt takes them all.
            for image in images.drain(..) {
                input = input.local_image(image);
            }
            input.check()?;
            inputs.push(input);
        }
        if let Some(directory) = &fields.working_directory {
            check_directory(directory)?;
        }
        if let Some(model) = &fields.model {
            ensure!(
                !model.trim().is_empty() && !model.contains('\0'),
                "the model is blank or holds a NUL"
            );
        }

        let task = Self {
            name: fields.name,
            line,
            inputs,
            working_directory: fields.working_directory,
            model: fields.model,
            output_schema: fields
                .output_schema
                .map(|schema| Value::from(schema).to_string()),
        };
        task.validator()?;
        Ok(task)
    }

    pub(super) fn output_schema(&self) -> Result<Option<Value>> {
        match &self.output_schema {
            Some(text) => Ok(Some(serde_json::from_str(text)?)),
            None => Ok(None),
        }
    }

    /// What checks the last answer against the output schema, if there is one.
    pub(super) fn validator(&self) -> Result<Option<Validator>> {
        let Some(schema) = self.output_schema()? else {
            return Ok(None);
        };
        match jsonschema::validator_for(&schema) {
            Ok(validator) => Ok(Some(validator)),
            Err(cause) => bail!("bad output-schema: {cause}"),
        }
    }
}

pub fn check_directory(path: &Path) -> Result<()> {
    ensure!(
        path.is_dir(),
        "the working directory {path:?} is not a folder"
    );
    Ok(())
}

//! Reads and checks a whole list of tasks.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Input;
use crate::schema::OutputSchema;

/// The most that is read of a list, and also of all its prompt files together.
const MAX_BYTES: usize = 64 << 20;
/// The longest prompt that the CLI takes.
const MAX_PROMPT_CHARS: usize = 1 << 20;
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
    /// It replaces the run's limit on each turn.
    pub(super) timeout: Option<Duration>,
    /// It is kept as it was written, because parsing would lose the order of its fields, and would
    /// take ten times the memory.
    output_schema: Option<Arc<str>>,
}

/// A task as the user wrote it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct TaskFields {
    name: String,
    prompt: Option<String>,
    prompts: Option<Vec<String>>,
    prompt_file: Option<PathBuf>,
    working_directory: Option<PathBuf>,
    model: Option<String>,
    timeout: Option<Value>,
    images: Option<Vec<PathBuf>>,
    output_schema: Option<Box<RawValue>>,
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
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_BYTES,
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
    let mut schemas = CheckedSchemas::default();
    let mut prompt_files = PromptFiles::default();
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined have a BOM in the middle too.
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        let fields = parse_line(line, format, tasks.len() + 1);
        match fields.and_then(|fields| Task::new(fields, number, &mut schemas, &mut prompt_files)) {
            Ok(task) => match lines_by_name.insert(task.name.clone(), number) {
                Some(earlier) => problems.push(format!(
                    "{source}, line {number}: the name {:?} is also on line {earlier}",
                    task.name
                )),
                None => tasks.push(task),
            },
            Err(problem) => problems.push(format!("{source}, line {number}: {problem:#}")),
        }
        if problems.len() == MAX_PROBLEMS || prompt_files.are_too_large() {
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
    fn new(
        fields: TaskFields,
        line: usize,
        schemas: &mut CheckedSchemas,
        prompt_files: &mut PromptFiles,
    ) -> Result<Self> {
        ensure!(!fields.name.trim().is_empty(), "the name is blank");
        let prompts = match (fields.prompt, fields.prompts, fields.prompt_file) {
            (Some(prompt), None, None) => vec![prompt],
            (None, Some(prompts), None) if !prompts.is_empty() => prompts,
            (None, None, Some(path)) => vec![prompt_files.read(&path)?],
            _ => bail!(
                "a task needs either `prompt`, or `prompt-file`, or a list of `prompts` that is \
                 not empty"
            ),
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

        let output_schema = match &fields.output_schema {
            Some(schema) => Some(schemas.check(schema.get()).context("bad output-schema")?),
            None => None,
        };

        Ok(Self {
            name: fields.name,
            line,
            inputs,
            working_directory: fields.working_directory,
            model: fields.model,
            timeout: fields.timeout.as_ref().map(parse_timeout).transpose()?,
            output_schema,
        })
    }

    pub(super) fn output_schema_text(&self) -> Option<&str> {
        self.output_schema.as_deref()
    }

    pub(super) fn output_schema(&self) -> Result<Option<OutputSchema>> {
        match &self.output_schema {
            Some(text) => Ok(Some(OutputSchema::from_text(Arc::clone(text))?)),
            None => Ok(None),
        }
    }

    /// What checks the last answer against the output schema, if there is one.
    pub(super) fn validator(&self) -> Result<Option<Validator>> {
        self.output_schema_text().map(validator_for).transpose()
    }
}

/// A number counts seconds.
fn parse_timeout(value: &Value) -> Result<Duration> {
    let timeout = match value {
        Value::String(text) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        _ => value
            .as_f64()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    };
    match timeout {
        Some(timeout) if !timeout.is_zero() => Ok(timeout),
        _ => bail!(r#"the timeout must be a time above zero, such as "90s" or "1h 30m""#),
    }
}

fn validator_for(schema: &str) -> Result<Validator> {
    let schema: Value = serde_json::from_str(schema).map_err(|cause| {
        anyhow!(
            cause
                .to_string()
                .replace(" at line 1 column", " at its column")
        )
    })?;
    ensure!(schema.is_object(), "it must be a JSON object");
    jsonschema::validator_for(&schema).map_err(|cause| anyhow!("{cause}"))
}

/// The valid schemas of a list. Many tasks often have the same one, which is then compiled once and
/// stored once.
#[derive(Default)]
struct CheckedSchemas(HashSet<Arc<str>>);

impl CheckedSchemas {
    /// Returns the shared copy of the text, if it is a valid schema.
    fn check(&mut self, text: &str) -> Result<Arc<str>> {
        if let Some(shared) = self.0.get(text) {
            return Ok(Arc::clone(shared));
        }
        validator_for(text)?;
        let shared = Arc::from(text);
        self.0.insert(Arc::clone(&shared));
        Ok(shared)
    }
}

/// Reads the prompt files of a list. Each task keeps its own copy of the text, so a file counts
/// towards the limit as often as it is named.
#[derive(Default)]
struct PromptFiles {
    total_bytes: usize,
}

impl PromptFiles {
    fn read(&mut self, path: &Path) -> Result<String> {
        let prompt = read_prompt_file(path)
            .with_context(|| format!("cannot use the prompt-file {path:?}"))?;
        self.total_bytes += prompt.len();
        ensure!(
            !self.are_too_large(),
            "the prompt files up to here are larger than {} MiB together: split the list",
            MAX_BYTES >> 20
        );
        Ok(prompt)
    }

    fn are_too_large(&self) -> bool {
        self.total_bytes > MAX_BYTES
    }
}

/// A BOM and CRLF are taken out, so that saving the file in another editor changes nothing.
fn read_prompt_file(path: &Path) -> Result<String> {
    // A character takes up to four bytes, and the BOM is one more character.
    const MAX_FILE_BYTES: u64 = 4 * (MAX_PROMPT_CHARS as u64 + 1);
    let too_long = || {
        anyhow!(
            "it is longer than {MAX_PROMPT_CHARS} characters: write a prompt that tells the agent \
             to read it"
        )
    };

    // Opening a FIFO would block.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder");
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, too_long());

    let text = read_text(File::open(path)?)?;
    // Editors differ on a last line break, and that must not make it a changed task.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    let mut prompt = text.replace("\r\n", "\n");
    // UTF-16 without a BOM can be valid UTF-8, with a NUL for every other byte.
    ensure!(!prompt.contains('\0'), "it holds a NUL: save it as UTF-8");
    ensure!(!prompt.is_empty(), "it is blank");
    ensure!(prompt.chars().count() <= MAX_PROMPT_CHARS, too_long());
    prompt.shrink_to_fit();
    Ok(prompt)
}

pub fn check_directory(path: &Path) -> Result<()> {
    ensure!(
        path.is_dir(),
        "the working directory {path:?} is not a folder"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    // The tests are built with `preserve_order`, under which even a parsed schema keeps its order.
    // Only the spaces show that this one would keep it in any build.
    #[test]
    fn a_schema_is_sent_exactly_as_it_was_written() {
        let schema = r#"{ "type": "object",  "properties": {"b": {}, "a": {}} }"#;
        let line = format!(r#"{{"name": "t", "prompt": "p", "output-schema": {schema}}}"#);
        let tasks = parse_list("list", &line, Format::JsonLines).unwrap();
        let sent = tasks[0].output_schema().unwrap().unwrap();
        assert_eq!(sent.to_string(), schema);
    }
}

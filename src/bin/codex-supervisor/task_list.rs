//! Reads and checks a whole list of tasks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use codex_supervisor::Input;
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Map, Value};

const MAX_BYTES: u64 = 64 << 20;
pub(crate) const MAX_PROBLEMS: usize = 20;

pub(crate) struct Task {
    pub(crate) name: String,
    pub(crate) line: usize,
    /// One for each turn. The first has the images.
    pub(crate) inputs: Vec<Input>,
    pub(crate) working_directory: Option<PathBuf>,
    pub(crate) model: Option<String>,
    /// As text, which takes a tenth of the memory in a long list.
    output_schema: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Line {
    name: String,
    prompt: Option<String>,
    prompts: Option<Vec<String>>,
    working_directory: Option<PathBuf>,
    model: Option<String>,
    images: Option<Vec<PathBuf>>,
    output_schema: Option<Map<String, Value>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    JsonLines,
    Prompts,
}

pub(crate) fn read(path: &Path) -> Result<Vec<Task>> {
    let is_stdin = path == Path::new("-");
    let source = if is_stdin {
        "stdin".to_owned()
    } else {
        path.display().to_string()
    };
    let is_text = is_stdin
        || path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
    let text = if is_stdin {
        text_of(io::stdin())
    } else {
        File::open(path).map_err(Into::into).and_then(text_of)
    };
    let text = text.with_context(|| format!("cannot read {source}"))?;
    parse(
        &source,
        &text,
        if is_text {
            Format::Prompts
        } else {
            Format::JsonLines
        },
    )
}

fn text_of(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is larger than {} MiB: split it",
        MAX_BYTES >> 20
    );
    String::from_utf8(bytes).context("save it as UTF-8")
}

pub(crate) fn parse(source: &str, text: &str, format: Format) -> Result<Vec<Task>> {
    let (mut tasks, mut problems, mut lines_by_name) = (Vec::new(), Vec::new(), HashMap::new());
    // Files that were joined have a BOM in the middle too.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty()) {
        let line = match format {
            _ if line.trim().contains(['\r', '\0']) => Err(anyhow!(
                "it holds a NUL or a bare CR: save the file as UTF-8 with LF or CRLF"
            )),
            Format::JsonLines => json_line(line),
            Format::Prompts => prompt_line(line.trim(), tasks.len() + 1),
        };
        let task = line.and_then(|line| Task::new(line, number));
        let task = task.and_then(
            |task| match lines_by_name.insert(task.name.clone(), number) {
                Some(earlier) => bail!("the name {:?} is also on line {earlier}", task.name),
                None => Ok(task),
            },
        );
        match task {
            Ok(task) => tasks.push(task),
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

fn json_line(line: &str) -> Result<Line> {
    ensure!(
        line.trim_start().starts_with('{'),
        "expected one JSON object a line, as `jq -c` writes them, or plain prompts in a *.txt file"
    );
    // serde_json counts lines too, and to it each is the first.
    serde_json::from_str(line)
        .map_err(|cause| anyhow!(cause.to_string().replace(" at line 1 column", " at column")))
}

/// Named by position among the prompts, so that blank lines do not matter.
fn prompt_line(line: &str, position: usize) -> Result<Line> {
    ensure!(
        json_line(line).is_err(),
        "this is a JSON task, not a prompt: put it in a file named *.jsonl"
    );
    Ok(Line {
        name: format!("task-{position}"),
        prompt: Some(line.to_owned()),
        ..Line::default()
    })
}

impl Task {
    fn new(line: Line, number: usize) -> Result<Self> {
        ensure!(!line.name.trim().is_empty(), "the name is blank");
        let prompts = match (line.prompt, line.prompts) {
            (Some(prompt), None) => vec![prompt],
            (None, Some(prompts)) if !prompts.is_empty() => prompts,
            _ => bail!("a task needs either `prompt` or a list of `prompts` that is not empty"),
        };
        let mut images = line.images;
        let with_images = |prompt: String| {
            images
                .take()
                .into_iter()
                .flatten()
                .fold(prompt.into(), Input::local_image)
        };
        let inputs: Vec<Input> = prompts.into_iter().map(with_images).collect();
        inputs.iter().try_for_each(Input::check)?;
        line.working_directory
            .as_deref()
            .map(check_directory)
            .transpose()?;
        let is_unusable = |model: &String| model.trim().is_empty() || model.contains('\0');
        ensure!(
            !line.model.as_ref().is_some_and(is_unusable),
            "the model is blank or holds a NUL"
        );

        let output_schema = line
            .output_schema
            .map(|schema| Value::from(schema).to_string());
        let task = Self {
            name: line.name,
            line: number,
            inputs,
            working_directory: line.working_directory,
            model: line.model,
            output_schema,
        };
        task.output_schema()?;
        Ok(task)
    }

    pub(crate) fn output_schema(&self) -> Result<Option<(Value, Validator)>> {
        let Some(text) = &self.output_schema else {
            return Ok(None);
        };
        let schema = serde_json::from_str(text)?;
        let validator = jsonschema::validator_for(&schema)
            .map_err(|cause| anyhow!("bad output-schema: {cause}"))?;
        Ok(Some((schema, validator)))
    }
}

pub(crate) fn check_directory(path: &Path) -> Result<()> {
    ensure!(
        path.is_dir(),
        "the working directory {path:?} is not a folder"
    );
    Ok(())
}

//! One HTML page on a run. The template escapes every value, and the page's policy allows no
//! request and no script but its own.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, SystemTime};

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::chart::Chart;
use super::failures::{FailureGroup, group_failures};
use super::row::{TaskRow, urgency};
use crate::secrets::Secrets;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{Patch, read_patches};
use crate::tasks::options::RunOptions;
use crate::tasks::store::{StateReader, TaskStatus};

/// The answers share this much, and so do the diffs. A browser still opens such a page.
const TEXT_BYTES_IN_ALL: usize = 40 << 20;
const MAX_TEXT_BYTES: usize = 100 << 10;

#[derive(Serialize)]
struct Page {
    folder: String,
    written_at: String,
    is_live: bool,
    /// It lets the page's own script run.
    nonce: String,
    counts: Vec<(TaskStatus, usize)>,
    landed: usize,
    not_landed: usize,
    tokens: u64,
    unknown_costs: usize,
    failures: Vec<FailureGroup>,
    chart: Chart,
    tasks: Vec<TaskRow>,
}

impl StateReader {
    /// Writes one HTML page on the whole run, which needs no other file and no network. It holds the
    /// agents' answers, the checks' output and the diffs.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], or [`Error::Refused`] if the page cannot be written.
    pub fn write_report(&self, output: impl Write) -> Result<()> {
        let page = Page::read(self)?;
        render(page, output).map_err(|cause| {
            let cause = anyhow::Error::from(cause);
            Error::Refused(format!("cannot write the report: {}", cause.root_cause()))
        })
    }
}

fn render(page: Page, output: impl Write) -> Result<(), minijinja::Error> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("style.css", include_str!("style.css"))?;
    templates.add_template("script.js", include_str!("script.js"))?;
    templates.add_filter("duration", duration_in_words);
    templates.add_filter("number", with_commas);
    templates.add_filter("visible", with_visible_controls);
    let page_template = templates.get_template("page.html")?;
    page_template
        .render_captured_to(Serde(page), output)
        .map(drop)
}

impl Page {
    fn read(state: &StateReader) -> Result<Self> {
        let thread_count = state.journal().names()?.len();
        let max_text_bytes = MAX_TEXT_BYTES.min(TEXT_BYTES_IN_ALL / thread_count.max(1));
        let mut tasks = Vec::new();
        for task in state.tasks()? {
            tasks.push(TaskRow::read(state, &task?, max_text_bytes)?);
        }
        tasks.sort_by_key(|task| {
            (
                urgency(task.result.status),
                task.result.landing_error.is_none(),
            )
        });
        let secrets = RunOptions::new().secrets()?;
        add_diffs(&mut tasks, max_text_bytes, &secrets);

        let folder = state.folder.canonicalize().unwrap_or_default();
        let mut counts = BTreeMap::new();
        for task in &tasks {
            *counts.entry(task.result.status).or_default() += 1;
        }
        Ok(Self {
            folder: folder.file_name().unwrap_or_default().display().to_string(),
            written_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            is_live: state.is_live,
            nonce: format!("{:032x}", fastrand::u128(..)),
            landed: tasks.iter().filter(|it| it.result.landed.is_some()).count(),
            not_landed: tasks
                .iter()
                .filter(|it| it.result.landing_error.is_some())
                .count(),
            counts: counts.into_iter().collect(),
            tokens: tasks
                .iter()
                .map(|task| task.tokens)
                .fold(0, u64::saturating_add),
            unknown_costs: tasks
                .iter()
                .filter(|task| task.result.has_unknown_cost)
                .count(),
            failures: group_failures(&tasks),
            chart: Chart::of(&tasks),
            tasks,
        })
    }
}

/// A repository that cannot be read costs only its diffs, and the page says which are missing.
fn add_diffs(tasks: &mut [TaskRow], max_bytes: usize, secrets: &Secrets) {
    let mut by_repository = BTreeMap::<_, Vec<_>>::new();
    for task in tasks {
        if let Some(change) = task.change.take() {
            by_repository
                .entry(change.git_dir.clone())
                .or_default()
                .push((change, task));
        }
    }
    for (git_dir, changes) in by_repository {
        let ranges: Vec<_> = changes
            .iter()
            .map(|(change, _)| (&change.start, &change.commit))
            .collect();
        let patches = read_patches(git_dir.as_ref(), &ranges, max_bytes).unwrap_or_default();
        for ((_, task), patch) in changes.into_iter().zip(patches) {
            if let Some(Patch { text, is_cut }) = patch {
                task.diff = Some(secrets.redacted(&text));
                task.is_diff_cut = is_cut;
            }
        }
    }
}

/// Such as "850ms", "12s" or "1h 5m".
fn duration_in_words(ms: u64) -> String {
    let unit_ms = match ms {
        0..1000 => 1,
        1000..10_000 => return format!("{}s", (ms / 100) as f64 / 10.0),
        10_000..3_600_000 => 1000,
        _ => 60_000,
    };
    humantime::format_duration(Duration::from_millis(ms - ms % unit_ms)).to_string()
}

fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// A browser hides control characters, and obeys those that reorder a line.
fn with_visible_controls(text: &str) -> String {
    let mut visible = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let recommands = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if recommands || (character.is_control() && !matches!(character, '\n' | '\t')) {
            visible.extend(character.escape_default());
        } else {
            visible.push(character);
        }
    }
    visible
}

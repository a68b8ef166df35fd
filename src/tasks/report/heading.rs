//! What the page says of the run as a whole.

use std::path::Path;

use serde::Serialize;

use crate::secrets::shorten;
use crate::tasks::store::StateReader;

const PROMPT_CHARS: usize = 500;

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Heading {
    /// Such as "packages.csv in shop".
    title: String,
    /// The template of the tasks' prompts.
    prompt: Option<String>,
    folder: String,
    started_at_ms: Option<u64>,
    is_live: bool,
    jobs: Option<usize>,
    /// What the run is doing besides its tasks, such as "landing on all".
    pub(super) other_work: Option<String>,
    /// Why the state folder cannot be read now.
    pub(super) problem: Option<String>,
}

impl Heading {
    pub(super) fn of(state: &StateReader) -> Self {
        let record = &state.run_record;
        let folder = state.folder.canonicalize().unwrap_or_default();
        let name_of = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        let mut title = record.title.clone().unwrap_or_else(|| name_of(&folder));
        if let Some(directory) = &record.directory {
            let directory = Path::new(directory);
            title += &format!(
                " in {}",
                name_of(&directory.canonicalize().unwrap_or(directory.to_owned()))
            );
        }
        Self {
            title,
            prompt: record
                .reader
                .prompt
                .as_ref()
                .map(|prompt| shorten(prompt, PROMPT_CHARS)),
            folder: folder.display().to_string(),
            started_at_ms: record.started_at_ms,
            is_live: state.is_live,
            jobs: record.jobs,
            other_work: None,
            problem: None,
        }
    }
}

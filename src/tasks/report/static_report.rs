//! The page as one file, with all its data in it.

use std::io::Write;

use serde::Serialize;

use super::document::{document, policy};
use super::heading::Heading;
use super::view::{Found, MAX_TEXT_BYTES, TASKS_AT_ONCE, read_views};
use crate::tasks::error::{Error, Result};
use crate::tasks::git::BranchReader;
use crate::tasks::store::{StateReader, now_ms};

/// The diffs share this much, and so do the answers and the transcripts. A browser still opens such a page.
const TEXT_BYTES_IN_ALL: usize = 40 << 20;

impl StateReader {
    /// Writes one HTML page on the whole run, which needs no other file and no network. It holds the prompts, the
    /// agents' commands and answers, the checks' output and the diffs.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`], or [`Error::Refused`] if the page cannot be written.
    pub fn write_report(&self, mut output: impl Write) -> Result<()> {
        let mut write = |text: &str| {
            let written = output.write_all(text.as_bytes());
            written.map_err(|cause| Error::Refused(format!("cannot write the report: {cause}")))
        };
        let names = self.task_names()?;
        let max_bytes = MAX_TEXT_BYTES.min(TEXT_BYTES_IN_ALL / names.len().max(1));
        let nonce = format!("{:032x}", fastrand::u128(..));
        let [start, end] = document(&nonce, &policy(&nonce, "'none'"));

        write(&start)?;
        write("<script type=\"application/json\" id=\"data\">")?;
        write(&format!(
            "{{\"writtenAtMs\":{},\"heading\":{},\"views\":[",
            now_ms(),
            inert_json(&Heading::of(self))?
        ))?;
        let mut branches = BranchReader::for_many();
        let mut position = 0;
        for names in names.chunks(TASKS_AT_ONCE) {
            let tasks = names
                .iter()
                .map(|name| Found::read(self, name, &mut branches));
            for view in read_views(self, &tasks.collect::<Result<Vec<_>>>()?, max_bytes) {
                let mut view = view?;
                view.row.position = position;
                write(if position == 0 { "\n" } else { ",\n" })?;
                write(&inert_json(&view)?)?;
                position += 1;
            }
        }
        write("]}</script>\n")?;
        write(&end)
    }
}

/// With no `<` in it, no text can end the element that holds it.
fn inert_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)
        .map_err(Error::refused)?
        .replace('<', "\\u003c"))
}

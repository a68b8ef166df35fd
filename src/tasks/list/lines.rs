//! Lists with one entry a line, and the plainest of them: one prompt a line.

use anyhow::{Result, bail, ensure};

use super::builder::ListBuilder;
use super::row::{Columns, Row};
use super::text::{MAX_ROWS, check_row_count};
use crate::tasks::spec::RowKeys;

/// One prompt a line, which is the column `prompt`.
pub(super) fn read_prompts(text: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    list.check_columns(&["prompt".to_owned()])?;
    for (number, line) in lines(text, list.source)? {
        let row = check_line(line).and_then(|line| {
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

/// The lines that are not blank, with their numbers.
pub(super) fn lines<'a>(text: &'a str, source: &str) -> Result<Vec<(usize, &'a str)>> {
    let lines: Vec<_> = (1..)
        .zip(text.lines())
        // Files that were joined have a BOM in the middle too.
        .map(|(number, line)| (number, line.trim_start_matches('\u{feff}')))
        .filter(|(_, line)| !line.trim().is_empty())
        .take(MAX_ROWS + 1)
        .collect();
    check_row_count(lines.len(), source)?;
    Ok(lines)
}

pub(super) fn check_line(line: &str) -> Result<&str> {
    if line.trim().contains(['\r', '\0']) {
        bail!("it holds a NUL or a bare CR: save the file as UTF-8 with LF or CRLF");
    }
    Ok(line)
}

pub(super) fn row_of_prompt(prompt: &str, list: &ListBuilder<'_>) -> Result<Row> {
    list.row_of_cells(Columns::from([("prompt".to_owned(), prompt.to_owned())]))
}

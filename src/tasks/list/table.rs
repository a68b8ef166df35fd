//! CSV and TSV, as spreadsheets save them.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::builder::ListBuilder;
use super::defaults::Templates;
use super::row::{Columns, PROMPT_KEYS, is_key};
use crate::tasks::spec::in_kebab_case;

/// The header is looked for in this many rows that are not blank. Those above it are a title.
const HEADER_ROWS: usize = 20;

struct Header {
    separator: u8,
    /// How many rows that are not blank come before it.
    position: usize,
    names: Vec<String>,
}

pub(super) fn read_table(text: &str, source: &str, list: &mut ListBuilder<'_>) -> Result<()> {
    ensure!(
        !text.contains('\0'),
        "{source} holds a NUL: save it as UTF-8"
    );
    let Some(header) = find_header(text, list.templates) else {
        return Ok(());
    };
    list.check_columns(&header.names)?;
    header
        .check(list.templates)
        .with_context(|| source.to_owned())?;

    for row in rows(text, header.separator).skip(header.position + 1) {
        // Files that were joined repeat their header.
        if names_in(&row.cells) != header.names {
            let columns = header.columns_of(&row, list.templates);
            let parsed = columns.and_then(|columns| list.row_of_cells(columns));
            list.add_line(row.line, parsed)?;
        }
    }
    Ok(())
}

/// The header is the row, under whichever separator, that has the most of the columns that are
/// wanted. Among equals it is the widest, and then the first.
fn find_header(text: &str, templates: &Templates) -> Option<Header> {
    let mut best: Option<((usize, usize), Header)> = None;
    for separator in *b",;\t" {
        for (position, row) in rows(text, separator).take(HEADER_ROWS).enumerate() {
            let names = names_in(&row.cells);
            let is_wanted = |name: &&String| templates.use_column(name) || is_key(name);
            let rank = (
                names.iter().filter(is_wanted).count(),
                names.iter().filter(|name| !name.is_empty()).count(),
            );
            if best.as_ref().is_none_or(|(best_rank, _)| rank > *best_rank) {
                best = Some((
                    rank,
                    Header {
                        separator,
                        position,
                        names,
                    },
                ));
            }
        }
    }
    Some(best?.1)
}

fn names_in(cells: &StringRecord) -> Vec<String> {
    let name = |cell: &str| in_kebab_case(cell.trim_start_matches('\u{feff}'));
    cells.iter().map(name).collect()
}

impl Header {
    fn check(&self, templates: &Templates) -> Result<()> {
        let has_prompts = self
            .names
            .iter()
            .any(|name| PROMPT_KEYS.contains(&name.as_str()));
        ensure!(
            has_prompts || templates.prompt.is_some(),
            "it needs a column named `prompt`, or else ListReader::prompt with a template over its columns: {}",
            crate::secrets::shorten(&self.names.join(", "), 500)
        );
        let used: Vec<_> = self
            .names
            .iter()
            .filter(|name| is_key(name) || templates.use_column(name))
            .collect();
        for (index, name) in used.iter().enumerate() {
            ensure!(
                !used[..index].contains(name),
                "two columns are named `{name}`"
            );
        }
        Ok(())
    }

    fn columns_of(&self, row: &Cells, templates: &Templates) -> Result<Columns> {
        ensure!(
            !row.has_open_quote,
            "a quote is opened here and never closed"
        );
        let is_too_long = row
            .cells
            .iter()
            .skip(self.names.len())
            .any(|cell| !cell.trim().is_empty());
        ensure!(
            !is_too_long,
            "it has {} values, and the header has {}: put a value that holds {:?} in double quotes, \
             with no space before them",
            row.cells.len(),
            self.names.len(),
            char::from(self.separator)
        );
        let mut missing = self.names.iter().skip(row.cells.len());
        if let Some(name) = missing.find(|name| templates.use_column(name)) {
            bail!("it ends before the column `{name}`");
        }
        let cells = row
            .cells
            .iter()
            .map(|cell| cell.trim().replace("\r\n", "\n"));
        Ok(self.names.iter().cloned().zip(cells).collect())
    }
}

struct Cells {
    line: usize,
    cells: StringRecord,
    has_open_quote: bool,
}

/// The rows that are not blank.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Cells> {
    let mut reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut next_line = 1;
    let mut start = 0;
    let read_row = move || {
        let mut cells = StringRecord::new();
        // Text that is in memory, is UTF-8 and may have rows of any length cannot fail to be read.
        if !reader.read_record(&mut cells).ok()? {
            return None;
        }
        let end = usize::try_from(reader.position().byte()).ok()?;
        let raw = text.get(start..end)?;
        start = end;

        // The reader's own line is that of the blank lines before the row.
        let blank_bytes = raw.len() - raw.trim_start_matches(['\r', '\n']).len();
        let line = next_line + raw[..blank_bytes].matches('\n').count();
        next_line += raw.matches('\n').count();
        // The reader takes the rest of the file for a value whose quote is not closed.
        let has_line_break = cells.iter().any(|cell| cell.contains(['\r', '\n']));
        let has_open_quote = has_line_break && raw.matches('"').count() % 2 == 1;
        Some(Cells {
            line,
            cells: with_stray_quotes(cells, raw, separator),
            has_open_quote,
        })
    };
    std::iter::from_fn(read_row).filter(|row| row.cells.iter().any(|cell| !cell.trim().is_empty()))
}

/// The reader makes `a b` of the cell `"a" b`, whose quotes are text. Tab-separated files have these.
fn with_stray_quotes(cells: StringRecord, raw: &str, separator: u8) -> StringRecord {
    let pieces: Vec<_> = raw
        .trim_matches(['\r', '\n'])
        .split(char::from(separator))
        .collect();
    if pieces.len() != cells.len() {
        return cells;
    }
    let mut kept = StringRecord::new();
    for (piece, cell) in pieces.into_iter().zip(&cells) {
        let has_stray_quotes = piece.starts_with('"') && !is_quoted(piece.trim_end());
        kept.push_field(if has_stray_quotes { piece } else { cell });
    }
    kept
}

fn is_quoted(text: &str) -> bool {
    let inside = text
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.is_some_and(|inside| !inside.replace("\"\"", "").contains('"'))
}

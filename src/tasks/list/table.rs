//! CSV and TSV, as spreadsheets save them.

use std::cmp::Reverse;
use std::iter;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::builder::ListBuilder;
use super::defaults::Templates;
use super::key_columns::KeyColumns;
use super::row::{Columns, PROMPT_KEYS, cell_fits, cell_of, is_key};
use super::template::Template;
use super::text::{MAX_ROWS, check_row_count};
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

    let body = || header.rows_below(text);
    check_row_count(body().take(MAX_ROWS + 1).count(), source)?;
    list.set_key_columns(header.key_columns(body(), list.templates));
    for row in body() {
        let columns = header.columns_of(&row, list.templates);
        let parsed = columns.and_then(|columns| list.row_of_cells(columns));
        list.add_line(row.line, parsed)?;
    }
    Ok(())
}

/// The header is the first row that has every column that is needed. If none has, the likeliest is returned, so
/// that an error can name its columns.
fn find_header(text: &str, templates: &Templates) -> Option<Header> {
    let likeliest = likeliest_header(text, templates)?;
    // Any row would do, even a title.
    if templates.are_served_by(|_| false) {
        return Some(likeliest);
    }
    let first = possible_headers(text, likeliest.separator)
        .find(|header| templates.are_served_by(|name| header.names.iter().any(|it| it == name)));
    first.or(Some(likeliest))
}

/// The row, under whichever separator, that has the most of the columns that are wanted. Among equals it is the
/// widest, and then the first.
fn likeliest_header(text: &str, templates: &Templates) -> Option<Header> {
    let headers = b",;\t"
        .iter()
        .flat_map(|&separator| possible_headers(text, separator));
    headers.min_by_key(|header| {
        let names = || header.names.iter().filter(|name| !name.is_empty());
        let wanted = names().filter(|name| templates.use_column(name) || is_key(name));
        Reverse((wanted.count(), names().count()))
    })
}

fn possible_headers(text: &str, separator: u8) -> impl Iterator<Item = Header> {
    let rows = rows(text, separator).take(HEADER_ROWS).enumerate();
    rows.map(move |(position, row)| Header {
        separator,
        position,
        names: names_in(&row.cells),
    })
}

fn names_in(cells: &StringRecord) -> Vec<String> {
    cells.iter().map(name_in).collect()
}

fn name_in(cell: &str) -> String {
    in_kebab_case(cell.trim_start_matches('\u{feff}'))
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
            .filter(|name| is_key(name) && !templates.is_only_data(name))
            .collect();
        for (index, name) in used.iter().enumerate() {
            ensure!(
                !used[..index].contains(name),
                "two columns are named `{name}`"
            );
        }
        Ok(())
    }

    fn rows_below<'a>(&self, text: &'a str) -> impl Iterator<Item = Cells<'a>> {
        let rows = rows(text, self.separator).skip(self.position + 1);
        // Files that were joined repeat their header.
        rows.filter(|row| {
            !row.cells
                .iter()
                .map(name_in)
                .eq(self.names.iter().map(String::as_str))
        })
    }

    fn key_columns<'a>(
        &self,
        rows: impl Iterator<Item = Cells<'a>>,
        templates: &Templates,
    ) -> KeyColumns {
        let cell_of_key = |name: &String| cell_of(name).filter(|_| !templates.is_only_data(name));
        let cells: Vec<_> = self.names.iter().map(cell_of_key).collect();
        let mut columns = KeyColumns::default();
        for row in rows {
            for ((name, cell), text) in self.names.iter().zip(&cells).zip(&row.cells) {
                if let Some(cell) = cell.filter(|_| !text.trim().is_empty()) {
                    columns.note(name, || cell_fits(name, cell, text.trim()));
                }
            }
        }
        columns
    }

    /// Many programs write tabs between values and never quote. A lone quote then seems to open a value that takes
    /// in whole rows, up to the next lone quote.
    fn may_have_swallowed_rows(&self, row: &Cells<'_>) -> bool {
        let is_whole_row =
            |line: &str| !line.starts_with('\t') && line.split('\t').count() == self.names.len();
        let lines = || row.text.lines().filter(|line| !line.trim().is_empty());
        self.separator == b'\t'
            && self.names.len() > 1
            && lines().count() > 1
            && lines().all(is_whole_row)
    }

    fn columns_of(&self, row: &Cells<'_>, templates: &Templates) -> Result<Columns> {
        ensure!(
            !row.has_open_quote,
            "a quote is opened here and never closed"
        );
        ensure!(
            !self.may_have_swallowed_rows(row),
            "a quote here is closed only on a later line, and each line up to that looks like a row of its own: \
             put a value that has a quote in double quotes and double that quote, or save the list as CSV"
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
        // Such a row has nothing to tell an agent. It is a footer, or the end of a file that was cut off.
        let missing = self.names.get(row.cells.len()..).unwrap_or_default();
        let of_prompt = || templates.prompt.iter().flat_map(Template::columns);
        if let Some(name) = of_prompt().next()
            && of_prompt().all(|name| missing.iter().any(|it| it == name))
        {
            bail!("it ends before the column `{name}`");
        }
        // A tracker repeats a column such as `Labels` for each of its values.
        let mut columns = Columns::new();
        for (name, cell) in self
            .names
            .iter()
            .zip(row.cells.iter().chain(iter::repeat("")))
        {
            let value = columns.entry(name.clone()).or_default();
            if !value.is_empty() && !cell.trim().is_empty() {
                *value += ", ";
            }
            *value += &cell.trim().replace("\r\n", "\n");
        }
        Ok(columns)
    }
}

struct Cells<'a> {
    line: usize,
    /// The row as the file has it.
    text: &'a str,
    cells: StringRecord,
    has_open_quote: bool,
}

/// The rows that are not blank.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Cells<'_>> {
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
            text: raw,
            cells: with_stray_quotes(cells, raw, separator),
            has_open_quote,
        })
    };
    iter::from_fn(read_row).filter(|row| row.cells.iter().any(|cell| !cell.trim().is_empty()))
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

//! Tells which lines of a tool's output say what has failed. It does no I/O.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::secrets::shorten;

const SUMMARY_LINES: usize = 3;
const SUMMARY_LINE_CHARS: usize = 200;

#[derive(Clone, Copy)]
enum Pattern {
    Starts(&'static str),
    Has(&'static str),
    Ends(&'static str),
}
use Pattern::{Ends, Has, Starts};

/// Test runners, compilers and installers report a failure in these ways. The most telling come first.
const REPORTS: [Pattern; 31] = [
    Ends("... FAILED"),
    Starts("FAILED "),
    Starts("not ok "),
    Starts("--- FAIL"),
    Starts("FAIL"),
    Starts("✖ "),
    Starts("✕ "),
    Starts("✗ "),
    Starts("× "),
    Starts("● "),
    Has("error TS"),
    Starts("error["),
    Has(" panicked at "),
    Starts("panic: "),
    Starts("assertion "),
    Starts("E   "),
    Has("AssertionError"),
    Has(": error"),
    Has("Error: "),
    Has("Exception: "),
    Starts("fatal: "),
    Starts("error: "),
    Starts("ERROR: "),
    Starts("npm error "),
    Starts("npm ERR! "),
    Ends(": not found"),
    Ends(": command not found"),
    Ends(": Permission denied"),
    Ends(": No such file or directory"),
    Has("FAILED"),
    Has(": *** "),
];

/// A line with one of these words may be about a failure, or may be an ordinary line of a log.
const WORDS: [&str; 16] = [
    "cannot",
    "denied",
    "error",
    "errors",
    "exception",
    "expected",
    "fail",
    "failed",
    "failing",
    "fails",
    "failure",
    "failures",
    "fatal",
    "mismatch",
    "traceback",
    "unable",
];

/// Such a line tells of no failure, whatever a test's name in it says.
const HARMLESS: [Pattern; 15] = [
    Ends("... ok"),
    Starts("test result: ok"),
    Starts("ok "),
    Starts("# Subtest: "),
    Starts("✔"),
    Starts("✓"),
    Starts("PASS"),
    Starts("--- PASS"),
    Has(" PASSED"),
    Starts("warning"),
    Starts("npm warn "),
    Starts("npm WARN "),
    Has("Warning: "),
    // These two are headings of Node's test runner.
    Starts("✖ failing tests:"),
    Starts("error: |-"),
];

impl Pattern {
    fn matches(self, line: &str) -> bool {
        match self {
            Starts(text) => line.starts_with(text),
            Has(text) => line.contains(text),
            Ends(text) => line.ends_with(text),
        }
    }
}

/// Why a line seems to be about a failure. The number is a position in that sign's table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Sign {
    Report(usize),
    Word(usize),
}

/// Reads an output line by line.
#[derive(Default)]
pub(super) struct SignCounter(HashMap<Sign, usize>);

impl SignCounter {
    /// The line's sign if it has one, and how many earlier lines have had the same.
    pub(super) fn read(&mut self, line: &str) -> Option<(Sign, usize)> {
        let sign = sign_of(line)?;
        let count = self.0.entry(sign).or_default();
        *count += 1;
        Some((sign, *count - 1))
    }
}

fn sign_of(line: &str) -> Option<Sign> {
    if !line.bytes().any(|byte| byte.is_ascii_alphabetic()) {
        return None;
    }
    let line = without_colours(line);
    let line = line.trim();
    let report = REPORTS.iter().position(|pattern| pattern.matches(line));
    let sign = report.map(Sign::Report).or_else(|| word_in(line))?;
    (!HARMLESS.iter().any(|pattern| pattern.matches(line))).then_some(sign)
}

/// A part of a name or a path, such as `error.rs`, is not a word.
fn word_in(line: &str) -> Option<Sign> {
    let words = line.split_whitespace();
    words
        .map(|word| word.trim_matches(|it: char| it.is_ascii_punctuation()))
        .find_map(|word| WORDS.iter().position(|it| it.eq_ignore_ascii_case(word)))
        .map(Sign::Word)
}

fn without_colours(line: &str) -> Cow<'_, str> {
    let Some((start, rest)) = line.split_once('\x1b') else {
        return line.into();
    };
    let texts = rest.split('\x1b').map(|part| {
        let code_and_text = part.split_once(|it: char| it.is_ascii_alphabetic());
        code_and_text.map_or("", |(_, text)| text)
    });
    Cow::Owned([start].into_iter().chain(texts).collect())
}

/// The few lines that best say what has failed, or the last line if none seems to.
pub(crate) fn summary_of(output: &str) -> Vec<String> {
    let mut counter = SignCounter::default();
    let mut found = Vec::new();
    for line in output.split(['\n', '\r']) {
        if let Some((sign, earlier)) = counter.read(line) {
            found.push((earlier, sign, line));
        }
    }
    let is_report = |sign: &Sign| matches!(sign, Sign::Report(_));
    if found.iter().any(|(_, sign, _)| is_report(sign)) {
        found.retain(|(_, sign, _)| is_report(sign));
    }
    found.sort_unstable();
    let last_line = output.trim().lines().last().filter(|_| found.is_empty());

    let mut summary = Vec::new();
    for line in found.into_iter().map(|(.., line)| line).chain(last_line) {
        let line = shorten(without_colours(line).trim(), SUMMARY_LINE_CHARS);
        if summary.len() < SUMMARY_LINES && !summary.contains(&line) {
            summary.push(line);
        }
    }
    summary
}

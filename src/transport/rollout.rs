//! Facts that the CLI tells only to its rollout, the file in which it saves a thread. These reads block.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::findings::READ_ONLY_ERROR;
use crate::protocol::{ThreadId, Usage};
use crate::warning::Warning;

/// What the model is told in place of a call's output if the call is refused.
const REFUSALS: [(&str, Warning); 3] = [
    ("patch rejected", Warning::PatchRefused),
    ("; reject command", Warning::CommandRefused),
    ("Rejected(", Warning::CommandRefused),
];

/// A line names its type within this many bytes, so that most lines need not be parsed.
const HEAD_BYTES: usize = 160;
const TYPES_OF_INTEREST: [&str; 7] = [
    "\"turn_context\"",
    "\"function_call\"",
    "\"task_started\"",
    "\"token_usage_record\"",
    "\"token_count\"",
    "\"compacted\"",
    "_call_output\"",
];

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// What a rollout says of its latest turn.
#[derive(Default)]
pub(super) struct SavedTurn {
    pub(super) id: String,
    pub(super) model: Option<String>,
    pub(super) compactions: Vec<CompactionCost>,
    /// The kinds of refusal that the model was told of.
    pub(super) refusals: Vec<Warning>,
    /// A command has failed to write. If it did so at once, the CLI has given no item for it.
    pub(super) has_refused_write: bool,
    /// The agent has called on a sub-agent. For some of those calls, `exec` gives no item.
    pub(super) has_sub_agent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CompactionCost {
    /// The thread's total has it, as it does if the model itself wrote the summary.
    InTotal,
    Extra(Usage),
    Unknown,
}

/// The latest response of the model's.
struct Response {
    id: Value,
    usage: Option<Usage>,
    is_in_total: bool,
}

impl SavedTurn {
    pub(super) fn read(path: &Path) -> Self {
        let mut turn = Self::default();
        let mut response = None;
        let mut total = Value::Null;
        for line in lines_up_to(path, u64::MAX).filter(|line| head_has(line, &TYPES_OF_INTEREST)) {
            let entry: Value = serde_json::from_slice(&line).unwrap_or_default();
            let payload = &entry["payload"];
            match payload["type"].as_str().or(entry["type"].as_str()) {
                Some("task_started") => {
                    turn = Self::default();
                    turn.id = payload["turn_id"].as_str().unwrap_or_default().to_owned();
                    response = None;
                }
                Some("turn_context") => turn.model = payload["model"].as_str().map(Into::into),
                Some("token_usage_record") => {
                    response = Some(Response {
                        id: payload["response_id"].clone(),
                        usage: Usage::deserialize(&payload["usage"]).ok(),
                        is_in_total: false,
                    });
                }
                Some("token_count") => {
                    let new_total = &payload["info"]["total_token_usage"];
                    if let Some(response) = &mut response {
                        response.is_in_total |= *new_total != total;
                    }
                    total = new_total.clone();
                }
                Some("compacted") => turn.compactions.push(cost_of(payload, response.take())),
                Some("function_call") => {
                    turn.has_sub_agent |= payload["namespace"] == "collaboration"
                }
                _ => turn.add_output(payload),
            }
        }
        turn
    }

    /// Takes an item of the model's history, which may be the output of a call.
    pub(super) fn add_output(&mut self, item: &Value) {
        let output = item["output"].to_string();
        let has_failed = output.contains("exited with code") && !output.contains("with code 0");
        self.has_refused_write |= has_failed && output.contains(READ_ONLY_ERROR);
        if let Some(warning) = refusal_in(item)
            && !self.refusals.contains(&warning)
        {
            self.refusals.push(warning);
        }
    }
}

fn cost_of(compaction: &Value, latest: Option<Response>) -> CompactionCost {
    match latest {
        Some(response) if !response.is_in_total => response
            .usage
            .map_or(CompactionCost::Unknown, CompactionCost::Extra),
        Some(response) if response.id == compaction["compaction_response_id"] => {
            CompactionCost::InTotal
        }
        _ => CompactionCost::Unknown,
    }
}

pub(super) fn head_has(line: &[u8], types: &[&str]) -> bool {
    let head = String::from_utf8_lossy(&line[..line.len().min(HEAD_BYTES)]);
    types.iter().any(|name| head.contains(name))
}

/// The lines in that many of the file's first bytes.
pub(super) fn lines_up_to(path: &Path, length: u64) -> impl Iterator<Item = Vec<u8>> + use<> {
    let file = File::open(path).map(|file| BufReader::new(file.take(length)));
    file.into_iter()
        .flat_map(|file| file.split(b'\n').map_while(Result::ok))
}

/// What the thread was created with. `None` if the file is not as expected.
pub(super) fn header(path: &Path) -> Option<Value> {
    let first_line = lines_up_to(path, u64::MAX).next()?;
    let mut entry: Value = serde_json::from_slice(&first_line).ok()?;
    Some(entry.get_mut("payload")?.take())
}

/// The refusal that an item of the model's history tells of, if it is a call's output.
fn refusal_in(item: &Value) -> Option<Warning> {
    let output = item.get("output")?.to_string();
    // A command that has run may print anything.
    if output.starts_with("\"Chunk ID: ") {
        return None;
    }
    let mut refusals = REFUSALS.into_iter();
    refusals.find_map(|(phrase, warning)| output.contains(phrase).then_some(warning))
}

/// A rollout is in `sessions/YEAR/MONTH/DAY`, by the local time at which its thread was created.
pub(super) fn find(sessions: &Path, thread: &ThreadId) -> Option<PathBuf> {
    let created_ms = created_at_ms(thread.as_str()).filter(|_| sessions.is_dir())?;
    // To list a day's folder takes time that grows with the run, so the likely names come first.
    let mut likely = likely_paths(created_ms, thread).map(|path| sessions.join(path));
    let found = likely.find(|path| path.exists());
    found.or_else(|| search(sessions, created_ms / DAY_MS, thread))
}

/// The name has the time to the second, in a zone that is some quarters of an hour from UTC.
fn likely_paths(created_ms: u64, thread: &ThreadId) -> impl Iterator<Item = String> {
    const QUARTER_MS: u64 = 15 * 60 * 1000;
    let in_each_zone = (0..=14 * 4).flat_map(move |quarters| {
        let offset = quarters * QUARTER_MS;
        [created_ms + offset, created_ms.saturating_sub(offset)]
    });
    in_each_zone.flat_map(|ms| [ms, ms + 1000]).map(|ms| {
        let folder = folder_of(ms / DAY_MS);
        let seconds = ms % DAY_MS / 1000;
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        let (date, ending) = (folder.replace('/', "-"), name_ending(thread));
        format!("{folder}/rollout-{date}T{hour:02}-{minute:02}-{second:02}{ending}")
    })
}

fn search(sessions: &Path, day: u64, thread: &ThreadId) -> Option<PathBuf> {
    let ending = name_ending(thread);
    let days = [day, day.saturating_sub(1), day + 1].into_iter();
    let folders = days.filter_map(|day| fs::read_dir(sessions.join(folder_of(day))).ok());
    let mut entries = folders.flatten().flatten();
    let is_match = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().ends_with(&ending);
    entries.find(is_match).map(|entry| entry.path())
}

pub(super) fn name_ending(thread: &ThreadId) -> String {
    format!("-{}.jsonl", thread.as_str())
}

/// The CLI's ids are UUIDs of version 7, which begin with the milliseconds since 1970.
pub(super) fn created_at_ms(id: &str) -> Option<u64> {
    let (high, low) = (id.get(..8)?, id.get(9..13)?);
    let is_version_7 = id.get(13..15) == Some("-7");
    is_version_7.then(|| u64::from_str_radix(&[high, low].concat(), 16).ok())?
}

/// Gives the number of a day since 1970 as `YEAR/MONTH/DAY`.
fn folder_of(mut day: u64) -> String {
    let (mut year, mut month) = (1970, 1);
    loop {
        let is_leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = match month {
            2 => 28 + u64::from(is_leap_year),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < length {
            return format!("{year}/{month:02}/{:02}", day + 1);
        }
        day -= length;
        year += month / 12;
        month = month % 12 + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_tells_the_folder_of_its_rollout() {
        let folder = |id| created_at_ms(id).map(|time| folder_of(time / DAY_MS));
        let id = "01a2c516-5fa0-7521-8c1d-5cd110d71323";
        assert_eq!(folder(id).as_deref(), Some("2026/12/30"));
        assert_eq!(folder("01a2c516-5fa0-4521-8c1d-5cd110d71323"), None);
        assert_eq!(folder("a name"), None);
        assert_eq!(folder_of(19_782), "2024/02/29");
    }

    #[test]
    fn the_likely_names_include_that_of_a_zone_in_which_it_is_another_day() {
        let thread = ThreadId::from("01a2c516-5fa0-7521-8c1d-5cd110d71323");
        let created_ms = created_at_ms(thread.as_str()).unwrap();
        let expected = format!(
            "2026/12/29/rollout-2026-12-29T19-55-07{}",
            name_ending(&thread)
        );
        assert!(likely_paths(created_ms, &thread).any(|path| path == expected));
    }
}

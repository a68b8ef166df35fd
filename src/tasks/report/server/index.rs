//! What the server keeps in memory of each task: its row, and its words for the filter. It does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::tasks::report::heading::Heading;
use crate::tasks::report::row::Row;
use crate::tasks::report::view::{Detail, TaskView};

#[derive(Default)]
pub(super) struct Index {
    /// It rises with each change.
    pub(super) version: u64,
    /// Every task has been read once.
    pub(super) is_whole: bool,
    /// The version at which a task was last removed.
    last_removal: u64,
    pub(super) heading: Heading,
    entries: HashMap<String, Entry>,
}

struct Entry {
    row: Row,
    /// Each word of its detail once, in lower case, on a line of its own.
    words: String,
    /// A hash of its record, by which a change can be told without reading its view.
    stamp: u64,
    version: u64,
}

/// What a page lacks that has seen an earlier version.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Update<'a> {
    version: u64,
    heading: &'a Heading,
    /// The page is to forget the rows that it has.
    replaces_all: bool,
    rows: Vec<&'a Row>,
}

impl Index {
    pub(super) fn stamp_of(&self, name: &str) -> Option<u64> {
        Some(self.entries.get(name)?.stamp)
    }

    pub(super) fn set_heading(&mut self, heading: Heading) {
        if self.heading != heading {
            self.heading = heading;
            self.version += 1;
        }
    }

    /// A new task comes last in the list.
    pub(super) fn set_task(&mut self, TaskView { mut row, detail }: TaskView, stamp: u64) {
        let words = words_of(&detail);
        let earlier = self.entries.get(&row.name);
        row.position = earlier.map_or(self.entries.len(), |entry| entry.row.position);
        if earlier.is_none_or(|it| it.stamp != stamp || it.row != row || it.words != words) {
            self.version += 1;
            self.entries.insert(
                row.name.clone(),
                Entry {
                    row,
                    words,
                    stamp,
                    version: self.version,
                },
            );
        }
    }

    /// Tasks go only when a run starts afresh, and then the rest may be other tasks too.
    pub(super) fn forget_all_if_any_is_gone(&mut self, names: &[String]) {
        let names: HashSet<_> = names.iter().collect();
        if !self.entries.keys().all(|name| names.contains(name)) {
            self.entries.clear();
            self.version += 1;
            self.last_removal = self.version;
        }
    }

    pub(super) fn update_since(&self, version: u64) -> Update<'_> {
        let entries = self
            .entries
            .values()
            .filter(|entry| entry.version > version);
        Update {
            version: self.version,
            heading: &self.heading,
            replaces_all: version < self.last_removal,
            rows: entries.map(|entry| &entry.row).collect(),
        }
    }

    /// The names of the tasks whose detail has that text, which is in lower case and has no space.
    pub(super) fn names_with(&self, word: &str) -> Vec<&str> {
        let finder = memchr::memmem::Finder::new(word);
        let matches = self
            .entries
            .iter()
            .filter(|(_, entry)| finder.find(entry.words.as_bytes()).is_some());
        matches.map(|(name, _)| name.as_str()).collect()
    }
}

fn words_of(detail: &Detail) -> String {
    let json = json!(detail);
    let mut words = BTreeSet::new();
    let mut unvisited = vec![&json];
    while let Some(value) = unvisited.pop() {
        match value {
            Value::String(text) => words.extend(text.split_whitespace()),
            Value::Array(items) => unvisited.extend(items),
            // The kind of an entry is not shown as text.
            Value::Object(members) => unvisited.extend(
                members
                    .iter()
                    .filter(|(key, _)| *key != "kind")
                    .map(|(_, it)| it),
            ),
            _ => {}
        }
    }
    Vec::from_iter(words).join("\n").to_lowercase()
}

//! Tells which changes are alike, so that one of them can be read for all. It does no I/O.
//!
//! The shape of a change is the set of its edits: which words it replaces with which, and in what kind of file. Where
//! and how often an edit is made does not count, but for a changed value it counts what that is the value of. The
//! names of the task, of the file and of its folders do not count either.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::secrets::shorten;
use crate::tasks::git::Patch;

/// A longer run of changed lines is one edit, as comparing it word by word takes quadratic time.
const MAX_WORDS_COMPARED: usize = 2000;
const SUMMARY_CHARS: usize = 120;
/// These stand for the name of the task or of the file, and for that of one of the file's folders.
const OWN_NAME: &str = "\u{fffc}";
const OWN_FOLDER: &str = "\u{fffb}";
const PLAIN_VALUES: [&str; 9] = [
    "false", "nil", "no", "none", "null", "off", "on", "true", "yes",
];

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Shape {
    /// Changes with the same one are alike.
    key: String,
    /// Its first edits, such as `log → logger`.
    summary: String,
    added: usize,
    removed: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edit {
    extension: String,
    old: String,
    new: String,
}

#[derive(Default)]
struct PatchReader<'a> {
    task_name: &'a str,
    path: &'a str,
    files: usize,
    is_in_hunk: bool,
    /// The run of changed lines that is being read.
    old_lines: String,
    new_lines: String,
    edits: BTreeSet<Edit>,
    has_binary_file: bool,
    added: usize,
    removed: usize,
}

impl Shape {
    /// A change that cannot be read whole is like no other.
    pub(super) fn of(patch: Option<&Patch>, task_name: &str) -> Self {
        let mut reader = PatchReader {
            task_name,
            ..PatchReader::default()
        };
        for line in patch.map_or("", |patch| &patch.text).split_inclusive('\n') {
            reader.read_line(line);
        }
        reader.end_run_of_lines();

        let mut hash = Sha256::new();
        if reader.has_binary_file
            || patch.is_none_or(|patch| patch.is_cut || patch.has_inexact_line)
        {
            hash.update(task_name);
        }
        hash.update([u8::from(reader.files > 1)]);
        for Edit {
            extension,
            old,
            new,
        } in &reader.edits
        {
            hash.update(format!("{:?}", (extension, old, new)));
        }
        let first_edits: Vec<_> = reader.edits.iter().take(3).map(Edit::in_words).collect();
        Self {
            key: format!("{:.16x}", hash.finalize()),
            summary: shorten(&first_edits.join(";  "), SUMMARY_CHARS),
            added: reader.added,
            removed: reader.removed,
        }
    }
}

impl Edit {
    fn in_words(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|text| {
            shorten(text, SUMMARY_CHARS)
                .replace(OWN_NAME, "NAME")
                .replace(OWN_FOLDER, "FOLDER")
        });
        match (old.trim(), new.trim()) {
            ("", "") => "spacing".to_owned(),
            ("", new) => format!("+ {new}"),
            (old, "") => format!("− {old}"),
            (old, new) => format!("{old} → {new}"),
        }
    }
}

impl<'a> PatchReader<'a> {
    fn read_line(&mut self, line: &'a str) {
        match line.split_at_checked(1).filter(|_| self.is_in_hunk) {
            Some(("+", text)) => {
                self.added += 1;
                self.new_lines += text;
            }
            Some(("-", text)) => {
                self.removed += 1;
                self.old_lines += text;
            }
            // This is Git's note on a missing line break.
            Some(("\\", _)) => {}
            _ => {
                self.end_run_of_lines();
                self.read_other_line(line.trim_end_matches('\n'));
            }
        }
    }

    fn read_other_line(&mut self, line: &'a str) {
        match line.split_once(' ').unwrap_or_default() {
            ("diff", paths) => {
                self.is_in_hunk = false;
                self.files += 1;
                // Of a file that is renamed it is the old path, so that the new one counts in full.
                self.path = paths
                    .split_once(" b/")
                    .map_or(paths, |(path, _)| path.trim_start_matches("a/"));
            }
            ("@@", _) => self.is_in_hunk = true,
            ("Binary", _) => self.has_binary_file = true,
            ("new" | "deleted" | "old" | "rename", _) => {
                let text = self.without_own_names(line);
                self.add_edit(String::new(), text);
            }
            _ => {}
        }
    }

    fn end_run_of_lines(&mut self) {
        let [old, new] = [&mut self.old_lines, &mut self.new_lines].map(std::mem::take);
        if old.is_empty() && new.is_empty() {
            return;
        }
        let [old, new] = [old, new].map(|text| self.without_own_names(&text));
        let (old_words, new_words) = (words_of(&old), words_of(&new));
        if old_words.len() + new_words.len() > MAX_WORDS_COMPARED || old == new {
            return self.add_edit(old, new);
        }
        for operation in capture_diff_slices(Algorithm::Myers, &old_words, &new_words) {
            let (tag, old_range, new_range) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                continue;
            }
            let (old, new) = (
                old_words[old_range.clone()].concat(),
                new_words[new_range].concat(),
            );
            let words_before = old_words[..old_range.start]
                .iter()
                .rev()
                .take_while(|word| **word != "\n");
            match words_before
                .copied()
                .find(|word| word.starts_with(char::is_alphabetic))
            {
                Some(name) if is_value(&old) => {
                    self.add_edit(format!("{name} {old}"), format!("{name} {new}"))
                }
                _ => self.add_edit(old, new),
            }
        }
    }

    fn add_edit(&mut self, old: String, new: String) {
        let extension = Path::new(self.path).extension().unwrap_or_default();
        let extension = extension.to_string_lossy().into_owned();
        self.edits.insert(Edit {
            extension,
            old,
            new,
        });
    }

    fn without_own_names(&self, text: &str) -> String {
        let (folders, file) = self.path.rsplit_once('/').unwrap_or(("", self.path));
        let own = [self.task_name, file.split('.').next().unwrap_or_default()]
            .map(|name| (name, OWN_NAME));
        let names = own
            .into_iter()
            .chain(folders.split('/').map(|name| (name, OWN_FOLDER)));
        let names = names.filter(|(name, _)| !name.is_empty());
        names.fold(text.to_owned(), |text, (name, stand_in)| {
            with_word_replaced(&text, name, stand_in)
        })
    }
}

/// Such a word means nothing without the name before it.
fn is_value(word: &str) -> bool {
    word.starts_with(|it: char| it.is_ascii_digit())
        || PLAIN_VALUES.contains(&&*word.to_lowercase())
}

fn with_word_replaced(text: &str, word: &str, stand_in: &str) -> String {
    let mut replaced = String::new();
    let mut copied_bytes = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            replaced += &text[copied_bytes..start];
            replaced += stand_in;
            copied_bytes = end;
        }
    }
    replaced + &text[copied_bytes..]
}

/// A word is a name, a number, a run of spaces, or any other character by itself.
fn words_of(mut text: &str) -> Vec<&str> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let rest = match first {
            ' ' => text.trim_start_matches(' '),
            _ if is_in_name(first) => text.trim_start_matches(is_in_name),
            _ => &text[first.len_utf8()..],
        };
        words.push(&text[..text.len() - rest.len()]);
        text = rest;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines are parted by `|`.
    fn shape_of(name: &str, path: &str, lines: &str) -> Shape {
        let text = format!(
            "diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{}\n",
            lines.replace('|', "\n")
        );
        Shape::of(
            Some(&Patch {
                text,
                ..Patch::default()
            }),
            name,
        )
    }

    #[test]
    fn changes_are_alike_if_they_make_the_same_edits_and_no_other() {
        let usual = shape_of(
            "auth",
            "auth/lib.py",
            "+use(\"auth\")| x|-log.info(a)|+logger.info(a)",
        );
        assert_eq!(
            (&*usual.summary, usual.added, usual.removed),
            ("+ use(\"NAME\");  log → logger", 2, 1)
        );
        #[rustfmt::skip]
        let table = [
            ("other arguments, twice", "pay/x.py", "+use(\"pay\")| y|-  log.warn(b, 1)|-log(c)|+  logger.warn(b, 1)|+logger(c)", true),
            ("another name", "pay/x.py", "+use(\"auth\")| y|-log(c)|+logger(c)", false),
            ("one edit less", "pay/x.py", "-log(c)|+logger(c)", false),
            ("a dropped sign", "pay/x.py", "+use(\"pay\")| y|-log(!c)|+logger(c)", false),
            ("swapped words", "pay/x.py", "+use(\"pay\")| y|-log(a - b)|+logger(b - a)", false),
            ("other indentation", "pay/x.py", "+use(\"pay\")| y|-    log(c)|+  logger(c)", false),
            ("a line like a header", "pay/x.py", "+use(\"pay\")| y|-log(c)|+logger(c)| z|--- a/x", false),
            ("another kind of file", "pay/x.sh", "+use(\"pay\")| y|-log(c)|+logger(c)", false),
            ("a binary file", "pay/x.py", "+use(\"pay\")| y|-log(c)|+logger(c)|diff --git a/b b/b|Binary files differ", false),
            ("a new mode", "pay/x.py", "+use(\"pay\")| y|-log(c)|+logger(c)|diff --git a/b b/b|new mode 100755", false),
        ];
        for (case, path, lines, is_alike) in table {
            assert_eq!(
                shape_of("pay", path, lines).key == usual.key,
                is_alike,
                "{case}"
            );
        }
    }

    #[test]
    fn it_counts_whose_value_has_changed_which_name_is_used_and_where_a_file_goes() {
        for (one, other) in [
            (
                "-go(debug=True)|+go(debug=False)",
                "-go(verify=True)|+go(verify=False)",
            ),
            ("+import x", "+import lib"),
            (
                "-log|+logger",
                "-log|+logger|diff --git a/lib/y.py b/lib/y.py|@@ -1 +1 @@|-log|+logger",
            ),
            (
                "diff --git a/lib/x.py b/src/x.py|rename from lib/x.py|rename to src/x.py",
                "diff --git a/lib/x.py b/hooks/x.py|rename from lib/x.py|rename to hooks/x.py",
            ),
        ] {
            assert_ne!(
                shape_of("t", "lib/x.py", one).key,
                shape_of("t", "lib/x.py", other).key,
                "{other}"
            );
        }
    }

    #[test]
    fn a_change_that_cannot_be_read_whole_is_like_no_other() {
        let cut = Patch {
            is_cut: true,
            ..Patch::default()
        };
        for patch in [None, Some(&cut)] {
            assert_ne!(Shape::of(patch, "a").key, Shape::of(patch, "b").key);
        }
    }
}

//! Finds the files that decide what a check runs, as opposed to those that it tests. It does no I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::tasks::spec::join_within;

/// These run the file that their first plain argument names.
const INTERPRETERS: [&str; 14] = [
    ".", "bash", "bun", "dash", "deno", "node", "perl", "php", "python", "ruby", "sh", "source",
    "tsx", "zsh",
];
/// These, and the words of the shell's own, are followed by another command.
const WRAPPERS: [&str; 22] = [
    "!", "bundle", "command", "do", "else", "env", "exec", "if", "nice", "npx", "pipenv", "poetry",
    "run", "sudo", "then", "time", "timeout", "until", "uv", "while", "xvfb-run", "{",
];
const PACKAGE_MANAGERS: [&str; 4] = ["bun", "npm", "pnpm", "yarn"];
/// Each tool, and the files that tell it what to run.
const RUNNERS: [(&str, &[&str]); 5] = [
    ("just", &["justfile", "Justfile", ".justfile"]),
    ("make", &["Makefile", "makefile", "GNUmakefile"]),
    ("nox", &["noxfile.py"]),
    ("rake", &["Rakefile"]),
    ("tox", &["tox.ini"]),
];

#[derive(Debug, PartialEq)]
pub(super) struct ScriptOfCheck {
    /// It is from the repository's root.
    pub(super) file: PathBuf,
    /// If the file is a `package.json`, only this script in it counts.
    pub(super) package_script: Option<String>,
}

/// `subfolder` is where the check begins, from the repository's root.
pub(super) fn scripts_of(check: &str, subfolder: &Path) -> Vec<ScriptOfCheck> {
    let mut folder = subfolder.to_owned();
    let mut scripts = Vec::new();
    for command in commands_of(check) {
        let words: Vec<_> = command.iter().map(String::as_str).collect();
        let Some((&program, arguments)) = without_wrappers(&words).split_first() else {
            continue;
        };
        let name = program.rsplit('/').next().unwrap_or(program);
        let value_of = |flags: &[&str]| {
            arguments
                .windows(2)
                .find(|pair| flags.contains(&pair[0]))
                .map(|pair| pair[1])
        };
        let mut plain = arguments
            .iter()
            .copied()
            .filter(|word| !word.starts_with('-'));
        let mut add = |file: &str, package_script: Option<&str>| {
            let package_script = package_script.map(str::to_owned);
            scripts.extend(join_within(&folder, file).map(|file| ScriptOfCheck {
                file,
                package_script,
            }));
        };
        if program.contains('/') && !program.starts_with('/') {
            add(program, None);
        }

        if let Some((_, files)) = RUNNERS.iter().find(|(tool, _)| *tool == name) {
            let (inner, own) = (value_of(&["-C"]).unwrap_or("."), value_of(&["-f"]));
            let files = own.map_or(files.to_vec(), |file| vec![file]);
            files
                .into_iter()
                .for_each(|file| add(&format!("{inner}/{file}"), None));
        } else if PACKAGE_MANAGERS.contains(&name) {
            let package = value_of(&["--prefix", "-C", "--dir", "--cwd", "-w", "--workspace"]);
            let script =
                plain.find(|word| !matches!(*word, "run" | "run-script") && Some(*word) != package);
            let script = script.map(|name| if name == "t" { "test" } else { name });
            add(
                &format!("{}/package.json", package.unwrap_or(".")),
                script.or(Some("test")),
            );
        } else if INTERPRETERS.contains(
            &name.trim_end_matches(|it: char| it.is_ascii_digit() || (it == '.' && name != ".")),
        ) {
            let runs_no_file = arguments
                .iter()
                .take_while(|it| it.starts_with('-'))
                .any(|flag| {
                    matches!(*flag, "-m" | "--test" | "--check" | "-n")
                        || (*flag == "-e" && !name.ends_with("sh"))
                });
            match value_of(&["-c", "-ec", "-lc"]) {
                Some(inner) if name.ends_with("sh") => scripts.extend(scripts_of(inner, &folder)),
                None if !runs_no_file => plain.next().into_iter().for_each(|file| add(file, None)),
                _ => {}
            }
        } else if name == "cd"
            && let Some(inner) = plain.next().and_then(|it| join_within(&folder, it))
        {
            folder = inner;
        }
    }
    scripts
}

/// The texts of the script with that name in a `package.json`, and of all that it has npm run too.
pub(super) fn package_scripts_behind(name: &str, manifest: &Value) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    let mut unvisited = vec![name.to_owned()];
    while let Some(name) = unvisited.pop() {
        for name in [format!("pre{name}"), format!("post{name}"), name] {
            if let Some(text) = manifest["scripts"][&name].as_str()
                && found.insert(name, text.to_owned()).is_none()
            {
                let inner = scripts_of(text, Path::new(""));
                unvisited.extend(inner.into_iter().filter_map(|it| it.package_script));
            }
        }
    }
    found
}

/// The files that those scripts run. `file` is the path of that `package.json`.
pub(super) fn files_behind(name: &str, manifest: &Value, file: &Path) -> Vec<PathBuf> {
    let folder = file.parent().unwrap_or(file);
    let texts = package_scripts_behind(name, manifest).into_values();
    let scripts = texts.flat_map(|text| scripts_of(&text, folder));
    scripts
        .filter(|it| it.package_script.is_none())
        .map(|it| it.file)
        .collect()
}

fn without_wrappers<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    let is_skipped = |word: &&str| {
        WRAPPERS.contains(word)
            || word.contains('=')
            || word.starts_with(|it: char| it == '-' || it.is_ascii_digit())
    };
    &words[words.iter().take_while(|word| is_skipped(word)).count()..]
}

/// All words of a shell command, without their quotes.
pub(super) fn words_of(text: &str) -> impl Iterator<Item = String> {
    commands_of(text).into_iter().flatten()
}

/// The words of each simple command, without their quotes.
fn commands_of(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let mut quote = None;
    let mut letters = text.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (None | Some('"'), '\\') => word.extend(letters.next().filter(|next| *next != '\n')),
            (Some(_), _) => word.push(letter),
            (None, '\'' | '"') => quote = Some(letter),
            (None, ' ' | '\t' | '<' | '>' | '\n' | ';' | '&' | '|' | '(' | ')' | '`') => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !matches!(letter, ' ' | '\t' | '<' | '>') {
                    commands.push(std::mem::take(&mut words));
                }
            }
            (None, _) => word.push(letter),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_check_runs_is_told_from_what_it_reads() {
        for (check, expected) in [
            ("sh -e check.sh a.txt", "sub/check.sh"),
            (
                "CI=1 timeout 60 ./bin/test && python3.12 '../tools/a b.py'",
                "sub/bin/test, tools/a b.py",
            ),
            (
                "cd web; npm run lint | tee log",
                "sub/web/package.json lint",
            ),
            ("npm --prefix web t", "sub/web/package.json test"),
            ("make -C .. -f ci.mk test", "ci.mk"),
            (
                "bash -c '. ./env.sh; uv run python ci.py'",
                "sub/env.sh, sub/ci.py",
            ),
            (
                "grep -q 42 f.txt; python -m pytest tests/test_a.py; node --test a.js; cargo test",
                "",
            ),
        ] {
            let in_words = |it: ScriptOfCheck| {
                format!(
                    "{} {}",
                    it.file.display(),
                    it.package_script.unwrap_or_default()
                )
                .trim()
                .to_owned()
            };
            let found: Vec<_> = scripts_of(check, Path::new("sub"))
                .into_iter()
                .map(in_words)
                .collect();
            assert_eq!(found.join(", "), expected, "{check}");
        }
    }
}

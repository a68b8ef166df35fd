//! Makes a valid branch name of any text. The rules are those of `git check-ref-format`.

/// A part of a name is a file's name, with `.lock` after it at times.
const MAX_PART_BYTES: usize = 200;

pub(crate) fn make_valid(text: &str) -> String {
    let parts = text
        .split('/')
        .filter(|part| !matches!(*part, "" | "." | ".."));
    let parts: Vec<_> = parts.map(valid_part).collect();
    let name = parts.join("/");
    match name.as_str() {
        "" | "@" | "HEAD" => format!("{name}_"),
        _ => name,
    }
}

fn valid_part(text: &str) -> String {
    let mut part = String::new();
    for character in text.chars() {
        let is_forbidden = character.is_control()
            || character.is_whitespace()
            || "~^:?*[\\".contains(character)
            || (character == '.' && part.ends_with('.'))
            || (character == '{' && part.ends_with('@'));
        if !is_forbidden {
            part.push(character);
        } else if !part.ends_with('-') {
            part.push('-');
        }
        if part.len() > MAX_PART_BYTES {
            part.pop();
            break;
        }
    }
    // Git would take a name that begins with a dash for a flag.
    match part.trim_matches(['.', '-']) {
        "" => "_".to_owned(),
        part => match part.strip_suffix(".lock") {
            Some(stem) => format!("{stem}-lock"),
            None => part.to_owned(),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn only_what_git_refuses_is_replaced() {
        for (text, name) in [
            ("codex/src/déjà_vu.rs", "codex/src/déjà_vu.rs"),
            ("codex/Fix it: now?", "codex/Fix-it-now"),
            ("codex/./.github//Cargo.lock/", "codex/github/Cargo-lock"),
            ("--force", "force"),
        ] {
            assert_eq!(make_valid(text), name);
        }
    }

    #[test]
    fn git_takes_whatever_comes_out() {
        let pieces = [
            ".", "/", "@", "{", "-", " ", "lock", ".lock", "HEAD", "é", "\\", "\n", "a", "~",
        ];
        let mut rng = fastrand::Rng::with_seed(14);
        for _ in 0..200 {
            let text: String = (0..rng.usize(..6))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            let name = make_valid(&text);
            let verdict = Command::new("git")
                .args(["check-ref-format", "--branch", &name])
                .output();
            assert!(
                verdict.unwrap().status.success(),
                "{text:?} became {name:?}"
            );
        }
    }
}

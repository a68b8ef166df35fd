//! Follows the two guides as a reader would, and holds each command's output against what the guide shows.

#[path = "../../examples/practice/model.rs"]
mod model;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::rig::{Rig, npm_launcher};
use crate::support::git::NO_USER_CONFIG;

const END_OF_OUTPUT: &str = "END OF OUTPUT\n";

/// To build the crate twice more would take minutes, and `scripts/check-install` does that once. So this takes the
/// example that has the same source as `src/main.rs`.
const CARGO: &str = r#"cargo() {
    case $1 in
    new) git init -q "$3" && mkdir -p "$3/src" "$3/target/debug" ;;
    build | run)
        for example in first_run inbox; do
            if cmp -s src/main.rs "$CHECKOUT/examples/$example.rs"; then cp "$EXAMPLES/$example" target/debug/inbox; fi
        done
        [ "$1" = build ] || target/debug/inbox ;;
    esac
}
"#;

struct Step {
    command: String,
    output: Vec<String>,
}

/// A block of Rust is a step that writes `src/main.rs`.
fn steps_of(guide: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in guide.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language.starts_with("rust") {
            steps.push(Step {
                command: format!("cat >src/main.rs <<'END'\n{text}END"),
                output: Vec::new(),
            });
            continue;
        }
        for line in text.replace("\\\n", "").lines() {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push(Step {
                    command: command.to_owned(),
                    output: Vec::new(),
                }),
                None => steps.last_mut().unwrap().output.push(line.to_owned()),
            }
        }
    }
    steps
}

fn fits(shown: &[String], printed: &[&str]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "…" => {
            (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..]))
        }
        Some((line, rest)) => printed.first() == Some(&line.as_str()) && fits(rest, &printed[1..]),
    }
}

fn follow(guide: &str) {
    let (rig, steps) = (Rig::with(model::answer), steps_of(guide));
    let mut script = format!("exec 2>&1; set -eo pipefail\n{CARGO}");
    for step in &steps {
        script += &format!("{}\nprintf '{END_OF_OUTPUT}'\n", step.command);
    }
    let binary = Path::new(env!("CARGO_BIN_EXE_codex-supervisor"));
    let programs = rig.folder().join("bin");
    fs::create_dir(&programs).unwrap();
    symlink(binary, programs.join("codex-supervisor")).unwrap();
    symlink(npm_launcher(), programs.join("codex")).unwrap();

    let mut shell = Command::new("bash");
    shell
        .args(["-c", &script])
        .current_dir(rig.work())
        .env_clear()
        .envs(NO_USER_CONFIG);
    shell
        .env(
            "PATH",
            format!("{}:{}", programs.display(), env::var("PATH").unwrap()),
        )
        .env("HOME", rig.folder());
    shell
        .env("CHECKOUT", env!("CARGO_MANIFEST_DIR"))
        .env("EXAMPLES", binary.with_file_name("examples"));
    model::connect(&mut shell, &rig.model, rig.folder()).unwrap();
    let all = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    let outputs: Vec<_> = all.split(END_OF_OUTPUT).collect();
    for (step, output) in steps.iter().zip(&outputs) {
        assert!(
            fits(&step.output, &Vec::from_iter(output.lines())),
            "$ {}\n{output}",
            step.command
        );
    }
    assert_eq!(
        outputs.len(),
        steps.len() + 1,
        "a command has failed:\n{all}"
    );
}

#[test]
fn the_guide_from_a_table_to_a_merged_branch_is_true() {
    follow(include_str!("../../docs/guide-branches.md"));
}

#[test]
fn the_guide_from_cargo_add_to_a_daemon_is_true() {
    follow(include_str!("../../docs/guide-daemon.md"));
}

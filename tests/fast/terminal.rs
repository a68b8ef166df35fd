//! What a run shows on a real terminal, and the shell's completions.

use std::process::Command;

use serde_json::json;

use crate::cli::{Ran, in_rig, with_tasks};
use crate::rig::{BINARY, FAKE, Rig, started};
use crate::support::wait_until;

const LONG_NAME: &str = "packages/billing/src/invoices/rounding.rs";

/// A tmux server of its own, with one window.
struct Terminal<'a>(&'a Rig);

impl<'a> Terminal<'a> {
    fn run(rig: &'a Rig, flags: &str) -> Self {
        let terminal = Self(rig);
        let command = format!(
            "'{BINARY}' run tasks.jsonl --codex '{FAKE}' {flags}; echo \"exit $?\"; read -r _"
        );
        terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "40", &command]);
        terminal
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = in_rig(self.0, "tmux");
        tmux.env("SHELL", "/bin/sh")
            .args(["-u", "-f", "/dev/null", "-S", "tmux"]);
        Ran::from(tmux.args(args).output().unwrap()).stdout
    }

    /// Returns all that it shows or has scrolled away, once that has these texts.
    fn wait_for(&self, texts: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the terminal shows {texts:?}"), || {
            screen = self.tmux(&["capture-pane", "-p", "-J", "-S", "-"]);
            texts.iter().all(|text| screen.contains(text))
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux; CI runs it"]
fn the_board_shows_who_does_what_and_leaves_only_the_results_even_after_a_resize() {
    let waiting = |text: &str| started().say(text).wait_for("go").complete().to_prompt();
    let slow = started()
        .sleep(std::time::Duration::from_secs(1))
        .say("fine")
        .complete();
    let mut tasks = vec![
        json!({"name": "quick", "prompt": slow.to_prompt()}),
        json!({"name": "broken", "prompt": started().fail("no such \x1b[2Jmodel").to_prompt()}),
        json!({"name": LONG_NAME, "prompt": waiting(&"long words ".repeat(15))}),
        json!({"name": "checked", "prompt": "done", "check": "until [ -e go ]; do sleep 0.01; done"}),
        json!({"name": "third", "prompt": waiting("thinking"), "after": ["quick"]}),
    ];
    tasks.extend((0..10).map(
        |number| json!({"name": format!("later-{number}"), "prompt": "ok", "after": ["third"]}),
    ));
    let rig = with_tasks(tasks);
    let terminal = Terminal::run(&rig, "--sandbox danger-full-access");
    let whole_name = format!("{LONG_NAME} ");
    terminal.wait_for(&[
        "2/15 done (1 failed), 3 running, 220 tokens, about ",
        &whole_name,
        "says: long words",
        "110  checking",
    ]);

    for (columns, shown) in [("50", "…ices/rounding.rs"), ("120", LONG_NAME)] {
        terminal.tmux(&["resize-window", "-x", columns]);
        terminal.wait_for(&[shown]);
    }
    rig.open("go");
    let screen = terminal.wait_for(&["exit 1"]);
    let lines: Vec<_> = screen.trim_end().lines().map(str::trim_end).collect();
    for text in [
        r"] broken: failed: no such \u{1b}[2Jmodel",
        "] quick: completed",
        "  fine",
    ] {
        assert!(
            lines[..3].iter().any(|line| line.ends_with(text)),
            "{screen}"
        );
    }
    assert_eq!(lines.len(), 15 + 14 + 2, "{screen}");
    assert!(
        !screen.contains("running") && !screen.contains("{\""),
        "{screen}"
    );
}

#[test]
#[ignore = "needs tmux; CI runs it"]
fn a_terminal_gets_json_only_if_it_asks_and_hears_of_failures_when_the_results_go_elsewhere() {
    for (flags, shown, has_json) in [
        ("--dry-run", "  prompts: ", false),
        ("--json", r#""status":"failed""#, true),
        (">results", "[1/1] t: failed: no luck", false),
    ] {
        let rig =
            with_tasks([json!({"name": "t", "prompt": started().fail("no luck").to_prompt()})]);
        let screen = Terminal::run(&rig, flags).wait_for(&[shown, "exit "]);
        assert_eq!(screen.contains(r#""name":"t""#), has_json, "{screen}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        complete_line() {
            COMP_WORDS=(codex-supervisor "$@"); COMP_CWORD=$#
            $(complete -p codex-supervisor | sed 's/.*-F //; s/ .*//') codex-supervisor "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        }
        complete_line dra; complete_line run --workt; complete_line run --transport sh"#;
    let ran = Ran::from(
        Command::new("bash")
            .args(["-c", script, BINARY])
            .output()
            .unwrap(),
    );
    assert_eq!(ran.exits(0, "").stdout, "drain\n--worktree\nshared\n");
}

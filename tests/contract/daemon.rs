//! The example daemon as a process of its own, which is steered, killed and attached to again.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::{env, fs, thread};

use codex_supervisor::journal::{Journal, Reader};
use codex_supervisor::testing::{Reply, Request};
use codex_supervisor::{Delivery, ErrorKind, Event, GroupOptions, Item, TurnId};
use serde_json::{Value, json};

use crate::rig::{Rig, native_cli};
use crate::support::git::create_repository;
use crate::support::{PATIENCE, processes, wait_until};

/// Each agent acts by the last role that it has been given.
fn act(request: &Request) -> Reply {
    let history = request.body()["input"].to_string();
    let roles = ["You plan", "You carry out", "You review"];
    let role = roles.into_iter().max_by_key(|role| history.rfind(role));
    match (role.unwrap(), request.tool_outputs().is_empty()) {
        ("You plan", true) => Reply::tool("delegate", &json!({"name": "fix", "task": "Fix it."})),
        ("You plan", false) => Reply::say("The worker has fixed it."),
        ("You carry out", _) if !history.contains("Be brief.") => Reply::shell("sleep 0.2"),
        ("You carry out", true) => Reply::ask_approval("echo fixed >>fixed", "It has to."),
        ("You carry out", false) => Reply::say("fixed"),
        _ => Reply::say(json!({"value": true})),
    }
}

struct Daemon {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Daemon {
    fn start(rig: &Rig, seen: &[Delivery]) -> Self {
        let program = env::current_exe()
            .unwrap()
            .with_file_name("../examples/daemon");
        let after = seen.last().map_or(0, |last| last.sequence().unwrap());
        let path = format!("{}:/usr/bin:/bin", rig.folder().display());
        let mut child = Command::new(program)
            .arg(rig.folder().join("state"))
            .arg(after.to_string())
            .current_dir(rig.work())
            .env_clear()
            .envs([
                ("PATH", &path[..]),
                ("CODEX_API_KEY", "dummy"),
                ("NO_PROXY", "127.0.0.1"),
            ])
            .env("CODEX_HOME", rig.folder().join("home"))
            .env("HOME", rig.folder())
            .env(processes::TAG, rig.folder())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout
                .lines()
                .try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { child, lines }
    }

    fn tell(&mut self, command: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    /// Reads until `find` gives something, and adds what it reads to `seen`.
    fn until<T>(&self, seen: &mut Vec<Delivery>, find: impl Fn(&Delivery) -> Option<T>) -> T {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).unwrap();
            seen.push(serde_json::from_str(&line).unwrap());
            if let Some(found) = seen.last().and_then(&find) {
                return found;
            }
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn approval_in(delivery: &Delivery) -> Option<(TurnId, String)> {
    match delivery.events() {
        [Event::ApprovalRequested { approval, .. }] => {
            Some((delivery.turn_id(), approval.id.clone()))
        }
        _ => None,
    }
}

fn outcome_of(label: &str) -> impl Fn(&Delivery) -> Option<Result<String, ErrorKind>> {
    move |delivery| {
        let outcome = delivery
            .outcome()
            .filter(|_| delivery.label() == Some(label))?;
        Some(
            outcome
                .map(|turn| turn.final_response().to_owned())
                .map_err(|error| error.kind()),
        )
    }
}

#[test]
fn the_daemon_survives_sigkill_and_its_client_sees_no_gap_and_no_repeat() {
    let rig = Rig::with(act);
    fs::remove_dir(rig.work()).unwrap();
    create_repository(&rig.work());
    symlink(native_cli(), rig.folder().join("codex")).unwrap();
    let url = rig.model.url();
    let config =
        format!("openai_base_url = '{url}'\nanalytics.enabled = false\nfeatures.plugins = false\n");
    rig.write_in_home("config.toml", &config);

    // The planner and its worker share a group with one slot.
    let mut seen = Vec::new();
    let mut daemon = Daemon::start(&rig, &seen);
    daemon.tell(&json!({"issue": {"number": 7, "tenant": "acme", "text": "It is slow."}}));
    let is_worker = |it: &Delivery| (it.label() == Some("issue-7/fix")).then(|| it.turn_id());
    let worker = daemon.until(&mut seen, is_worker);
    daemon.tell(&json!({"steer": [worker, "Be brief."]}));
    let (_, stale_approval) = daemon.until(&mut seen, approval_in);
    drop(daemon);
    wait_until("nothing is left", || {
        processes::tagged(rig.folder()).is_empty()
    });

    let mut daemon = Daemon::start(&rig, &seen);
    let (turn, approval) = daemon.until(&mut seen, approval_in);
    assert!(turn > worker);
    daemon.tell(&json!({"decide": [turn, stale_approval, "decline"]}));
    daemon.tell(&json!({"decide": [turn, approval, "accept"]}));
    let verdict = daemon.until(&mut seen, outcome_of("issue-7 review"));
    assert_eq!(verdict.as_deref(), Ok(r#"{"value":true}"#));
    let reader = Reader::open(rig.folder().join("state")).unwrap();
    wait_until("the issue is closed", || {
        reader.thread("issue-7").unwrap().unwrap().note == json!({"is-solved": true})
    });
    assert_eq!(
        fs::read_to_string(rig.work().join("fixed")).unwrap(),
        "fixed\n"
    );

    let numbers = seen.iter().map(|delivery| delivery.sequence().unwrap());
    assert!(numbers.eq(1..=seen.len() as u64));
    assert!(
        seen.iter()
            .all(|it| it.group() == Some("acme") && it.key().is_some())
    );
    let outcomes = Vec::from_iter(seen.iter().filter_map(outcome_of("issue-7/fix")));
    assert_eq!(
        outcomes,
        [Err(ErrorKind::Cancelled), Ok("fixed".to_owned())]
    );
    let mut items = seen
        .iter()
        .flat_map(Delivery::events)
        .filter_map(Event::item);
    assert!(items.any(|item| matches!(item, Item::Correction(it) if it.text == "Be brief.")));

    drop(daemon.child.stdin.take());
    assert!(daemon.child.wait().unwrap().success());
    wait_until("nothing is left", || {
        processes::tagged(rig.folder()).is_empty()
    });
    let journal = Journal::open(rig.folder().join("state"), rig.codex_options()).unwrap();
    let tenant = journal.codex().group("acme", GroupOptions::new());
    assert!(tenant.spend().unmetered >= 2, "the crash cut off two turns");
}

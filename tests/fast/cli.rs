//! The `codex-supervisor` binary.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use codex_supervisor::RetryPolicy;
use codex_supervisor::journal::Reader;
use codex_supervisor::testing::Script;
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use crate::rig::{BINARY, FAKE, Rig, fake, flood, hanging, started};
use crate::support::{PNG, processes, user, wait_until};

const RUN: &str = "run tasks.jsonl --state state";

pub(crate) fn in_rig(rig: &Rig, program: impl AsRef<OsStr>) -> Command {
    let (mut command, (variable, home)) = (Command::new(program), rig.fake.env());
    command
        .current_dir(rig.folder())
        .env(variable, home)
        .env(processes::TAG, rig.folder());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn command(rig: &Rig, args: &str) -> Command {
    let mut command = in_rig(rig, user::reachable(BINARY));
    command.args(args.split(' ')).args(
        args.starts_with("run")
            .then(|| format!("--codex={}", fake().display())),
    );
    command
}

/// The binary's `run`, as the last arguments of a command such as `nohup`.
fn under(rig: &Rig, wrapper: &str, args: &str) -> Command {
    let mut command = in_rig(rig, "env");
    command
        .args(wrapper.split(' '))
        .arg(BINARY)
        .args(args.split(' '))
        .arg(format!("--codex={}", fake().display()));
    command
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    /// As [`exits`](Self::exits), for a text on stdout.
    #[track_caller]
    pub(crate) fn prints(self, code: i32, part: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stdout.contains(part),
            "{:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    /// The JSON lines, by name.
    pub(crate) fn lines(&self) -> Vec<Value> {
        let mut lines: Vec<Value> = self
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        lines.sort_by_key(|line| line["name"].to_string());
        lines
    }

    pub(crate) fn column(&self, key: &str) -> Vec<Value> {
        self.lines().iter().map(|line| line[key].clone()).collect()
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32, told: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(told),
            "{:?}\n{}",
            self.code,
            self.stderr
        );
        self
    }
}

pub(crate) fn cli(rig: &Rig, args: &str) -> Ran {
    command(rig, args).output().unwrap().into()
}

pub(crate) fn with_tasks(tasks: impl IntoIterator<Item = Value>) -> Rig {
    let rig = Rig::new();
    fs::write(
        rig.path("tasks.jsonl"),
        tasks
            .into_iter()
            .map(|task| format!("{task}\n"))
            .collect::<String>(),
    )
    .unwrap();
    rig
}

fn abc() -> Rig {
    with_tasks(["a", "b", "c"].map(|name| json!({"name": name, "prompt": name})))
}

#[test]
fn a_task_runs_its_turns_with_its_options_and_is_reported_alike_with_and_without_state() {
    let schema = json!({"type": "object", "required": ["n"]});
    for state in ["", " --state state"] {
        let rig = with_tasks([json!({
            "name": "t", "prompts": ["look", r#"{"n":1}"#], "model": "own", "working-directory": "sub",
            "images": ["i.png"], "output-schema": schema,
        })]);
        fs::create_dir(rig.path("sub"))
            .and(fs::write(rig.path("i.png"), PNG))
            .unwrap();
        let flags = "--model other --cd . --sandbox read-only -c k=1 --base-url http://u --skip-git-repo-check";
        let ran = cli(&rig, &format!("run tasks.jsonl {flags}{state}"))
            .exits(0, "[1/1] t: completed\n1 completed; 220");

        let [first, second] = &rig.calls()[..] else {
            panic!()
        };
        let usage = json!(codex_supervisor::Usage::new(200, 20));
        let expected = json!({
            "name": "t", "status": "completed", "thread-id": second.resumed(), "final-response": r#"{"n":1}"#,
            "output": {"n": 1}, "usage": usage, "attempts": 2, "continued": false,
            "error": null, "error-kind": null, "error-reason": null, "warnings": [],
            "repository": null, "branch": null, "commit": null, "files-changed": null, "landed": null, "check": null,
            "duration-ms": ran.lines()[0]["duration-ms"].as_u64().unwrap(),
        });
        assert_eq!(ran.lines(), [expected]);
        assert_eq!(
            [&first.schema, &second.schema],
            [&None, &Some(schema.clone())]
        );
        assert_eq!(
            [first, second].map(|call| call.values_of("--image").len()),
            [1, 0]
        );
        assert_eq!(
            ["--model", "--sandbox"].map(|flag| second.values_of(flag)),
            [["own"], ["read-only"]]
        );
        assert_eq!(
            second.values_of("--config")[..2],
            ["k=1", "openai_base_url=\"http://u\""]
        );
        assert!(
            second.values_of("--cd")[0].ends_with("/sub")
                && second.args.contains(&"--skip-git-repo-check".into())
        );
    }
}

#[test]
fn crlf_a_bom_and_blank_lines_make_no_difference() {
    let rig = Rig::new();
    let [one, two] = [("task-1", "one"), ("task-2", "twö")]
        .map(|(name, prompt)| json!({"name": name, "prompt": prompt}));
    let messy = |one: &dyn ToString, two: &dyn ToString| {
        format!(
            "\u{feff}{}\r\n\r\n \t\r\n{}",
            one.to_string(),
            two.to_string()
        )
    };
    fs::write(rig.path("tasks.jsonl"), messy(&one, &two))
        .and(fs::write(rig.path("tasks.TXT"), messy(&"one", &"twö")))
        .unwrap();
    let mut piped = command(&rig, "run -")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    piped
        .stdin
        .take()
        .unwrap()
        .write_all(messy(&"one", &"twö").as_bytes())
        .unwrap();
    for ran in [
        cli(&rig, "run tasks.jsonl"),
        cli(&rig, "run tasks.TXT"),
        piped.wait_with_output().unwrap().into(),
    ] {
        assert_eq!(
            [ran.column("name"), ran.column("final-response")],
            [["task-1", "task-2"], ["one", "twö"]]
        );
    }
}

#[test]
fn every_problem_in_a_list_is_reported_with_its_line_and_nothing_runs() {
    let problems = [
        (
            r#"{"name":"b","prompt":"p","modle":"m"}"#,
            "unknown field `modle`",
        ),
        (
            r#"{"name":"a","prompt":"p"}"#,
            r#"the name "a" is also on line 1"#,
        ),
        (
            r#"{"name":"c","prompt":"p""#,
            "EOF while parsing an object at column 24",
        ),
        (
            r#"{"name":"d","prompt":"p","prompts":["q"]}"#,
            "a task needs either `prompt`",
        ),
        (r#"{"name":"e","prompts":["p"," "]}"#, "the prompt is blank"),
        (
            r#"{"name":"f","prompt":"p","images":["no.png"]}"#,
            r#"cannot use the image "no.png""#,
        ),
        (
            r#"{"name":"g","prompt":"p","working-directory":"no"}"#,
            r#"the working directory "no""#,
        ),
        (
            r#"{"name":"h","prompt":"p","output-schema":{"type":7}}"#,
            "bad output-schema",
        ),
        (
            r#"{"name":"i","prompt":"p","output-schema":{"$ref":"file:///no/schema.json"}}"#,
            "bad output-schema",
        ),
        (r#"["j","p"]"#, "expected one JSON object a line"),
    ];
    let rig = Rig::new();
    let lines = problems.map(|(line, _)| line).join("\n");
    fs::write(
        rig.path("tasks.jsonl"),
        format!("{}\n\n{lines}", json!({"name": "a", "prompt": "p"})),
    )
    .unwrap();
    let numbered = (3..)
        .zip(problems)
        .map(|(number, (_, cause))| format!("tasks.jsonl, line {number}: {cause}"));
    numbered.fold(cli(&rig, RUN), |ran, problem| ran.exits(2, &problem));

    let files: [(&[u8], _); 4] = [
        (b"\xff\xfea\0", "UTF-8"),
        (b"\n", "no tasks"),
        (b"a\rb", "bare CR"),
        (br#"{"name":"a","prompt":"p"}"#, "*.jsonl"),
    ];
    for (bytes, cause) in files {
        fs::write(rig.path("t.txt"), bytes).unwrap();
        cli(&rig, "run t.txt").exits(2, cause);
    }
    cli(&rig, "run /dev/zero").exits(2, "larger than 64 MiB");
    cli(&rig, "run missing.jsonl").exits(2, "cannot read missing.jsonl");
    cli(&rig, "run t.txt -j 0").exits(2, "--jobs");
    assert!(rig.calls().is_empty() && !rig.path("state").exists());
}

#[test]
fn a_dry_run_runs_and_writes_nothing() {
    let rig = abc();
    assert_eq!(
        cli(&rig, &format!("{RUN} --dry-run"))
            .exits(0, "")
            .column("name"),
        ["a", "b", "c"]
    );
    assert!(rig.calls().is_empty() && !rig.path("state").exists());
}

#[test]
fn a_dry_run_knows_of_earlier_runs() {
    let rig = Rig::new();
    let run = |prompts: &str, flags: &str| {
        fs::write(rig.path("t.txt"), prompts).unwrap();
        cli(&rig, &format!("run t.txt --state state{flags}"))
    };
    run("a\nb", "").exits(0, "");
    assert_eq!(
        run("a\nb\nc", " --dry-run").exits(0, "").column("status"),
        ["completed", "completed", "pending"]
    );
    for flags in ["", " --dry-run"] {
        run("x\n\ny", flags).exits(
            2,
            r#"line 3: the task "task-2" was run with another prompt"#,
        );
    }
    run("a\nb\nc", "")
        .exits(0, "task-1: completed in an earlier run")
        .exits(0, "results from earlier runs: 2");
    assert_eq!(rig.prompts().len(), 3);
}

#[test]
fn an_image_that_is_gone_by_then_fails_only_its_task() {
    for state in ["", " --state state"] {
        let rig = with_tasks([
            json!({"name": "a", "prompt": started().shell("rm i.png").complete().to_prompt()}),
            json!({"name": "b", "prompt": "look", "images": ["i.png"]}),
            json!({"name": "c", "prompt": "go on"}),
        ]);
        fs::write(rig.path("i.png"), PNG).unwrap();
        let ran = cli(&rig, &format!("run tasks.jsonl -j 1{state}")).exits(1, "i.png");
        assert_eq!(ran.column("status"), ["completed", "failed", "completed"]);
    }
}

#[test]
fn a_rerun_prints_kept_results_and_takes_up_failures_only_when_asked() {
    let rig = abc();
    rig.push([Script::answer("a"), started().say("half").fail("no")]);
    let first = cli(&rig, &format!("{RUN} -j 1")).exits(1, "--retry-failed");
    assert_eq!(
        [first.column("status"), first.column("error")],
        [
            [json!("completed"), json!("failed"), json!("completed")],
            [json!(null), json!("no"), json!(null)]
        ]
    );
    assert_eq!(cli(&rig, RUN).exits(1, "").lines(), first.lines());
    assert_eq!(
        cli(&rig, "status --state state --json")
            .exits(0, "")
            .lines(),
        first.lines()
    );
    assert!(
        cli(&rig, "status --state state")
            .stdout
            .ends_with("2 completed, 1 failed; 220 tokens\n")
    );

    let retried = cli(&rig, &format!("{RUN} --retry-failed")).exits(0, "3 completed");
    assert_eq!(retried.column("continued"), [false, true, false]);
    assert_eq!(
        rig.prompts(),
        ["a", "b", "c", RetryPolicy::DEFAULT_CONTINUATION_PROMPT]
    );
    assert!(
        cli(&rig, "log b --state state")
            .stdout
            .starts_with("turn 1: completed, continued after an interruption\n")
    );
    assert_eq!(
        cli(&rig, "log a --state state --json")
            .stdout
            .lines()
            .count(),
        4
    );
    cli(&rig, "log z --state state").exits(2, "no task \"z\"");
    cli(&rig, "status --state nowhere").exits(2, "there is none");
}

#[test]
fn a_changed_task_is_refused_before_anything_runs() {
    let rig = abc();
    cli(&rig, RUN).exits(0, "");
    fs::write(
        rig.path("tasks.jsonl"),
        "{\"name\":\"new\",\"prompt\":\"p\"}\n{\"name\":\"c\",\"prompt\":\"other\"}",
    )
    .unwrap();
    cli(&rig, RUN).exits(2, r#"line 2: the task "c" was run with another prompt"#);
    assert_eq!(rig.calls().len(), 3);
}

#[test]
fn an_answer_that_does_not_fit_fails_and_is_asked_for_again_without_redoing_the_work() {
    let rig =
        with_tasks([json!({"name": "t", "prompt": "{}", "output-schema": {"required": ["n"]}})]);
    let retry = format!("{RUN} --retry-failed");
    for args in [&retry, RUN] {
        let ran = cli(&rig, args).exits(1, "\"n\" is a required property");
        assert_eq!(
            [ran.column("error-kind"), ran.column("final-response")],
            [["invalid-output"], ["{}"]]
        );
    }
    cli(&rig, &retry).exits(1, "is not JSON");
    rig.push([Script::answer(r#"{"n":1}"#)]);
    for args in [&retry, RUN] {
        assert_eq!(
            cli(&rig, args).exits(0, "").column("output"),
            [json!({"n": 1})]
        );
    }
    assert!(
        matches!(&rig.prompts()[..], [_, second, third] if second == third && second.contains("did not fit"))
    );
}

#[test]
fn retries_and_the_timeout_reach_the_turns() {
    let rig = with_tasks([json!({"name": "t", "prompt": "p"})]);
    rig.push([
        started().fail("Connection failed"),
        started().fail("Connection failed"),
    ]);
    assert_eq!(
        cli(&rig, "run tasks.jsonl --retries 1")
            .exits(1, "")
            .column("attempts"),
        [2]
    );
    fs::write(rig.path("t.txt"), hanging().to_prompt()).unwrap();
    cli(&rig, "run t.txt --timeout 50ms").exits(1, "longer than 50ms");
    cli(&rig, "run t.txt --stall-timeout 50ms --retries 0").exits(1, "no progress for 50ms");
}

#[test]
fn the_budget_stops_a_run_and_holds_across_runs() {
    let rig = abc();
    for _ in 0..2 {
        let ran = cli(&rig, &format!("{RUN} -j 1 --budget 200")).exits(3, "larger --budget");
        assert_eq!(
            (ran.column("status"), rig.calls().len()),
            (
                ["completed", "completed", "over-budget"]
                    .map(Value::from)
                    .into(),
                2
            )
        );
    }
    cli(&rig, &format!("{RUN} --budget 300")).exits(0, "3 completed; 330 tokens");
}

#[test]
fn a_signal_stops_a_run_cleanly_and_the_same_command_continues_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let rig = abc();
        rig.push([Script::answer("a"), hanging()]);
        let run = under(&rig, "env --default-signal=HUP", &format!("{RUN} -j 1"))
            .spawn()
            .unwrap();
        let has_spoken = |reader: Reader| reader.events("b", "1").count() == 3;
        wait_until("the second task runs", || {
            Reader::open(rig.path("state")).is_ok_and(has_spoken)
        });
        assert_eq!(
            cli(&rig, "status --state state --json").column("status"),
            ["completed", "running", "pending"]
        );
        cli(&rig, RUN).exits(2, "another run is writing");

        processes::signal(run.id(), signal);
        let ran =
            Ran::from(run.wait_with_output().unwrap()).exits(130, "run the same command again");
        assert_eq!(
            (ran.column("status"), rig.processes()),
            (vec![json!("completed"), json!("interrupted")], vec![])
        );
        assert_eq!(
            cli(&rig, "status --state state --json").column("status"),
            ["completed", "interrupted", "pending"]
        );
        assert_eq!(
            cli(&rig, RUN).exits(0, "").column("continued"),
            [false, true, false]
        );
    }
}

#[test]
fn closing_its_terminal_stops_a_run_cleanly() {
    let rig = abc();
    rig.push([hanging()]);
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&terminal).unwrap();
    let name = ptsname(&terminal, Vec::new()).unwrap();
    let screen = || {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::open(&name, flags, Mode::empty()).unwrap()
    };
    let mut run = under(
        &rig,
        "--default-signal=HUP TERM=xterm setsid --ctty",
        &format!("{RUN} -j 1"),
    )
    .stdin(screen())
    .stdout(screen())
    .stderr(screen())
    .spawn()
    .unwrap();

    let mut shown = BufReader::new(fs::File::from(terminal));
    let mut text = Vec::new();
    while !String::from_utf8_lossy(&text).contains("says: ready") {
        shown.read_until(b'y', &mut text).unwrap();
    }
    drop(shown);
    assert_eq!(
        (run.wait().unwrap().code(), rig.processes()),
        (Some(130), vec![])
    );
}

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let rig = abc();
    rig.push([started().wait_for(rig.path("go")).complete()]);
    let run = under(&rig, "nohup", "run tasks.jsonl -j 1")
        .spawn()
        .unwrap();
    wait_until("the first task runs", || rig.prompts().len() == 1);
    processes::signal(run.id(), Signal::HUP);
    rig.open("go");
    Ran::from(run.wait_with_output().unwrap()).exits(0, "3 completed");
}

#[test]
fn the_descriptor_limit_is_raised_and_if_still_too_low_is_named_once() {
    let prompt = started().wait_for("go").complete().to_prompt();
    let tasks = || (0..40).map(|name| json!({"name": name.to_string(), "prompt": prompt}));
    let args = "run tasks.jsonl -j 40 --state state";

    let rig = with_tasks(tasks());
    let run = under(&rig, "prlimit --nofile=64:512", args)
        .spawn()
        .unwrap();
    wait_until("all run at once", || rig.prompts().len() == 40);
    rig.open("go");
    assert!(
        !Ran::from(run.wait_with_output().unwrap())
            .exits(0, "40 completed")
            .stderr
            .contains("short of")
    );

    let rig = with_tasks(tasks());
    let log = fs::File::create(rig.path("log")).unwrap();
    let mut run = under(&rig, "prlimit --nofile=96:96", args)
        .stderr(log)
        .spawn()
        .unwrap();
    let warnings = || {
        fs::read_to_string(rig.path("log"))
            .unwrap()
            .matches("warning: short of file descriptors (`ulimit -n` is 96)")
            .count()
    };
    wait_until("it warns", || warnings() > 0);
    rig.open("go");
    assert_eq!((run.wait().unwrap().code(), warnings()), (Some(0), 1));
}

#[test]
fn control_characters_never_come_out_raw() {
    let text = "\u{1b}]0;title\u{7}\u{9b}2J\u{7f}\r\u{202e}é";
    let rig = with_tasks([
        json!({"name": text, "prompt": text}),
        json!({"name": "z", "prompt": started().fail(text).to_prompt()}),
    ]);
    let runs = [
        RUN,
        "status --state state",
        "log z --state state",
        "log z --state state --json",
    ]
    .map(|args| cli(&rig, args));
    assert_eq!(runs[0].column("final-response")[0], text);
    for Ran { stdout, stderr, .. } in runs {
        assert!(
            stdout.contains("title")
                && !(stdout + &stderr).contains(|c| text.contains(c)
                    && !char::is_alphanumeric(c)
                    && !"];".contains(c))
        );
    }
}

#[test]
fn a_closed_stdout_is_no_panic() {
    let rig = abc();
    for (args, code, told) in [
        (RUN, 130, "run the same command again"),
        ("status --state state", 0, ""),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        // A child of another test may hold the reading end until it has executed.
        wait_until("the pipe is broken", || (&writer).write(b"x").is_err());
        Ran::from(command(&rig, args).stdout(writer).output().unwrap()).exits(code, told);
    }
    cli(&rig, RUN).exits(0, "3 completed");
}

#[test]
fn a_full_disk_stops_the_run_and_destroys_nothing() {
    let rig = abc();
    rig.push([Script::answer("a"), flood(started(), 3000).complete()]);
    // A limit on file size fails writes as a full disk does.
    let limited = format!("trap '' XFSZ; ulimit -f 2000; exec \"$0\" {RUN} -j 1 --codex \"$1\"");
    let ran = Ran::from(
        in_rig(&rig, "sh")
            .args(["-c", &limited, BINARY, FAKE])
            .output()
            .unwrap(),
    );
    assert_eq!(
        ran.exits(1, "cannot use the journal in \"state\"")
            .column("name"),
        ["a"]
    );
    cli(&rig, RUN).exits(0, "3 completed");
    assert_eq!(
        rig.prompts().iter().filter(|prompt| *prompt == "a").count(),
        1
    );
}

/// The real CLI wrote the fixture, with `tasks.jsonl` beside it; `status.jsonl` and `log.jsonl` are
/// what it held.
#[test]
fn a_journal_of_format_1_opens_whole_and_continues() {
    let (rig, fixture) = (Rig::new(), |name| {
        format!(
            "{}/tests/fixtures/format-1/{name}",
            env!("CARGO_MANIFEST_DIR")
        )
    });
    fs::create_dir(rig.path("state")).unwrap();
    fs::copy(fixture("journal.sqlite"), rig.path("state/journal.sqlite")).unwrap();
    fs::copy(fixture("tasks.jsonl"), rig.path("tasks.jsonl"))
        .and(fs::write(rig.path("red.png"), PNG))
        .unwrap();

    for (args, file) in [("status", "status.jsonl"), ("log done", "log.jsonl")] {
        let expected = Ran {
            code: None,
            stdout: fs::read_to_string(fixture(file)).unwrap(),
            stderr: String::new(),
        };
        let mut lines = cli(&rig, &format!("{args} --state state --json"))
            .exits(0, "")
            .lines();
        // The release printed no such keys.
        for line in &mut lines {
            let keys = "warnings repository branch commit files-changed landed duration-ms check has-unknown-cost";
            for key in keys.split(' ') {
                line.as_object_mut().unwrap().remove(key);
            }
        }
        assert_eq!(lines, expected.lines());
    }
    let ran = cli(&rig, RUN).exits(1, "");
    assert_eq!(
        ran.column("name"),
        ["done", "failed", "interrupted", "pending"]
    );
    assert_eq!(
        ran.column("status"),
        ["completed", "failed", "completed", "completed"]
    );
    assert_eq!(
        (&ran.lines()[0]["output"], rig.calls().len()),
        (&json!({"n": 7}), 2)
    );
}

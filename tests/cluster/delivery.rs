//! A list gives on workers what it gives on one machine.

use std::fs;

use codex_supervisor::testing::Reply;
use serde_json::{Value, json};

use crate::rig::{FULL_ACCESS, KEY, Rig, obey, task, with};
use crate::support::PNG;

#[test]
fn results_branches_logs_and_diffs_are_those_of_a_local_run() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": false});
    let rig = Rig::new([
        task("a: two turns", &["echo 1 >>a.txt", "echo 2 >>a.txt"]),
        with(
            task("b", &["echo b >c.txt"]),
            json!({"working-directory": "sub", "model": "own"}),
        ),
        with(
            task("c", &["cat a.txt sub/c.txt >both"]),
            json!({"after": ["a: two turns", "b"]}),
        ),
        with(
            task("d", &["true"]),
            json!({"check": "[ -e mended ] || { echo '$ touch mended'; false; }"}),
        ),
        with(
            task("e", &["touch e"]),
            json!({"check": "false", "check-rounds": 1}),
        ),
        with(task("f", &["true"]), json!({"after": ["e"]})),
        json!({"name": "g", "prompt": r#"say {"n":1}"#, "output-schema": schema, "images": ["../red.png"]}),
    ]);
    fs::write(rig.path("red.png"), PNG).unwrap();
    rig.sh("echo dirty >>a.txt");
    let workers = ["one", "two"].map(|name| rig.worker(name, &["-j2"]));
    let observe = |results: String| {
        let keys = [
            "name",
            "status",
            "final-response",
            "output",
            "usage",
            "attempts",
            "continued",
        ];
        let keys =
            keys.into_iter()
                .chain(["error", "warnings", "branch", "files-changed", "check"]);
        let columns: Vec<_> = keys.map(|key| crate::rig::column(&results, key)).collect();
        let trees =
            rig.sh("git for-each-ref --format='%(refname) %(tree) %(authorname)' refs/heads/codex");
        (
            columns,
            trees,
            rig.ask(&["diff", "c"]),
            rig.ask(&["log", "d"]),
        )
    };

    let run = rig
        .run(&[], 1)
        .says("5 completed, 1 failed, 1 skipped; 1,650 tokens");
    let on_workers = observe(run.stdout());
    assert_eq!(on_workers, observe(rig.ask(&["status", "--json"])));
    assert_eq!(rig.sh("git show codex/c:both"), "a\n1\n2\nb");
    assert_eq!(run.column("commit")[2], rig.sh("git rev-parse codex/c"));
    let names = run.column("worker");
    let is_worker = |name: &&Value| *name == "one" || *name == "two";
    assert_eq!(
        names.as_array().unwrap().iter().filter(is_worker).count(),
        6
    );
    let with_image = rig
        .model
        .requests()
        .into_iter()
        .find(|request| request.output_schema().is_some());
    assert!(
        with_image
            .unwrap()
            .body()
            .to_string()
            .contains("data:image/png")
    );
    rig.ask(&["report", "--html", "../report.html"]);
    assert!(
        fs::read_to_string(rig.path("report.html"))
            .unwrap()
            .contains("mended")
    );
    assert_eq!(
        rig.sh("git status --short; git fsck --no-progress"),
        " M a.txt"
    );

    let requests = rig.model.requests().len();
    rig.run(&[], 1).says("results from earlier runs: 6");
    assert_eq!(rig.model.requests().len(), requests);
    rig.assert_nothing_is_left(workers);

    rig.sh("rm -r ../state; git branch -D $(git branch --list 'codex/*')");
    let mut local = rig.command(&["run", "../tasks.jsonl", "--worktree", FULL_ACCESS]);
    let local = rig.spawn(local.args(rig.cli_flags())).exits(1);
    assert_eq!(on_workers, observe(local.stdout()));
}

#[test]
fn a_task_without_a_worktree_reads_the_base() {
    let rig = Rig::with_model([json!({"name": "a", "prompt": "look"})], |request| {
        Reply::say(request.body().to_string().contains("the committed rules"))
    });
    rig.sh("echo the committed rules >AGENTS.md; git add .; git commit -qm rules; rm AGENTS.md");
    let worker = rig.start_worker(rig.worker_command("one").arg("--sandbox=read-only"));
    let run = rig
        .spawn(&mut rig.plain_run(&[]))
        .exits(0)
        .says("the run's base commit");
    let shown = ["final-response", "branch", "commit"].map(|key| run.column(key));
    assert_eq!(json!(shown), json!([["true"], [null], [null]]));
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn the_candidate_that_passes_is_delivered() {
    let command = "mkdir $OUTSIDE/first && sleep 300; touch passes";
    let rig = Rig::new([with(
        task("a", &[command]),
        json!({"candidates": 2, "check": "[ -e passes ]"}),
    )]);
    let worker = rig.worker("one", &[]);
    let run = rig.run(&[], 0);
    assert_eq!(run.column("files-changed"), json!([["passes"]]));
    assert_eq!(rig.status("worker"), json!(["one"]));
    assert_eq!(rig.sh("git diff --name-only main codex/a"), "passes");
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_task_moves_from_the_users_machine_to_two_workers_and_back_with_the_users_commit() {
    let check = "[ -e mine ] && [ -e two ]";
    let rig = Rig::new([task("a", &["touch one"])]);
    let mut local = rig.command(&["run", "../tasks.jsonl", "--worktree", FULL_ACCESS]);
    rig.spawn(local.args(rig.cli_flags())).exits(0);

    rig.set_tasks([task("a", &["touch one", "touch two"])]);
    let worker = rig.worker("one", &[]);
    rig.run(&["--check", check, "--check-rounds=1"], 1);
    rig.assert_nothing_is_left([worker]);

    rig.sh(
        "git switch -q codex/a; touch mine; git add mine; git commit -qm mine; git switch -q main",
    );
    rig.ask(&["send", "a", "$ touch three"]);
    let worker = rig.worker("two", &[]);
    let run = rig.run(&["--check", check, "--retry-failed"], 0);
    let shown = ["worker", "files-changed", "warnings"].map(|key| run.column(key));
    assert_eq!(
        json!(shown),
        json!([["two"], [["mine", "one", "three", "two"]], [[]]])
    );
    assert_eq!(
        rig.histories().pop().unwrap(),
        ["$ touch one", "$ touch two", "$ touch three"]
    );
    rig.assert_nothing_is_left([worker]);

    // The user's CLI still has the conversation as it was after its first turn.
    rig.ask(&["send", "a", "say four"]);
    let local = rig.spawn(&mut local).exits(0).says("770 tokens");
    assert_eq!(local.column("worker"), json!([null]));
    assert_eq!(rig.histories().pop().unwrap().len(), 4);
}

#[test]
fn a_branch_that_cannot_be_moved_fails_the_task_and_its_work_waits_for_the_next_run() {
    let rig = Rig::new([task(
        "a",
        &["touch one", &format!("{}; touch two", crate::rig::WAIT)],
    )]);
    let worker = rig.worker("one", &[]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    crate::support::wait_until("the first turn has arrived", || {
        rig.status("branch") == json!(["codex/a"])
    });
    rig.sh("git switch -q codex/a");
    rig.go();
    let run = run
        .exits(1)
        .says("run the same command again to collect that");
    assert!(run.column("error")[0].as_str().unwrap().contains("codex/a"));
    assert_eq!(rig.status("status"), json!(["failed"]));

    rig.sh("git switch -q main");
    assert_eq!(
        rig.run(&[], 0).column("files-changed"),
        json!([["one", "two"]])
    );
    assert_eq!(rig.histories().len(), 2);
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_repository_with_sha_256_gets_its_branches() {
    let rig = Rig::new([task("a", &["echo x >new"])]);
    rig.sh("rm -rf .git ../remote.git/*; git init -q --object-format=sha256; git init -q --bare --object-format=sha256 ../remote.git");
    rig.sh("git config user.name Someone; git config user.email someone@localhost; git add -A; git commit -qm First");
    let worker = rig.worker("one", &[]);
    rig.run(&["--check=git fsck --strict"], 0);
    assert_eq!(rig.sh("git show codex/a:new"), "x");
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_long_answer_arrives_whole() {
    let answer = "word ".repeat(600_000);
    let reply = Reply::say(&answer);
    let rig = Rig::with_model([task("a", &["true"])], move |_| reply.clone());
    let _worker = rig.worker("one", &[]);
    assert!(rig.run(&[], 0).column("final-response") == json!([answer]));
}

#[test]
fn no_secret_of_a_worker_reaches_the_remote_the_server_or_the_run() {
    let secret = r#"Tr0ub4dor"&3\x"#;
    let command =
        "echo password=$DATABASE_PASSWORD queue=$TEMPORAL_API_KEY.; cat $CODEX_HOME/auth.json";
    let rig = Rig::with_model([task("a", &[command, "fail"])], |request| {
        match request.prompt() {
            "$ fail" => Reply::http_error(400, KEY),
            _ => obey(request),
        }
    });
    let mut command = rig.worker_command("one");
    command
        .env("DATABASE_PASSWORD", secret)
        .env("TEMPORAL_API_KEY", "key-of-the-queue");
    let login = json!({"OPENAI_API_KEY": "key-of-the-login"});
    fs::write(rig.path("one/.codex/auth.json"), login.to_string()).unwrap();
    command.args([FULL_ACCESS, "--pass-env=DATABASE_PASSWORD"]);
    let _worker = rig.start_worker(command.env("TEMPORAL_TLS", "false"));
    rig.run(&[], 1);

    assert!(
        rig.ask(&["log", "a"])
            .contains("password=[redacted] queue=.")
    );
    rig.sh("git -C ../remote.git cat-file --batch-all-objects --batch >../objects");
    let files_with = |text| {
        rig.sh(&format!(
            "grep -rla {text} ../objects ../temporal.db* ../state || true"
        ))
    };
    assert!(files_with("password=").contains("objects"));
    for text in ["Tr0ub4dor", KEY, "key-of-the-queue", "key-of-the-login"] {
        assert_eq!(files_with(text), "", "{text}");
    }
}

#[test]
fn repairs_run_on_workers_and_the_landings_check_on_the_runs_machine() {
    let tasks = ["x", "y"].map(|name| task(name, &[&format!("echo {name} >>a.txt")]));
    let rig = Rig::with_model(tasks, |request| {
        match request.prompt().contains("conflict markers") && request.tool_outputs().is_empty() {
            true => Reply::shell("sed -i '/^[<=>]/d' a.txt"),
            false => obey(request),
        }
    });
    let worker = rig.worker("one", &["-j2"]);
    rig.run(&[], 0);
    rig.sh("echo >new; git add new; git commit -qm new");
    let own_commit = rig.sh("git rev-parse codex/y");

    let check = format!("--land-check=echo $HOME >{:?}", rig.path("checked-by"));
    let cli_flags = rig.cli_flags();
    let flags = ["--land=all", &check, &cli_flags[0]];
    rig.run(&flags, 0).says("2 landed");
    assert_eq!(rig.sh("git show all:new all:a.txt | xargs"), "a x y");
    assert_eq!(rig.sh("git rev-parse codex/y"), own_commit);
    assert_eq!(rig.status("worker"), json!(["one", "one"]));
    assert!(rig.sh("cat ../checked-by").contains("user"));
    let history = rig.histories().pop().unwrap();
    assert!(history[0].contains("echo y") && history[1].contains("conflict markers"));

    let requests = rig.model.requests().len();
    rig.run(&flags, 0).says("2 landed");
    assert_eq!(rig.model.requests().len(), requests);
    // This ref is meant to stay, as it keeps the repair for later landings.
    rig.sh("git rev-parse --verify refs/codex-supervisor/repaired/codex/y; git update-ref -d refs/codex-supervisor/repaired/codex/y");
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_pilot_counts_only_the_tasks_whose_condition_finds_work_on_a_worker() {
    let rig = Rig::new(["a", "b", "c"].map(|name| task(name, &["touch new"])));
    let worker = rig.worker("one", &["-j2"]);
    rig.run(&["--if=[ {name} != a ]", "--limit=1"], 0);
    assert_eq!(
        rig.status("status"),
        json!(["not-needed", "completed", "pending"])
    );
    assert_eq!(rig.sh("git branch --list 'codex/*' | xargs"), "codex/b");
    rig.assert_nothing_is_left([worker]);
}

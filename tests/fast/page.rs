//! The page's server, and the page in a real browser. The browser's steps are in `tests/browser`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::LazyLock;

use codex_supervisor::testing::Script;
use serde_json::json;

use crate::forges::github::GitHub;
use crate::landing::adding;
use crate::project::{Project, WAIT};
use crate::report::{finished_project, report};
use crate::rig::{BINARY, started};
use crate::worktrees::task;

struct Server {
    process: Child,
    link: String,
}

impl Server {
    fn start(project: &Project) -> Self {
        let mut process = project
            .binary(&["serve", "--state", "state"])
            .spawn()
            .unwrap();
        let link = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self { process, link }
    }

    /// Its host, and the path of its page.
    fn address(&self) -> (&str, &str) {
        let rest = self.link.strip_prefix("http://").unwrap();
        rest.split_at(rest.find('/').unwrap())
    }

    /// With a body, it is a POST.
    fn ask(&self, path: &str, headers: &str, body: &str) -> String {
        let method = if body.is_empty() { "GET" } else { "POST" };
        let head = format!(
            "{method} {path} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Type: application/json"
        );
        let mut stream = TcpStream::connect(self.address().0).unwrap();
        stream
            .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn the_server_answers_only_on_loopback_with_its_token_and_to_its_own_page() {
    let project = Project::with_tasks(adding("a"));
    project.inspect(&["serve"]).exits(2, "there is none");
    project.run(&[]).exits(0, "");
    let (server, other) = (Server::start(&project), Server::start(&project));
    let (host, page) = server.address();
    assert!(host.starts_with("127.0.0.1:") && page.len() > 32 && page != other.address().1);

    let (own, action) = (format!("Host: {host}"), format!("{page}action"));
    let redo = r#"{"type": "redo", "names": ["a"]}"#;
    for (path, headers, body) in [
        ("/", own.clone(), ""),
        (other.address().1, own.clone(), ""),
        (&format!("{}action", other.address().1), own.clone(), redo),
        (page, "Host: rebound.example".to_owned(), ""),
        (page, "Host: localhost:80@rebound.example".to_owned(), ""),
        (
            &action,
            format!("{own}\r\nOrigin: http://rebound.example"),
            redo,
        ),
        (
            &action,
            format!("{own}\r\nOrigin: http://{}", other.address().0),
            redo,
        ),
        (&action, format!("{own}\r\nOrigin: null"), redo),
    ] {
        assert!(
            server.ask(path, &headers, body).starts_with("HTTP/1.1 403"),
            "{path} {headers}"
        );
    }
    assert_eq!(project.statuses(), "a completed");

    let answer = server.ask(page, &own, "");
    assert!(answer.contains("content-security-policy: default-src 'none'; script-src 'nonce-"));
    assert!(answer.contains("frame-ancestors 'none'"));
    let stale = r#"{"type": "review", "review": "accepted", "commits": {"a": "0123"}}"#;
    assert!(
        server
            .ask(&action, &own, stale)
            .contains("has changed since it was read")
    );
    assert!(
        server
            .ask(&action, &format!("{own}\r\nOrigin: http://{host}"), redo)
            .ends_with("\"recorded\"")
    );
    assert_eq!(project.statuses(), "a pending");
}

/// Runs one of the scripts in `tests/browser`. It is in the repository, with the binary's own environment.
fn in_browser(project: &Project, script: &str, link: &str) {
    static TOOLS: LazyLock<String> = LazyLock::new(|| {
        crate::support::git::sh(
            env!("CARGO_MANIFEST_DIR").as_ref(),
            "scripts/install-page-tools",
        )
    });
    let binary = project.binary(&[]);
    let mut node = Command::new("node");
    node.arg(format!("{}/{script}.mjs", *TOOLS))
        .arg(link)
        .current_dir(&project.root);
    node.envs(
        binary
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    node.env("SUPERVISOR", BINARY)
        .env("CODEX_SUPERVISOR_STATE", "state");
    let output = node.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs chromium and npm; CI runs it"]
fn a_report_keeps_its_place_and_its_text_stays_text() {
    let project = finished_project();
    report(&project);
    in_browser(
        &project,
        "report",
        &format!("file://{}", project.rig.path("report.html").display()),
    );
}

#[test]
#[ignore = "needs chromium and npm; CI runs it"]
fn a_live_run_is_shown_as_it_goes_and_obeys_the_page() {
    let project =
        Project::with_tasks(["a", "b", "c"].map(|name| task(name, &format!("touch {name}"))));
    let command = json!({"id": "c", "type": "command_execution", "command": "cargo build", "status": "in_progress"});
    let building = started().line(json!({"type": "item.started", "item": command}));
    project.rig.push([
        building.shell(WAIT).say("Built.").complete(),
        started().hang(),
        Script::answer("Done."),
    ]);
    let run = project.start_until_reached(&["-j", "1"]);
    let server = Server::start(&project);
    in_browser(&project, "live", &server.link);
    project.let_go(run).exits(0, "3 completed");
}

#[test]
#[ignore = "needs chromium and npm; CI runs it"]
fn a_review_goes_from_the_first_diff_to_a_landing() {
    let migrate = |number| format!("sed -i s/log[.]/logger./ p{number}.py");
    let mut tasks =
        Vec::from_iter((1..=12).map(|number| task(&format!("p{number}"), &migrate(number))));
    tasks.extend([
        task("odd", &format!("{}; echo 'import os' >>p13.py", migrate(13))),
        task("ci", "mkdir .github; echo 'on: push' >.github/ci.yml"),
        json!({"name": "large", "prompt": format!("$ seq 30000 >numbers; for n in $(seq 300); do echo >f$n; done\n{}", "A long answer. ".repeat(20_000))}),
    ]);
    let project = Project::for_landing(tasks, "true");
    project.sh("for n in $(seq 13); do seq $n | sed \"s/.*/log.info(x$n, &)/\" >p$n.py; done; git add .; git commit -qm more");
    fs::write(
        project.rig.path("reflex.sh"),
        "printf %s \"$PROMPT\" >$OUTSIDE/comment; sed -i /import/d p13.py; echo >>p13.py",
    )
    .unwrap();
    project
        .run(&["--check", "ls a.txt"])
        .exits(0, "15 completed");

    let server = Server::start(&project);
    in_browser(&project, "review", &server.link);
    assert_eq!(
        project.landed(),
        "p1 p2 p4 p5 p6 p7 p8 p9 p10 p11 p12 odd large"
    );
    let comment = fs::read_to_string(project.rig.path("comment")).unwrap();
    assert_eq!(
        comment,
        "A reviewer has commented on line 14 of p13.py:\n\n> import os\n\nDrop this."
    );
}

#[test]
#[ignore = "needs chromium and npm; CI runs it"]
fn of_ten_thousand_tasks_only_those_in_sight_are_drawn_and_any_can_be_found() {
    let project = Project::with_tasks((0..10_000).map(|number| {
        let after = if number == 0 { json!([]) } else { json!(["t0"]) };
        json!({"name": format!("t{number}"), "prompt": "$ false", "after": after, "worktree": false})
    }));
    project.run(&[]).exits(1, "9999 skipped");
    in_browser(&project, "many", &Server::start(&project).link);
}

#[test]
#[ignore = "needs chromium and npm; CI runs it"]
fn a_task_links_to_its_pull_request() {
    let project = Project::with_tasks(adding("a b"));
    project.run(&[]).exits(0, "");
    let server = Server::start(&project);
    GitHub::start(&project)
        .publish(&project, &["a"])
        .exits(0, "");
    in_browser(&project, "published", &server.link);
}

//! The HTML report, as markup and in a real browser.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

const HOSTILE: &str =
    "</pre></td><script>document.title='owned'</script><img src=x onerror=alert(1)>\"'&";

fn report(project: &Project) -> String {
    project
        .inspect(&["report", "--html", "../report.html"])
        .exits(0, "");
    fs::read_to_string(project.rig.path("report.html")).unwrap()
}

/// Each place where an agent or a list has a say holds the hostile text.
fn finished_project() -> Project {
    let checked = |name: &str, check: &str| json!({"name": name, "prompt": "go", "check": check, "check-rounds": 1});
    let project = Project::with_tasks([
        task("b-good", "echo one >one; echo two >two"),
        json!({"name": HOSTILE, "prompt": format!("$ cp $OUTSIDE/hostile .\n{HOSTILE}"), "check": "cat hostile"}),
        task("crash", "false"),
        checked("bad-10", "cat $OUTSIDE/hostile; false"),
        checked("bad-9", "exit 2"),
    ]);
    fs::write(
        project.rig.path("hostile"),
        format!("{HOSTILE}\x1b\u{202e}\n"),
    )
    .unwrap();
    project.run(&[]).exits(1, "2 completed, 3 failed");
    project
}

#[test]
fn the_markup_has_the_failures_first_a_bar_for_each_step_and_only_escaped_text() {
    let page = report(&finished_project());
    let places = [
        "<h3>check failed <span class=\"quiet\">× 2",
        "<h3>the CLI exited ",
        "<svg",
        ">bad-9</button>",
        ">b-good</button>",
    ];
    assert!(places.map(|text| page.find(text).unwrap()).is_sorted());
    let bars = ["waiting", "turn", "check"]
        .map(|phase| page.matches(&format!("<rect class=\"{phase}\"")).count());
    assert_eq!(bars, [5, 5, 3]);
    assert!(page.contains("+one\n") && page.contains("\\u{1b}\\u{202e}"));
    assert_eq!(
        ["<script", "<img", "\x1b", "://"].map(|text| page.matches(text).count()),
        [1, 0, 0, 0]
    );
}

#[test]
fn a_report_replaces_an_older_one_or_goes_to_a_pipe_but_never_over_the_journal() {
    let project = Project::with_tasks([task("some/very/long/folder/of/the/module-7.rs", "true")]);
    project.run(&[]).exits(0, "");
    fs::write(project.rig.path("report.html"), "old").unwrap();
    assert!(report(&project).contains(">…folder&#x2f;of&#x2f;the&#x2f;module-7.rs</text>"));
    assert!(
        project
            .inspect(&["report", "--html", "/dev/stdout"])
            .stdout
            .ends_with("</html>")
    );
    project
        .inspect(&["report", "--html", "state/journal.sqlite"])
        .exits(2, "belongs to the journal");
    project
        .inspect(&["report", "--html", "nowhere/page.html"])
        .exits(2, "cannot write");
}

#[test]
fn a_report_during_a_run_shows_what_runs_and_what_waits() {
    let project = Project::with_tasks([task("a", PAUSE_ONCE), task("b", "true")]);
    let run = project.start_until_reached(&["-j", "1"]);
    let page = report(&project);
    project.kill(run);
    for text in [
        "A run was at work",
        "<title>a: running",
        "<rect class=\"turn\"",
        "<title>b: pending</title><rect class=\"waiting\"",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(report(&project).contains("<title>a: interrupted"));
}

#[test]
fn a_diff_that_is_too_long_or_is_gone_costs_no_other() {
    let project = Project::with_tasks([
        task("gone", "echo lost >a"),
        task("long", "seq 100000 >b"),
        task("short", "echo kept >c"),
    ]);
    project.run(&[]).exits(0, "");
    project.sh(
        "git branch -qD codex/gone; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let page = report(&project);
    let texts = [
        "+lost",
        "cannot be read",
        "+100\n",
        "+100000",
        "is cut here",
        "+kept",
    ];
    assert_eq!(
        texts.map(|text| page.matches(text).count()),
        [0, 1, 1, 0, 1, 1]
    );
}

/// Runs the body of a function in the page, once that has loaded, and returns its value.
fn in_browser(project: &Project, page: &str, flags: &[&str], script: &str) -> Value {
    let (_, nonce) = page.split_once("<script nonce=\"").unwrap();
    let probe = format!(
        r#"<script nonce="{}">
        const $ = (selector) => document.querySelector(selector);
        const names = () => [...document.querySelectorAll("tbody button")].filter((it) => it.checkVisibility()).map((it) => it.textContent.slice(0, 6));
        const type = (control, value) => {{ $(control).value = value; $(control).dispatchEvent(new Event("input")); }};
        document.body.textContent = JSON.stringify((() => {{ {script} }})());
        </script>"#,
        &nonce[..32]
    );
    let path = project.rig.path("probe.html");
    fs::write(&path, page.replace("</body>\n</html>", &probe)).unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--dump-dom",
    ]);
    browser
        .args([
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .args(flags);
    browser.arg(format!(
        "--user-data-dir={}",
        project.rig.path("browser").display()
    ));
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    let dom = String::from_utf8(browser.arg(path).output().unwrap().stdout).unwrap();
    let (_, body) = dom.split_once("<body>").unwrap();
    let (json, _) = body.split_once("</body>").unwrap();
    serde_json::from_str(
        &json
            .replace("&lt;", "<")
            .replace("&gt;", ">")
            .replace("&amp;", "&"),
    )
    .unwrap()
}

#[test]
#[ignore = "needs chromium; CI runs it"]
fn in_a_browser_it_sorts_filters_and_opens_and_text_stays_text() {
    let project = finished_project();
    let page = report(&project);
    let script = r##"
        const seen = { first: names() };
        $("th.name button").click();
        seen.sorted = names();
        $("th:nth-child(7) button").click();
        seen.most_files = names()[0];
        type("#filter", "EXIT CODE bad");
        seen.filtered = names();
        type("#filter", "");
        type("#status", "completed");
        seen.completed = names();
        $("#task-4 button").click();
        seen.answer = $("#task-4 .answer").innerText;
        seen.added = $("#task-4 .added:last-child").innerText;
        $("#failures a").click();
        seen.revealed = $("#task-1 pre").checkVisibility();
        seen.foreign = [document.images.length, document.scripts.length, performance.getEntriesByType("resource").length];
        seen.title = document.title;
        return seen;"##;
    let expected = json!({
        "first": ["crash", "bad-10", "bad-9", "b-good", "</pre>"],
        "sorted": ["</pre>", "b-good", "bad-9", "bad-10", "crash"],
        "most_files": "b-good",
        "filtered": ["bad-9", "bad-10"],
        "completed": ["b-good", "</pre>"],
        "answer": format!("$ cp $OUTSIDE/hostile .\n{HOSTILE}"),
        "added": format!("+{HOSTILE}\\u{{1b}}\\u{{202e}}\n"),
        "revealed": true,
        "foreign": [0, 2, 0],
        "title": "state · codex-supervisor",
    });
    assert_eq!(in_browser(&project, &page, &[], script), expected);

    let background = "return getComputedStyle(document.body).backgroundColor";
    let colours = ["1", "0"].map(|scheme| {
        in_browser(
            &project,
            &page,
            &[&format!("--blink-settings=preferredColorScheme={scheme}")],
            background,
        )
    });
    assert_eq!(colours, ["rgb(255, 255, 255)", "rgb(20, 23, 28)"]);
}

#[test]
#[ignore = "needs chromium; CI runs it"]
fn of_ten_thousand_tasks_a_page_is_shown_and_any_can_be_found() {
    let project = Project::with_tasks((0..10_000).map(|number| {
        let after = if number == 0 { json!([]) } else { json!(["t0"]) };
        json!({"name": format!("t{number}"), "prompt": "$ false", "after": after, "worktree": false})
    }));
    project.run(&[]).exits(1, "9999 skipped");
    let script = r##"
        const counts = [document.querySelectorAll("svg title").length, names().length];
        $("#more").click();
        counts.push(names().length);
        $("th.name button").click();
        $("th.name button").click();
        const last = names()[0];
        type("#filter", "t5678");
        return [counts, last, names()];"##;
    assert_eq!(
        in_browser(&project, &report(&project), &[], script),
        json!([[10_000, 200, 1200], "t9999", ["t5678"]])
    );
}

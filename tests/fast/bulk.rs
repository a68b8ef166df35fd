//! Commands for several tasks at once.

use crate::landing::adding;
use crate::project::Project;
use crate::worktrees::task;

fn finished_project() -> Project {
    let mut tasks = adding("api-1 api-2 web");
    tasks.extend([
        task("api-bad", "false"),
        task("web-bad", "false"),
        task("api-?", "touch odd"),
    ]);
    let project = Project::with_tasks(tasks);
    project.run(&[]).exits(1, "4 completed, 2 failed");
    project
}

/// The first word of each line that the command prints.
fn subjects(project: &Project, args: &[&str]) -> String {
    let ran = project.inspect(args).exits(0, "");
    Vec::from_iter(ran.stdout.lines().filter_map(|line| line.split(' ').next())).join(" ")
}

#[test]
fn a_command_takes_names_globs_or_the_failed_tasks() {
    let project = finished_project();
    project
        .inspect(&["redo", "web", "typo"])
        .exits(2, "there is no task \"typo\"");
    project
        .inspect(&["send", "web", "api-2"])
        .exits(2, "is the name of a task");
    project
        .inspect(&["cancel", "api-[12]"])
        .exits(2, "applies to none of the 2");
    assert!(!project.statuses().contains("pending"));

    assert_eq!(subjects(&project, &["redo", "api-?"]), "api-?");
    assert_eq!(
        subjects(&project, &["send", "--failed", "- try harder"]),
        "api-bad web-bad"
    );
    assert_eq!(
        subjects(&project, &["send", "api-[12]", "$ touch more"]),
        "api-1 api-2"
    );
    assert_eq!(subjects(&project, &["cancel", "web*"]), "web-bad");
    assert_eq!(
        project.inspect(&["redo", "--failed"]).exits(0, "").stdout,
        "There is no failed task to do that for.\n"
    );
    project
        .run(&[])
        .exits(1, "4 completed, 1 failed, 1 cancelled");
    assert_eq!(project.changes_on("codex/api-2"), "A api-2, A more");

    let ran = project
        .inspect(&["cancel", "web", "api-bad"])
        .exits(2, "\"web\": it has completed already");
    assert!(ran.stdout.starts_with("api-bad is cancelled."));
}

#[test]
fn the_diffs_of_several_tasks_apply_as_one_patch() {
    let project = finished_project();
    let stat = project
        .inspect(&["diff", "--stat", "api-1", "web"])
        .exits(0, "")
        .stdout;
    let of = |name| format!("# {name}\n {name} | 1 +\n 1 file changed, 1 insertion(+)\n");
    assert_eq!(stat, of("api-1") + &of("web"));
    std::fs::write(
        project.rig.path("all.patch"),
        project.inspect(&["diff", "*"]).exits(0, "").stdout,
    )
    .unwrap();
    assert_eq!(
        project.sh("git apply ../all.patch; git ls-files -o --exclude-standard | xargs"),
        "api-1 api-2 odd web"
    );
}

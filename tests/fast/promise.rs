//! Random agents under random Git settings. A completed task's check has seen just what a fresh clone
//! has, and its branch has every edit that Git does not ignore.

use fastrand::Rng;
use serde_json::json;

use crate::project::Project;
use crate::support::git::sh;

const TASKS: usize = 8;
const PATHS: [&str; 12] = [
    "a.txt",
    "A.txt",
    "sub",
    "sub/b.txt",
    "sub/deep/c",
    "new",
    "new/file",
    "with space",
    "tool",
    "link",
    "build/dep",
    "x.log",
];
const SETTINGS: [&str; 11] = [
    "core.ignoreCase true",
    "core.fileMode false",
    "core.symlinks false",
    "core.ignoreStat true",
    "core.trustCtime false",
    "core.checkStat minimal",
    "core.untrackedCache true",
    "core.splitIndex true",
    "core.autocrlf input",
    "status.showUntrackedFiles no",
    "feature.manyFiles true",
];
const SETUP: &str = "mkdir -p build; echo installed >build/dep";
/// It prints the kind and the contents of every file, one a line.
const LIST: &str = r#"find . -name .git -prune -o ! -type d -print | LC_ALL=C sort | while read -r file; do
    if [ -L "$file" ]; then kind="link $(readlink "$file")"; else kind="$(find "$file" -perm -100 -printf x) $(cksum <"$file")"; fi
    echo "$file $kind"
done"#;

/// One shell command of an agent's. It may fail, as when its file is missing.
fn action(rng: &mut Rng) -> String {
    let [path, other] = [(); 2].map(|()| PATHS[rng.usize(..PATHS.len())]);
    let text = rng.u8(10..100);
    let make_room = format!("rm -rf '{path}'; mkdir -p \"$(dirname '{path}')\"");
    match rng.u8(..14) {
        0..=2 => format!("{make_room}; echo {text} >'{path}'"),
        3 => format!("echo {text} >>'{path}'"),
        4 => format!(
            "touch -r '{path}' $time; printf {text} | dd of='{path}' conv=notrunc; touch -r $time '{path}'"
        ),
        5 => format!(
            "[ -f '{path}' ] && chmod {} '{path}'",
            ["+x", "-x"][rng.usize(..2)]
        ),
        6 => format!("{make_room}; ln -s target-{text} '{path}'"),
        7 => format!("rm -rf '{path}'"),
        8 => format!("[ '{path}' != build/dep ] && mv -T '{path}' '{other}'"),
        9 => format!("mkdir -p '{path}'"),
        10 => format!(
            "git update-index {} '{path}'",
            ["--skip-worktree", "--assume-unchanged"][rng.usize(..2)]
        ),
        11 => "git add --all; git -c user.name=agent -c user.email=agent@localhost commit -m own"
            .to_owned(),
        12 => "git reset --hard main".to_owned(),
        _ => "git checkout --detach".to_owned(),
    }
}

fn without_ignored(listing: &str) -> Vec<&str> {
    let is_ignored = |line: &&str| line.starts_with("./build") || line.starts_with("./x.log");
    listing.lines().filter(|line| !is_ignored(line)).collect()
}

fn keeps_the_promise(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let task = |index| json!({"name": format!("t{index}"), "prompt": format!("$ sh $OUTSIDE/agent-t{index}")});
    let project = Project::with_tasks((0..TASKS).map(task));
    project.sh("echo '*.log' >>.gitignore; echo tool >tool; chmod +x tool; ln -s nowhere link; git add .; git commit -qm more");
    let settings = Vec::from_iter(SETTINGS.into_iter().filter(|_| rng.bool()));
    for setting in &settings {
        project.sh(&format!("git config {setting}"));
    }
    std::fs::write(project.rig.path("list"), LIST).unwrap();
    let agents = Vec::from_iter((0..TASKS).map(|index| {
        let actions = Vec::from_iter((0..rng.usize(1..10)).map(|_| action(&mut rng))).join("\n");
        let script = format!(
            "time=$OUTSIDE/time-t{index}\n{actions}\nsh $OUTSIDE/list >$OUTSIDE/left-t{index}"
        );
        std::fs::write(project.rig.path(&format!("agent-t{index}")), script).unwrap();
        actions
    }));

    let check =
        "sh $OUTSIDE/list >$OUTSIDE/checked-{name}; echo litter >>a.txt; echo >>build/dep; true";
    let flags = [
        "--setup",
        SETUP,
        "--check",
        check,
        "--jobs=2",
        "--sandbox=danger-full-access",
    ];
    project.run(&flags).exits(0, "8 completed");

    for (index, agent) in agents.iter().enumerate() {
        let read = |file: &str| project.sh(&format!("cat ../{file}-t{index}"));
        let clone = format!(
            "git clone -q -b codex/t{index} repository clone-{index}; cd clone-{index}; {SETUP}; sh ../list"
        );
        let fresh = sh(project.rig.folder(), &clone);
        let context = format!("seed {seed}, task {index}, with {settings:?}:\n{agent}");
        assert_eq!(read("checked"), fresh, "{context}");
        assert_eq!(
            without_ignored(&read("left")),
            without_ignored(&fresh),
            "{context}"
        );
    }
    project.assert_nothing_is_left();
}

#[test]
fn a_check_sees_what_a_fresh_clone_has_and_no_edit_is_lost() {
    (0..3).for_each(keeps_the_promise);
}

#[test]
#[ignore = "slow"]
fn the_same_holds_for_many_seeds() {
    (3..20).for_each(keeps_the_promise);
}

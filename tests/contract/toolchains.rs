//! Real npm, pip and Cargo projects, whose agents change a dependency. Each project has two versions of
//! that dependency in its own folder, so no registry is asked.

use serde_json::json;

use crate::project::{Project, WRITE};

struct Toolchain {
    /// It makes the project, whose check wants version 2 of a dependency that is installed at version 1.
    create: &'static str,
    setup: &'static str,
    check: &'static str,
    upgrade: &'static str,
    /// It makes the check pass by what Git ignores.
    cheat: &'static str,
}

/// Each agent completes if, and only if, a fresh clone of its branch passes.
fn assert_keeps_the_promise(toolchain: &Toolchain) {
    let Toolchain {
        create,
        setup,
        check,
        upgrade,
        cheat,
    } = toolchain;
    for (edit, verdict) in [(upgrade, "passes"), (cheat, "fails")] {
        let mut project = Project::new();
        let rustup = std::env::var("RUSTUP_HOME");
        project.env.extend(rustup.map(|home| ("RUSTUP_HOME", home)));
        project.sh(&format!("{create}\ngit add .; git commit -qm project"));

        let prompt = format!("run {edit} && {check} && touch passed-for-the-agent");
        let task = json!({"prompt": prompt, "setup": setup, "check": check, "worktree": true});
        let ran = project.run(task, &[WRITE, "--network"]);
        let files = project.sh("git diff --name-only main codex/t");
        assert!(files.contains("passed-for-the-agent"), "{}", ran.printed);
        ran.exits(i32::from(verdict == "fails"), "");

        let clone = format!(
            "git clone -q -b codex/t . @/clone; cd @/clone; ({setup}) >&2; ({check}) >&2 && echo passes || echo fails"
        );
        assert_eq!(project.sh(&clone), verdict);
    }
}

#[test]
fn npm() {
    assert_keeps_the_promise(&Toolchain {
        create: r#"printf 'offline=true\naudit=false\nupdate-notifier=false\ncache=.cache\n' >.npmrc
            printf 'node_modules\n.cache\n' >.gitignore
            for version in 1 2; do
                mkdir package; echo "module.exports = $version" >package/index.js
                echo "{\"name\": \"dep\", \"version\": \"$version.0.0\"}" >package/package.json
                tar czf dep-$version.tgz package; rm -r package
            done
            echo 'process.exit(require("dep") === 2 ? 0 : 1)' >test.js
            echo '{"name": "app", "scripts": {"test": "node test.js"}}' >package.json
            npm install ./dep-1.tgz"#,
        setup: "npm ci",
        check: "npm test",
        upgrade: "npm install ./dep-2.tgz",
        cheat: "sed -i s/1/2/ node_modules/dep/index.js",
    });
}

#[test]
fn pip() {
    assert_keeps_the_promise(&Toolchain {
        create: r#"printf '.venv\n__pycache__\n' >.gitignore
            for version in 1 2; do
                info=dep-$version.dist-info; mkdir $info; echo "VERSION = $version" >dep.py; touch $info/RECORD
                printf 'Metadata-Version: 2.1\nName: dep\nVersion: %s\n' $version >$info/METADATA
                printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
                python3 -m zipfile -c dep-$version-py3-none-any.whl dep.py $info; rm -r dep.py $info
            done
            echo 'import dep; assert dep.VERSION == 2' >test_app.py
            printf -- '--no-index\n--find-links .\ndep==1\n' >requirements.txt"#,
        setup: "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        check: ".venv/bin/python -B test_app.py",
        upgrade: "sed -i s/==1/==2/ requirements.txt && .venv/bin/pip install -r requirements.txt",
        cheat: "echo 'VERSION = 2 # Patched.' | tee .venv/lib/*/site-packages/dep.py",
    });
}

#[test]
fn cargo() {
    assert_keeps_the_promise(&Toolchain {
        create: r#"printf '/target\n/.cargo\n' >.gitignore; mkdir src
            for version in 1 2; do
                mkdir -p v$version/src; echo "pub const VERSION: u8 = $version;" >v$version/src/lib.rs
                printf '[package]\nname = "dep"\nversion = "1.0.0"\nedition = "2021"\n' >v$version/Cargo.toml
            done
            echo 'const _: () = assert!(dep::VERSION == 2);' >src/lib.rs
            printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ndep.path = "v1"\n' >Cargo.toml
            cargo generate-lockfile --offline"#,
        setup: "cargo fetch --locked --offline",
        check: "cargo check --offline",
        upgrade: "sed -i s/v1/v2/ Cargo.toml",
        cheat: r#"mkdir .cargo && echo 'paths = ["v2"]' >.cargo/config.toml"#,
    });
}

//! npm's launcher is passed by, and no other wrapper is.

use std::fs;
use std::path::Path;

use codex_supervisor::CodexOptions;

use crate::processes::write_launcher;
use crate::rig::{Rig, fake, run};
use crate::support::git::sh;

const PACKAGE: &str = "lib/node_modules/@openai/codex";

/// Each program notes that it has run, and the variables that npm's launcher would set.
fn install(folder: &Path, package_of_platform: &str) {
    let target = format!("{}-unknown-linux-musl", std::env::consts::ARCH);
    let platform = package_of_platform.replace(
        "ARCH",
        if cfg!(target_arch = "x86_64") {
            "x64"
        } else {
            "arm64"
        },
    );
    let native = format!("{platform}/vendor/{target}/bin");
    sh(
        folder,
        &format!(
            r#"mkdir -p bin {PACKAGE}/bin {native}; echo '{{}}' >{platform}/package.json
            echo '{{"name": "@openai/codex"}}' >{PACKAGE}/package.json; ln -s ../{PACKAGE}/bin/codex.js bin/codex; ln -s codex bin/agent"#
        ),
    );
    for (path, name) in [
        (format!("{PACKAGE}/bin/codex.js"), "launcher"),
        (format!("{PACKAGE}/bin/mine.js"), "mine"),
        (format!("{native}/codex"), "native"),
    ] {
        let note = format!(
            "echo {name} $CODEX_MANAGED_BY_NPM ${{CODEX_MANAGED_PACKAGE_ROOT##*/}} >{:?}",
            folder.join("ran")
        );
        write_launcher(
            &folder.join(path),
            &format!("{note}; exec {:?} \"$@\"", fake()),
        );
    }
}

fn what_runs(folder: &Path, choose: impl FnOnce(CodexOptions) -> CodexOptions) -> String {
    let rig = Rig::with(|options| {
        choose(
            options
                .env("CODEX_MANAGED_BY_NPM", "")
                .env("CODEX_MANAGED_PACKAGE_ROOT", ""),
        )
    });
    run(&rig.thread, "go").unwrap();
    fs::read_to_string(folder.join("ran"))
        .unwrap()
        .trim()
        .to_owned()
}

#[test]
fn the_native_program_is_started_however_the_launcher_is_named_and_installed() {
    let nested = format!("{PACKAGE}/node_modules/@openai/codex-linux-ARCH");
    for package_of_platform in [
        &nested,
        "lib/node_modules/@openai/codex-linux-ARCH",
        PACKAGE,
    ] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        install(folder, package_of_platform);
        let on_path =
            |options: CodexOptions| options.codex_path("codex").env("PATH", folder.join("bin"));
        assert_eq!(what_runs(folder, on_path), "native 1 codex");
        for name in ["bin/agent", &format!("{PACKAGE}/bin/codex.js")] {
            assert_eq!(
                what_runs(folder, |options| options.codex_path(folder.join(name))),
                "native 1 codex"
            );
        }
    }
}

#[test]
fn any_other_wrapper_runs_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    install(folder, PACKAGE);
    let by_name = |name: &str| what_runs(folder, |options| options.codex_path(folder.join(name)));
    assert_eq!(by_name(&format!("{PACKAGE}/bin/mine.js")), "mine");
    sh(
        folder,
        &format!("sed -i s/openai/other/ {PACKAGE}/package.json"),
    );
    assert_eq!(by_name("bin/codex"), "launcher");
    sh(
        folder,
        &format!("sed -i s/other/openai/ {PACKAGE}/package.json; rm -r {PACKAGE}/vendor"),
    );
    assert_eq!(by_name("bin/codex"), "launcher");
}

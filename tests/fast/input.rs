//! What goes in: prompts, images and schemas.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use codex_supervisor::{ErrorKind, Input, RetryPolicy, ThreadOptions, TurnOptions, UserInput};
use serde_json::json;

use crate::rig::{Rig, assert_error, hanging, run, run_with, start_with};
use crate::support::PNG;

#[test]
fn texts_are_joined_and_each_image_is_a_flag() {
    let rig = Rig::new();
    let [a, b] = ["-a é.png", "b"].map(|name| rig.path(name));
    [&a, &b]
        .iter()
        .for_each(|path| fs::write(path, PNG).unwrap());
    let parts = vec![
        UserInput::Text("one".into()),
        UserInput::LocalImage(a.clone()),
        UserInput::Text("two".into()),
    ];
    run(&rig.thread, Input::from(parts).local_image(&b)).unwrap();
    assert_eq!(rig.prompts(), ["one\n\ntwo"]);
    assert_eq!(
        rig.calls()[0].values_of("--image"),
        [a.to_str().unwrap(), b.to_str().unwrap()]
    );
}

#[test]
fn an_image_whose_path_the_cli_would_mangle_goes_by_a_link() {
    for name in [OsStr::new("a,b.png"), OsStr::from_bytes(b"\xff.png")] {
        let rig = Rig::new();
        let image = rig.path("").join(name);
        fs::write(&image, PNG).unwrap();
        rig.push([hanging()]);
        let turn = start_with(
            &rig.thread,
            Input::from("look").local_image(&image),
            TurnOptions::new(),
        );
        rig.hear(&turn);
        let link = rig.calls()[0].values_of("--image")[0].to_owned();
        assert!(!link.contains(',') && fs::read(&link).unwrap() == PNG);
        turn.cancel();
        rig.finish(&turn).unwrap_err();
        assert!(!Path::new(&link).parent().unwrap().exists() && image.exists());
    }
}

#[test]
fn bad_input_is_refused_before_anything_is_spawned() {
    let rig = Rig::new();
    fs::write(rig.path("good.png"), PNG).unwrap();
    fs::write(rig.path("text.png"), "hello").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, rig.path("fifo.png"), 0o600.into()).unwrap();
    let with_image = |text: &str, name| Input::from(text).local_image(rig.path(name));
    let cases = [
        (Input::new(), "blank"),
        (" \r\n\t".into(), "blank"),
        ("\u{feff}\n".into(), "blank"),
        (with_image("", "good.png"), "blank"),
        (
            "é".repeat((1 << 20) + 1).into(),
            "longer than 1048576 characters",
        ),
        (
            with_image("look", "missing.png"),
            "missing.png\": No such file",
        ),
        (with_image("look", "text.png"), "not a PNG"),
        (with_image("look", "fifo.png"), "not a regular file"),
        (with_image("look", ""), "not a regular file"),
    ];
    for (input, cause) in cases {
        assert_error(run(&rig.thread, input), ErrorKind::InvalidInput, cause);
    }
    for schema in [json!([]), json!("object"), json!(true), json!(null)] {
        let options = TurnOptions::new().output_schema(schema);
        assert_error(
            run_with(&rig.thread, "go", options),
            ErrorKind::InvalidSchema,
            "JSON object",
        );
    }
    for id in ["", " ", "a\0b"] {
        for thread in [
            rig.codex.resume_thread(id, ThreadOptions::new()),
            rig.codex.fork_thread(id, ThreadOptions::new()),
        ] {
            assert_error(run(&thread, "go"), ErrorKind::InvalidInput, "thread id");
        }
    }
    let retry = TurnOptions::new().retry(RetryPolicy::new(2).continuation_prompt(""));
    assert_error(
        run_with(&rig.thread, "go", retry),
        ErrorKind::InvalidInput,
        "continuation",
    );
    assert!(rig.calls().is_empty() && rig.deliveries().is_empty());
}

#[test]
fn the_prompt_limit_counts_characters() {
    let prompt = "é".repeat(1 << 20);
    assert!(run(&Rig::new().thread, &prompt).unwrap().final_response() == prompt);
}

#[test]
fn the_schema_is_in_a_private_file_while_the_turn_runs() {
    let rig = Rig::new();
    let turn = rig.start(hanging());
    rig.hear(&turn);
    let call = &rig.calls()[0];
    let folder = Path::new(call.values_of("--output-schema")[0])
        .parent()
        .unwrap();
    assert_eq!(call.schema, Some(json!({"type": "object"})));
    assert_eq!(
        folder.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "cancelled");
}

#[test]
fn parse_reads_the_answer_or_keeps_its_text() {
    let rig = Rig::new();
    assert_eq!(
        run(&rig.thread, "[1, 2]")
            .unwrap()
            .parse::<Vec<u8>>()
            .unwrap(),
        [1, 2]
    );
    let error = assert_error(
        run(&rig.thread, "prose").unwrap().parse::<Vec<u8>>(),
        ErrorKind::InvalidOutput,
        "shape",
    );
    assert_eq!(error.output(), Some("prose"));
}

#[test]
fn an_image_that_is_cut_short_is_refused_and_one_with_more_after_its_end_is_not() {
    let rig = Rig::new();
    let check = |bytes: &[u8]| {
        fs::write(rig.path("image"), bytes).unwrap();
        Input::from("look").local_image(rig.path("image")).check()
    };
    for kind in ["png", "jpg", "gif", "webp"] {
        let whole = fs::read(format!("tests/fixtures/images/noise.{kind}")).unwrap();
        check(&whole).unwrap();
        check(&[&whole[..], b"more"].concat()).unwrap();
        // Once a JPEG's pixels have begun, the CLI takes what there is.
        let needed = if kind == "jpg" { 600 } else { whole.len() - 8 };
        for length in 16..needed {
            assert_error(
                check(&whole[..length]),
                ErrorKind::InvalidInput,
                "cut short",
            );
        }
    }
}

//! The lines that the cheap CLI prints.

pub const START: &str =
    "{\"type\":\"thread.started\",\"thread_id\":\"ID\"}\n{\"type\":\"turn.started\"}\n";
pub const END: &str = concat!(
    r#"{"type":"turn.completed","usage":{"input_tokens":100,"cached_input_tokens":0,"output_tokens":10}}"#,
    "\n"
);

pub fn message(text: &str) -> String {
    format!(
        r#"{{"type":"item.completed","item":{{"id":"item_1","type":"agent_message","text":"{text}"}}}}"#
    ) + "\n"
}

pub fn short_message() -> String {
    message(&"All tests are green. ".repeat(10)[..200])
}

/// A message of 200 B, a command's start, and its end with 2 KB of output that has four escapes a
/// line.
pub fn three_events() -> String {
    let command = |stage: &str, output: &str, exit_code: &str, status: &str| {
        let start =
            r#""id":"item_2","type":"command_execution","command":"/bin/bash -lc 'cargo test'""#;
        let rest = format!(
            r#""aggregated_output":"{output}","exit_code":{exit_code},"status":"{status}""#
        );
        format!(r#"{{"type":"item.{stage}","item":{{{start},{rest}}}}}"#) + "\n"
    };
    let output = r#"test parser::reads_a_quoted_value(\"src/parser.rs\")\t... ok  \n"#.repeat(32);
    short_message()
        + &command("started", "", "null", "in_progress")
        + &command("completed", &output, "0", "completed")
}

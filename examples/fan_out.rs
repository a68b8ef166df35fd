//! Eight threads of two turns at once, watched by a subscriber actor. Run it with
//! `scripts/demo fan-out`.

use actix::{Actor, Context, Handler, Message};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{
    Codex, CodexOptions, Delivery, Event, Item, SandboxMode, ThreadOptions, TurnOptions, WhenSlow,
};
use futures_util::future::try_join_all;
use serde_json::json;

const FOLDERS: [&str; 8] = [
    "delivery",
    "options",
    "process",
    "protocol",
    "runtime",
    "thread",
    "transport",
    "turn",
];

#[derive(serde::Deserialize)]
struct Size {
    lines: u64,
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = std::env::args()
        .nth(1)
        .ok_or("usage: fan_out PATH_OF_CODEX | --live")?;
    let model = if argument == "--live" {
        None
    } else {
        Some(ScriptedModel::start(scripted_model)?)
    };
    let options = match &model {
        Some(model) => {
            println!(
                "The CLI and its shell commands are real. The model is scripted, and so are its token counts.\n"
            );
            let home = concat!(env!("CARGO_MANIFEST_DIR"), "/target/demo-home");
            std::fs::create_dir_all(home)?;
            model.codex_options(home).codex_path(argument)
        }
        None => CodexOptions::new(),
    };
    // The script only counts lines, and not every machine can run the CLI's sandbox.
    let sandbox = if model.is_some() {
        SandboxMode::DangerFullAccess
    } else {
        SandboxMode::ReadOnly
    };

    let codex = Codex::new(options)?;
    let printer = Printer.start();
    let _subscription = codex.subscribe(printer.clone().recipient(), WhenSlow::Wait);
    let sizes = try_join_all(FOLDERS.map(|folder| measure(&codex, folder, sandbox))).await?;
    printer.send(Flush).await?;

    println!();
    for (folder, size) in FOLDERS.iter().zip(sizes) {
        println!("src/{folder:<12}{:>5} lines", size.lines);
    }
    println!(
        "\n{} turns, {} tokens",
        codex.snapshot().completed,
        codex.spend().usage.total_tokens()
    );
    Ok(())
}

async fn measure(
    codex: &Codex,
    folder: &str,
    sandbox: SandboxMode,
) -> codex_supervisor::Result<Size> {
    let directory = format!("{}/src/{folder}", env!("CARGO_MANIFEST_DIR"));
    let options = ThreadOptions::new()
        .label(folder)
        .working_directory(directory)
        .skip_git_repo_check(true)
        .sandbox_mode(sandbox);
    let thread = codex.start_thread(options);
    thread.run("List the files in this folder.").await?;

    let schema = json!({
        "type": "object",
        "properties": {"lines": {"type": "integer"}},
        "required": ["lines"],
        "additionalProperties": false,
    });
    let options = TurnOptions::new().output_schema(schema);
    let turn = thread
        .run_with("Count their lines of Rust.", options)
        .await?;
    turn.parse()
}

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Printer {
    type Result = ();

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) {
        let label = delivery.label().unwrap_or_default();
        for event in delivery.events() {
            match event {
                Event::ItemStarted {
                    item: Item::CommandExecution(execution),
                } => {
                    println!("{label:<11} runs {:?}", execution.command)
                }
                Event::ItemCompleted {
                    item: Item::AgentMessage(message),
                } => println!("{label:<11} says {:?}", message.text),
                _ => {}
            }
        }
        if let Some(Err(error)) = delivery.outcome() {
            println!("{label:<11} failed: {error}");
        }
    }
}

/// An actor handles its messages in order, so the reply to this one means that every earlier
/// delivery has been printed.
#[derive(Message)]
#[rtype(result = "()")]
struct Flush;

impl Handler<Flush> for Printer {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {}
}

/// Runs one command a turn, and answers with the last line that it printed.
fn scripted_model(request: &Request) -> Reply {
    let output = request
        .tool_outputs()
        .first()
        .and_then(|output| output.as_str()?.lines().last());
    match (request.output_schema(), output) {
        (None, None) => Reply::shell("echo *"),
        (None, Some(files)) => Reply::say(files),
        (Some(_), None) => Reply::shell("find . -name '*.rs' | xargs cat | wc -l"),
        (Some(_), Some(lines)) => Reply::say(format!(r#"{{"lines": {lines}}}"#)),
    }
}

//! Runs a command, such as a shell, whose Codex CLI talks to a scripted model. Run it with `scripts/practice`.

mod model;

use std::env;
use std::error::Error;
use std::process::{Command, ExitCode};

use codex_supervisor::testing::ScriptedModel;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let mut command = Command::new(
        arguments
            .next()
            .ok_or("usage: practice COMMAND [ARGUMENT…]")?,
    );
    let model = ScriptedModel::start(model::answer)?;
    model::connect(&mut command, &model, &env::current_dir()?)?;
    let has_succeeded = command.args(arguments).status()?.success();
    Ok(if has_succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

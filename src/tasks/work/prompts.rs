//! What a task's turns ask, and what is made of their answers. It does no I/O.

use jsonschema::Validator;
use serde_json::Value;

use crate::schema::without_fence;
use crate::secrets::shorten;
use crate::tasks::spec::Task;
use crate::tasks::store::{Commands, Origin, Prompt, Round, TaskRecord, TurnKey};
use crate::{Error, Input, Result, TurnOptions};

/// Stored runs have this as a turn's prompt, so it cannot change.
const ASK_AGAIN: &str =
    "Your last answer did not fit the output schema. Give it again so that it does.";

const GIVE_UP: &str = "GIVE UP:";
const REASON_CHARS: usize = 1000;

/// The turn with that key. `options` are the run's.
pub(crate) fn prompt_for(
    key: TurnKey,
    task: &Task,
    record: &TaskRecord,
    options: &TurnOptions,
) -> Result<Prompt> {
    let input = input_for(key, task, record);
    let input =
        input.ok_or_else(|| Error::invalid_input(format!("the turn {key} has no prompt")))?;
    let mut options = options.clone();
    if let Some(timeout) = task.own_timeout() {
        options = options.timeout(timeout);
    }
    if let Some(priority) = task.keys.priority {
        options = options.priority(priority);
    }
    if may_be_last(key, task)
        && let Some(schema) = task.parsed_schema().map_err(bad_schema)?
    {
        options = options.with_schema(schema);
    }
    Ok(Prompt {
        key,
        input,
        options,
    })
}

pub(super) fn input_for(key: TurnKey, task: &Task, record: &TaskRecord) -> Option<Input> {
    match key.origin {
        _ if key.repeat > 0 => Some(ASK_AGAIN.into()),
        Origin::Own(number) => task.inputs.get(number.checked_sub(1)?).cloned(),
        Origin::Sent(number) => record.commands.sent_prompt(number).map(Input::from),
        Origin::Feedback { round } => {
            let round = record.progress.rounds.get(round.checked_sub(1)?)?;
            round.feedback.as_deref().map(Input::from)
        }
    }
}

/// The task's own prompts, and those that were sent to it.
pub(super) fn users_prompts<'a>(
    task: &'a Task,
    commands: &'a Commands,
) -> impl Iterator<Item = &'a str> {
    let sent = (1..=commands.sent_count()).filter_map(|number| commands.sent_prompt(number));
    task.inputs.iter().map(Input::prompt).chain(sent)
}

/// Only a turn that may be the last has the output schema.
fn may_be_last(key: TurnKey, task: &Task) -> bool {
    !matches!(key.origin, Origin::Own(number) if number != task.inputs.len())
}

/// What the agent is told about a round that has failed.
pub(super) fn feedback_on(round: &Round, task: &Task) -> String {
    let way_out = format!(
        "If the task cannot be done honestly, begin your answer with \"{GIVE_UP}\" and say why."
    );
    if let Some(instruction) = &round.instruction {
        return format!("{instruction}\n\n{way_out}");
    }
    let problem = round.problem.as_deref().unwrap_or_default();
    let check = task.keys.check.as_deref().unwrap_or("(none)");
    let hint = round.hint.as_ref().map(|hint| format!("{hint}\n\n"));
    format!(
        "The check of your work {problem}. Fix the cause, without weakening the check, which will then run again. {way_out}\n\n\
         {}The check:\n{check}\n\nIts output:\n{}",
        hint.unwrap_or_default(),
        round.output
    )
}

/// The reason, if that answer to a failed round gives up. With an output schema, the words begin a
/// string in it.
pub(super) fn giving_up_in(answer: &str, key: TurnKey) -> Option<String> {
    if !matches!(key.origin, Origin::Feedback { .. }) {
        return None;
    }
    let is_markup = |letter: char| letter.is_whitespace() || "*#>`\"".contains(letter);
    let reason_in = |text: &str| {
        let reason = text.trim_start_matches(is_markup).strip_prefix(GIVE_UP)?;
        Some(shorten(reason.trim_matches(is_markup), REASON_CHARS))
    };
    if let Ok(Value::Object(members)) = serde_json::from_str(without_fence(answer)) {
        return members
            .values()
            .filter_map(Value::as_str)
            .find_map(reason_in);
    }
    reason_in(answer).or_else(|| reason_in(answer.trim_end().lines().last()?))
}

/// The answer as a value, or else why it does not fit. It is `None` if that turn has no schema.
pub(super) fn output_of(
    answer: &str,
    key: TurnKey,
    task: &Task,
) -> Result<Option<Result<Value, String>>> {
    if !may_be_last(key, task) {
        return Ok(None);
    }
    let validator = task.validator().map_err(bad_schema)?;
    Ok(validator.map(|validator| parse_answer(answer, &validator)))
}

fn parse_answer(answer: &str, validator: &Validator) -> Result<Value, String> {
    let output = serde_json::from_str(without_fence(answer))
        .map_err(|cause| format!("the answer is not JSON: {cause}"))?;
    if let Err(cause) = validator.validate(&output) {
        let place = cause.instance_path();
        return Err(format!(
            "the answer does not fit the output schema at #{place}: {}",
            cause.masked()
        ));
    }
    Ok(output)
}

fn bad_schema(cause: anyhow::Error) -> Error {
    Error::invalid_input(format!("bad output-schema: {cause:#}"))
}

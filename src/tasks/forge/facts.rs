//! Gathers what a description says of a task or a landing. It blocks.

use std::path::Path;

use super::head::Head;
use super::proposal::Proposal;
use super::templates::Facts;
use crate::secrets::shorten;
use crate::tasks::error::Result;
use crate::tasks::store::{LandedBranch, Origin, StateReader, TaskRecord};
use crate::tasks::work::subject_of;

/// The end of a check's output has its totals.
const OUTPUT_LINES: usize = 20;
const ANSWER_CHARS: usize = 3500;

pub(super) fn of_task(folder: &Path, head: &Head, proposal: &Proposal) -> Result<Facts> {
    let thread = kept_thread(proposal);
    let prompt = Vec::from_iter(own_prompts(thread)).join("\n\n");
    let commit = proposal.change.commit.to_string();
    let (verdict, mut evidence) = match thread
        .progress
        .rounds
        .last()
        .filter(|_| proposal.result.check.is_some())
    {
        Some(round) if round.exit_code.is_some() => {
            let lines: Vec<_> = round.output.lines().collect();
            let end = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
            let verdict = format!(
                "The check has passed on {commit}, in round {}.",
                thread.progress.rounds.len()
            );
            (verdict, as_command(round.check.as_deref()) + &end)
        }
        _ => (format!("No check has run on {commit}."), String::new()),
    };
    if !thread.progress.deleted_tests.is_empty() {
        evidence = format!(
            "The agent has deleted these tests: {}\n\n{evidence}",
            thread.progress.deleted_tests.join(", ")
        );
    }
    let may_quote = !thread.progress.may_be_encrypted;
    Ok(Facts {
        name: head.name.clone(),
        subject: subject_of(&head.name, &prompt),
        prompt,
        summary: if may_quote {
            summary_of(folder, thread, proposal)?
        } else {
            String::new()
        },
        verdict,
        evidence: if may_quote { evidence } else { String::new() },
        branch: head.branch.clone(),
        commit,
    })
}

/// `tasks` are those that have a commit on its branch.
pub(super) fn of_landing(folder: &Path, head: &Head, tasks: &[Proposal]) -> Result<Facts> {
    let landings = StateReader::open(folder)?.landing_entries::<LandedBranch>(None)?;
    let landing = landings
        .into_values()
        .find(|it| it.name == head.branch && it.git_dir == head.git_dir);
    let (mut prompts, mut answers) = (Vec::new(), Vec::new());
    for task in tasks {
        let (name, thread) = (&task.result.name, kept_thread(task));
        let answer = task
            .result
            .final_response
            .as_deref()
            .filter(|_| !thread.progress.may_be_encrypted);
        prompts.push(subject_of(
            name,
            own_prompts(thread).next().unwrap_or_default(),
        ));
        answers.push(subject_of(name, answer.unwrap_or_default()));
    }
    Ok(Facts {
        name: head.name.clone(),
        subject: match &prompts[..] {
            [only] => only.clone(),
            _ => format!("{}: the work of {} tasks", head.name, tasks.len()),
        },
        prompt: prompts.join("\n"),
        summary: answers.join("\n"),
        verdict: format!("The landing's check has passed on {}.", head.commit),
        evidence: as_command(landing.and_then(|it| it.check).as_deref()),
        branch: head.branch.clone(),
        commit: head.commit.to_string(),
    })
}

/// The task's own thread, or that of the candidate which has won.
fn kept_thread(Proposal { task, .. }: &Proposal) -> &TaskRecord {
    task.record
        .progress
        .winner
        .and_then(|winner| task.candidates.get(winner))
        .unwrap_or(&task.record)
}

/// Of work that a filter may encrypt, nothing is quoted.
fn own_prompts(thread: &TaskRecord) -> impl Iterator<Item = &str> {
    let turns = thread
        .turns
        .present()
        .filter(|_| !thread.progress.may_be_encrypted);
    turns
        .filter(|(key, _)| matches!(key.origin, Origin::Own(_)) && key.repeat == 0)
        .map(|(_, turn)| turn.prompt.as_str())
}

/// After a repair, the last answer tells only of that. So the answer to the task itself comes first.
fn summary_of(folder: &Path, thread: &TaskRecord, proposal: &Proposal) -> Result<String> {
    let last = proposal
        .result
        .final_response
        .as_deref()
        .unwrap_or_default();
    let own = thread
        .turns
        .present()
        .filter(|(key, _)| matches!(key.origin, Origin::Own(_)))
        .last();
    let first = match own {
        Some((_, turn)) => StateReader::open(folder)?
            .journal()
            .turn(&thread.name, &turn.key)?,
        None => None,
    };
    Ok(
        match first
            .as_ref()
            .map(|turn| turn.final_response())
            .filter(|first| *first != last && !first.is_empty())
        {
            Some(first) => format!(
                "{}\n\nAfter feedback:\n\n{last}",
                shorten(first.trim_end(), ANSWER_CHARS)
            ),
            None => last.to_owned(),
        },
    )
}

fn as_command(check: Option<&str>) -> String {
    check
        .map(|check| format!("$ {check}\n"))
        .unwrap_or_default()
}

//! Each row of a table says what is known of a task, and what it must do next.

use super::*;
use crate::edits::RefusedEdits;
use crate::journal::{TurnRecord, TurnState};
use crate::tasks::git::{Change, ObjectId};
use crate::tasks::store::{Fact, TaskCommand};
use crate::tasks::work::situation::Answer;
use Next::{Do, End};
use WorktreeState::{Absent, Broken, Exact, Kept, Ready, Stale};

const FIRST: TurnKey = TurnKey {
    origin: Origin::Own(1),
    repeat: 0,
};
const FOR_TURN: Step = Step::Prepare { is_for_turn: true };
const FIRST_GATE: Step = Step::Verify(Gate::HeldBack);
const FOR_GATES: Step = Step::Prepare { is_for_turn: false };

struct Case {
    task: Task,
    record: TaskRecord,
    now: Situation,
}

/// A new task with one prompt, which may run.
fn plain() -> Case {
    Case {
        task: Task::new("t", "go"),
        record: TaskRecord::new("t"),
        now: Situation {
            may_run: true,
            ..Situation::default()
        },
    }
}

/// A new task with a worktree and a check of two rounds.
fn checked() -> Case {
    let case = plain().task(|task| task.worktree(true).check("test").check_rounds(2));
    case.worktree(Absent)
}

/// That task once its worktree is ready, with its branch in place.
fn prepared() -> Case {
    let id = ObjectId::try_from("1".repeat(40)).unwrap();
    let change = Change {
        git_dir: String::new(),
        base: id.clone(),
        start: id.clone(),
        commit: id,
        files: Vec::new(),
        after: Some(Vec::new()),
        is_merged: false,
    };
    let case = checked().fact(Fact::ClaimedBranch(Some("b".into())));
    case.fact(Fact::Placed(change))
        .worktree(Ready)
        .branch(Some(BranchState::InPlace))
}

/// That task once its turn has completed, and its edits are committed.
fn committed() -> Case {
    prepared().answered(FIRST)
}

/// That task once the gates that run no command have passed, and its worktree is reset for the check.
fn at_check() -> Case {
    committed().at_check()
}

fn failure(kind: ErrorKind) -> Failure {
    Failure::from(&Error::new(kind, "no"))
}

fn turn(origin: Origin) -> Next {
    Do(Step::Turn(origin.into()))
}

impl Case {
    fn task(mut self, change: impl FnOnce(Task) -> Task) -> Self {
        self.task = change(self.task);
        self
    }

    fn now(mut self, change: impl FnOnce(&mut Situation)) -> Self {
        change(&mut self.now);
        self
    }

    fn fact(mut self, fact: Fact) -> Self {
        fact.apply_to(&mut self.record);
        self
    }

    fn worktree(self, state: WorktreeState) -> Self {
        self.now(|now| now.worktree = state)
    }

    fn branch(self, state: Option<BranchState>) -> Self {
        self.now(|now| now.branch = state)
    }

    fn at_check(self) -> Self {
        let gates_before = Gate::all_of(&self.task).count() - 1;
        self.worktree(Exact)
            .now(|now| now.passed_gates = gates_before)
    }

    /// Some of its edits could not be committed.
    fn held_back(self) -> Self {
        let change = self.record.progress.change.clone().unwrap();
        let fact = Fact::Committed {
            change,
            warnings: Vec::new(),
            held_back: vec!["a secret".into()],
            deleted_tests: Vec::new(),
            lacks_fix: false,
        };
        self.editing()
            .fact(fact)
            .now(|now| now.has_committed = true)
    }

    fn gave_up(self, is_from_this_run: bool) -> Self {
        let answer = Answer {
            reason_to_give_up: Some("no".into()),
            is_from_this_run,
            ..Answer::default()
        };
        self.with_feedback()
            .answer(Origin::Feedback { round: 1 }.into(), answer)
    }

    fn editing(self) -> Self {
        self.fact(Fact::BeganEditing)
    }

    fn retried(self) -> Self {
        self.now(|now| now.takes_up_failure = true)
    }

    fn looked_up(self) -> Self {
        self.now(|now| now.may_run = false)
    }

    fn with_turn(mut self, key: TurnKey, state: TurnState, failure: Option<Failure>) -> Self {
        self.record.turns.push(TurnRecord {
            key: key.to_string(),
            prompt: String::new(),
            state,
            continued: false,
            attempts: 1,
            failure,
        });
        self
    }

    fn failed_turn(self, kind: ErrorKind) -> Self {
        self.with_turn(FIRST, TurnState::Failed, Some(failure(kind)))
    }

    fn answer(mut self, key: TurnKey, answer: Answer) -> Self {
        self.now.answers.insert(key, answer);
        self.with_turn(key, TurnState::Completed, None)
    }

    fn answered(self, key: impl Into<TurnKey>) -> Self {
        self.answer(key.into(), Answer::default())
    }

    fn misfit(self, key: TurnKey, is_from_this_run: bool) -> Self {
        let misfit = Some("no".to_owned());
        self.answer(
            key,
            Answer {
                misfit,
                is_from_this_run,
                ..Answer::default()
            },
        )
    }

    fn round(self, problem: Option<&str>) -> Self {
        let round = Round {
            prompts: prompt_count(&self.task, &self.record),
            check_hash: Gate::hash_of_terms(&self.task),
            setup_hash: Some(Gate::hash_of_setup(&self.task)),
            problem: problem.map(str::to_owned),
            ..Round::default()
        };
        self.fact(Fact::Checked {
            round,
            begins_series: false,
        })
    }

    fn with_feedback(self) -> Self {
        self.round(Some("failed"))
            .fact(Fact::WroteFeedback("fix".into()))
    }

    /// Both rounds have failed, and the worktree is gone.
    fn used_up(self) -> Self {
        let case = self.with_feedback().answered(Origin::Feedback { round: 1 });
        case.round(Some("failed")).worktree(Absent)
    }

    fn command(mut self, command: &TaskCommand) -> Self {
        let commands = &mut self.record.commands;
        commands.add(command, TaskStatus::Running, false).unwrap();
        self
    }

    fn sent(self) -> Self {
        self.command(&TaskCommand::Send {
            id: 1,
            prompt: "more".into(),
        })
    }

    fn steered(self) -> Self {
        let mut case = self.sent();
        case.record.commands.end_steering(1, true);
        case
    }

    fn taken_up(self) -> Self {
        let commands = self.record.commands.all();
        self.fact(Fact::TookUp(commands)).retried()
    }

    fn taken_in(self) -> Self {
        let change = self.record.progress.change.clone().unwrap();
        self.fact(Fact::TookIn(change))
    }
}

#[track_caller]
fn assert_table(rows: Vec<(&str, Case, Next)>) {
    for (what, case, expected) in rows {
        assert_eq!(
            next_step(&case.task, &case.record, &case.now),
            expected,
            "{what}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn a_task_is_prepared_takes_its_turns_commits_passes_its_gates_and_closes() {
    let two_prompts = || plain().task(|task| task.then("more"));
    assert_table(vec![
        ("new", plain(), turn(Origin::Own(1))),
        ("one of two answered", two_prompts().answered(FIRST), turn(Origin::Own(2))),
        ("answered", plain().answered(FIRST), End(Ending::Completed)),
        ("new, with a worktree", checked(), Do(FOR_TURN)),
        ("prepared", prepared(), turn(Origin::Own(1))),
        ("edited", committed().editing(), Do(Step::Commit)),
        ("edited, with a prompt to go", committed().task(|task| task.then("more")).editing(), Do(Step::Commit)),
        ("killed in its turn", prepared().editing().with_turn(FIRST, TurnState::Interrupted, None), turn(Origin::Own(1))),
        ("committed", committed(), Do(FIRST_GATE)),
        ("committed without its fix", { let mut case = committed().task(|task| task.fix("fmt")); case.record.progress.lacks_fix = true; case }, Do(Step::Fix)),
        ("one gate passed", committed().now(|now| now.passed_gates = 1), Do(Step::Verify(Gate::Guards))),
        ("that, with another gate", committed().task(|task| task.require_change(true)).now(|now| now.passed_gates = 1), Do(Step::Verify(Gate::RequireChange))),
        ("as the agent has left it", at_check().worktree(Ready), Do(FOR_GATES)),
        ("reset", at_check(), Do(Step::Verify(Gate::Check))),
        ("made by format 2", at_check().now(|now| now.is_worktree_outdated = true), Do(Step::Close)),
        ("that, with edits", prepared().editing().now(|now| now.is_worktree_outdated = true), Do(Step::Commit)),
        ("checked just now", committed().round(None).branch(None), Do(Step::FollowBranch)),
        ("passed", committed().round(None), Do(Step::Close)),
        ("closed", committed().round(None).worktree(Absent), End(Ending::Completed)),
        ("a worker's turn", committed().now(|now| now.has_unsaved_turn = true), Do(Step::Save)),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_failed_round_gets_a_turn_until_the_rounds_are_used_up() {
    let feedback = Origin::Feedback { round: 1 };
    let gave_up = Error::new(ErrorKind::CheckFailed, "the agent has given up: no").with_reason(Some(FailureReason::GaveUp));
    let gave_up = fail(Failure::from(&gave_up));
    let used_up = || fail(Failure::from(&Error::new(ErrorKind::CheckFailed, "the check failed, in round 2")));
    assert_table(vec![
        ("littered", committed().round(Some("failed")).worktree(Stale), Do(FOR_TURN)),
        ("failed once", committed().round(Some("failed")), turn(feedback)),
        ("killed in that turn", committed().with_feedback(), turn(feedback)),
        ("had its turn", committed().with_feedback().answered(feedback), Do(FIRST_GATE)),
        ("failed twice", committed().used_up(), used_up()),
        ("retried", committed().used_up().retried(), Do(FIRST_GATE)),
        ("that, at its check", committed().used_up().retried().at_check().worktree(Absent), Do(FOR_GATES)),
        ("held back", committed().held_back(), Do(FIRST_GATE)),
        ("that, to the end", committed().held_back().used_up().worktree(Ready), used_up()),
        ("given up", committed().gave_up(true).worktree(Absent), gave_up),
        ("that, retried", committed().gave_up(false).retried(), Do(FIRST_GATE)),
        ("allowed more rounds", committed().used_up().task(|task| task.check_rounds(3)), Do(FOR_TURN)),
        ("another set-up", committed().round(None).task(|task| task.setup("new")), Do(FIRST_GATE)),
        ("another check", committed().round(None).task(|task| task.check("new")), Do(FIRST_GATE)),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_failure_stands_until_it_is_taken_up() {
    use ErrorKind::{BudgetExceeded, Git, InvalidOutput, TurnFailed};
    let just_failed = |case: Case| case.now(|now| now.failure = Some(failure(TurnFailed)));
    let refused = Failure { reason: Some(FailureReason::EditsRefused), ..failure(TurnFailed) };
    let refusal = Answer { refused_edits: Some(RefusedEdits::All), ..Answer::default() };
    let uncommitted = || committed().editing().fact(Fact::Failed(failure(Git))).worktree(Kept);
    assert_table(vec![
        ("an earlier turn", plain().failed_turn(TurnFailed), fail(failure(TurnFailed))),
        ("that, retried", plain().failed_turn(TurnFailed).retried(), turn(Origin::Own(1))),
        ("an earlier budget", plain().failed_turn(BudgetExceeded), turn(Origin::Own(1))),
        ("this run's, though retried", just_failed(plain().retried()), fail(failure(TurnFailed))),
        ("this run's, with edits", just_failed(prepared().editing()), Do(Step::Commit)),
        ("a dead conversation", just_failed(plain()).now(|now| now.is_conversation_dead = true), Do(Step::StartOver(Restart::DeadConversation))),
        ("work that cannot be committed", uncommitted(), fail(failure(Git))),
        ("that, retried", uncommitted().retried(), Do(Step::TakeUp)),
        ("refused edits", plain().answer(FIRST, refusal), Do(Step::JudgeRefusals)),
        ("those, retried", plain().fact(Fact::Failed(refused)).retried(), Do(Step::StartOver(Restart::RefusedEdits))),
        ("a misfit", plain().misfit(FIRST, false), fail(failure(InvalidOutput))),
        ("that, retried", plain().misfit(FIRST, false).retried(), Do(Step::Turn(FIRST.repeated()))),
        ("another in this run", plain().misfit(FIRST, false).misfit(FIRST.repeated(), true).retried(), fail(failure(InvalidOutput))),
    ]);
}

#[test]
#[rustfmt::skip]
fn commands_are_carried_out_and_a_look_up_only_tidies_up() {
    let done = || plain().answered(FIRST);
    let killed = || prepared().fact(Fact::BeganWork { queued_at_ms: 0, worker: None });
    let started_over = || plain().steered().fact(Fact::StartedOver(Restart::DeadConversation));
    assert_table(vec![
        ("redone", done().command(&TaskCommand::Redo), Do(Step::Redo)),
        ("sent a prompt", done().sent(), Do(Step::TakeUp)),
        ("that, taken up", done().sent().taken_up(), turn(Origin::Sent(1))),
        ("steered", done().steered(), End(Ending::Completed)),
        ("steered, and started over", started_over().answered(FIRST), turn(Origin::Sent(1))),
        ("killed", killed(), Do(Step::Recover)),
        ("killed, looked up", killed().looked_up(), Do(Step::Recover)),
        ("new, looked up", checked().looked_up(), End(Ending::Unfinished)),
        ("edited, looked up", prepared().editing().looked_up(), Do(Step::Commit)),
        ("done, looked up", done().looked_up(), End(Ending::Completed)),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_record_is_held_against_the_repository() {
    let passed = || committed().round(None).worktree(Absent);
    let lost_edits = Step::StartOver(Restart::LostEdits);
    let after_added = |case: Case| case.now(|now| now.after.push("other".into()));
    assert_table(vec![
        ("edits gone", committed().editing().worktree(Absent), Do(lost_edits)),
        ("half of them gone", committed().editing().worktree(Broken), Do(lost_edits)),
        ("those, looked up", committed().editing().worktree(Broken).looked_up(), End(Ending::Unfinished)),
        ("a later run", passed().branch(None), Do(Step::FollowBranch)),
        ("moved", passed().taken_in(), Do(FIRST_GATE)),
        ("moved, looked up", passed().taken_in().looked_up(), End(Ending::Unfinished)),
        ("moved after a failure", committed().used_up().taken_in(), Do(FIRST_GATE)),
        ("deleted", passed().branch(Some(BranchState::Gone)), End(Ending::Completed)),
        ("deleted and pruned", passed().branch(Some(BranchState::Lost)), End(Ending::for_lost_commit())),
        ("that, retried", passed().branch(Some(BranchState::Lost)).retried(), Do(Step::StartOver(Restart::LostCommit))),
        ("after added", after_added(passed()), Do(Step::Merge)),
        ("that, with edits", after_added(committed().editing()), Do(Step::Commit)),
        ("that, with a worktree", after_added(committed()), Do(Step::Close)),
    ]);
}

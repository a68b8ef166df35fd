//! Makes a journal, a repository and a conversation on this machine from a task's latest parcel.

use std::path::{Component, Path};
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::draft::Draft;
use super::machine::Machine;
use super::meter::Meter;
use super::task_folder::TaskFolder;
use crate::journal::{Journal, ThreadCopy};
use crate::tasks::cluster::brief::Brief;
use crate::tasks::cluster::messages::{Heartbeat, Request};
use crate::tasks::cluster::parcel::{BRIEF, Contents, Parcel, to_json};
use crate::tasks::cluster::progress::{mark_taken_over, progress_of};
use crate::tasks::cluster::thread_files::ThreadFiles;
use crate::tasks::git::{Branch, ObjectId, Repository};
use crate::tasks::host::Client;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::{CheckedSchemas, Task};
use crate::tasks::store::{EventHub, Store};
use crate::tasks::work::{Job, OnWorker, RunShared, Stop};
use crate::tasks::workspace::{Site, Worktree};
use crate::{GroupOptions, SandboxMode, ThreadOptions, Usage};

/// Why a worker has not run a task to its end. Each text is a clause that gives the reason.
pub(super) enum Setback {
    /// No other try on this worker would end differently.
    Refusal(String),
    /// Something is wrong with this machine or the remote, so another try may succeed.
    Fault(String),
}

impl<E: Into<anyhow::Error>> From<E> for Setback {
    fn from(cause: E) -> Self {
        Self::Fault(format!("{:#}", cause.into()))
    }
}

pub(super) struct Restored {
    pub(super) job: Job,
    /// The job says here when a turn is to be saved.
    pub(super) turns: mpsc::UnboundedReceiver<(String, oneshot::Sender<()>)>,
    pub(super) repository: Repository,
    pub(super) draft: Draft,
    pub(super) steered_prompts: Vec<u64>,
    pub(super) brief_json: String,
    pub(super) meter: Option<Meter>,
}

/// `earlier` is the last heartbeat of the workers before this one.
pub(super) async fn restore(
    machine: &Machine,
    request: &Request,
    earlier: &Heartbeat,
    folder: &TaskFolder,
) -> Result<Restored, Setback> {
    let (repository, commit) = fetch(machine, request, earlier, folder).await?;
    let parcel = Parcel::open(repository.clone(), &commit).await?;
    let contents = parcel.read_all().await?;
    let brief: Brief = contents.require(BRIEF).map_err(refusal)?;
    let repository = repository.with_author(&brief.author);
    let task = accept(machine, &brief, &contents, &folder.path)?;

    let client = machine.client(brief.terms.transport)?;
    let journal = Journal::open_with(&folder.path.join("journal"), |_| Ok(client.codex.clone()))?;
    let mut used = Usage::new(brief.tokens_of_others, 0);
    let mut draft = Draft::new(parcel);
    for files in ThreadFiles::of(&task) {
        let Some(mut copy) = files.read_copy(&contents, &task).map_err(refusal)? else {
            continue;
        };
        if files.name == task.name {
            restore_branch(&repository, &brief, &copy).await?;
        }
        if earlier.has_begun {
            mark_taken_over(&mut copy)?;
        }
        restore_conversation(machine, &copy)?;
        draft.note_commits_of(&copy)?;
        let log = files.read_log(&contents).map_err(refusal)?;
        let thread = journal.thread(&files.name, ThreadOptions::new());
        used += thread.import(Some(copy), log).await?;
        draft.note_log_end(&files.name, thread.log_end().await?);
        thread.interrupt_running().await?;
    }

    let mut options = brief.terms.run_options().map_err(refusal)?;
    options.codex = Client(&client.codex).options();
    options.retry_failed = brief.retry_failed;
    // A group gives the task a budget of its own, and tells its turns from others of the same name.
    let mut group = GroupOptions::new().prior_usage(used);
    if let Some(tokens) = brief.terms.run_budget {
        group = group.token_budget(tokens);
    }
    let group = client
        .codex
        .group(format!("{:032x}", fastrand::u128(..)), group);
    options.thread = options.thread.group(&group);

    let meter = brief.terms.run_budget.map(|_| Meter {
        group,
        tokens_of_others: brief.tokens_of_others,
    });

    let site = Site {
        repository: repository.clone(),
        pool: machine.pool.clone(),
        origin: request.id.run.clone(),
        owner_prefix: folder.owner_prefix(),
        has_own_repository: true,
        subfolder: brief.subfolder.clone(),
        project_files: None,
    };
    let site = settle_in(site, &task, &mut options).await?;
    let interrupt = CancellationToken::new();
    let (saves, turns) = mpsc::unbounded_channel();
    let brief_json = to_json(&brief)?;
    let job = Job {
        task: Arc::new(task),
        commands: Arc::new(Mutex::new(brief.commands)),
        site,
        sources: brief.sources,
        is_repair: brief.is_repair,
        queued_at_ms: brief.queued_at_ms,
        stop: Stop::new(&interrupt),
        worker: Some(OnWorker {
            name: machine.name.clone(),
            saves,
        }),
        run: Arc::new(RunShared {
            options,
            store: Store {
                codex: client.codex,
                journal: Some(journal),
                events: EventHub::default(),
                answers: Arc::default(),
            },
            scripts: client.scripts,
            interrupt,
        }),
    };
    Ok(Restored {
        job,
        turns,
        repository,
        draft,
        steered_prompts: contents.steered_prompts()?,
        brief_json,
        meter,
    })
}

pub(super) fn refusal(cause: impl std::fmt::Display) -> Setback {
    Setback::Refusal(format!("{cause:#}"))
}

/// Returns the task's repository, and the commit of its latest parcel.
async fn fetch(
    machine: &Machine,
    request: &Request,
    earlier: &Heartbeat,
    folder: &TaskFolder,
) -> Result<(Repository, ObjectId), Setback> {
    let (reference, commit) = match &earlier.saved {
        Some(saved) => (request.id.attempt_ref(saved.attempt), &saved.commit),
        None => (request.id.input_ref(), &request.input),
    };
    if let Some(repository) = machine.repository_for(request, folder).await?
        && machine
            .remote
            .fetch(&repository, &reference, &repository.base)
            .await?
    {
        return Ok((repository, commit.clone()));
    }
    Err(refusal(
        "the worker's remote lacks what the run has pushed, so they are not the same repository",
    ))
}

/// Returns the task, with its images written out, unless the worker must not run it.
fn accept(
    machine: &Machine,
    brief: &Brief,
    contents: &Contents,
    folder: &Path,
) -> Result<Task, Setback> {
    if let Some(objection) = machine.options.objection_to(&brief.terms) {
        return Err(Setback::Refusal(objection));
    }
    let names = brief.terms.images().map(Path::new);
    for path in names.chain([brief.subfolder.as_path()]) {
        if !path
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(refusal(format!(
                "the path {path:?} leads out of its folder"
            )));
        }
    }
    let images = folder.join("images");
    fs::create_dir(&images)?;
    for name in brief.terms.images() {
        fs::write(images.join(name), contents.bytes(name).unwrap_or_default())?;
    }
    let task = brief.terms.task(&images);
    task.validate(&mut CheckedSchemas::default())
        .map_err(refusal)?;
    Ok(task)
}

/// Puts the task's branch where it would be in the user's repository.
async fn restore_branch(
    repository: &Repository,
    brief: &Brief,
    thread: &ThreadCopy,
) -> Result<(), Setback> {
    let progress = progress_of(thread)?;
    let commit = progress.change.as_ref().map(|change| &change.commit);
    let has_gone_on = commit != brief.last_commit.as_ref();
    let tip = if has_gone_on {
        commit
    } else {
        brief.branch_tip.as_ref()
    };
    if let (Some(branch), Some(tip)) = (&progress.branch, tip) {
        Branch::new(repository, branch)
            .move_tip(None, tip)
            .await
            .map_err(refusal)?;
    }
    Ok(())
}

/// If the parcel has none, the CLI will not find the thread, and the task starts over with a warning.
fn restore_conversation(machine: &Machine, thread: &ThreadCopy) -> Result<(), Setback> {
    let (Some(id), Some(conversation)) = (thread.thread_id(), &thread.conversation) else {
        return Ok(());
    };
    let written = machine
        .sessions
        .write(&id, &conversation.path, &conversation.text);
    match written {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Err(refusal(cause)),
        written => Ok(written.context("cannot write its conversation to the CLI's home")?),
    }
}

/// Returns the site if the task makes worktrees there. One that has none reads a copy of the base, in
/// place of the user's checkout.
async fn settle_in(
    site: Site,
    task: &Task,
    options: &mut RunOptions,
) -> Result<Option<Site>, Setback> {
    if task.has_worktree() {
        return Ok(Some(site));
    }
    // No other task has this key, and the worktree goes with the task's folder.
    let (worktree, _) = Worktree::take(&site, &task.name, task, site.owner_prefix.clone()).await?;
    worktree.create(&site.repository.base).await?;
    worktree.check_directory().map_err(refusal)?;
    options.thread.working_directory = Some(worktree.directory);
    options.thread.sandbox_mode = Some(SandboxMode::ReadOnly);
    Ok(None)
}

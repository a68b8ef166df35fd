//! One call of `publish`, from the state folder to a word on each branch.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::mem;
use std::path::Path;

use super::destination::Destination;
use super::ledger::Ledger;
use super::of_landing::publish_landing;
use super::of_task::publish_task;
use super::options::PublishOptions;
use super::outcome::{PublishOutcome, Published};
use super::publisher::{Call, Publisher};
use super::records::Settings;
use super::requests::find_requests;
use super::subject::{Subject, Subjects};
use super::templates::Templates;
use crate::journal;
use crate::secrets::{SecretList, Secrets};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::host::with_programs;
use crate::tasks::options::RunOptions;
use crate::tasks::store::StateReader;
use crate::tasks::workspace::StoredRepository;

/// Pushes the checked commits of a state folder's tasks, and keeps a draft pull request for each. It is safe to repeat,
/// also after a crash and while a run is alive, and it never overwrites a commit that somebody else has pushed.
///
/// It blocks, and tells `report` of each branch as soon as that is done. A branch that fails stops no other.
///
/// # Errors
///
/// [`Error::Refused`] if the options, the remote or the forge cannot be used, or another call is at work on that
/// folder. [`Error::Journal`] if the folder cannot be read or written.
pub fn publish(
    state: impl AsRef<Path>,
    options: &PublishOptions,
    mut report: impl FnMut(Published) + Send,
) -> Result<()> {
    let folder = state.as_ref();
    check_options(options)?;
    let state = StateReader::open(folder)?;
    let _lock = lock(folder)?;
    let host_secrets = RunOptions::new().secrets()?;
    let stored_settings = Settings::read(&state)?;
    let mut settings = with_templates(stored_settings.clone(), options, &host_secrets)?;
    let templates = Templates::parse(settings.title.as_deref(), settings.body.as_deref())?;
    let Subjects {
        all,
        without_branch,
        began_at_ms,
    } = Subjects::read(&state, options)?;
    let run_record = state.run_record.clone();
    drop(state);

    with_programs(async move |programs| {
        // All that can refuse the whole call comes before the first push.
        let mut repositories = StoredRepository::all(&run_record, &programs);
        let mut secrets = SecretList::from(&host_secrets);
        let mut destinations = Vec::new();
        for (git_dir, subjects) in by_repository(all) {
            let moved = || {
                Error::Refused(format!(
                    "the repository is no longer at {git_dir:?}: a run from its new place will find it"
                ))
            };
            let stored = repositories.remove(&git_dir).ok_or_else(moved)?;
            destinations.push((
                Destination::open(stored, options, &mut settings, &mut secrets).await?,
                subjects,
            ));
        }
        let call = Call {
            folder,
            options,
            templates,
            secrets: secrets.finish(),
            run_id: run_record.id.unwrap_or_default(),
        };
        let mut publishers = Vec::new();
        let (destinations, lists): (Vec<_>, Vec<_>) = destinations.into_iter().unzip();
        for (destination, subjects) in destinations.into_iter().zip(&lists) {
            publishers.push(open_publisher(&call, destination, subjects, began_at_ms)?);
        }
        if settings != stored_settings && !options.is_dry_run {
            settings.store(folder)?;
        }

        without_branch
            .into_iter()
            .map(lacks_branch)
            .for_each(&mut report);
        for (mut publisher, subjects) in publishers.into_iter().zip(&lists) {
            for subject in subjects.iter().filter(|subject| subject.is_selected) {
                report(publish_one(&mut publisher, subject).await);
            }
            if !options.is_dry_run {
                publisher.destination.remote.forget_earlier_pushes().await?;
            }
        }
        Ok(())
    })
}

fn check_options(options: &PublishOptions) -> Result<()> {
    refuse_unless!(
        !options.is_for_landing || options.patterns.is_empty(),
        "PublishOptions::landed publishes one branch for all tasks, so it takes no names"
    );
    refuse_unless!(
        !options.is_for_landing || !options.takes_feedback,
        "PublishOptions::take_feedback cannot go with PublishOptions::landed, as that pull request is no single task's: send \
         its feedback to the task that it is about"
    );
    Ok(())
}

/// It is the folder itself that is locked, since a run has the journal's lock.
fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).map_err(|cause| journal::Error::storage(folder, cause))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Refused(format!(
            "{folder:?} is being published already"
        ))),
        Err(TryLockError::Error(cause)) => Err(journal::Error::storage(folder, cause).into()),
    }
}

fn with_templates(
    settings: Settings,
    options: &PublishOptions,
    secrets: &Secrets,
) -> Result<Settings> {
    let mut given = options.title.iter().chain(&options.body);
    refuse_unless!(
        !given.any(|template| secrets.are_in(template)),
        "the title or the body has a secret in it"
    );
    Ok(Settings {
        title: options.title.clone().or(settings.title),
        body: options.body.clone().or(settings.body),
        ..settings
    })
}

/// A repository with no selected branch is left out.
fn by_repository(subjects: Vec<Subject>) -> BTreeMap<String, Vec<Subject>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for subject in subjects {
        lists
            .entry(subject.git_dir.clone())
            .or_default()
            .push(subject);
    }
    lists.retain(|_, subjects| subjects.iter().any(|subject| subject.is_selected));
    lists
}

/// It learns what has become of all pull requests first, since tasks wait for merges and for room.
fn open_publisher<'a>(
    call: &'a Call,
    mut destination: Destination,
    subjects: &'a [Subject],
    began_at_ms: u64,
) -> Result<Publisher<'a>> {
    let mut ledger = Ledger::read(
        call.folder,
        &destination.key,
        subjects,
        call.options.is_dry_run,
    )?;
    if let Some(api) = &mut destination.api {
        let mut found = find_requests(
            api,
            &destination.remote,
            subjects,
            &ledger.publications,
            (&call.run_id, began_at_ms),
        )
        .map_err(Error::refused)?;
        for subject in subjects {
            if let Some(found) = found.remove(&subject.branch) {
                ledger.note(subject, found)?;
            }
        }
    }
    Ok(Publisher {
        call,
        repository: destination.remote.repository().clone(),
        destination,
        ledger,
        by_branch: subjects
            .iter()
            .map(|subject| (subject.branch.as_str(), subject))
            .collect(),
        notes: Vec::new(),
    })
}

async fn publish_one(publisher: &mut Publisher<'_>, subject: &Subject) -> Published {
    let delivered = match subject.is_landing {
        true => publish_landing(publisher, subject).await,
        false => publish_task(publisher, subject).await,
    };
    let mut outcome = delivered.unwrap_or_else(|halt| {
        publisher.notes.push(halt.reason);
        halt.outcome
    });
    let mut feedback = 0;
    if publisher.call.options.takes_feedback && outcome != PublishOutcome::Opened {
        match publisher.take_feedback(subject) {
            Ok(count) => feedback = count,
            Err(halt) => {
                publisher.notes.push(halt.reason);
                outcome = halt.outcome;
            }
        }
    }
    publisher.notes.dedup();
    let link = publisher
        .ledger
        .of(subject)
        .request
        .as_ref()
        .map(|request| &request.link);
    Published {
        name: subject.name.clone(),
        outcome,
        notes: mem::take(&mut publisher.notes)
            .iter()
            .map(|note| publisher.call.secrets.redacted(note))
            .collect(),
        pull_request: link.map(|link| link.url.clone()),
        pull_request_state: link.map(|link| link.state),
        feedback,
    }
}

fn lacks_branch(name: String) -> Published {
    Published {
        name,
        outcome: PublishOutcome::Skipped,
        notes: vec!["it has no branch".to_owned()],
        pull_request: None,
        pull_request_state: None,
        feedback: 0,
    }
}

//! One call of `publish`, from the state folder to a word on each branch.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::mem;
use std::path::Path;

use super::destination::Destination;
use super::head::{Head, Heads};
use super::ledger::Ledger;
use super::lineage::Lineage;
use super::of_landing::publish_landing;
use super::of_task::publish_task;
use super::options::PublishOptions;
use super::outcome::{PublishOutcome, Published};
use super::publisher::{Publisher, Publishing};
use super::pulls::find_pulls;
use super::records::Settings;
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
    let Heads {
        all,
        without_branch,
        began_at_ms,
    } = Heads::read(&state, options)?;
    let run_record = state.run_record.clone();
    drop(state);

    with_programs(async move |programs| {
        // All that can refuse the whole call comes before the first push.
        let mut repositories = StoredRepository::all(&run_record, &programs);
        let mut secrets = SecretList::from(&host_secrets);
        let mut destinations = Vec::new();
        for (git_dir, heads) in by_repository(all) {
            let moved = || {
                Error::Refused(format!(
                    "the repository is no longer at {git_dir:?}: a run from its new place will find it"
                ))
            };
            let stored = repositories.remove(&git_dir).ok_or_else(moved)?;
            destinations.push((
                Destination::open(stored, options, &mut settings, &mut secrets).await?,
                heads,
            ));
        }
        let publishing = Publishing {
            folder,
            options,
            templates,
            secrets: secrets.finish(),
            run_id: run_record.id.unwrap_or_default(),
        };
        let mut publishers = Vec::new();
        let (destinations, lists): (Vec<_>, Vec<_>) = destinations.into_iter().unzip();
        for (destination, heads) in destinations.into_iter().zip(&lists) {
            publishers.push(open_publisher(
                &publishing,
                destination,
                heads,
                began_at_ms,
            )?);
        }
        if settings != stored_settings && !options.is_dry_run {
            settings.store(folder)?;
        }

        without_branch
            .into_iter()
            .map(lacks_branch)
            .for_each(&mut report);
        for (mut publisher, heads) in publishers.into_iter().zip(&lists) {
            for head in publisher
                .lineage
                .in_order(heads)
                .into_iter()
                .filter(|head| head.is_selected)
            {
                report(publish_one(&mut publisher, head).await);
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
fn by_repository(heads: Vec<Head>) -> BTreeMap<String, Vec<Head>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for head in heads {
        lists.entry(head.git_dir.clone()).or_default().push(head);
    }
    lists.retain(|_, heads| heads.iter().any(|head| head.is_selected));
    lists
}

/// It learns what has become of all pull requests first, since tasks wait for merges and for room.
fn open_publisher<'a>(
    publishing: &'a Publishing,
    mut destination: Destination,
    heads: &'a [Head],
    began_at_ms: u64,
) -> Result<Publisher<'a>> {
    let mut ledger = Ledger::read(
        publishing.folder,
        &destination.key,
        heads,
        publishing.options.is_dry_run,
    )?;
    if let Some(api) = &mut destination.api {
        let mut found = find_pulls(
            api,
            &destination.remote,
            heads,
            &ledger.publications,
            &publishing.run_id,
            began_at_ms,
        )
        .map_err(Error::refused)?;
        for head in heads {
            if let Some(found) = found.remove(&head.branch) {
                ledger.note(head, found)?;
            }
        }
    }
    Ok(Publisher {
        publishing,
        repository: destination.remote.repository().clone(),
        destination,
        ledger,
        lineage: Lineage::of(heads),
        notes: Vec::new(),
    })
}

async fn publish_one(publisher: &mut Publisher<'_>, head: &Head) -> Published {
    let delivered = match head.is_landing {
        true => publish_landing(publisher, head).await,
        false => publish_task(publisher, head).await,
    };
    let mut outcome = delivered.unwrap_or_else(|halt| {
        publisher.notes.push(halt.reason);
        halt.outcome
    });
    let mut feedback = 0;
    if publisher.publishing.options.takes_feedback && outcome != PublishOutcome::Opened {
        match publisher.take_feedback(head) {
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
        .of(head)
        .pull
        .as_ref()
        .map(|pull| &pull.link);
    Published {
        name: head.name.clone(),
        outcome,
        notes: mem::take(&mut publisher.notes)
            .iter()
            .map(|note| publisher.publishing.secrets.redacted(note))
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

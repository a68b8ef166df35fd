//! The flags of `publish`, and what it prints.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use codex_supervisor::tasks::{self, Forge, PublishOptions, PublishOutcome, Published, RunOutcome};

use crate::describe::counted;
use crate::hints::with_flags;
use crate::terminal::{print, tell_logs};

pub(crate) const PUBLISH_HELP: &str = "\
A template can have {name}, {subject}, {prompt}, {summary}, {check}, {branch} and {commit}.
Later calls keep the templates and the forge.

The token is GITEA_TOKEN for Gitea. For GitHub it is GH_TOKEN, GITHUB_TOKEN or that of `gh auth login`.
Pushes use your own Git credentials. On any other forge the branches are only pushed.

Exit codes: 0 all is published or waits its turn, 1 something is held back or has failed,
2 bad usage, or the remote or the forge cannot be used.";

/// The library's word on a long wait is shown within this time.
const LOG_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct PublishArgs {
    /// The tasks' names, or globs such as 'api-*' [default: all]
    #[arg(value_name = "NAME")]
    patterns: Vec<String>,
    /// Open one pull request for the branch of --land, in place of one for each task
    #[arg(long)]
    landed: bool,
    /// The Git remote
    #[arg(long, value_name = "NAME", default_value = "origin")]
    remote: String,
    /// Which forge that is [default: told from the remote's URL]
    #[arg(long, ignore_case = true)]
    forge: Option<ForgeName>,
    /// The branch that new pull requests go into [default: the one that the work started from]
    #[arg(long, value_name = "BRANCH")]
    target: Option<String>,
    /// The title [default: {subject}]
    #[arg(long, value_name = "TEMPLATE")]
    title: Option<String>,
    /// The body [default: the prompt, the agent's summary and the check]
    #[arg(long, value_name = "TEMPLATE", allow_hyphen_values = true)]
    body: Option<String>,
    /// As --body, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
    /// Send new reviews, comments and failed statuses to the tasks, for the next `resume`
    #[arg(long)]
    take_feedback: bool,
    /// Open no pull request while this many of the state folder's are open
    #[arg(long, value_name = "N")]
    max_open: Option<usize>,
    /// The least time between two writes to the forge, such as 2s [default: GitHub's limits, and none for Gitea]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pace: Option<Duration>,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ForgeName {
    Github,
    Gitea,
}

impl PublishArgs {
    fn to_options(&self) -> Result<PublishOptions> {
        let mut options = PublishOptions::new()
            .landed(self.landed)
            .remote(&self.remote)
            .take_feedback(self.take_feedback)
            .dry_run(self.dry_run);
        options = self.patterns.iter().fold(options, PublishOptions::select);
        if let Some(forge) = self.forge {
            options = options.forge(match forge {
                ForgeName::Github => Forge::GitHub,
                ForgeName::Gitea => Forge::Gitea,
            });
        }
        if let Some(branch) = &self.target {
            options = options.target(branch);
        }
        if let Some(template) = &self.title {
            options = options.title(template);
        }
        if let Some(template) = &self.body {
            options = options.body(template);
        }
        if let Some(file) = &self.body_file {
            let text = fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
            options = options.body(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        }
        if let Some(count) = self.max_open {
            options = options.max_open(count);
        }
        if let Some(pause) = self.pace {
            options = options.pace(pause);
        }
        Ok(options)
    }
}

pub(crate) fn publish(state: &Path, args: &PublishArgs) -> Result<RunOutcome> {
    let options = args.to_options()?;
    let (sender, reports) = mpsc::channel();
    let mut totals = Totals {
        is_dry_run: args.dry_run,
        ..Totals::default()
    };
    thread::scope(|scope| {
        let call = scope.spawn(move || {
            tasks::publish(state, &options, move |published| {
                drop(sender.send(published))
            })
        });
        loop {
            let report = reports.recv_timeout(LOG_DELAY);
            tell_logs();
            match report {
                // The work goes on if nobody reads of it.
                Ok(published) => drop(print(&totals.add(&published))),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return call.join().map_err(|_| anyhow!("the command has crashed"));
                }
            }
        }
    })??;
    let _ = totals.print();
    let is_stuck = totals.counts.keys().any(|outcome| outcome.needs_user());
    Ok(if is_stuck {
        RunOutcome::Failed
    } else {
        RunOutcome::Completed
    })
}

#[derive(Default)]
struct Totals {
    is_dry_run: bool,
    counts: BTreeMap<PublishOutcome, usize>,
    tasks_with_feedback: usize,
}

impl Totals {
    /// Returns the line on that branch.
    fn add(&mut self, published: &Published) -> String {
        *self.counts.entry(published.outcome).or_default() += 1;
        let mut line = format!("{}: {}", published.name, self.in_words(published.outcome));
        if let Some(url) = &published.pull_request {
            line += &format!(" {url}");
        }
        let mut notes: Vec<_> = published
            .notes
            .iter()
            .map(|note| in_one_line(&with_flags(note)))
            .collect();
        if published.feedback > 0 {
            self.tasks_with_feedback += 1;
            let verb = if self.is_dry_run {
                "would be sent"
            } else {
                "sent"
            };
            notes.push(format!(
                "{} {verb} to its agent",
                counted(published.feedback, "remark", "remarks")
            ));
        }
        if !notes.is_empty() {
            line += &format!(" ({})", notes.join("; "));
        }
        line
    }

    fn print(&self) -> std::io::Result<()> {
        let counts = self
            .counts
            .iter()
            .map(|(outcome, count)| format!("{count} {}", self.in_words(*outcome)));
        print(&Vec::from_iter(counts).join(", "))?;
        if self.tasks_with_feedback > 0 && !self.is_dry_run {
            let tasks = counted(self.tasks_with_feedback, "task has", "tasks have");
            print(&format!(
                "{tasks} new feedback: publish again once a run has dealt with it, as after `codex-supervisor resume`."
            ))?;
        }
        Ok(())
    }

    fn in_words(&self, outcome: PublishOutcome) -> &'static str {
        match (outcome, self.is_dry_run) {
            (PublishOutcome::Opened, false) => "opened",
            (PublishOutcome::Opened, true) => "would be opened",
            (PublishOutcome::Updated, false) => "updated",
            (PublishOutcome::Updated, true) => "would be updated",
            (PublishOutcome::Pushed, false) => "pushed",
            (PublishOutcome::Pushed, true) => "would be pushed",
            (PublishOutcome::Unchanged, _) => "unchanged",
            (PublishOutcome::Skipped, _) => "skipped",
            (PublishOutcome::Waiting, _) => "waiting",
            (PublishOutcome::HeldBack, _) => "held back",
            _ => "failed",
        }
    }
}

/// Git's messages have several, and many that the server has sent are blank.
fn in_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace().filter(|word| *word != "remote:")).join(" ")
}

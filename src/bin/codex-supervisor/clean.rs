//! The flags of `clean`, and what it prints.

use std::path::Path;

use anyhow::Result;
use codex_supervisor::tasks::{self, BranchFate, CleanOptions};

use crate::describe::counted;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct CleanArgs {
    /// Where the work has to be [default: the branch that the runs started from, its upstream, or the trunk]
    #[arg(long, value_name = "REF")]
    into: Option<String>,
    /// Remove those that are not merged too
    #[arg(long)]
    force: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn clean(state: &Path, args: &CleanArgs) -> Result<()> {
    let mut options = CleanOptions::new().force(args.force).dry_run(args.dry_run);
    if let Some(reference) = &args.into {
        options = options.merged_into(reference);
    }
    let branches = tasks::clean(state, &options)?;
    let removed = if args.dry_run {
        "would be removed"
    } else {
        "removed"
    };
    let mut kept = 0;
    for branch in &branches {
        kept += usize::from(!matches!(
            branch.fate,
            BranchFate::Merged | BranchFate::Forced
        ));
        let fate = match branch.fate {
            BranchFate::Merged => format!("{removed}, as it is merged"),
            BranchFate::Forced => format!(
                "{removed}, though it is not merged; it was at {}",
                branch.tip
            ),
            BranchFate::Unfinished => "kept, as its task has work that is not on it yet".to_owned(),
            BranchFate::CheckedOut => "kept, as it is checked out".to_owned(),
            _ => "kept, as it is not merged".to_owned(),
        };
        print(&format!("{}: {fate}", branch.name))?;
    }
    Ok(print(&format!(
        "{} {removed}, {kept} kept",
        counted(branches.len() - kept, "branch", "branches")
    ))?)
}

//! Refuses a run whose tasks would lack on a worker what they have in the user's checkout. It blocks.

use std::env;
use std::path::PathBuf;

use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{CheckoutExtras, LFS};
use crate::tasks::host::InstructionSources;
use crate::tasks::options::RunOptions;
use crate::tasks::workspace::Site;

/// `has_scripts` says whether any task has a check or a set-up.
pub(super) fn check_checkout(site: &Site, options: &RunOptions, has_scripts: bool) -> Result<()> {
    let Some(root) = site.checkout() else {
        return Ok(());
    };
    let thread = options
        .thread
        .clone()
        .working_directory(root.join(&site.subfolder));
    let folders = InstructionSources::of(&options.codex, &thread)?.project_folders;
    let has_rules =
        |folder: &&PathBuf| folder.join("rules").is_dir() || folder.join("config.toml").is_file();
    if let Some(folder) = folders.iter().find(has_rules) {
        return Err(Error::Refused(format!(
            "a worker trusts no project, so its agents would lack the rules and the config in {folder:?}: copy those to each \
             worker's CODEX_HOME, and start the run with a CODEX_HOME that does not trust this project"
        )));
    }
    if has_scripts {
        check_files(&CheckoutExtras::of(&site.repository, root))?;
    }
    Ok(())
}

fn check_files(extras: &CheckoutExtras) -> Result<()> {
    const LACK: &str = "a worker gets only the commit, so its checks would lack";
    for (filter, file) in extras.first_filtered_files()? {
        let wants_pointers =
            filter == LFS && env::var_os("GIT_LFS_SKIP_SMUDGE").is_some_and(|it| it == "1");
        let way_out = if filter == LFS {
            "set GIT_LFS_SKIP_SMUDGE=1 for the run"
        } else {
            "start the run in a clone without that filter"
        };
        refuse_unless!(
            wants_pointers,
            "{LACK} what the Git filter {filter:?} makes of {file:?}: if they do not need that, {way_out}"
        );
    }
    refuse_unless!(
        !extras.has_filled_submodule()?,
        "{LACK} the submodules: if they do not need those, run `git submodule deinit --all`"
    );
    Ok(())
}

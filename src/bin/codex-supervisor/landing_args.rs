//! The flags that put a run's tasks on one branch.

use codex_supervisor::tasks::{Landing, RunOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Landing")]
pub(crate) struct LandingArgs {
    /// Put every completed task on this branch, as one commit each; it only ever has a tip that has passed
    #[arg(long, value_name = "BRANCH")]
    land: Option<String>,
    /// Where that branch starts [default: the present tip of the branch that the first run started from]
    #[arg(long, value_name = "REF", requires = "land")]
    onto: Option<String>,
    /// The shell command that its tip must pass [default: --check, if that has no placeholder]
    #[arg(long, value_name = "CMD", requires = "land")]
    land_check: Option<String>,
    /// The set-up for that check [default: each of the tasks' set-ups]
    #[arg(long, value_name = "CMD", requires = "land")]
    land_setup: Option<String>,
    /// How often a task that conflicts, or breaks that check, goes back to its agent [default: 2]
    #[arg(long, value_name = "N", requires = "land")]
    land_rounds: Option<u32>,
    /// Sign its commits [default: as Git's commit.gpgSign]
    #[arg(
        long,
        alias = "gpg-sign",
        requires = "land",
        overrides_with = "no_sign"
    )]
    sign: bool,
    /// Do not sign them
    #[arg(long, alias = "no-gpg-sign", requires = "land")]
    no_sign: bool,
    /// End their messages in Signed-off-by [default: as Git's format.signOff]
    #[arg(long, alias = "sign-off", requires = "land")]
    signoff: bool,
}

impl LandingArgs {
    pub(crate) fn is_landing(&self) -> bool {
        self.land.is_some()
    }

    pub(crate) fn add_to(&self, options: RunOptions) -> RunOptions {
        let Some(branch) = &self.land else {
            return options;
        };
        let mut landing = Landing::new(branch);
        if let Some(reference) = &self.onto {
            landing = landing.onto(reference);
        }
        if let Some(command) = &self.land_check {
            landing = landing.check(command);
        }
        if let Some(command) = &self.land_setup {
            landing = landing.setup(command);
        }
        if let Some(rounds) = self.land_rounds {
            landing = landing.rounds(rounds);
        }
        if self.sign || self.no_sign {
            landing = landing.sign(self.sign);
        }
        if self.signoff {
            landing = landing.sign_off(true);
        }
        options.land(landing)
    }
}

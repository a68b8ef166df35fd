//! What `publish` has found out, on its way into the journal. It does no I/O.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::journal::{Edit, LandingEntry};
use crate::tasks::store::{LandedLink, LandingPart, PUBLICATION_KIND, PullRequestLink};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PublicationEdit {
    /// The name and the value of an entry that only `publish` reads.
    pub(crate) name: String,
    pub(crate) value: Value,
    pub(crate) link: Option<NewLink>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct NewLink {
    pub(crate) link: PullRequestLink,
    pub(crate) is_of_landing: bool,
    /// The tasks whose results are to show it.
    pub(crate) tasks: Vec<String>,
}

impl PublicationEdit {
    pub(crate) fn to_edit(&self) -> Edit {
        let mut entries = vec![LandingEntry {
            kind: PUBLICATION_KIND,
            name: self.name.clone(),
            value: Some(self.value.clone()),
        }];
        if let Some(NewLink {
            link,
            is_of_landing,
            tasks,
        }) = &self.link
        {
            entries.extend(tasks.iter().map(|task| match is_of_landing {
                true => LandedLink(link.clone()).stored_as(task),
                false => link.stored_as(task),
            }));
        }
        Edit::Landing(entries)
    }
}

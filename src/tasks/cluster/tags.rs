//! Carries the tags of a run's base to its workers, since a build may take its version from `git describe`.
//!
//! They travel as the files of one commit on top of the base. As refs of the remote, every push and fetch would list them.

use super::parcel::Parcel;
use crate::Result;
use crate::tasks::git::{ObjectId, Repository};

/// It has a line for each tag, in the form of Git's `packed-refs`.
const LIST: &str = "tags";
/// It has the objects of the annotated tags.
const PACK: &str = "tags.pack";

/// Returns the commit, which leads to the base.
pub(super) async fn pack_tags(repository: &Repository) -> Result<ObjectId> {
    let mut parcel = Parcel::new(repository.clone());
    parcel.add_parent(repository.base.clone());
    let (list, pack) = repository.tags_of_base().await?;
    parcel.write(LIST, list).await?;
    parcel.write(PACK, pack).await?;
    parcel.commit().await
}

/// Gives the clone the tags' objects, and returns their list.
pub(super) async fn unpack_tags(clone: &Repository, commit: &ObjectId) -> Result<Vec<u8>> {
    let contents = Parcel::open(clone.clone(), commit)
        .await?
        .read_all()
        .await?;
    if let Some(pack) = contents.bytes(PACK) {
        clone.unpack_objects(pack.to_vec()).await?;
    }
    Ok(contents.bytes(LIST).unwrap_or_default().to_vec())
}

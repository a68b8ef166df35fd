//! What lasts from one turn of a thread to the next, for as long as someone has a handle on the thread.

use std::sync::Arc;

use crate::delivery::Subscribers;

#[derive(Default)]
pub(crate) struct Session {
    pub(crate) subscribers: Arc<Subscribers>,
    #[cfg(feature = "app-server")]
    pub(crate) grants: Arc<crate::transport::SessionGrants>,
}

//! Commands for a run, and its events, from another thread or process.

mod address;
mod command;
mod controller;
mod feed;
mod offline;
mod publication;
mod review;
mod socket;

pub(super) use command::Command;
pub use command::Effect;
pub use controller::Controller;
pub(super) use feed::Feed;
#[cfg(feature = "forge")]
pub(super) use publication::{NewLink, PublicationEdit};
pub(super) use review::{NewReview, edit_for_reviews};
pub(super) use socket::{Caller, Listener};

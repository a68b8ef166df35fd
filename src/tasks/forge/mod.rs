//! Pull requests: it pushes checked commits, keeps a request for each, and hands their reviews back to the agents.

mod address;
mod api;
mod catch_up;
mod ci_gate;
mod description;
mod destination;
mod facts;
mod feedback;
mod footing;
mod head;
mod http;
mod ledger;
mod lineage;
mod login;
mod of_landing;
mod of_task;
mod options;
mod outcome;
mod pace;
mod proposal;
mod publish;
mod publisher;
mod pulls;
mod records;
mod replies;
mod sync;
mod templates;
mod tools;

pub use options::{Forge, PublishOptions};
pub use outcome::{PublishOutcome, Published};
pub use publish::publish;

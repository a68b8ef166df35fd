//! The shared servers of one client.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::plan::ServerSettings;
use super::server::{Server, Tenancy};
use super::switchboard::Switchboard;
use crate::transport::cli::Cli;

/// A server returns memory slowly, and daemons that no turn could be blamed for end only with it.
/// So it takes no more turns than this.
const TURNS_PER_SERVER: usize = 512;
/// A server that has had no turn for this many checks is closed.
const IDLE_CHECKS: u8 = 5;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    cli: Arc<Cli>,
    switchboard: Arc<Switchboard>,
    seats_per_server: usize,
    members: Mutex<Vec<Arc<Member>>>,
}

struct Member {
    server: Arc<Server>,
    occupancy: Mutex<Occupancy>,
}

#[derive(Default)]
struct Occupancy {
    seats_taken: usize,
    reservations: usize,
    turns: usize,
    idle_checks: u8,
}

/// The right to run one attempt, or make requests, on a server, which stays up until it is dropped.
pub(super) struct Seat(Arc<Member>);

/// It keeps a server up for a loaded thread that has no turn now, and takes no seat.
pub(super) struct Reservation(Arc<Member>);

impl Pool {
    pub(super) fn new(
        cli: Arc<Cli>,
        switchboard: Arc<Switchboard>,
        seats_per_server: usize,
    ) -> Self {
        Self {
            cli,
            switchboard,
            seats_per_server: seats_per_server.max(1),
            members: Mutex::default(),
        }
    }

    /// Takes the oldest server that has room, so that the others can fall idle, or starts one. Must
    /// run on an arbiter.
    pub(super) fn take_seat(
        &self,
        settings: &Arc<ServerSettings>,
        preferred: Option<&Arc<Server>>,
        is_only_child: bool,
    ) -> Seat {
        let mut members = self.members.lock();
        members.retain(|member| member.server.end().is_none());

        let is_preferred = |member: &&Arc<Member>| {
            preferred.is_some_and(|server| Arc::ptr_eq(server, &member.server))
        };
        for member in members.iter().filter(is_preferred).chain(members.iter()) {
            if member.server.settings == *settings
                && !member.server.router().has_ended()
                && member.occupancy.lock().take_seat(self.seats_per_server)
            {
                return Seat(member.clone());
            }
        }

        let member = Arc::new(Member {
            server: Server::start(
                &self.cli,
                &self.switchboard,
                settings,
                Tenancy::Shared,
                is_only_child,
            ),
            occupancy: Mutex::default(),
        });
        member.occupancy.lock().take_seat(self.seats_per_server);
        members.push(member.clone());
        actix::spawn(member.clone().close_when_unneeded());
        Seat(member)
    }

    /// Returns once every server, and all that it has started, is gone.
    pub(super) async fn shut_down(&self) {
        let members = self.members.lock().clone();
        for member in &members {
            member.server.close();
            member.server.suspect();
        }
        for member in &members {
            member.server.ended().await;
        }
    }
}

impl Member {
    async fn close_when_unneeded(self: Arc<Self>) {
        while !self.occupancy.lock().check_if_unneeded() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        self.server.close();
    }
}

impl Occupancy {
    fn is_retired(&self) -> bool {
        self.turns >= TURNS_PER_SERVER || self.idle_checks >= IDLE_CHECKS
    }

    fn take_seat(&mut self, seats: usize) -> bool {
        if self.is_retired() || self.seats_taken >= seats {
            return false;
        }
        self.seats_taken += 1;
        self.turns += 1;
        self.idle_checks = 0;
        true
    }

    /// Once this has been true, no seat can be taken.
    fn check_if_unneeded(&mut self) -> bool {
        // A server that has had its last turn is of no use to a thread that waits.
        if self.seats_taken > 0 || (self.reservations > 0 && !self.is_retired()) {
            return false;
        }
        self.idle_checks += 1;
        self.is_retired()
    }
}

impl Seat {
    pub(super) fn server(&self) -> &Arc<Server> {
        &self.0.server
    }

    pub(super) fn reserve(&self) -> Reservation {
        self.0.occupancy.lock().reservations += 1;
        Reservation(self.0.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.occupancy.lock().seats_taken -= 1;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.occupancy.lock().reservations -= 1;
    }
}

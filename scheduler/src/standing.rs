//! What this scheduler is to its cluster. The election and the driver write it, and the rest watch it.

use belfry_common::proto::{Candidate, IdentityRecord};
use tokio::sync::watch;

#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    /// Set while the election lets this scheduler lead. Each win has a number of its own.
    pub term: Option<u64>,
    /// Set while it does lead: it has claimed the store in this term, and no commit has failed since.
    pub epoch: Option<u64>,
    /// It has the term, but has been unable to write the store for so long that another should try.
    pub wants_relief: bool,
    /// The other scheduler that was last seen at the head of the election.
    pub leader: Option<Candidate>,
    /// Why no scheduler may be leading.
    pub obstacle: Option<String>,
    /// Their URLs. Empty until the election has been reached.
    pub schedulers: Vec<String>,
    pub identity: Option<IdentityRecord>,
}

impl Standing {
    pub fn end_term(&mut self) {
        self.term = None;
        self.epoch = None;
        self.wants_relief = false;
    }

    pub fn why_no_leader(&self) -> String {
        match (&self.obstacle, self.term) {
            (Some(obstacle), _) => format!("there is no leader: {obstacle}"),
            (None, Some(_)) => {
                "there is no leader: this scheduler is taking over, or cannot write the store".to_owned()
            }
            (None, None) => "there is no leader: an election is under way".to_owned(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Board(watch::Sender<Standing>);

impl Board {
    pub fn read<T>(&self, query: impl FnOnce(&Standing) -> T) -> T {
        query(&self.0.borrow())
    }

    /// Wakes the watchers only if something changed.
    pub fn update(&self, edit: impl FnOnce(&mut Standing)) {
        self.0.send_if_modified(|standing| {
            let before = standing.clone();
            edit(standing);
            *standing != before
        });
    }

    pub async fn until<T>(&self, query: impl Fn(&Standing) -> Option<T>) -> T {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(found) = query(&changes.borrow_and_update()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// Completes when the part that `part` picks differs from `known`.
    pub async fn until_changed<T: PartialEq>(&self, known: &T, part: impl Fn(&Standing) -> T) -> T {
        self.until(|standing| Some(part(standing)).filter(|now| now != known)).await
    }
}

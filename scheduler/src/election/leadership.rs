//! What this scheduler is to its cluster. The election and the driver write it, and the rest watch it.

use belfry_common::proto::{Candidate, IdentityRecord};
use tokio::sync::watch;

#[derive(Clone, Default, PartialEq)]
pub struct Leadership {
    /// Set while the election lets this scheduler lead. Each win has a number of its own.
    pub term: Option<u64>,
    /// Set while it does lead: it has begun an epoch in the store in this term, and no commit has failed since.
    pub epoch: Option<u64>,
    /// It has the term, but has been unable to write the store for so long that another should try.
    pub wants_step_down: bool,
    /// The other scheduler that was last seen at the head of the election.
    pub leader: Option<Candidate>,
    /// Why no scheduler may be leading.
    pub obstacle: Option<String>,
    /// Their URLs. Empty until the election has been reached.
    pub schedulers: Vec<String>,
    pub identity: Option<IdentityRecord>,
}

impl Leadership {
    pub fn end_term(&mut self) {
        self.term = None;
        self.epoch = None;
        self.wants_step_down = false;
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
pub struct LeadershipWatch(watch::Sender<Leadership>);

impl LeadershipWatch {
    pub fn read<T>(&self, query: impl FnOnce(&Leadership) -> T) -> T {
        query(&self.0.borrow())
    }

    /// Wakes the watchers only if something changed.
    pub fn update(&self, edit: impl FnOnce(&mut Leadership)) {
        self.0.send_if_modified(|current| {
            let before = current.clone();
            edit(current);
            *current != before
        });
    }

    pub async fn until<T>(&self, query: impl Fn(&Leadership) -> Option<T>) -> T {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(found) = query(&changes.borrow_and_update()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// Completes when the part that `part` picks differs from `known`.
    pub async fn until_changed<T: PartialEq>(&self, known: &T, part: impl Fn(&Leadership) -> T) -> T {
        self.until(|current| Some(part(current)).filter(|now| now != known)).await
    }
}

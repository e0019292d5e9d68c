//! The rules for a group.

use crate::capability::{MAX_USERS, check_user};
use crate::invalid::{Invalid, require};
use crate::labels::{Labels, check_labels, satisfies};
use crate::name::check_name;
use crate::proto::GroupSpec;

impl GroupSpec {
    /// What a group is until it is given settings.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), weight: 1, ..Self::default() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        require((1..=10_000).contains(&self.weight), "weight", "must be from 1 to 10,000")?;
        require(self.users.len() <= MAX_USERS, "users", "is over the limit of 256")?;
        self.users.iter().try_for_each(|user| check_user("users", user))?;
        check_labels("reservedAgents", &self.reserved_agents)
    }

    pub fn reserves(&self, labels: &Labels) -> bool {
        !self.reserved_agents.is_empty() && satisfies(labels, &self.reserved_agents)
    }
}

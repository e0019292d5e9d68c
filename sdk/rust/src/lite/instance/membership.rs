//! An instance's own nodes: joining, leading and leaving.

use std::collections::BTreeMap;

use super::LiteInstance;
use crate::lite::config::Stored;
use crate::lite::layout::*;
use crate::lite::nodes::{Change, Node, Nodes};
use crate::lite::{Error, JobConfig, Result};

/// What the registry says of an instance that had joined.
pub(super) enum Place {
    Held,
    /// An operator has shut it down, or removed the job.
    Dismissed,
    /// Another process has joined with the same id.
    Usurped,
}

/// Stores the class and the settings if they are new, and gives the settings in force.
pub(super) fn agree_on_config(nodes: &Nodes, config: JobConfig, class: &str) -> Result<JobConfig> {
    let name = &config.job_name;
    loop {
        nodes.ensure("")?;
        let Some(root) = nodes.get("")? else { continue };
        let stored = Stored::find(nodes)?;
        if !root.text.is_empty() && root.text != class {
            let theirs = &root.text;
            return Err(Error::Conflict(format!(
                "the registry's job '{name}' is of class '{theirs}', and this one of '{class}'; rename one, or remove the old"
            )));
        }
        if stored.as_ref().is_some_and(Stored::is_legacy) {
            return Err(Error::Conflict(format!(
                "'{name}' is a job of Elastic-Job 2; stop it and remove it first"
            )));
        }
        if root.text.is_empty()
            && !nodes.commit(&[Change::Set(String::new(), class.into(), Some(root.stat.version))])?
        {
            continue;
        }
        match stored {
            Some(stored) if !config.overwrite => return stored.config(),
            Some(stored) if stored.replace(nodes, &config)? => return Ok(config),
            None if nodes.commit(&[Change::Create(CONFIG.into(), config.to_yaml())])? => return Ok(config),
            None if nodes.text(CONFIG)?.is_some_and(|text| text.is_empty()) => {
                return Err(Error::Conflict(format!("the registry's node '{name}' is not a Lite job's")));
            }
            Some(_) | None => {}
        }
    }
}

impl LiteInstance {
    /// A node with this id is a dead process's, as when a container restarts with the same pid.
    pub(super) fn join_first(&self, nodes: &Nodes) -> Result {
        let holder = nodes.get(&instance_path(&self.id))?.map(|node| node.stat.ephemeral_owner);
        if holder == Some(nodes.session()) {
            return Err(Error::Conflict(format!(
                "job '{}' has already been started in this process",
                self.job
            )));
        }
        for folder in [INSTANCES, SERVERS, TRIGGERS, ITEMS, SHARDING, ORPHANS, ELECTION_LATCH] {
            nodes.ensure(folder)?;
        }
        nodes.delete(&trigger_path(&self.id))?;
        match self.join(nodes, holder)? {
            Place::Held => Ok(()),
            Place::Dismissed => {
                Err(Error::Conflict(format!("job '{}' was removed while it started", self.job)))
            }
            Place::Usurped => Err(self.usurped()),
        }
    }

    /// Replaces a node that the session `earlier` left.
    pub(super) fn join(&self, nodes: &Nodes, earlier: Option<i64>) -> Result<Place> {
        let (path, config) = (instance_path(&self.id), &self.setup().config);
        let fields = [
            ("jobInstanceId", Some(&self.id)),
            ("labels", self.host.labels.as_ref()),
            ("serverIp", Some(&self.ip)),
        ];
        let fields: BTreeMap<_, _> = fields.into_iter().filter(|(_, value)| value.is_some()).collect();
        let text = serde_saphyr::to_string(&fields).expect("it is plain data");
        // A flag that is there is the operator's, and stays.
        let flag = if config.disabled { DISABLED } else { ENABLED };
        nodes.commit(&[Change::Create(server_path(&self.ip), flag.into())])?;
        loop {
            let mut changes = match nodes.get(&path)?.map(|node| node.stat.ephemeral_owner) {
                None if nodes.get(CONFIG)?.is_none() || nodes.get(INSTANCES)?.is_none() => {
                    return Ok(Place::Dismissed);
                }
                None => Vec::new(),
                Some(holder) if holder == nodes.session() => break,
                holder if holder == earlier => vec![Change::Delete(path.clone(), None)],
                Some(_) => return Ok(Place::Usurped),
            };
            changes.push(Change::CreateEphemeral(path.clone(), text.clone()));
            nodes.commit(&changes)?;
        }
        if !config.static_sharding {
            nodes.flag_resharding()?;
        }
        Ok(Place::Held)
    }

    pub(super) fn place(&self, nodes: &Nodes) -> Result<Place> {
        let place = match nodes.get(&instance_path(&self.id))? {
            Some(node) if node.stat.ephemeral_owner == nodes.session() => return Ok(Place::Held),
            Some(_) => Place::Usurped,
            None => Place::Dismissed,
        };
        // A write fails if the node only went because the session has expired.
        nodes.commit(&[Change::Check(String::new(), None)]).map(|_| place)
    }

    pub(super) fn usurped(&self) -> Error {
        Error::Conflict(format!("another process has joined as {}; give each an address of its own", self.id))
    }

    pub(super) fn leads(&self, nodes: &Nodes) -> Result<bool> {
        Ok(nodes
            .get(LEADER)?
            .is_some_and(|node| node.text == self.id && node.stat.ephemeral_owner == nodes.session()))
    }

    /// Only an instance on an enabled server leads.
    pub(super) fn take_part_in_election(&self, nodes: &Nodes) -> Result {
        let is_enabled = nodes.is_enabled(&self.ip)?;
        match nodes.get(LEADER)? {
            Some(node)
                if node.text == self.id && !(is_enabled && node.stat.ephemeral_owner == nodes.session()) =>
            {
                nodes.delete(LEADER)
            }
            None if is_enabled => nodes.exclusively(ELECTION_LATCH, || {
                if nodes.commit(&[Change::CreateEphemeral(LEADER.into(), self.id.clone())])? {
                    tracing::info!("job '{}': this instance leads", self.job);
                }
                Ok(())
            }),
            Some(_) | None => Ok(()),
        }
    }

    /// Keeps the next resharding from giving it items, and by the change makes one due.
    pub(super) fn give_notice(&self, nodes: &Nodes) -> Result {
        let path = instance_path(&self.id);
        let is_due =
            |node: &Node| node.stat.ephemeral_owner == nodes.session() && !node.text.ends_with(LEAVING);
        match nodes.get(&path)?.filter(is_due) {
            Some(node) => {
                nodes.commit(&[Change::Set(path, node.text + LEAVING, Some(node.stat.version))]).map(drop)
            }
            None => Ok(()),
        }
    }

    /// The session may serve other jobs, so its end cannot be relied on to take the nodes away.
    pub(super) fn leave(&self, nodes: &Nodes) -> Result {
        for path in [instance_path(&self.id), LEADER.to_owned()] {
            let is_own = |node: Node| {
                node.stat.ephemeral_owner == nodes.session() && (path != LEADER || node.text == self.id)
            };
            if nodes.get(&path)?.is_some_and(is_own) {
                nodes.delete(&path)?;
            }
        }
        Ok(())
    }
}

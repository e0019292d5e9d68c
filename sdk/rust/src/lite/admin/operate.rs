//! Triggering, disabling and shutting down.

use std::fmt;

use super::Admin;
use crate::lite::config::Stored;
use crate::lite::items::{SWITCHED_OFF, item_path};
use crate::lite::layout::*;
use crate::lite::nodes::{Change, Nodes};
use crate::lite::{Error, Result};

/// What an operator can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Fires each instance of a job once. One that is busy fires when it has ended.
    Trigger,
    /// No instance runs a disabled item, and a disabled server's items go to the others at the next firing.
    /// Both outlast restarts.
    Disable,
    /// Undoes that. Enabling a job leaves the servers that were disabled by themselves as they are, unless all were.
    Enable,
    /// The instances leave the job until their programs start it again.
    ShutDown,
    /// The same, and the registry forgets the servers.
    Remove,
}

/// What it is done to. A server is named by its IP address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Target<'a> {
    /// A job, on all its servers.
    Job(&'a str),
    /// A server, for all its jobs.
    Server(&'a str),
    /// A job, on this server alone.
    JobOnServer {
        /// Its name.
        job: &'a str,
        /// The server's.
        ip: &'a str,
    },
    /// An item of a job.
    Item(&'a str, u32),
}

impl<'a> Target<'a> {
    /// From whichever of the three were given.
    pub fn new(job: Option<&'a str>, server: Option<&'a str>, item: Option<u32>) -> Result<Self> {
        match (job, server, item) {
            (Some(job), None, None) => Ok(Self::Job(job)),
            (None, Some(ip), None) => Ok(Self::Server(ip)),
            (Some(job), Some(ip), None) => Ok(Self::JobOnServer { job, ip }),
            (Some(job), None, Some(item)) => Ok(Self::Item(job, item)),
            _ => Err(Error::Invalid("give a job, a server, both, or a job and an item".into())),
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job '{job}'"),
            Self::Server(ip) => write!(f, "server {ip}"),
            Self::JobOnServer { job, ip } => write!(f, "job '{job}' on server {ip}"),
            Self::Item(job, item) => write!(f, "item {item} of job '{job}'"),
        }
    }
}

impl Admin {
    /// It returns once the registry has it; the instances follow.
    pub fn apply(&self, action: Action, target: Target) -> Result {
        let act_if_there = |nodes: &Nodes, stored: &Stored, ip: &str| match nodes.servers()?.contains_key(ip)
        {
            // Enabling a server does not enable a job that was disabled as a whole.
            true if action == Action::Enable
                && matches!(target, Target::Server(_))
                && nodes.get(DISABLED_JOB)?.is_some() =>
            {
                nodes.delete(&format!("{DISABLED_SERVERS}/{ip}")).map(|()| true)
            }
            true => act_on_servers(action, nodes, stored, Some(ip)).map(|()| true),
            false => Ok(false),
        };
        let was_found = match (action, target) {
            (Action::Trigger, Target::Job(job)) => return self.trigger(job),
            (Action::Trigger, _) => return Err(Error::Invalid("only a whole job can be triggered".into())),
            (Action::Disable | Action::Enable, Target::Item(job, item)) => {
                self.switch_item(action, job, item)?
            }
            (_, Target::Item(..)) => {
                return Err(Error::Invalid("an item can only be disabled or enabled".into()));
            }
            (_, Target::Job(job)) => {
                return self
                    .find(job)
                    .and_then(|(nodes, stored)| act_on_servers(action, &nodes, &stored, None));
            }
            (_, Target::Server(ip)) => {
                self.for_each_job(|_, nodes, stored| act_if_there(nodes, stored, ip))?.contains(&true)
            }
            (_, Target::JobOnServer { job, ip }) => {
                self.find(job).and_then(|(nodes, stored)| act_if_there(&nodes, &stored, ip))?
            }
        };
        if was_found { Ok(()) } else { Err(Error::NotFound(format!("there is no {target}"))) }
    }

    fn trigger(&self, job: &str) -> Result {
        let (nodes, stored) = self.find(job)?;
        let instances = nodes.available_instances()?;
        if instances.is_empty() {
            return Err(Error::Conflict(format!("job '{job}' has no live instance on an enabled server")));
        }
        if !stored.is_legacy() {
            return nodes.trigger_instances();
        }
        instances.iter().try_for_each(|id| {
            nodes.commit(&[Change::Set(instance_path(id), "TRIGGER".into(), None)]).map(drop)
        })
    }

    /// False if the job has no such item.
    fn switch_item(&self, action: Action, job: &str, item: u32) -> Result<bool> {
        let ((nodes, stored), flag) = (self.find(job)?, format!("{}/{SWITCHED_OFF}", item_path(item)));
        if item >= stored.config()?.sharding_total_count {
            return Ok(false);
        }
        if action == Action::Disable { nodes.ensure(&flag) } else { nodes.delete(&flag) }.map(|()| true)
    }
}

fn act_on_servers(action: Action, job: &Nodes, stored: &Stored, only: Option<&str>) -> Result {
    if matches!(action, Action::ShutDown | Action::Remove) {
        shut_down(job, only)?;
    }
    let (servers, marked) = (job.servers()?, job.children(DISABLED_SERVERS)?);
    match action {
        Action::Disable if only.is_none() => job.ensure(DISABLED_JOB)?,
        Action::Enable => job.delete(DISABLED_JOB)?,
        _ => {}
    }
    let has_enabled = servers.values().any(|is_enabled| *is_enabled);
    // If every server was disabled by itself, enabling the job can only mean all of them.
    let keeps_marked = only.is_none() && servers.keys().any(|ip| !marked.contains(ip));
    for (ip, &is_enabled) in servers.iter().filter(|(ip, _)| only.is_none_or(|only| only == *ip)) {
        let (path, mark) = (server_path(ip), format!("{DISABLED_SERVERS}/{ip}"));
        match action {
            Action::Disable => {
                // ElasticJob disables a job by disabling all its servers, and so forgets which already were.
                if only.is_some() || has_enabled && !is_enabled {
                    job.ensure(&mark)?;
                } else if is_enabled {
                    job.delete(&mark)?;
                }
                job.put(&path, stored.server_flag(false))?;
            }
            Action::Enable if keeps_marked && marked.contains(ip) => {}
            Action::Enable => {
                job.put(&path, stored.server_flag(true))?;
                job.delete(&mark)?;
            }
            Action::Remove => job.delete(&path).and_then(|()| job.delete(&mark))?,
            Action::Trigger | Action::ShutDown => {}
        }
    }
    Ok(())
}

/// All at once, so that none takes over from another first.
pub(super) fn shut_down(job: &Nodes, only: Option<&str>) -> Result {
    loop {
        let chosen = job.children(INSTANCES)?.into_iter().filter(|id| only.is_none_or(|ip| ip == ip_of(id)));
        if job.commit(&Vec::from_iter(chosen.map(|id| Change::Delete(instance_path(&id), None))))? {
            return Ok(());
        }
    }
}

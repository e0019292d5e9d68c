//! The thread that follows the registry. An event only says what to look at, so a missed one loses nothing.

use std::sync::atomic::Ordering;
use std::time::Duration;

use belfry_common::time::UnixMillis;
use futures_util::FutureExt;
use tokio::time::Instant;
use zookeeper_client::{EventType, PersistentWatcher, SessionState, WatchedEvent};

use super::membership::Place;
use super::{LiteInstance, Phase};
use crate::lite::config::Stored;
use crate::lite::items::{Occasion, RUNNER};
use crate::lite::layout::*;
use crate::lite::nodes::{Change, Nodes};
use crate::lite::runtime::{block_on, warn};
use crate::lite::setup::Setup;
use crate::lite::{Error, Result};

/// A further trigger is merged with the last.
const MAX_QUEUED_TRIGGERS: usize = 1000;
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// What has to be looked at.
#[derive(Default)]
struct Chores {
    /// After a connection has begun, or something has failed.
    everything: bool,
    config: bool,
    members: bool,
    election: bool,
    trigger: bool,
    orphans: bool,
    sharding: bool,
    dealing: bool,
}

struct Watcher<'a> {
    instance: &'a LiteInstance,
    /// The session that holds the instance's node.
    joined_in: i64,
    is_dismissed: bool,
    /// The available instances, as last seen.
    members: Option<Vec<String>>,
    /// The clock thread announces the scheduled times after this.
    unseen_through: UnixMillis,
    /// The scheduled time of that stretch, and the trigger, that it queued last.
    last_time: Option<UnixMillis>,
    last_trigger: Option<i64>,
    has_given_notice: bool,
    reconciled_at: Instant,
    complaint: Option<String>,
}

impl LiteInstance {
    pub(super) fn keep_watch(&self, first: Nodes, started_at: UnixMillis) {
        let (joined_in, reconciled_at) = (first.session(), Instant::now());
        let mut watcher = Watcher {
            instance: self,
            joined_in,
            is_dismissed: false,
            members: None,
            unseen_through: started_at,
            last_time: None,
            last_trigger: None,
            has_given_notice: false,
            reconciled_at,
            complaint: None,
        };
        let mut session = Ok(first);
        loop {
            if let Err(error) = session.clone().and_then(|nodes| watcher.attend(&nodes)) {
                watcher.suspend(&error);
                self.pause();
            }
            if self.has_reached(Phase::Leaving) {
                break;
            }
            session = self.host.registry.namespace().map(|namespace| namespace.below(&self.job));
        }
        if let Err(error) = session.and_then(|nodes| self.leave(&nodes)) {
            tracing::debug!("job '{}' leaves its nodes to expire: {error}", self.job);
        }
        self.finish();
    }
}

impl Watcher<'_> {
    /// For one session, or until the runner has ended.
    fn attend(&mut self, nodes: &Nodes) -> Result {
        let mut events = nodes.watch_all()?;
        let mut chores = Chores { everything: true, ..Chores::default() };
        while !self.instance.has_reached(Phase::Leaving) {
            let mut wait_limit = self.until_reconciliation();
            if chores.everything {
                // zookeeper-client 0.11 does not restore a persistent watch when it reconnects.
                events = nodes.watch_all()?;
            }
            match self.work_off(nodes, &std::mem::take(&mut chores)) {
                Ok(()) => self.instance.update(|state| state.changes += 1),
                Err(error) if nodes.has_ended() => return Err(error),
                Err(error) => {
                    self.suspend(&error);
                    chores.everything = true;
                    wait_limit = self.instance.host.registry.config().pause(0);
                }
            }
            let mut event = self.next_event(&mut events, wait_limit);
            while let Some(seen) = event {
                self.note(nodes, &seen, &mut chores)?;
                event = events.changed().now_or_never();
            }
        }
        Ok(())
    }

    fn next_event(&self, events: &mut PersistentWatcher, wait_limit: Duration) -> Option<WatchedEvent> {
        block_on(async {
            tokio::select! {
                event = events.changed() => Some(event),
                () = self.instance.nudge.notified() => None,
                () = tokio::time::sleep(wait_limit) => None,
            }
        })
    }

    fn note(&mut self, nodes: &Nodes, event: &WatchedEvent, chores: &mut Chores) -> Result {
        if event.event_type == EventType::Session {
            match event.session_state {
                state if state.is_terminated() => {
                    return Err(Error::Unavailable("the ZooKeeper session has ended".into()));
                }
                SessionState::SyncConnected => chores.everything = true,
                _ => self.suspend(&Error::Unavailable("the connection to ZooKeeper was lost".into())),
            }
        }
        match nodes.parts_of(&event.path)[..] {
            [CONFIG] => chores.config = true,
            [INSTANCES | SERVERS, _] => chores.members = true,
            [TRIGGERS, id] => chores.trigger |= id == self.instance.id,
            ["leader", "election", "instance"] => chores.election = true,
            ["leader", "failover", "items", _] => chores.orphans = true,
            ["leader", "sharding"] => chores.dealing = true,
            ["leader", "sharding", "necessary"] => chores.sharding = true,
            // Only a resharding that is due waits for an item to end.
            [ITEMS, _, RUNNER] => chores.sharding |= self.instance.yields.load(Ordering::Relaxed),
            _ => {}
        }
        Ok(())
    }

    fn work_off(&mut self, nodes: &Nodes, chores: &Chores) -> Result {
        let (instance, all) = (self.instance, chores.everything);
        if all || chores.members {
            self.keep_place(nodes)?;
        }
        if !self.is_dismissed {
            if instance.has_reached(Phase::Finishing) && (all || !self.has_given_notice) {
                instance.give_notice(nodes)?;
                self.has_given_notice = true;
            }
            if all || chores.config {
                self.adopt_config(nodes)?;
            }
            if all || chores.members {
                self.follow_members(nodes, chores.members)?;
            }
            if all || chores.members || chores.election {
                instance.take_part_in_election(nodes)?;
            }
            if all || chores.orphans {
                let has_orphans = !nodes.children(ORPHANS)?.is_empty();
                instance.update(|state| state.has_orphans = has_orphans);
            }
            if self.until_reconciliation().is_zero() {
                instance.reconcile(nodes)?;
                self.reconciled_at = Instant::now();
            }
            if all || chores.sharding || chores.members || chores.election {
                instance.reshard_if_awaited(nodes)?;
            }
            if all || chores.trigger || chores.dealing {
                self.take_trigger(nodes)?;
            }
            if all || chores.dealing {
                self.join_awaited_firing(nodes)?;
            }
        }
        if all {
            instance.renew_item_locks(nodes)?;
            instance.update(|state| state.session = Some(nodes.clone()));
            if self.complaint.take().is_some() {
                tracing::info!("job '{}' goes on", instance.job);
            }
        }
        Ok(())
    }

    fn keep_place(&mut self, nodes: &Nodes) -> Result {
        let instance = self.instance;
        let place = match self.is_dismissed {
            true => return self.make_way(nodes),
            false if self.joined_in == nodes.session() => instance.place(nodes)?,
            false => instance.join(nodes, Some(self.joined_in))?,
        };
        self.joined_in = nodes.session();
        match place {
            Place::Held => return Ok(()),
            Place::Dismissed => tracing::info!("job '{}' was shut down through the registry", instance.job),
            Place::Usurped => instance.update(|state| state.failure = Some(instance.usurped())),
        }
        self.is_dismissed = true;
        instance.advance_to(Phase::Finishing);
        instance.leave(nodes)?;
        self.make_way(nodes)
    }

    /// With failover, any other instance takes over the items of one that has been dismissed.
    fn make_way(&self, nodes: &Nodes) -> Result {
        if self.instance.setup().config.fails_over() && !nodes.children(INSTANCES)?.is_empty() {
            self.instance.advance_to(Phase::Cancelling);
        }
        Ok(())
    }

    fn adopt_config(&self, nodes: &Nodes) -> Result {
        let (instance, old) = (self.instance, self.instance.setup());
        let Some(stored) = Stored::find(nodes)? else { return Ok(()) };
        let set_up = |config| Setup::of(config, &instance.work, &instance.host.extensions, &instance.outbox);
        match stored.config().and_then(set_up) {
            Ok(new) if new.config == old.config => {}
            Ok(new) => {
                if new.config.sharding_total_count != old.config.sharding_total_count
                    || new.config.job_sharding_strategy_type != old.config.job_sharding_strategy_type
                {
                    nodes.flag_resharding()?;
                }
                instance.update(|state| state.setup = new.into());
            }
            Err(error) => warn(&instance.job, format_args!("keeps its earlier settings: {error}")),
        }
        Ok(())
    }

    fn follow_members(&mut self, nodes: &Nodes, were_touched: bool) -> Result {
        let members = nodes.available_instances()?;
        let have_changed = were_touched || self.members.as_ref().is_some_and(|known| *known != members);
        if have_changed && !self.instance.setup().config.static_sharding {
            nodes.flag_resharding()?;
        }
        self.members = Some(members);
        self.instance.sweep(nodes)
    }

    fn take_trigger(&mut self, nodes: &Nodes) -> Result {
        let path = trigger_path(&self.instance.id);
        if let Some(node) = nodes.get(&path)? {
            // Queued first, as the deletion may fail.
            self.queue_trigger(Occasion { scheduled_at: node.stat.ctime, trigger: Some(node.stat.czxid) });
            nodes.commit(&[Change::Delete(path, None)])?;
        }
        Ok(())
    }

    fn queue_trigger(&mut self, occasion: Occasion) {
        if std::mem::replace(&mut self.last_trigger, occasion.trigger) != occasion.trigger {
            self.instance.update(|state| {
                state.triggers.truncate(MAX_QUEUED_TRIGGERS - 1);
                state.triggers.push_back(occasion);
            });
        }
    }

    /// An instance that joins while a firing waits for resharding gets items of a firing that it never heard of.
    fn join_awaited_firing(&mut self, nodes: &Nodes) -> Result {
        match self.instance.dealt_in_for(nodes)? {
            Some(occasion) if occasion.trigger > self.last_trigger => self.queue_trigger(occasion),
            Some(occasion @ Occasion { trigger: None, scheduled_at: time })
                if time <= self.unseen_through && self.last_time.replace(time) != Some(time) =>
            {
                self.instance.update(|state| _ = state.due.get_or_insert((occasion, "NORMAL_TRIGGER")));
            }
            Some(_) | None => {}
        }
        Ok(())
    }

    fn until_reconciliation(&self) -> Duration {
        match self.instance.setup().config.reconcile_interval_minutes {
            minutes @ 1.. if !self.is_dismissed => Duration::from_secs(60 * minutes as u64)
                .saturating_sub(self.reconciled_at.elapsed())
                .min(NEVER),
            _ => NEVER,
        }
    }

    fn suspend(&mut self, why: &Error) {
        self.instance.update(|state| state.session = None);
        let why = why.to_string();
        if self.complaint.as_ref() != Some(&why) {
            warn(&self.instance.job, format_args!("paused: {why}"));
            self.complaint = Some(why);
        }
    }
}

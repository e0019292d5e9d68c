//! The two barriers of a listener that is called once for all instances.

use std::time::Instant;

use super::sharding::awaiting;
use super::{LiteInstance, Phase};
use crate::jobs::guarded;
use crate::lite::items::{Item, Occasion};
use crate::lite::layout::{ORPHANS, SHARDING_DUE};
use crate::lite::nodes::{Change, Nodes};
use crate::lite::{Firing, OnceListener, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Started,
    Completed,
}

impl Stage {
    fn folder(self) -> &'static str {
        match self {
            Self::Started => "guarantee/started",
            Self::Completed => "guarantee/completed",
        }
    }

    fn path(self, item: u32) -> String {
        format!("{}/{item}", self.folder())
    }
}

impl LiteInstance {
    /// Waits for the other instances. One that finds them all there calls the listener, and then lets them go.
    pub(super) fn meet(
        &self,
        stage: Stage,
        listener: &dyn OnceListener,
        firing: &Firing,
        occasion: Occasion,
        owned: &[u32],
    ) -> crate::Result {
        let Some(first) = owned.first() else { return Ok(()) };
        let (limit, call): (_, fn(&dyn OnceListener, &Firing) -> crate::Result) = match stage {
            Stage::Started => (listener.started_timeout(), OnceListener::before_all),
            Stage::Completed => (listener.completed_timeout(), OnceListener::after_all),
        };
        let (limit, begun) = (limit.filter(|limit| !limit.is_zero()), Instant::now());
        self.persistently(|nodes| arrive(nodes, stage, owned))?;
        let is_let_go = |nodes: &Nodes| nodes.get(&stage.path(*first)).map(|node| node.is_none());
        // A stopping instance does not wait for the others, but it looks once whether it is the last.
        let outcome =
            self.watch_for(Phase::Cancelling, limit.and_then(|limit| begun.checked_add(limit)), |nodes| {
                if stage == Stage::Completed {
                    // All who could take a lost instance's items over are waiting here.
                    self.run_orphans()?;
                }
                if is_let_go(nodes)? {
                    return Ok(Some(Ok(())));
                }
                if have_all_arrived(nodes, stage, occasion)? {
                    return nodes.exclusively(&format!("{}-latch", stage.folder()), || {
                        let outcome = if is_let_go(nodes)? {
                            return Ok(Some(Ok(())));
                        } else {
                            guarded(|| call(listener, firing))
                        };
                        // If this fails the session is gone, and the listener must not be called again.
                        let _ = clear(nodes, stage);
                        Ok(Some(outcome))
                    });
                }
                if let Some(limit) = limit.filter(|limit| begun.elapsed() >= *limit) {
                    clear(nodes, stage)?;
                    return Ok(Some(Err(
                        format!("Job timeout. timeout mills is {}.", limit.as_millis()).into()
                    )));
                }
                let is_left_behind =
                    stage == Stage::Completed && !nodes.children(Stage::Started.folder())?.is_empty();
                Ok((is_left_behind || self.has_reached(Phase::Finishing)).then_some(Ok(())))
            });
        self.persistently(|nodes| match is_let_go(nodes)? {
            true => Ok(()),
            false => owned.iter().try_for_each(|item| nodes.delete(&stage.path(*item))),
        })?;
        outcome?.unwrap_or(Ok(()))
    }
}

fn arrive(nodes: &Nodes, stage: Stage, owned: &[u32]) -> Result {
    loop {
        nodes.ensure(stage.folder())?;
        let there = nodes.numbers(stage.folder())?;
        let new = owned.iter().filter(|item| there.binary_search(item).is_err());
        if nodes.commit(&Vec::from_iter(
            new.map(|item| Change::CreateEphemeral(stage.path(*item), String::new())),
        ))? {
            return Ok(());
        }
    }
}

/// With the folder, whose deletion is what ElasticJob's instances wait for.
fn clear(nodes: &Nodes, stage: Stage) -> Result {
    while nodes.get(stage.folder())?.is_some() {
        let arrived =
            nodes.children(stage.folder())?.into_iter().map(|name| format!("{}/{name}", stage.folder()));
        let all = arrived.chain([stage.folder().to_owned()]).map(|path| Change::Delete(path, None));
        if nodes.commit(&Vec::from_iter(all))? {
            break;
        }
    }
    Ok(())
}

/// Nobody waits for an item that is disabled, or whose instance is gone.
fn have_all_arrived(nodes: &Nodes, stage: Stage, occasion: Occasion) -> Result<bool> {
    let (live, arrived) = (nodes.available_instances()?, nodes.numbers(stage.folder())?);
    // The queue is read on both sides of the items, so one that moves in or out of it is seen somewhere.
    let (queued_before, items, queued) = (nodes.children(ORPHANS)?, nodes.items()?, nodes.children(ORPHANS)?);
    let is_awaited = |item: &Item| {
        let began_it = item.mark.as_ref().filter(|mark| mark.occasion == occasion).map(|mark| &mark.instance);
        let is_live = began_it.or(item.owner.as_ref()).is_some_and(|id| live.contains(id));
        is_live && !item.is_disabled && arrived.binary_search(&item.number).is_err()
    };
    let all_are_there = !items.iter().any(is_awaited);
    Ok(match stage {
        // One that has gone on to a later firing waits for these items to end, and will not come.
        Stage::Started => {
            all_are_there || nodes.get(SHARDING_DUE)?.is_some_and(|flag| awaiting(&flag, &items).is_some())
        }
        Stage::Completed => {
            all_are_there && queued_before.is_empty() && queued.is_empty() && !items.iter().any(Item::is_busy)
        }
    })
}

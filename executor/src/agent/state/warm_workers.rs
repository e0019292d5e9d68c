//! The workers of daemons, which stay between attempts until their slot is given up.

use belfry_common::id::AttemptId;
use belfry_common::proto::WorkerSlot;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::{Agent, Event};
use crate::attempt::Running;
use crate::files::blocking;

/// A job's uid and a shard.
pub(super) type Slot = (u64, u32);

pub(super) struct WarmWorker {
    id: AttemptId,
    worker_slot: WorkerSlot,
    allocation: Option<u64>,
    /// Completing it asks for the worker, and dropping it ends the worker.
    call: Option<oneshot::Sender<()>>,
    keeper: JoinHandle<Option<Running>>,
}

impl Agent {
    pub(super) fn worker_slots(&self) -> Vec<WorkerSlot> {
        let idle = self.warm_workers.values().map(|warm_worker| warm_worker.worker_slot);
        idle.chain(self.attempts.values().filter_map(|attempt| Some(attempt.keep_worker_in?.0))).collect()
    }

    /// A worker that has an attempt is ended after it.
    pub(super) fn evict(&mut self, is_meant: impl Fn(WorkerSlot, Option<u64>) -> bool) {
        for warm_worker in self
            .warm_workers
            .values_mut()
            .filter(|warm_worker| is_meant(warm_worker.worker_slot, warm_worker.allocation))
        {
            warm_worker.call = None;
        }
        for attempt in self.attempts.values_mut() {
            attempt.keep_worker_in.take_if(|(worker_slot, allocation)| is_meant(*worker_slot, *allocation));
        }
    }

    /// Gives the slot's worker if it is still good, and otherwise waits until that is gone.
    pub(super) fn call_warm_worker(
        &mut self,
        wanted: Option<WorkerSlot>,
    ) -> impl Future<Output = Option<Running>> + use<> {
        let warm_worker = wanted.and_then(|wanted| self.warm_workers.remove(&(wanted.job_uid, wanted.item)));
        let mut keeper = None;
        if let Some(worker) = warm_worker {
            if let Some(call) = worker.call
                && Some(worker.worker_slot) == wanted
            {
                let _ = call.send(());
            }
            keeper = Some(worker.keeper);
        }
        async move { keeper?.await.ok()? }
    }

    /// Without a slot it is ended.
    pub(super) fn keep_warm_worker(
        &mut self,
        mut worker: Running,
        keep_worker_in: Option<(WorkerSlot, Option<u64>)>,
    ) {
        let id = worker.id;
        if self.stayed.insert(id) {
            let ((on_gone, gone), runner, events) =
                (oneshot::channel(), self.runner.clone(), self.events.clone());
            worker.on_gone = Some(on_gone);
            tokio::spawn(async move {
                let _ = gone.await;
                blocking(move || runner.remove_temp_dir(id)).await;
                let _ = events.send(Event::WarmWorkerGone(id));
            });
        }
        let (call, called) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            let is_wanted = tokio::select! {
                biased;
                () = worker.fails_while_idle() => false,
                call = called => call.is_ok(),
            };
            if is_wanted {
                return Some(worker);
            }
            worker.dismiss().await;
            None
        });
        if let Some((worker_slot, allocation)) = keep_worker_in {
            self.warm_workers.insert(
                (worker_slot.job_uid, worker_slot.item),
                WarmWorker { id, worker_slot, allocation, call: Some(call), keeper },
            );
        }
    }

    pub(super) fn on_warm_worker_gone(&mut self, id: AttemptId) {
        self.stayed.remove(&id);
        self.warm_workers.retain(|_, warm_worker| warm_worker.id != id);
        self.leases.end(id);
    }
}

//! The workers of daemons, which stay between attempts until their slot is given up.

use belfry_common::id::AttemptId;
use belfry_common::proto::Residence;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::{Agent, Event};
use crate::attempt::Running;
use crate::files::blocking;

/// A job's uid and a shard.
pub(super) type Slot = (u64, u32);

pub(super) struct Resident {
    id: AttemptId,
    residence: Residence,
    loan: Option<u64>,
    /// Completing it asks for the worker, and dropping it ends the worker.
    call: Option<oneshot::Sender<()>>,
    keeper: JoinHandle<Option<Running>>,
}

impl Agent {
    pub(super) fn residences(&self) -> Vec<Residence> {
        let idle = self.residents.values().map(|resident| resident.residence);
        idle.chain(self.attempts.values().filter_map(|attempt| Some(attempt.home?.0))).collect()
    }

    /// A worker that has an attempt is ended after it.
    pub(super) fn evict(&mut self, is_meant: impl Fn(Residence, Option<u64>) -> bool) {
        for resident in
            self.residents.values_mut().filter(|resident| is_meant(resident.residence, resident.loan))
        {
            resident.call = None;
        }
        for attempt in self.attempts.values_mut() {
            attempt.home.take_if(|(residence, loan)| is_meant(*residence, *loan));
        }
    }

    /// Gives the slot's worker if it is still good, and otherwise waits until that is gone.
    pub(super) fn call_resident(
        &mut self,
        wanted: Option<Residence>,
    ) -> impl Future<Output = Option<Running>> + use<> {
        let resident = wanted.and_then(|wanted| self.residents.remove(&(wanted.job_uid, wanted.item)));
        let keeper = resident.map(|Resident { residence, call, keeper, .. }| {
            call.filter(|_| Some(residence) == wanted).map(|call| call.send(()));
            keeper
        });
        async move { keeper?.await.ok()? }
    }

    /// Without a home it is ended.
    pub(super) fn keep_resident(&mut self, mut worker: Running, home: Option<(Residence, Option<u64>)>) {
        let id = worker.id;
        if self.stayed.insert(id) {
            let ((on_gone, gone), runner, events) =
                (oneshot::channel(), self.runner.clone(), self.events.clone());
            worker.on_gone = Some(on_gone);
            tokio::spawn(async move {
                let _ = gone.await;
                blocking(move || runner.remove_temp_dir(id)).await;
                let _ = events.send(Event::ResidentGone(id));
            });
        }
        let (call, called) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            let is_wanted = tokio::select! {
                biased;
                () = worker.falls_ill() => false,
                call = called => call.is_ok(),
            };
            if is_wanted {
                return Some(worker);
            }
            worker.dismiss().await;
            None
        });
        if let Some((residence, loan)) = home {
            self.residents.insert(
                (residence.job_uid, residence.item),
                Resident { id, residence, loan, call: Some(call), keeper },
            );
        }
    }

    pub(super) fn on_resident_gone(&mut self, id: AttemptId) {
        self.stayed.remove(&id);
        self.residents.retain(|_, resident| resident.id != id);
        self.leases.end(id);
    }
}

//! Which of the agent's devices each attempt gets.
//!
//! The scheduler only counts them. They are chosen here, where it is known whose processes still live, so not even an
//! attempt that the scheduler has given up shares one with the next.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use belfry_common::uses::{Devices, GPU, Uses, device_variable};
use tokio::sync::watch;

#[derive(Default)]
pub struct DevicePool {
    state: Arc<watch::Sender<State>>,
    /// A Mesos executor has at most one task with GPUs, and its container shows only those, numbered from 0.
    is_in_container: bool,
}

#[derive(Default)]
struct State {
    all: Devices,
    held: BTreeSet<(String, String)>,
}

/// Given back when it is dropped.
#[derive(Default)]
pub struct HeldDevices {
    devices: Devices,
    pool: Option<Arc<watch::Sender<State>>>,
}

impl DevicePool {
    pub fn new(is_in_container: bool) -> Self {
        Self { is_in_container, ..Self::default() }
    }

    pub fn set(&self, devices: Devices) {
        self.state.send_modify(|state| state.all = devices);
    }

    /// All at once. It waits for those that processes which are being stopped still have.
    pub async fn take(&self, wanted: &Uses) -> anyhow::Result<HeldDevices> {
        if wanted.is_empty() || self.is_in_container {
            let numbered = |(name, count): (&String, &u32)| {
                (name.clone(), (0..*count).map(|id| id.to_string()).collect())
            };
            return Ok(HeldDevices { devices: wanted.iter().map(numbered).collect(), pool: None });
        }
        let mut changes = self.state.subscribe();
        loop {
            for (name, count) in wanted {
                let has = self.state.borrow().all.get(name).map_or(0, Vec::len);
                ensure!(has >= *count as usize, "it needs {count} of '{name}', and the agent has {has}");
            }
            let mut taken = None;
            self.state.send_if_modified(|state| {
                taken = state.take(wanted);
                false
            });
            if let Some(devices) = taken {
                return Ok(HeldDevices { devices, pool: Some(self.state.clone()) });
            }
            changes.changed().await?;
        }
    }
}

impl State {
    fn take(&mut self, wanted: &Uses) -> Option<Devices> {
        let mut devices = Devices::new();
        for (name, count) in wanted {
            let free =
                self.all.get(name)?.iter().filter(|id| !self.held.contains(&(name.clone(), (*id).clone())));
            let ids = Vec::from_iter(free.take(*count as usize).cloned());
            if ids.len() < *count as usize {
                return None;
            }
            devices.insert(name.clone(), ids);
        }
        self.held.extend(pairs(&devices));
        Some(devices)
    }
}

impl HeldDevices {
    /// What a sandbox must show: the ids that are paths, and for a GPU all of NVIDIA's files, since CUDA numbers those that it sees.
    pub fn files(&self) -> Vec<PathBuf> {
        let named = self
            .devices
            .values()
            .flatten()
            .map(PathBuf::from)
            .filter(|path| path.starts_with("/dev") && path.exists());
        let all = self
            .devices
            .contains_key(GPU)
            .then(|| crate::files::entries(Path::new("/dev")))
            .into_iter()
            .flatten();
        named.chain(all.filter(|path| path.to_string_lossy().starts_with("/dev/nvidia"))).collect()
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let own = self.devices.iter().map(|(name, ids)| (device_variable(name), ids.join(",")));
        own.chain(self.devices.get(GPU).map(|ids| ("CUDA_VISIBLE_DEVICES".to_owned(), ids.join(","))))
            .collect()
    }
}

impl Drop for HeldDevices {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.send_modify(|state| {
                for device in pairs(&self.devices) {
                    state.held.remove(&device);
                }
            });
        }
    }
}

fn pairs(devices: &Devices) -> impl Iterator<Item = (String, String)> {
    devices.iter().flat_map(|(name, ids)| ids.iter().map(|id| (name.clone(), id.clone())))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_attempt_waits_until_all_its_devices_are_free() {
        let pool = DevicePool::new(false);
        pool.set([("gpu".to_owned(), vec!["0".into(), "1".into(), "2".into()])].into());
        let [two, four] = [2, 4].map(|count| Uses::from([("gpu".to_owned(), count)]));
        let first = pool.take(&two).now_or_never().unwrap().unwrap();
        assert_eq!(first.variables()["CUDA_VISIBLE_DEVICES"], "0,1");
        let mut second = Box::pin(pool.take(&two));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert_eq!(second.now_or_never().unwrap().unwrap().variables()["BELFRY_RESOURCE_GPU"], "0,1");
        assert!(pool.take(&four).now_or_never().unwrap().is_err());
    }
}

//! A cgroup for each attempt, in v2 or v1, always below the agent's own.
//!
//! Making and removing one costs about as much as a small process does, so one that an attempt has left
//! clean is kept for the next with the same limits.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, ensure};
use belfry_common::id::AttemptId;
use belfry_common::resources::Resources;
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::{Interest, unix::AsyncFd};

use super::gauges::{Gauges, NEGLIGIBLE_BYTES};
use super::hierarchy::own_cgroup;
use super::kill_all_blocking;
use crate::files::{entries, replace_file};
use crate::process::CgroupEntry;

/// In the agent's folder: the cgroups that it made, so that its successor finds them from anywhere.
const RECORD: &str = "cgroups";
const PREFIX: &str = "belfry-attempts-";
/// In v2 a cgroup cannot both hold processes and hand out controllers, so Belfry's own move here.
const OWN_LEAF: &str = "belfry-main";
const V1_CPU_CAP: &str = "cpu.cfs_quota_us";
/// The kernel's default, in v1 and v2.
const CPU_PERIOD_MICROS: u64 = 100_000;
const MAX_SPARES: usize = 32;
/// Of the limit. What is still charged to a cgroup, such as files in memory, would count against the next attempt.
const LEFTOVER_SHARE: u64 = 128;

/// The parents of the attempts' cgroups. In v2 they are one folder.
pub struct Cgroups {
    v2: bool,
    memory: PathBuf,
    cpu: Option<PathBuf>,
    /// Accounts for CPU time.
    cpu_time: Option<PathBuf>,
    spares: Spares,
}

#[derive(Clone, Default)]
struct Spares(Arc<Mutex<Vec<Cgroup>>>);

/// Removed when it is dropped.
pub struct Cgroup {
    /// The memory controller's first.
    folders: Vec<PathBuf>,
    oom_events: Option<AsyncFd<OwnedFd>>,
    pub(super) gauges: Gauges,
    limits: Resources,
    pub entry: CgroupEntry,
    /// Where it may go afterwards.
    spares: Option<Spares>,
}

impl Cgroups {
    pub fn start(data_dir: &Path) -> anyhow::Result<Self> {
        let name = format!("{PREFIX}{:08x}", rand::random::<u32>());
        let v2_root = own_cgroup(None).filter(|own| has_word(&own.join("cgroup.controllers"), "memory"));
        let mut cgroups = match v2_root {
            Some(own) => {
                let parent = delegate_v2(&own)?;
                let cpu = has_word(&parent.join("cgroup.subtree_control"), "cpu").then(|| parent.join(&name));
                Self {
                    v2: true,
                    memory: parent.join(&name),
                    cpu,
                    cpu_time: Some(parent.join(&name)),
                    spares: Spares::default(),
                }
            }
            None => {
                let memory = own_cgroup(Some("memory")).context("no memory controller is available")?;
                Self {
                    v2: false,
                    memory: memory.join(&name),
                    cpu: own_cgroup(Some("cpu")).map(|own| own.join(&name)),
                    cpu_time: own_cgroup(Some("cpuacct")).map(|own| own.join(&name)),
                    spares: Spares::default(),
                }
            }
        };
        let listed: String = cgroups.folders().map(|folder| format!("{}\n", folder.display())).collect();
        replace_file(&data_dir.join(RECORD), listed.as_bytes())?;
        fs::create_dir(&cgroups.memory)
            .with_context(|| format!("cannot create {}", cgroups.memory.display()))?;
        for optional in [&mut cgroups.cpu, &mut cgroups.cpu_time] {
            optional.take_if(|folder| !folder.exists() && fs::create_dir(folder).is_err());
        }
        let usable = if cgroups.v2 { enable_controllers(&cgroups.memory) } else { Ok(()) };
        let trial = Resources { cpu_milli: 100, memory_mb: 64 };
        let usable = usable.and_then(|()| cgroups.create(AttemptId(0), trial).map(drop));
        if usable.is_err() {
            cgroups.remove();
        }
        usable?;
        Ok(cgroups)
    }

    pub fn name(&self) -> &'static str {
        if self.v2 { "cgroupV2" } else { "cgroupV1" }
    }

    pub fn note(&self) -> Option<String> {
        self.cpu.is_none().then(|| "CPU is not weighted: the cpu controller is not available".to_owned())
    }

    /// It may be named after an earlier attempt.
    pub fn reuse_or_create(&self, attempt: AttemptId, limits: Resources) -> anyhow::Result<Cgroup> {
        let mut spares = self.spares.lock();
        let spare = spares.iter().rposition(|spare| spare.limits == limits).map(|index| spares.remove(index));
        drop(spares);
        let mut cgroup = spare.map_or_else(|| self.create(attempt, limits), Ok)?;
        cgroup.spares = Some(self.spares.clone());
        Ok(cgroup)
    }

    pub fn create(&self, attempt: AttemptId, limits: Resources) -> anyhow::Result<Cgroup> {
        let folders: Vec<_> = self.folders().map(|parent| parent.join(attempt.to_string())).collect();
        let mut cgroup = Cgroup {
            folders,
            oom_events: None,
            gauges: Default::default(),
            limits,
            entry: CgroupEntry::default(),
            spares: None,
        };
        for folder in &cgroup.folders {
            fs::create_dir(folder).with_context(|| format!("cannot create {}", folder.display()))?;
            let members = folder.join(if self.v2 { "cgroup.procs" } else { "tasks" });
            cgroup.entry.member_files.push(File::options().write(true).open(members)?);
        }
        let (memory, bytes) = (&cgroup.folders[0], limits.memory_mb << 20);
        let [cpu, cpu_time] =
            [&self.cpu, &self.cpu_time].map(|parent| Some(parent.as_ref()?.join(attempt.to_string())));
        let cpu = cpu.as_deref();
        // The files about swap are missing where the kernel does not account for it.
        if self.v2 {
            set(memory, "memory.max", bytes)?;
            let _ = set(memory, "memory.swap.max", 0);
            set(memory, "memory.oom.group", 1)?;
            cpu.map(|cpu| set(cpu, "cpu.weight", (limits.cpu_milli / 10).clamp(1, 10_000))).transpose()?;
            cgroup.entry.folder = Some(File::open(memory)?);
        } else {
            set(memory, "memory.limit_in_bytes", bytes)?;
            set(memory, "memory.memsw.limit_in_bytes", bytes)
                .or_else(|_| set(memory, "memory.swappiness", 0))?;
            cpu.map(|cpu| set(cpu, "cpu.shares", (limits.cpu_milli * 1024 / 1000).clamp(2, 262_144)))
                .transpose()?;
            cgroup.oom_events = subscribe_to_oom(memory).ok();
        }
        cgroup.gauges = Gauges::open(self.v2, memory, cpu_time.as_deref());
        Ok(cgroup)
    }

    pub fn can_cap_cpu(&self) -> bool {
        self.cpu.as_ref().is_some_and(|parent| parent.join(self.cpu_cap_file()).exists())
    }

    /// It is not kept for another attempt.
    pub fn create_capped(
        &self,
        attempt: AttemptId,
        limits: Resources,
        cpu_milli: u64,
    ) -> anyhow::Result<Cgroup> {
        let cgroup = self.create(attempt, limits)?;
        let parent = self.cpu.as_ref().context("the cpu controller is not available")?;
        // v1 refuses a quota above one further up, which then caps the attempt anyway.
        let quota_of =
            |folder: &Path| fs::read_to_string(folder.join(V1_CPU_CAP)).ok()?.trim().parse::<u64>().ok();
        let quota =
            parent.ancestors().filter_map(quota_of).fold(cpu_milli * CPU_PERIOD_MICROS / 1000, u64::min);
        set(&parent.join(attempt.to_string()), self.cpu_cap_file(), quota)?;
        Ok(cgroup)
    }

    fn cpu_cap_file(&self) -> &'static str {
        if self.v2 { "cpu.max" } else { V1_CPU_CAP }
    }

    pub fn remove(&self) {
        self.spares.lock().clear();
        self.folders().for_each(remove_with_children);
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        let cpu_time = self.cpu_time.iter().filter(|folder| Some(*folder) != self.cpu.as_ref());
        let others = self.cpu.iter().chain(cpu_time).filter(|folder| **folder != self.memory);
        [&self.memory].into_iter().chain(others).map(PathBuf::as_path)
    }
}

impl Spares {
    fn lock(&self) -> MutexGuard<'_, Vec<Cgroup>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cgroup {
    /// For one that is empty, and in which the kernel has killed nothing. Gives one that is not kept.
    pub fn recycle(mut self) -> Option<Self> {
        let limit = self.limits.memory_mb << 20;
        let is_clean = self.gauges.charged_bytes().is_some_and(|charged| charged <= limit / LEFTOVER_SHARE)
            // Its peak would count as the next attempt's. And in v1, having once been at its limit is how an
            // attempt that runs out is known.
            && self.gauges.peak_bytes().is_none_or(|peak| peak <= NEGLIGIBLE_BYTES.min(limit / 2))
            && child_cgroups(&self.folders[0]).next().is_none();
        let Some(spares) = self.spares.take().filter(|_| is_clean) else { return Some(self) };
        self.gauges.reset_cpu();
        let mut spares = spares.lock();
        spares.push(self);
        (spares.len() > MAX_SPARES).then(|| spares.remove(0))
    }

    pub fn members(&self) -> Vec<i32> {
        members_of(&self.folders[0])
    }

    /// In v1 the kernel kills only one process, so the agent must end the rest.
    pub async fn memory_exceeded(&self) {
        while let Some(events) = &self.oom_events
            && events.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut [0; 8])?)).await.is_ok()
        {
            // The event also comes when a cgroup above this one runs out.
            let reached =
                |file| fs::read_to_string(self.folders[0].join(file)).is_ok_and(|count| count.trim() != "0");
            if reached("memory.failcnt") || reached("memory.memsw.failcnt") {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in self.folders.iter().filter(|folder| fs::remove_dir(folder).is_err()) {
            remove_with_children(folder);
        }
    }
}

pub(super) fn clear_leftovers(data_dir: &Path) {
    for parent in recorded_parents(data_dir).iter() {
        remove_with_children(parent);
    }
}

pub(super) fn recorded_members(data_dir: &Path, attempt: AttemptId) -> Vec<i32> {
    recorded_parents(data_dir)
        .iter()
        .flat_map(|parent| members_of(&parent.join(attempt.to_string())))
        .collect()
}

fn recorded_parents(data_dir: &Path) -> Vec<PathBuf> {
    let recorded = fs::read_to_string(data_dir.join(RECORD)).unwrap_or_default();
    let is_ours =
        |folder: &PathBuf| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
    recorded.lines().map(PathBuf::from).filter(is_ours).collect()
}

/// Gives the cgroup below which attempts can have a memory controller.
fn delegate_v2(own: &Path) -> anyhow::Result<PathBuf> {
    let parent = own.parent().filter(|_| own.ends_with(OWN_LEAF)).unwrap_or(own);
    let is_root = !parent.join("cgroup.type").exists();
    let warm_workers = if is_root { Vec::new() } else { direct_members_of(parent) };
    let is_belfry =
        |pid: &i32| fs::read_link(format!("/proc/{pid}/exe")).ok() == std::env::current_exe().ok();
    ensure!(
        warm_workers.iter().all(is_belfry),
        "{} is shared with other programs; start Belfry in a cgroup of its own, such as a systemd unit with Delegate=yes",
        parent.display()
    );
    for pid in warm_workers {
        let leaf = parent.join(OWN_LEAF);
        fs::create_dir_all(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
        set(&leaf, "cgroup.procs", pid)?;
    }
    enable_controllers(parent)?;
    Ok(parent.to_owned())
}

fn enable_controllers(folder: &Path) -> anyhow::Result<()> {
    let _ = set(folder, "cgroup.subtree_control", "+cpu");
    set(folder, "cgroup.subtree_control", "+memory")
}

fn subscribe_to_oom(folder: &Path) -> anyhow::Result<AsyncFd<OwnedFd>> {
    let events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let control = File::open(folder.join("memory.oom_control"))?;
    set(folder, "cgroup.event_control", format!("{} {}", events.as_raw_fd(), control.as_raw_fd()))?;
    // SAFETY: an `OwnedFd` stays open, and the same descriptor, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) }.map_err(io::Error::from)?)
}

fn remove_with_children(folder: &Path) {
    kill_all_blocking(|| members_of(folder));
    for child in child_cgroups(folder) {
        remove_with_children(&child);
    }
    // A process that has left the list can keep its cgroup busy for a moment longer.
    for _ in 0..100 {
        match fs::remove_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                std::thread::sleep(std::time::Duration::from_millis(5))
            }
            _ => return,
        }
    }
}

/// Includes the cgroups that a job has made below its own.
fn members_of(folder: &Path) -> Vec<i32> {
    direct_members_of(folder)
        .into_iter()
        .chain(child_cgroups(folder).flat_map(|child| members_of(&child)))
        .collect()
}

fn direct_members_of(folder: &Path) -> Vec<i32> {
    fs::read_to_string(folder.join("cgroup.procs"))
        .unwrap_or_default()
        .lines()
        .filter_map(|pid| pid.parse().ok())
        .collect()
}

fn child_cgroups(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // A folder without subfolders has two links, which saves reading its many files.
    let has_children = folder.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) > 2);
    has_children.then(|| entries(folder)).into_iter().flatten().filter(|entry| entry.is_dir())
}

fn has_word(file: &Path, word: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.split_whitespace().any(|found| found == word))
}

fn set(folder: &Path, file: &str, value: impl Display) -> anyhow::Result<()> {
    let path = folder.join(file);
    let write = File::options()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    write.with_context(|| format!("cannot write {}", path.display()))
}

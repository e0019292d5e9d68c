//! Where this process is in the cgroup hierarchies, and how much of the machine that leaves it.

use std::fs;
use std::path::{Path, PathBuf};

use belfry_common::resources::Resources;
use procfs::ProcessCGroups;
use procfs::process::{MountInfo, MountInfos, Process};

/// The agent's own cgroup for a v1 controller, or with `None` in the v2 hierarchy.
pub(super) fn own_cgroup(controller: Option<&str>) -> Option<PathBuf> {
    let agent = Process::myself().ok()?;
    locate(&agent.cgroups().ok()?, &agent.mountinfo().ok()?, controller)
}

fn locate(memberships: &ProcessCGroups, mounts: &MountInfos, controller: Option<&str>) -> Option<PathBuf> {
    let own = memberships.0.iter().find(|cgroup| match controller {
        Some(name) => cgroup.controllers.iter().any(|own| own == name),
        None => cgroup.hierarchy == 0,
    })?;
    let is_its_hierarchy = |mount: &&MountInfo| match controller {
        Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
        None => mount.fs_type == "cgroup2",
    };
    mounts.iter().filter(is_its_hierarchy).find_map(|mount| {
        // In a container the mount may show only a part of the hierarchy.
        let below = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
        Some(mount.mount_point.components().chain(below.components()).collect())
    })
}

/// The machine's CPUs and memory, or less where the agent's cgroups allow less.
pub fn machine_size() -> Resources {
    let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    let system = rustix::system::sysinfo();
    let mut bytes = (system.totalram as u128 * u128::from(system.mem_unit)) as u64;
    for (controller, file) in [(None, "memory.max"), (Some("memory"), "memory.limit_in_bytes")] {
        let limit = |folder: &Path| fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok();
        bytes = own_cgroup(controller)
            .iter()
            .flat_map(|own| own.ancestors())
            .filter_map(limit)
            .fold(bytes, u64::min);
    }
    Resources { cpu_milli: cpus * 1000, memory_mb: bytes >> 20 }
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    #[test]
    fn finds_its_cgroup_on_a_host_and_in_a_container() {
        let memberships = "4:memory:/docker/abc\n2:cpu,cpuacct:/batch\n0::/system.slice/belfry.service\n";
        let mounts = "30 25 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n\
            31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            33 25 0:29 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let memberships = FromRead::from_read(memberships.as_bytes()).unwrap();
        let mounts = FromRead::from_read(mounts.as_bytes()).unwrap();
        let find =
            |controller| locate(&memberships, &mounts, controller).map(|path| path.display().to_string());
        assert_eq!(find(None).unwrap(), "/sys/fs/cgroup/unified/system.slice/belfry.service");
        assert_eq!(find(Some("cpu")).unwrap(), "/sys/fs/cgroup/cpu,cpuacct/batch");
        assert_eq!(find(Some("memory")).unwrap(), "/sys/fs/cgroup/memory");
        assert_eq!(find(Some("pids")), None);
    }
}

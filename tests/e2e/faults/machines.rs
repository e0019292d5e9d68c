//! What each scheduler's and agent's host has of its own: a small disk, a wall clock and the program's file.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rustix::thread::{UnshareFlags, unshare_unsafe};
use tempfile::TempDir;

use crate::support::*;

/// It must outlive the cluster.
pub struct Machines(TempDir);

impl Machines {
    /// Moves the calling thread to a mount namespace, which the disks are in.
    pub fn enter() -> Self {
        // SAFETY: only the mounts and the working folder are unshared, which leaves memory and descriptors alone.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let machines = Self(tempfile::tempdir().unwrap());
        machines.run("mount --make-rprivate /");
        machines
    }

    /// `folder` is the name of the host's data folder in the cluster's.
    pub fn prepare(&self, cluster: &mut Cluster, host: usize, folder: &str, program: &str) {
        self.run(&format!("mkdir disk{host} && mount -t tmpfs -o size=400m,mode=711 none disk{host}"));
        std::fs::create_dir(self.path(&format!("disk{host}/data"))).unwrap();
        symlink(self.path(&format!("disk{host}/data")), cluster.path(folder)).unwrap();
        self.set_clock(host, 0);
        self.install(host, program);
        self.choose(cluster, host);
    }

    /// For the cluster's next process.
    pub fn choose(&self, cluster: &mut Cluster, host: usize) {
        cluster.program = self.path(&format!("bin{host}/belfry")).display().to_string();
        cluster.variables = vec![
            ("LD_PRELOAD", crate::clock::library().unwrap()),
            ("FAKETIME_TIMESTAMP_FILE", self.path(&format!("clock{host}")).display().to_string()),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_DISABLE_SHM", "1".into()),
        ];
    }

    /// It takes effect at the next start.
    pub fn install(&self, host: usize, program: &str) {
        self.run(&format!("mkdir -p bin{host} && ln -sf '{program}' bin{host}/belfry"));
    }

    pub fn set_clock(&self, host: usize, seconds_ahead: i64) {
        self.run(&format!("echo {seconds_ahead:+} > clock.new && mv clock.new clock{host}"));
    }

    pub fn fill_disk(&self, host: usize) {
        self.run(&format!("! cat /dev/zero > disk{host}/filler"));
    }

    pub fn free_disk(&self, host: usize) {
        self.run(&format!("rm disk{host}/filler"));
    }

    fn run(&self, script: &str) {
        run_in(self.0.path(), script);
    }
}

impl Scratch for Machines {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        self.run("umount --lazy disk* || true");
    }
}

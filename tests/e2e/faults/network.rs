//! Hosts in network namespaces, joined by a bridge in a namespace that the calling thread moves to.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::support::*;

/// The test's own. No cut affects it.
pub const HUB_ADDRESS: &str = "10.9.0.254";

/// Everything in it goes when its processes have ended.
pub struct Network {
    pub hosts: Vec<Host>,
    _holders: Vec<Helper>,
}

impl Network {
    pub fn is_possible() -> bool {
        succeeds("unshare --net nft add table inet probe")
    }

    pub fn enter(host_count: u8) -> Self {
        // SAFETY: only the network namespace is unshared, which leaves memory and descriptors alone.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let here = |script: &str| run_in(Path::new("/"), script);
        here(&format!(
            "ip link set lo up; ip link add name hub type bridge; ip addr add {HUB_ADDRESS}/24 dev hub; ip link set hub up"
        ));
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        let add_host = |number: u8| {
            let holder = Helper::start(Command::new("unshare").args(["--net", "sleep", "infinity"]));
            let (pid, ip) = (holder.0.id(), Ipv4Addr::new(10, 9, 0, number));
            wait_until("the namespace", || namespace(&pid.to_string()) != namespace("thread-self"));
            here(&format!(
                "ip link add name port{number} master hub up type veth peer name eth0 netns {pid}"
            ));
            let host = Host { ip: ip.into(), namespace_of: Some(pid) };
            run_on(host, &format!("ip link set lo up; ip addr add {ip}/24 dev eth0; ip link set eth0 up"));
            (host, holder)
        };
        let (hosts, holders) = (1..=host_count).map(add_host).unzip();
        Self { hosts, _holders: holders }
    }

    /// Each host in `deaf` silently drops what comes from those in `muted`, until `heal` with this number.
    pub fn cut(&self, number: usize, deaf: &[usize], muted: &[usize]) {
        let sources: Vec<_> = muted.iter().map(|index| self.hosts[*index].ip.to_string()).collect();
        let chain = format!(
            "chain input {{ type filter hook input priority 0; ip saddr {{ {} }} drop; }}",
            sources.join(", ")
        );
        for index in deaf.iter() {
            run_on(self.hosts[*index], &format!("nft 'add table inet cut{number} {{ {chain}; }}'"))
        }
    }

    pub fn heal(&self, number: usize, deaf: &[usize]) {
        for index in deaf.iter() {
            run_on(self.hosts[*index], &format!("nft delete table inet cut{number}"));
        }
    }
}

fn run_on(host: Host, script: &str) {
    let output = host.command("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

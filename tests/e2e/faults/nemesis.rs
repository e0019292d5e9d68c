//! Kills, freezes, partitions, clock steps and full disks from a seed, up to three at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use belfry_test_servers::Server;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::backend::Backend;
use super::machines::Machines;
use super::network::Network;
use crate::support::*;

/// The hosts' indexes. The backend's come after these.
pub const SCHEDULERS: Range<usize> = 0..3;
pub const AGENTS: Range<usize> = 3..6;
const MAX_AT_ONCE: usize = 3;

enum Repair {
    Start(usize),
    Thaw(usize),
    Heal(usize, Vec<usize>),
    SetClock(usize),
    FreeDisk(usize),
}

pub struct Nemesis<'a> {
    pub network: &'a Network,
    pub machines: &'a Machines,
    pub backend: &'a mut Backend,
    pub cluster: &'a mut Cluster,
}

impl Nemesis<'_> {
    /// Returns with all repaired. `counts` is of the faults of each kind.
    pub fn run(&mut self, seed: u64, count: usize, counts: &mut BTreeMap<&'static str, usize>) {
        let (mut rng, host_count) = (StdRng::seed_from_u64(seed), self.network.hosts.len());
        let mut active = Vec::<(Instant, Repair)>::new();
        for number in 0..count {
            let next_at = Instant::now() + Duration::from_millis(rng.random_range(500..4500));
            while let Some(soonest) = active
                .first()
                .filter(|(at, _)| *at <= next_at || active.len() == MAX_AT_ONCE)
                .map(|(at, _)| *at)
            {
                std::thread::sleep(soonest.saturating_duration_since(Instant::now()));
                self.repair(active.remove(0).1);
            }
            std::thread::sleep(next_at.saturating_duration_since(Instant::now()));
            let is_down = |host: usize| {
                active.iter().any(|(_, repair)| {
                    matches!(repair, Repair::Start(down) | Repair::Thaw(down) | Repair::FreeDisk(down) if *down == host)
                })
            };
            // The leader is the most interesting victim, so it stands in for a third of the draws.
            let (drawn, at_leader) = (rng.random_range(0..host_count), rng.random_ratio(1, 3));
            let first = at_leader.then(|| self.leader()).flatten().unwrap_or(drawn);
            let victim = (first..).map(|host| host % host_count).find(|host| !is_down(*host)).unwrap();
            let (kind, repair) = self.strike(&mut rng, number, victim);
            *counts.entry(kind).or_default() += 1;
            active.push((
                Instant::now() + Duration::from_millis(*[500, 2500, 5000, 9000].choose(&mut rng).unwrap()),
                repair,
            ));
            active.sort_by_key(|(at, _)| *at);
        }
        for (at, repair) in active {
            std::thread::sleep(at.saturating_duration_since(Instant::now()));
            self.repair(repair);
        }
    }

    fn strike(&mut self, rng: &mut StdRng, number: usize, victim: usize) -> (&'static str, Repair) {
        assert!(
            !self.server(victim).has_exited(),
            "host {victim} ended by itself:\n{}",
            self.server(victim).log()
        );
        let host_count = self.network.hosts.len();
        let mut others: Vec<_> = (0..host_count).filter(|host| *host != victim).collect();
        others.shuffle(rng);
        let cut = |kind, near: &[usize], far: &[usize], both_ways: bool| {
            self.network.cut(number, near, far);
            if both_ways {
                self.network.cut(number, far, near);
            }
            (kind, Repair::Heal(number, [near, if both_ways { far } else { &[] }].concat()))
        };
        // The backend's hosts have no clock or disk of their own.
        match rng.random_range(0..if victim < AGENTS.end { 14 } else { 10 }) {
            0..2 => self.end(victim, "kill -9", Signal::KILL),
            2 => self.end(victim, "SIGTERM", Signal::TERM),
            3..5 => {
                self.signal(victim, Signal::STOP);
                ("freeze", Repair::Thaw(victim))
            }
            5..7 => cut("host cut off", &[victim], &others, true),
            7 => {
                let role = if SCHEDULERS.contains(&victim) { AGENTS.end..host_count } else { SCHEDULERS };
                cut("host cut from one role", &[victim], &Vec::from_iter(role), true)
            }
            8 => cut("network split", &[&[victim], &others[..3]].concat(), &others[3..], true),
            9 => cut("one-way cut", &[victim], &others[..5], false),
            10..12 => {
                self.machines.set_clock(victim, *[-3600, -20, -2, 2, 20].choose(rng).unwrap());
                ("clock step", Repair::SetClock(victim))
            }
            _ => {
                self.machines.fill_disk(victim);
                ("full disk", Repair::FreeDisk(victim))
            }
        }
    }

    fn end(&mut self, victim: usize, kind: &'static str, with: Signal) -> (&'static str, Repair) {
        match victim.checked_sub(AGENTS.end) {
            Some(index) => self.backend.end(index, with),
            None => self.server(victim).end(with),
        }
        (kind, Repair::Start(victim))
    }

    fn signal(&mut self, host: usize, with: Signal) {
        match host.checked_sub(AGENTS.end) {
            Some(index) => self.backend.signal(index, with),
            None => self.server(host).signal(with),
        }
    }

    fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::Start(host) => self.server(host).start(),
            Repair::Thaw(host) => self.signal(host, Signal::CONT),
            Repair::Heal(number, deaf) => self.network.heal(number, &deaf),
            Repair::SetClock(host) => self.machines.set_clock(host, 0),
            Repair::FreeDisk(host) => self.machines.free_disk(host),
        }
    }

    fn leader(&self) -> Option<usize> {
        SCHEDULERS.into_iter().find(|host| {
            self.cluster.status(host - SCHEDULERS.start).is_some_and(|status| status["role"] == "leader")
        })
    }

    fn server(&mut self, host: usize) -> &mut Server {
        match host {
            _ if host >= AGENTS.end => self.backend.server(host - AGENTS.end),
            _ if SCHEDULERS.contains(&host) => &mut self.cluster.schedulers[host - SCHEDULERS.start].server,
            _ => &mut self.cluster.agents[host - AGENTS.start],
        }
    }
}

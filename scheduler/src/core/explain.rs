//! Why a job or a run is not running, in words. The facts come from the checks that placement uses.

use belfry_common::id::RunId;
use belfry_common::labels::{format_labels, satisfies};
use belfry_common::proto::{Reason, ReasonCode, RunState};
use belfry_common::resources::milli_to_cpu;
use belfry_common::time::format_time;

use super::catalog::Job;
use super::fleet::{Agent, Shortage};
use super::queue::{Size, Waiter, Wants};
use super::runs::Run;
use super::usage::Room;
use super::{Core, Refusal, position};

/// Runs of one job wait for much the same reasons, so a few stand for all.
const RUNS_EXPLAINED: usize = 5;

impl Core {
    /// Empty if the job is running and nothing of it waits.
    pub fn explain(&self, job_name: &str) -> Result<Vec<Reason>, Refusal> {
        let job = self.find_job(job_name)?;
        let mut reasons = Vec::from_iter(self.hold_on(job));
        reasons.extend(self.launch_hold().filter(|_| self.paused));
        if job.service_stopped {
            reasons.push(
                ReasonCode::Cancelled.because("its run was cancelled; enable the job to start it again"),
            );
        }
        if job.definition.schedule().is_some() && job.position.accounted_through > self.now.wall() {
            reasons.push(ReasonCode::ScheduleAhead.because(format!(
                "the clock went back: times up to {} are already accounted for. To resume sooner, POST \
                 /api/v1/jobs/{job_name}/reset",
                format_time(job.position.accounted_through)
            )));
        }
        reasons.extend(self.shortage_reason(Waiter::daemon(job.uid)));
        for runs in [&job.started, &job.admitted, &job.waiting] {
            for reason in runs.iter().take(RUNS_EXPLAINED).filter_map(|id| self.waiting_reason(*id)) {
                if !reasons.iter().any(|known| known.code == reason.code) {
                    reasons.push(reason);
                }
            }
        }
        if reasons.is_empty() && job.started.is_empty() {
            reasons.push(ReasonCode::NotDue.because(not_due(job)));
        }
        Ok(reasons)
    }

    /// Why an unfinished run has a shard that is not running.
    pub(super) fn waiting_reason(&self, id: RunId) -> Option<Reason> {
        let run = self.runs.get(&id)?;
        if run.is_stopping() {
            return run.entry.run.reason.clone();
        }
        let job = self.jobs.get(&run.entry.job())?;
        if !run.wants_room() {
            let own = limit_reason(run).or_else(|| retry_reason(run));
            return own.map(|own| self.hold_on(job).unwrap_or(own));
        }
        self.hold_on(job)
            .or_else(|| job.waiting.contains(&id).then(|| turn_reason(job)))
            .or_else(|| self.launch_hold())
            .or_else(|| self.shortage_reason(run.waiter))
            .or_else(|| self.shortage_reason(Waiter::shard(id, *run.queued_shards.first()?)))
            .or_else(|| self.shortage_reason(Waiter::daemon(job.uid)))
            .or_else(|| self.absent_agent_reason(job))
    }

    fn absent_agent_reason(&self, job: &Job) -> Option<Reason> {
        let absent =
            job.slots.as_ref()?.places.iter().flatten().find(|place| !self.fleet.is_ready(place.agent))?;
        let name = &self.fleet[absent.agent].name;
        Some(
            ReasonCode::NoAgent
                .because(format!("agent '{name}', which holds a shard's room, is not connected")),
        )
    }

    fn shortage_reason(&self, waiter: Waiter) -> Option<Reason> {
        let size = self.queue.size_of(waiter)?;
        Some(self.with_source_problems(match self.fit(waiter, size).err()? {
            Shortage::NoOffer => ReasonCode::NoAgent.because("it waits for an offer"),
            Shortage::NoAgent | Shortage::NoMatch => self.no_agent_reason(size),
            Shortage::NoRoom => self.lack_reason(size)?,
            Shortage::Reserved(agent) => {
                let holder = match self.queue.reservations[&agent].wants {
                    Wants::Attempts(run) | Wants::Shard(run, _) => {
                        self.entry(run).map(|entry| &entry.run.job_name)
                    }
                    Wants::Slots(job) => self.jobs.get(&job).map(|job| &job.spec().name),
                };
                ReasonCode::Reserved.because(format!(
                    "the free room on agent '{}' is kept for job '{}', which has waited longer",
                    self.fleet[agent].name, holder?
                ))
            }
        }))
    }

    fn no_agent_reason(&self, size: &Size) -> Reason {
        let agents = || self.fleet.all().map(|id| &self.fleet[id]);
        let nearest = match size.only_on {
            Some(id) => Some(&self.fleet[id]),
            None => agents()
                .filter(|agent| satisfies(&agent.labels, &size.constraints))
                .min_by_key(|agent| agent.is_lost()),
        };
        let hint = nearest.map_or(String::new(), |agent| {
            let state = match agent {
                _ if agent.is_lost() => "is lost",
                _ if agent.is_in_service() => "is not connected",
                _ => "is draining",
            };
            format!("; agent '{}' {state}", agent.name)
        });
        match agents().any(Agent::is_ready) {
            true if size.only_on.is_some() => {
                ReasonCode::NoAgent.because(format!("a shard must wait for its own agent{hint}"))
            }
            true => ReasonCode::Constraint
                .because(format!("no ready agent has {}{hint}", format_labels(&size.constraints))),
            false => ReasonCode::NoAgent.because(format!("no agent is ready{hint}")),
        }
    }

    /// Names what is lacking, and by how much on the agent that comes closest.
    fn lack_reason(&self, size: &Size) -> Option<Reason> {
        let temporary = self.fleet.could_ever_fit(size);
        let room_on = if temporary { Agent::room_now } else { Agent::room_when_empty };
        let rooms: Vec<_> = self
            .fleet
            .eligible(size)
            .map(|id| (&self.fleet[id].name, room_on(&self.fleet[id], &size.demand)))
            .collect();
        let total = |count: fn(&Room) -> u64| rooms.iter().map(|(_, room)| count(room)).sum::<u64>();
        let lacks_memory = total(|room| room.shards_by_memory) < u64::from(size.together);
        let code = if lacks_memory { ReasonCode::InsufficientMemory } else { ReasonCode::InsufficientCpu };
        let holder = self
            .fleet
            .eligible(size)
            .find_map(|id| self.fleet[id].slots.first())
            .map(|(job, _)| &self.jobs[job].spec().name);
        let when = match holder {
            _ if temporary => "free".to_owned(),
            Some(daemon) => format!("beside daemons such as '{daemon}'"),
            None => "in all".to_owned(),
        };
        if size.together > 1 {
            let (cpus, memory) = (milli_to_cpu(size.demand.cpu_milli), size.demand.memory_mb);
            return Some(code.because(format!(
                "{} shards of {cpus} CPU and {memory} MB need room at once, and the agents have room for {} \
                 {when}",
                size.together,
                total(|room| room.shards())
            )));
        }
        let app = match size.demand.app.as_str() {
            "" => String::new(),
            name => format!(" with app '{name}'"),
        };
        Some(code.because(if lacks_memory {
            let (agent, room) = rooms.iter().max_by_key(|(_, room)| room.available.memory_mb)?;
            let (needs, has) = (room.first_costs.memory_mb, room.available.memory_mb);
            format!(
                "a shard{app} needs {needs} MB, and agent '{agent}' has {has} MB {when}: {} MB short",
                needs - has
            )
        } else {
            let short = |room: &Room| room.first_costs.cpu_milli.saturating_sub(room.available.cpu_milli);
            let with_memory = rooms.iter().filter(|(_, room)| room.shards_by_memory > 0);
            let (agent, room) = with_memory.min_by_key(|(_, room)| short(room))?;
            let [needs, has, short] =
                [room.first_costs.cpu_milli, room.available.cpu_milli, short(room)].map(milli_to_cpu);
            format!(
                "a shard{app} needs {needs} CPU, and agent '{agent}' has {has} CPU {when}: {short} CPU short"
            )
        }))
    }
}

fn turn_reason(job: &Job) -> Reason {
    let limit = job.definition.max_concurrent_runs();
    ReasonCode::Overlap
        .because(format!("it waits for an earlier run to finish (maxConcurrentRuns is {limit})"))
}

fn limit_reason(run: &Run) -> Option<Reason> {
    let limit = run.definition.as_ref()?.spec().max_concurrent_shards.filter(|_| !run.ready.is_empty())?;
    Some(
        ReasonCode::ShardLimit
            .because(format!("{} shards wait their turn (maxConcurrentShards is {limit})", run.ready.len())),
    )
}

fn retry_reason(run: &Run) -> Option<Reason> {
    let delayed = run.entry.shards.iter().filter(|shard| shard.state() == RunState::Pending);
    let shard = delayed.min_by_key(|shard| shard.retry_at)?;
    let last = shard.attempts.last()?.reason.as_ref().map_or("ended", |reason| &reason.message);
    let at = format_time(shard.retry_at?);
    Some(
        ReasonCode::RetryDelay
            .because(format!("shard {} {last}; its next attempt is due at {at}", shard.item)),
    )
}

fn not_due(job: &Job) -> String {
    match job.definition.schedule().map(|schedule| position::next_time(&job.position, schedule)) {
        Some(Some(next)) => format!("its next time is {}", format_time(next)),
        Some(None) => "its schedule has no further time".to_owned(),
        None => "it has no schedule, and runs only when it is triggered".to_owned(),
    }
}

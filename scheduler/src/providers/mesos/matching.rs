//! Offers. The core sees each for one tick, and the master has its answer straight after.

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_common::labels::{Labels, check_labels};
use belfry_common::mesos::scheduler_call::{Accept, Decline, Type};
use belfry_common::mesos::{
    self, Attribute, CommandInfo, ExecutorInfo, Filters, Id, Operation, Resource, Scalar, SchedulerCall,
    TaskInfo, executor_info, operation, readable,
};
use belfry_common::proto::{Demand, leader_message::Kind};
use belfry_common::resources::Resources;
use belfry_common::uses::GPU;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::framework::{Executor, Framework};
use super::maintenance::REMIND_AFTER;
use super::master::call;
use crate::core::Offer;
use crate::driver::Unavailable;

/// The least that Mesos wants an executor to have, and enough for ours.
const LEAST_PER_EXECUTOR: Resources = Resources { cpu_milli: 10, memory_mb: 32 };
/// New work and finished tasks ask for offers again at once, so this only paces work that does not fit.
const REFUSE: Filters = Filters { refuse_seconds: Some(2.0) };
/// Longer than Mesos gives an executor to register, so that its own verdict comes first.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(120);

/// One host's offers together.
#[derive(Default)]
struct Pool {
    offers: Vec<Id>,
    resources: Vec<Resource>,
    executors: Vec<Id>,
    tasks: Vec<TaskInfo>,
}

impl Framework {
    pub async fn take_offers(&mut self, offers: Vec<mesos::Offer>) -> Result<(), Unavailable> {
        let (mut pools, mut new_hosts) = (BTreeMap::<String, Pool>::new(), BTreeMap::new());
        for offer in offers {
            let id = offer.agent.value;
            if !self.hosts.contains_key(&id) {
                new_hosts.insert(
                    id.clone(),
                    (id.clone(), host_name(&offer.hostname, &id), labels_of(&offer.attributes)),
                );
            }
            let pool = pools.entry(id).or_default();
            pool.offers.push(offer.id);
            pool.resources
                .extend(offer.resources.into_iter().filter(|resource| resource.revocable.is_none()));
            pool.executors.extend(offer.executors);
        }
        self.add_hosts(new_hosts.into_values().collect()).await?;
        let mut offered = Vec::new();
        for (id, pool) in &pools {
            let host = self.hosts.get_mut(id).expect("it was added");
            host.seen_at = Some(Instant::now());
            host.has_gpus |= sum(&pool.resources, "gpus") > 0;
            if host.shunned_until <= Instant::now() {
                offered.push((host.link, self.describe_offer(id, pool)));
            }
        }
        self.context
            .driver
            .change(|core| {
                for (link, offer) in offered {
                    core.agent_offers(link, offer);
                }
            })
            .await?;
        // A tick's orders are sent before its answer, so these are all that the offers came to.
        let mut allocated = Vec::new();
        while let Ok((link, order)) = self.orders.1.try_recv() {
            match order {
                Kind::Allocate(allocation) => allocated.extend(self.track(link, allocation, TIME_TO_ARRIVE)),
                order => self.obey(link, order).await,
            }
        }
        for allocation in allocated {
            self.add_task(allocation, &mut pools);
        }
        self.answer(pools);
        let is_waiting = self.context.driver.read(|core| core.demand_version().is_waiting).await?;
        if !is_waiting {
            self.set_waiting(false);
        }
        Ok(())
    }

    fn describe_offer(&self, host: &str, pool: &Pool) -> Offer {
        let executors = self.executors.values().filter(|executor| executor.host == host);
        let lent = self.hosts[host].allocations.iter().map(|allocation| self.tasks[allocation].size());
        let lent = lent.chain(executors.map(|executor| amount(&executor.definition.resources)));
        let resources = amount(&pool.resources);
        let gpus = (sum(&pool.resources, "gpus") / 1000).min(1024) as u32;
        let lent_gpus = self.hosts[host]
            .allocations
            .iter()
            .filter_map(|id| self.tasks[id].allocation.demand.as_ref()?.uses.get(GPU));
        // On a host without GPUs the name can only be that of a counted resource.
        let total_gpus = if self.hosts[host].has_gpus { gpus + lent_gpus.sum::<u32>() } else { 0 };
        let running = self
            .usable_executors(pool)
            .map(|executor| executor.app())
            .map(|demand| (demand.app, demand.app_cpu_milli));
        Offer {
            resources,
            total: lent.fold(resources, |sum, more| sum + more),
            gpus,
            total_gpus,
            running_apps: running.collect(),
            least_per_app: LEAST_PER_EXECUTOR,
        }
    }

    /// Those that Mesos says are there, and that were started as this leader would start them.
    fn usable_executors(&self, pool: &Pool) -> impl Iterator<Item = &Executor> {
        let command = Some(self.executor_command());
        let known = pool.executors.iter().filter_map(|id| self.executors.get(&id.value));
        known.filter(move |executor| !executor.is_retiring && executor.definition.command == command)
    }

    /// If this fails, the master will say that it has no such task.
    fn add_task(&mut self, allocation: u64, pools: &mut BTreeMap<String, Pool>) -> Option<()> {
        let task = self.tasks.get(&allocation).filter(|task| !task.is_released)?;
        let (host, demand, size) = (task.host.clone(), task.allocation.demand.clone()?, task.size());
        let pool = pools.get_mut(&host)?;
        let app =
            Demand { app: demand.app.clone(), app_cpu_milli: demand.app_cpu_milli, ..Default::default() };
        // The tasks of one executor share a container, so one with GPUs needs an executor that has none yet.
        let gpus = demand.uses.get(GPU).copied().filter(|_| self.hosts[&host].has_gpus).unwrap_or(0);
        let running = self
            .usable_executors(pool)
            .find(|executor| gpus == 0 && executor.app() == app)
            .map(|executor| executor.definition.clone());
        let executor = running.or_else(|| self.add_executor(&host, &app, pool))?;
        self.executors.get_mut(&executor.id.value)?.busy_at = Instant::now();
        let task = self.tasks.get_mut(&allocation)?;
        task.executor = Some(executor.id.value.clone());
        task.remind_at = Some(Instant::now() + REMIND_AFTER);
        pool.tasks.push(TaskInfo {
            name: format!("{} shard {}", task.allocation.job_name, task.allocation.item),
            id: task.reference().task,
            agent: host.as_str().into(),
            resources: carve(&mut pool.resources, size, gpus)?,
            executor: Some(executor),
            // Unlike an executor's command and environment, a task's data is not shown by the master.
            data: Some(self.context.contact().encode_to_vec()),
        });
        Some(())
    }

    fn add_executor(&mut self, host: &str, app: &Demand, pool: &mut Pool) -> Option<ExecutorInfo> {
        let size = Offer { least_per_app: LEAST_PER_EXECUTOR, ..Offer::default() }.cost_of_app(app);
        let name = if app.app.is_empty() { "belfry" } else { &app.app };
        let mut definition = ExecutorInfo {
            r#type: Some(executor_info::Type::Custom.into()),
            data: Some(app.encode_to_vec()),
            resources: carve(&mut pool.resources, size, 0)?,
            command: Some(self.executor_command()),
            framework: Some(self.master.as_ref()?.0.clone()),
            name: Some(name.to_owned()),
            ..Default::default()
        };
        // The random part keeps it apart from an earlier one that is still shutting down.
        definition.id.value = format!(
            "{}.{}.{:08x}",
            readable(name),
            digest(&definition.encode_to_vec()),
            rand::random::<u32>()
        );
        pool.executors.push(definition.id.clone());
        self.executors
            .insert(definition.id.value.clone(), Executor::new(definition.clone(), host.to_owned()));
        Some(definition)
    }

    fn executor_command(&self) -> CommandInfo {
        let program = &self.context.remote_binary;
        CommandInfo {
            value: Some(program.clone()),
            user: self.settings.user.clone(),
            shell: Some(false),
            arguments: vec![program.clone(), "executor".into()],
        }
    }

    fn answer(&self, pools: BTreeMap<String, Pool>) {
        let mut declined = Vec::new();
        for Pool { offers, tasks, .. } in pools.into_values() {
            if tasks.is_empty() {
                declined.extend(offers);
            } else {
                let launch = Operation {
                    r#type: operation::Type::Launch.into(),
                    launch: Some(operation::Launch { tasks }),
                };
                let accept = Some(Accept { offers, operations: vec![launch], filters: Some(REFUSE) });
                self.call(SchedulerCall { accept, ..call(Type::Accept) });
            }
        }
        if !declined.is_empty() {
            self.call(SchedulerCall {
                decline: Some(Decline { offers: declined, filters: Some(REFUSE) }),
                ..call(Type::Decline)
            });
        }
    }
}

/// Mesos counts in thousandths.
fn thousandths(resource: &Resource) -> u64 {
    resource.scalar.map_or(0, |scalar| (scalar.value * 1000.0).round().min(1e15) as u64)
}

fn sum(resources: &[Resource], name: &str) -> u64 {
    resources.iter().filter(|resource| resource.name == name).map(thousandths).sum()
}

fn amount(resources: &[Resource]) -> Resources {
    Resources { cpu_milli: sum(resources, "cpus"), memory_mb: sum(resources, "mem") / 1000 }
}

/// Takes the amounts out of the pool, from what is reserved for the role first, as nobody else can use that.
fn carve(pool: &mut [Resource], wanted: Resources, gpus: u32) -> Option<Vec<Resource>> {
    pool.sort_by_key(|resource| matches!(resource.role.as_deref(), None | Some("*")));
    let scalar = |thousandths: u64| Some(Scalar { value: thousandths as f64 / 1000.0 });
    let mut pieces = Vec::new();
    for (name, mut missing) in
        [("cpus", wanted.cpu_milli), ("mem", wanted.memory_mb * 1000), ("gpus", u64::from(gpus) * 1000)]
    {
        for resource in pool.iter_mut().filter(|resource| resource.name == name) {
            let taken = thousandths(resource).min(missing);
            pieces.extend((taken > 0).then(|| Resource { scalar: scalar(taken), ..resource.clone() }));
            resource.scalar = scalar(thousandths(resource) - taken);
            missing -= taken;
        }
        if missing > 0 {
            return None;
        }
    }
    Some(pieces)
}

/// Several agents may share a host name, and one that is set up anew has another id.
fn host_name(hostname: &str, id: &str) -> String {
    let is_plain = |character: &char| character.is_ascii_alphanumeric() || ".-_:".contains(*character);
    format!("{}@{}", hostname.chars().filter(is_plain).take(90).collect::<String>(), digest(id.as_bytes()))
}

/// Text and scalar attributes, as far as they make labels.
fn labels_of(attributes: &[Attribute]) -> Labels {
    let label = |attribute: &Attribute| {
        let value = attribute
            .text
            .clone()
            .map(|text| text.value)
            .or(attribute.scalar.map(|scalar| scalar.value.to_string()))?;
        Some((attribute.name.clone(), value))
    };
    let is_valid = |label: &(String, String)| check_labels("", &[label.clone()].into()).is_ok();
    attributes.iter().filter_map(label).filter(is_valid).take(64).collect()
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

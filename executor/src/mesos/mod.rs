//! `belfry executor`: an agent for one app on one Mesos agent, whose capacity is its Mesos tasks.
//!
//! It learns where its schedulers are from its first task. It reports a task running as soon as it has it,
//! and ended when it is told to kill it and no process is left in it.

mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use belfry_common::mesos::{Id, TaskInfo, TaskState, allocation_of_task};
use belfry_common::proto::{AttemptState, Contact, ExecutorHello};
use prost::Message;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::agent::{Agent, AgentOptions, Supervisor};
use session::{Order, Session};

const WAIT_FOR_FIRST_TASK: Duration = Duration::from_secs(60);

pub async fn run_executor() -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut session = Session::start()?;
    let (definition, first) = match timeout(WAIT_FOR_FIRST_TASK, session.next()).await {
        Ok(Order::Launch(definition, task)) => (definition, task),
        Ok(Order::Shutdown(Some(why))) => bail!(why),
        Ok(Order::Kill(_) | Order::Shutdown(None)) | Err(_) => return Ok(()),
    };
    let mut tasks = BTreeMap::new();
    let outcome = match options(definition, &first).and_then(Agent::start) {
        Ok(mut agent) => {
            add_task(&mut agent, &session, &mut tasks, first.id);
            while !agent.is_done() {
                tokio::select! {
                    () = agent.step() => {}
                    _ = terminate.recv() => agent.stop(Ok(())),
                    order = session.next() => match order {
                        Order::Launch(_, task) => add_task(&mut agent, &session, &mut tasks, task.id),
                        Order::Kill(task) => { if let Some(allocation) = allocation_of_task(&task) { agent.end_allocation(allocation); } }
                        Order::Shutdown(why) => agent.stop(why.map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))),
                    },
                }
                for (allocation, result) in agent.allocations.take_ended() {
                    if let Some(task) = tasks.remove(&allocation) {
                        session.update(task, ending(result), None);
                    }
                }
            }
            agent.finish()
        }
        Err(error) => {
            tasks.insert(0, first.id);
            Err(error)
        }
    };
    let (state, message) = outcome.as_ref().map_or_else(
        |error| (TaskState::TaskFailed, Some(format!("{error:#}"))),
        |()| (TaskState::TaskKilled, None),
    );
    for task in tasks.into_values() {
        session.update(task, state, message.clone());
    }
    session.finish().await;
    outcome
}

fn add_task(agent: &mut Agent, session: &Session, tasks: &mut BTreeMap<u64, Id>, task: Id) {
    let Some(allocation) = allocation_of_task(&task) else {
        return session.update(task, TaskState::TaskError, Some("it is not a task of Belfry's".into()));
    };
    if tasks.insert(allocation, task.clone()).is_none() {
        agent.add_allocation(allocation);
        session.update(task, TaskState::TaskRunning, None);
    }
}

/// So that Mesos's own pages show how the task's last attempt went.
fn ending(result: Option<AttemptState>) -> TaskState {
    match result {
        Some(AttemptState::Succeeded) => TaskState::TaskFinished,
        Some(AttemptState::Failed | AttemptState::TimedOut | AttemptState::OutOfMemory) => {
            TaskState::TaskFailed
        }
        Some(AttemptState::Killed | AttemptState::Lost | AttemptState::Starting | AttemptState::Running)
        | None => TaskState::TaskKilled,
    }
}

fn options(definition: Vec<u8>, task: &TaskInfo) -> anyhow::Result<AgentOptions> {
    let contact = Contact::decode(task.data()).context("the task does not say where its scheduler is")?;
    let sandbox = std::env::current_dir()?;
    let ca_file = contact
        .ca_pem
        .map(|pem| std::fs::write("ca.pem", pem).map(|()| PathBuf::from("ca.pem")))
        .transpose()?;
    // As the Mesos agent sees it, which may differ from the inside of a container.
    let on_host = std::env::var("MESOS_DIRECTORY").unwrap_or_else(|_| sandbox.display().to_string());
    let hello = ExecutorHello {
        mesos_agent: task.agent.value.clone(),
        definition,
        sandbox: on_host,
        allocations: Vec::new(),
    };
    Ok(AgentOptions {
        name: session::variable("MESOS_EXECUTOR_ID")?,
        data_dir: sandbox.join("belfry"),
        join: contact.urls,
        token: contact.token,
        ca_file,
        labels: BTreeMap::new(),
        devices: BTreeMap::new(),
        allowed_users: Vec::new(),
        allowed_mounts: Vec::new(),
        private_paths: Vec::new(),
        image_cache_mb: None,
        ports: None,
        cpu_milli: Some(0),
        memory_mb: Some(0),
        work_dir: None,
        cgroups: true,
        drain_timeout: Duration::ZERO,
        supervisor: Supervisor::Manager(Some(hello)),
    })
}

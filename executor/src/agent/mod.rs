//! The agent: it offers this machine to a leader, runs what it is told, and keeps each result until the
//! leader has stored it. One task owns its state, and everything reaches that task as an event.

mod connection;
mod journal;
mod locate;
mod options;
mod state;

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub use locate::WrongToken;
pub use options::AgentOptions;

use crate::process::Program;
use state::Agent;

/// Runs until the agent is signalled or dismissed, or has been an idle orphan for a minute.
pub async fn run_agent(options: AgentOptions) -> anyhow::Result<()> {
    Program::prepare_agent();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (sender, mut events) = mpsc::unbounded_channel();
    let mut agent = Agent::start(options, sender)?;
    while !agent.is_done() {
        let idle_time = agent.idle_time();
        tokio::select! {
            Some(event) = events.recv() => agent.handle(event),
            _ = terminate.recv() => agent.stop(Ok(())),
            _ = interrupt.recv() => agent.stop(Ok(())),
            () = tokio::time::sleep(idle_time.unwrap_or(Duration::ZERO)), if idle_time.is_some() => agent.on_time(),
        }
    }
    agent.finish()
}

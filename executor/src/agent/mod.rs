//! The agent: it offers this machine to a leader, runs what it is told, and keeps each result until the
//! leader has stored it. One task owns its state, and everything reaches that task as an event.

mod allocations;
mod connection;
mod fetch;
mod journal;
mod locate;
mod options;
mod results;
mod state;

use tokio::signal::unix::{SignalKind, signal};

pub(crate) use fetch::Fetcher;
pub use locate::WrongToken;
pub use options::{AgentOptions, Supervisor};
pub(crate) use state::Agent;

/// Runs until the agent is signalled or dismissed, or has been an idle orphan for a minute.
pub async fn run_agent(options: AgentOptions) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut agent = Agent::start(options)?;
    while !agent.is_done() {
        tokio::select! {
            () = agent.step() => {}
            _ = terminate.recv() => agent.drain_or_stop(),
            _ = interrupt.recv() => agent.drain_or_stop(),
        }
    }
    agent.finish()
}

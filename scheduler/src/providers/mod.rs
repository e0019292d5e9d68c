//! Where capacity comes from. A provider opens one link for each machine, gives the core that machine's offer
//! and reports, and carries out the orders that come back. The core does not know what is behind a link.

mod agent_stream;
mod context;
mod local_agent;
mod mesos;
mod nomad;

pub use agent_stream::AgentGate;
pub use context::ProviderContext;
pub use local_agent::{LocalAgent, write_private};
pub use mesos::{Master, Mesos, MesosSettings};
pub use nomad::{NomadSettings, start_nomad};

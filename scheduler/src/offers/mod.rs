//! Where room comes from. A source opens one link for each machine, gives the core that machine's offer
//! and reports, and carries out the orders that come back. The core does not know what is behind a link.

mod agent_stream;
mod links;
mod local_agent;
mod mesos;
mod nomad;
mod source;

pub use agent_stream::AgentGate;
pub use links::Links;
pub use local_agent::{LocalAgent, write_private};
pub use mesos::{Master, Mesos, MesosSettings};
pub use nomad::{NomadSettings, start_nomad};
pub use source::Surroundings;

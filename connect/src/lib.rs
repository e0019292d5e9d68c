//! The calls to other systems that more than one of the scheduler, the agent and Lite make.

pub mod alerts;
pub mod disk;
pub mod http_job;
pub mod sql;
pub mod traces;
mod unusable;
pub mod web;
pub mod zookeeper_tls;

pub use unusable::{Unusable, check_format};

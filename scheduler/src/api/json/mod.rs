//! The model as JSON, in both APIs' spellings.

pub mod alert_rule;
pub mod app;
pub mod difference;
mod fields;
pub mod group;
pub mod job_input;
pub mod job_output;
mod retry;
pub mod submission;

pub use fields::{Dialect, Fields};

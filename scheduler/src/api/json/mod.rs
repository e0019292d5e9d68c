//! The model as JSON, in both APIs' spellings.

pub mod app;
mod fields;
pub mod job_input;
pub mod job_output;
mod lenient;
mod retry;
pub mod submission;

pub use fields::{Dialect, Fields};
pub use lenient::parse_lenient;

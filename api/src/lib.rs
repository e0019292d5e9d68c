//! The requests and replies of `/api/v1`, and how they map to the model in `belfry-common`.
//!
//! The scheduler and the command line share these types, and the OpenAPI document is derived from them. A field's
//! doc comment is its description there, so write it for a user of the API.

pub mod access;
pub mod alert;
pub mod app;
pub mod calendar;
pub mod cluster;
pub mod difference;
pub mod forecast;
pub mod group;
pub mod input;
pub mod instance;
pub mod job;
pub mod lease;
pub mod lite;
pub mod manifest;
pub mod masking;
pub mod overview;
pub mod page;
pub mod resource;
pub mod run;
pub mod schema;
pub mod service;
pub mod submission;
pub mod usage;
pub mod values;

//! Tests that drive the real binary as a user would. A name that begins with `s` and a number is that
//! scenario of `docs/testing.md`.

mod support;

mod access;
mod agent_protocol;
mod apps;
mod clock;
mod command_line;
mod compatible_api;
mod daemons;
mod durability;
mod limits;
mod placement;
mod processes;
mod retention;
mod retries;
mod schedules;
mod v1_api;

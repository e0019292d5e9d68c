//! Tests that drive the real binary as a user would. A name that begins with `s` and a number is that
//! scenario of `docs/testing.md`.

mod support;

mod access;
mod accounts;
mod agent_protocol;
mod alerts;
mod apps;
mod backups;
mod clock;
mod command_line;
mod compatible_api;
mod daemons;
mod databases;
mod durability;
mod examples;
mod exclusive;
mod faults;
mod fleet;
mod http_jobs;
mod import;
mod kubernetes;
mod leadership;
mod limits;
mod mesos;
mod nomad;
mod placement;
mod platforms;
mod processes;
mod queues;
mod record;
mod retention;
mod retries;
mod schedules;
mod sdks;
mod tasks;
mod tls;
mod v1_api;
mod workers;

//! Belfry's own API.

mod agents;
mod alerts;
mod apply;
mod apps;
mod audit;
mod bulk;
mod calendars;
mod callbacks;
mod cluster;
mod endpoints;
mod forecast;
mod groups;
mod hooks;
mod ics;
mod instances;
mod jobs;
mod leases;
mod lite;
mod log_search;
mod logs;
mod overview;
mod paging;
mod principals;
mod repeats;
mod resources;
mod rollouts;
mod runs;
mod schedules;
mod secrets;
mod submissions;
mod usage;

use belfry_common::proto::PrincipalKind;
use utoipa_axum::routes;

pub use apply::{Findings, check_manifest};

use crate::api::services::Routes;

/// A signature stands in for the token.
pub fn open_routes() -> Routes {
    Routes::new().routes(routes!(hooks::deliver))
}

/// Those that a standby answers itself.
pub fn own_routes() -> Routes {
    Routes::new().routes(routes!(cluster::status))
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(cluster::resume))
        .routes(routes!(agents::list))
        .routes(routes!(agents::get))
        .routes(routes!(agents::work))
        .routes(routes!(agents::drain, agents::undrain))
        .routes(routes!(apps::list))
        .routes(routes!(apps::get, apps::put, apps::delete))
        .routes(routes!(apps::upload))
        .routes(routes!(apps::enable))
        .routes(routes!(apps::disable))
        .routes(routes!(jobs::list))
        .routes(routes!(jobs::get, jobs::put, jobs::delete))
        .routes(routes!(jobs::enable))
        .routes(routes!(jobs::disable))
        .routes(routes!(jobs::reset))
        .routes(routes!(jobs::explain))
        .routes(routes!(jobs::workflow))
        .routes(routes!(endpoints::list))
        .routes(routes!(rollouts::get))
        .routes(routes!(rollouts::promote))
        .routes(routes!(rollouts::roll_back))
        .routes(routes!(usage::get))
        .routes(routes!(usage::list))
        .routes(routes!(submissions::submit))
        .routes(routes!(bulk::backfill))
        .routes(routes!(bulk::cancel))
        .routes(routes!(leases::take))
        .routes(routes!(leases::record))
        .routes(routes!(leases::extend))
        .routes(routes!(leases::finish))
        .routes(routes!(instances::list))
        .routes(routes!(instances::poll))
        .routes(routes!(instances::report))
        .routes(routes!(instances::leave))
        .routes(routes!(runs::list))
        .routes(routes!(runs::count))
        .routes(routes!(runs::get, submissions::edit))
        .routes(routes!(runs::cancel))
        .routes(routes!(runs::wake))
        .routes(routes!(runs::approve))
        .routes(routes!(runs::reject))
        .routes(routes!(runs::files))
        .routes(routes!(repeats::retry))
        .routes(routes!(repeats::restart))
        .routes(routes!(logs::get))
        .routes(routes!(log_search::search))
        .routes(routes!(repeats::list_letters))
        .routes(routes!(repeats::retry_letters))
        .routes(routes!(repeats::dismiss_letters))
        .routes(routes!(callbacks::list))
        .routes(routes!(alerts::list))
        .routes(routes!(alerts::get, alerts::put, alerts::delete))
        .routes(routes!(alerts::test))
        .routes(routes!(alerts::notifications))
        .routes(routes!(groups::list))
        .routes(routes!(groups::get, groups::put, groups::delete))
        .routes(routes!(resources::list))
        .routes(routes!(resources::get, resources::put, resources::delete))
        .routes(routes!(calendars::list))
        .routes(routes!(calendars::get, calendars::put, calendars::delete))
        .routes(routes!(secrets::list))
        .routes(routes!(secrets::rekey))
        .routes(routes!(secrets::get, secrets::put, secrets::delete))
        .routes(routes!(apply::apply))
        .routes(routes!(forecast::post))
        .routes(routes!(audit::list))
        .routes(routes!(schedules::preview))
        .routes(routes!(overview::get))
        .routes(routes!(overview::statistics))
        .routes(routes!(overview::changes))
        .routes(routes!(overview::retries))
        .routes(routes!(lite::namespaces))
        .routes(routes!(lite::namespace))
        .routes(routes!(lite::act))
        .routes(routes!(lite::job, lite::delete))
        .routes(routes!(lite::put_config))
        .routes(routes!(lite::dump))
        .routes(routes!(principals::whoami))
        .nest("/api/v1/accounts", principals::routes(PrincipalKind::Account))
        .nest("/api/v1/tokens", principals::routes(PrincipalKind::Token))
}

//! `/api/v1/forecast`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::Response;
use belfry_api::forecast::{Accuracy, Forecast, ForecastRequest, ForecastRun, Load, SupposedAgents};
use belfry_api::run::Reason;
use belfry_api::values::{Duration, Time};
use belfry_common::id::RunId;
use belfry_common::invalid::{Invalid, require};
use belfry_common::labels::{Labels, check_labels};
use belfry_common::proto::{JobSpec, Named};
use belfry_common::resources::{Resources, cpu_to_milli, memory_to_mb, milli_to_cpu};
use belfry_common::time::{UnixMillis, format_time, now_millis};

use super::apply::suppose_jobs;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, aside_if};
use crate::api::services::Shared;
use crate::api::streamed::json_with_items;
use crate::core::run_json::to_json;
use crate::core::{self, Core, Foreseen};
use crate::forecasts::{Failure, USUAL_LENGTH_MS};

const MAX_LENGTH_MS: i64 = 35 * 24 * 3_600_000;
const MAX_SUPPOSED_AGENTS: u64 = 5000;

/// Say what will happen, or what would with other agents and jobs
#[utoipa::path(
    post, path = "/api/v1/forecast",
    request_body = ForecastRequest,
    responses((status = 200, body = Forecast)),
)]
pub async fn post(State(services): Shared, caller: Caller, body: Body) -> Reply<Response> {
    let ForecastRequest { length, until, add_agents, remove_agents, jobs } = body.read()?;
    let until = read_end(length, until)?;
    let (added, removed, jobs) = (
        read_agents(add_agents.unwrap_or_default())?,
        remove_agents.unwrap_or_default(),
        jobs.unwrap_or_default(),
    );
    let (actor, zone) = (caller.clone(), services.time_zone.clone());
    let suppose = move |copy: &mut Core| -> Reply<bool> {
        let is_supposed = added.len() + removed.len() + jobs.len() > 0;
        copy.suppose_agents(added.into_iter());
        for name in removed {
            copy.set_drained(&name, true)
                .map_err(|_| Invalid::new("removeAgents", format!("there is no agent '{name}'")))?;
        }
        suppose_jobs(copy, &actor, &zone, jobs).map(|()| is_supposed)
    };
    let mut made = services.forecasts.make(until, suppose).await.map_err(|failure| match failure {
        Failure::Unavailable(why) => why.into(),
        Failure::Refused(why) => ApiError::from(why),
        Failure::Supposition(error) => error,
    })?;
    let is_limited = !caller.groups.is_empty();
    let empty = aside_if(made.runs.len() > 1000, || {
        made.runs.retain(|run| caller.sees(&run.group) && caller.sees(&run.definition.spec().group));
        summary(&made, is_limited, services.forecasts.accuracy())
    });
    Ok(json_with_items(&empty, made.runs.into_iter().map(|run| to_json(&show(run)))))
}

/// For `explain`.
pub fn start_reason(run: RunId, start: UnixMillis) -> Reason {
    let wait = match ((start - now_millis()).max(0) + 999) / 1000 {
        ..=1 => "a second".to_owned(),
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds @ ..7200 => format!("{} minutes", (seconds + 30) / 60),
        seconds => format!("{} hours", (seconds + 1800) / 3600),
    };
    Reason {
        code: "forecast".to_owned(),
        message: format!("run {run} should start in about {wait}, at {}", format_time(start / 1000 * 1000)),
    }
}

fn read_end(length: Option<Duration>, until: Option<Time>) -> Result<UnixMillis, Invalid> {
    let now = now_millis();
    let (field, length) = match (length, until) {
        (Some(_), Some(_)) => return Err(Invalid::new("until", "give for or until, not both")),
        (None, Some(Time(until))) => ("until", until - now),
        (length, None) => {
            ("for", length.map_or(USUAL_LENGTH_MS, |Duration(ms)| ms.min(i64::MAX as u64) as i64))
        }
    };
    require((1..=MAX_LENGTH_MS).contains(&length), field, "must end in the future, and within 35 days")?;
    Ok(now + length)
}

fn read_agents(kinds: Vec<SupposedAgents>) -> Result<Vec<(Resources, Labels)>, Invalid> {
    let count: u64 = kinds.iter().map(|kind| u64::from(kind.count.unwrap_or(1))).sum();
    require(count <= MAX_SUPPOSED_AGENTS, "addAgents", "is over the limit of 5,000 agents")?;
    require(kinds.iter().all(|kind| kind.count != Some(0)), "addAgents.count", "must be at least 1")?;
    let mut agents = Vec::new();
    for SupposedAgents { count, cpu_count, memory_mb, labels } in kinds {
        let size = Resources {
            cpu_milli: cpu_to_milli("addAgents.cpuCount", cpu_count)?,
            memory_mb: memory_to_mb("addAgents.memoryMB", memory_mb)?,
        };
        let labels = labels.unwrap_or_default();
        check_labels("addAgents.labels", &labels)?;
        agents.extend(std::iter::repeat_n((size, labels), count.unwrap_or(1) as usize));
    }
    Ok(agents)
}

/// Without its items.
fn summary(made: &core::Forecast, is_limited: bool, accuracy: Option<(usize, f64)>) -> Forecast {
    let any = |holds: fn(&JobSpec) -> bool| made.runs.iter().any(|run| holds(run.definition.spec()));
    let assumptions = [
        (any(|job| job.pull), "No consumer leases a run of a pull job."),
        (any(|job| job.approval.is_some()), "Every approval is given at once."),
        (any(|job| job.wait_for.is_some()), "Every waitFor check passes."),
        (made.has_offers, "Mesos makes no more offers, so work that needs one never starts."),
    ];
    let unknown = BTreeSet::from_iter(
        made.runs.iter().filter(|run| !run.has_estimate).map(|run| &run.definition.spec().name),
    );

    let load = made.load.iter().filter(|_| !is_limited).map(|(at, used, total)| Load {
        at: Time(*at),
        cpu_count: milli_to_cpu(used.cpu_milli),
        memory_mb: used.memory_mb,
        total_cpu_count: milli_to_cpu(total.cpu_milli),
        total_memory_mb: total.memory_mb,
    });
    Forecast {
        from: Time(made.from),
        until: Time(made.until),
        cut: made.is_cut,
        unknown: unknown.into_iter().cloned().collect(),
        assumptions: assumptions
            .iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, text)| text.to_string())
            .collect(),
        load: load.collect(),
        accuracy: accuracy.map(|(runs, median_error)| Accuracy { runs, median_error }),
        items: Vec::new(),
    }
}

fn show(run: Foreseen) -> ForecastRun {
    ForecastRun {
        job_name: run.definition.spec().name.clone(),
        scheduled_at: Time(run.scheduled_at),
        run_id: run.id.map(|id| id.to_string()),
        state: run.state.name().to_owned(),
        count: run.count,
        starts_at: run.start.map(Time),
        ends_at: run.end.map(Time),
        pessimistic_ends_at: run.pessimistic_end.map(Time),
        finish_by: run.finish_by.map(Time),
        late: run.is_late,
        reason: run.chain.or(run.reason.map(|reason| reason.message)),
        critical_path: run.critical_path.iter().map(|job| job.spec().name.clone()).collect(),
        agents: run.agents,
    }
}

//! `/api/job/events`: the trace tables.

use axum::Json;
use axum::extract::State;
use belfry_api::input::Input;
use belfry_api::values::trimmed;
use belfry_common::invalid::Invalid;
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::api::compat::dates;
use crate::api::error::{Reply, forbidden};
use crate::api::extract::Query;
use crate::api::services::{Services, Shared};
use crate::history::{TraceSearch, TraceTable};

const MAX_PAGE_SIZE: i64 = 1000;

/// Gives a row's text in the named column.
type Cells<'a> = &'a dyn Fn(&str) -> String;

pub async fn executions(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<Value>> {
    let filters = [("jobName", "job_name"), ("taskId", "task_id"), ("ip", "ip")];
    let mut search = read_search(&mut query, TraceTable::Executions, &filters)?;
    let success = parsed(&mut query, "isSuccess", |text| match text.trim().to_lowercase().as_str() {
        "1" | "true" => Ok("1"),
        "0" | "false" => Ok("0"),
        _ => Err("must be 0, 1, true or false".to_owned()),
    });
    search.equal.extend(success?.map(|flag| ("is_success", flag.to_owned())));
    page(&services, caller, search, |cell| {
        json!({
            "id": cell("id"),
            "hostname": cell("hostname"),
            "ip": cell("ip"),
            "taskId": cell("task_id"),
            "jobName": cell("job_name"),
            "source": cell("execution_source"),
            "shardingItem": cell("sharding_item").parse::<i64>().ok(),
            "startTime": dates::show_stored(&cell("start_time")),
            "completeTime": dates::show_stored(&cell("complete_time")),
            "success": cell("is_success") == "1",
            "failureCause": Some(cell("failure_cause")).filter(|cause| !cause.is_empty()),
        })
    })
    .await
}

pub async fn status_traces(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<Value>> {
    let filters = [
        ("jobName", "job_name"),
        ("taskId", "task_id"),
        ("slaveId", "slave_id"),
        ("source", "source"),
        ("executionType", "execution_type"),
        ("state", "state"),
    ];
    page(&services, caller, read_search(&mut query, TraceTable::Statuses, &filters)?, |cell| {
        json!({
            "id": cell("id"),
            "jobName": cell("job_name"),
            "originalTaskId": cell("original_task_id"),
            "taskId": cell("task_id"),
            "slaveId": cell("slave_id"),
            "source": cell("source"),
            "executionType": cell("execution_type"),
            "shardingItems": cell("sharding_item"),
            "state": cell("state"),
            "message": cell("message"),
            "creationTime": dates::show_stored(&cell("creation_time")),
        })
    })
    .await
}

async fn page(
    services: &Services,
    caller: Caller,
    mut search: TraceSearch,
    show: fn(Cells) -> Value,
) -> Reply<Json<Value>> {
    // The tables have no column for the group.
    if !caller.groups.is_empty() {
        let name =
            search.equal.iter().find(|(column, _)| *column == "job_name").map(|(_, name)| name.clone());
        let job = services.driver.read(move |core| core.job(&name?).ok()).await?;
        let job = job.filter(|job| caller.sees(&job.definition.spec().group));
        let job = job
            .ok_or_else(|| forbidden(format!("jobName: must name a job of: {}", caller.groups.join(", "))))?;
        // An earlier job of its name may have been another group's. A uid is the time of its making, in microseconds.
        search.from = search.from.max(Some(job.uid.0 as i64 / 1000));
    }
    let columns = search.table.columns();
    let (total, rows) = services.run_reader.traces(search).await?;
    let position = |name: &str| columns.iter().position(|column| *column == name).expect("it is a column");
    let rows: Value = rows.iter().map(|row| show(&|name| row[position(name)].clone())).collect();
    Ok(Json(json!({ "total": total, "rows": rows })))
}

/// `filters` pairs parameters with their columns.
fn read_search(
    query: &mut Input,
    table: TraceTable,
    filters: &[(&'static str, &'static str)],
) -> Result<TraceSearch, Invalid> {
    let (size, page) =
        match (query.field::<i64>("per_page")?.unwrap_or(10), query.field::<i64>("page")?.unwrap_or(1)) {
            (size @ 1.., page @ 1..) => (size.min(MAX_PAGE_SIZE), page.min(i32::MAX.into())),
            _ => (10, 1),
        };
    let sort = trimmed(query.field("sort")?).unwrap_or_default();
    let mut equal = Vec::new();
    for (parameter, column) in filters {
        equal.extend(query.field(parameter)?.map(|value| (*column, value)));
    }
    Ok(TraceSearch {
        table,
        equal,
        from: parsed(query, "startTime", dates::parse)?,
        through: parsed(query, "endTime", dates::parse)?,
        sort: table.columns().into_iter().find(|column| column.replace('_', "").eq_ignore_ascii_case(&sort)),
        descending: trimmed(query.field("order")?).is_some_and(|order| order.eq_ignore_ascii_case("desc")),
        offset: ((page - 1) * size) as u64,
        limit: size as u64,
    })
}

fn parsed<T>(
    query: &mut Input,
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Invalid> {
    let text: Option<String> = query.field(name)?;
    text.map(|text| parse(&text)).transpose().map_err(|problem| Invalid::new(name, problem))
}

//! `belfry record`: runs a command where it is typed, under a lease that makes it a run of a job.

mod command;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use belfry_api::lease::{Extension, ExtensionRequest, LeaseList, LeaseRequest, LeaseResult, RecordRequest};
use belfry_api::values;
use belfry_api::values::TextMap;
use belfry_common::labels::parse_labels;
use belfry_common::outcome::shorten_message;
use belfry_common::proto::Outcome;
use belfry_common::time::parse_duration;
use serde::de::IgnoredAny;

use crate::Failure;
use crate::client::{Client, Connection, Refused};
use command::Ending;

const REPORT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// The job to record it under; one that runs once at a time is made if there is none
    job: String,
    /// Your own id for this run
    #[arg(long, value_name = "ID", conflicts_with = "run")]
    external_id: Option<String>,
    /// The run that started this one [default: $BELFRY_RUN_ID]
    #[arg(long, value_name = "ID", conflicts_with = "run")]
    parent_id: Option<String>,
    /// A label to find it by; may be repeated
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "run")]
    label: Vec<String>,
    /// Be this waiting run of a pull job, in place of a new one
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// How long the run and its lock outlive this process, or a loss of contact
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10s")]
    lease: Duration,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

/// Gives the command's own exit code.
pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let labels = parse_labels("--label", arguments.label.iter().map(String::as_str));
    let labels = labels.map_err(|error| Failure::Usage(error.into()))?;
    crate::block_on(record(arguments, labels)).map_err(Failure::Other)
}

async fn record(arguments: Arguments, labels: TextMap) -> anyhow::Result<ExitCode> {
    let Arguments { job, external_id, parent_id, run, lease: duration, connection, command, .. } = arguments;
    let client = connection.open().await?;
    let folder = tempfile::Builder::new()
        .prefix("belfry-record-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let consumer = Some(format!("{host}:{}", std::process::id()));
    let asked = Some(values::Duration(duration.as_millis() as u64));
    let lease = if let Some(id) = run {
        let request =
            LeaseRequest { consumer, duration: asked, run_id: Some(id.clone()), ..LeaseRequest::default() };
        let lease = client.post::<LeaseList>(&["jobs", &job, "leases"], &request).await?.body.items.pop();
        lease.with_context(|| {
            format!("run {id} is not due and waiting in job '{job}', or the job is already running")
        })?
    } else {
        let request = RecordRequest {
            consumer,
            duration: asked,
            arguments: Some(
                command.iter().take(400).map(|word| shorten_message(word.to_string_lossy().into())).collect(),
            ),
            parent_id: parent_id.or_else(|| std::env::var("BELFRY_RUN_ID").ok().filter(|id| !id.is_empty())),
            external_id,
            labels: Some(labels),
            ..RecordRequest::default()
        };
        client.post(&["jobs", &job, "records"], &request).await?.body
    };
    let (id, result_file) = (lease.id, folder.path().join("result"));
    let environment = [
        ("BELFRY_JOB", job),
        ("BELFRY_RUN_ID", lease.run.id),
        ("BELFRY_JOB_PARAMETER", lease.parameter),
        ("BELFRY_FENCING_TOKEN", lease.fencing_token.to_string()),
        ("BELFRY_RESULT", result_file.display().to_string()),
    ];
    let ending = command::run(&command, environment, duration / 2, hold_lease(&client, &id, duration)).await;
    let lease_result = lease_result(
        &ending,
        &belfry_common::text::decode_lossy(&std::fs::read(result_file).unwrap_or_default()),
    );
    if let Err(error) = report(&client, &id, &lease_result).await {
        eprintln!("belfry: the result was not recorded: {error}");
    }
    Ok(ExitCode::from(ending.exit_code as u8))
}

/// Returns when the command must be stopped. It goes on while no scheduler answers.
async fn hold_lease(client: &Client, id: &str, duration: Duration) {
    let (path, request) = (["leases", id, "extend"], ExtensionRequest::default());
    let why = loop {
        tokio::time::sleep((duration / 5).min(Duration::from_secs(2))).await;
        match tokio::time::timeout(duration / 3, client.post::<Extension>(&path, &request)).await {
            Ok(Ok(answer)) if answer.stop => break anyhow!("its run was cancelled"),
            Ok(Err(error)) if error.is::<Refused>() => break error,
            Ok(_) | Err(_) => {}
        }
    };
    eprintln!("belfry: stopping the command: {why}");
}

fn lease_result(ending: &Ending, result: &str) -> LeaseResult {
    let outcome = Outcome::parse(result).unwrap_or_else(|error| {
        eprintln!("belfry: $BELFRY_RESULT was ignored: {error}");
        Outcome::default()
    });
    let own_error = Some(ending.errors.trim()).filter(|errors| ending.exit_code != 0 && !errors.is_empty());
    LeaseResult {
        exit_code: Some(ending.exit_code.into()),
        message: outcome.message,
        error: outcome.error.or(own_error.map(str::to_owned)),
        log: Some(ending.log.clone()),
        output: outcome.output.and_then(|output| serde_json::from_str(&output).ok()),
        ..LeaseResult::default()
    }
}

async fn report(client: &Client, id: &str, lease_result: &LeaseResult) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        match client
            .call_with::<IgnoredAny>(
                reqwest::Method::POST,
                &["leases", id, "finish"],
                &[("brief", "true")],
                lease_result,
            )
            .await
        {
            Err(error) if !error.is::<Refused>() && began.elapsed() < REPORT_TIMEOUT => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            outcome => return outcome.map(drop),
        }
    }
}

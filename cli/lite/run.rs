//! `belfry lite run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belfry_scheduler::StopSignals;
use belfry_sdk::lite::{Admin, Lite, RunningJob, Work};

use super::{Connection, read_config};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's config, as YAML
    file: PathBuf,
    /// Be known by the address of this network interface
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Be known by this address, or by the machine's own that begins like it
    #[arg(long, value_name = "IP")]
    address: Option<String>,
    /// A note for tools, in the instance's node
    #[arg(long)]
    labels: Option<String>,
    /// Write ElasticJob's trace tables to this PostgreSQL or MySQL
    #[arg(long, env = "BELFRY_LITE_TRACE_URL", hide_env_values = true, value_name = "URL")]
    trace_url: Option<String>,
    /// Answer dump@JOB on this port of loopback
    #[arg(long, value_name = "PORT")]
    dump_port: Option<u16>,
}

pub fn run(arguments: Arguments, connection: &Connection) -> anyhow::Result<()> {
    let Arguments { file, interface, address, labels, trace_url, dump_port } = arguments;
    let config = read_config(&file)?;
    let work = Work::described_by(&config).with_context(|| file.display().to_string())?;
    let registry = connection.open()?;
    let mut lite = interface.into_iter().fold(Lite::new(&registry), Lite::interface);
    lite = labels.into_iter().fold(address.into_iter().fold(lite, Lite::address), Lite::labels);
    lite = trace_url.iter().try_fold(lite, |lite, url| lite.trace_to(url))?;
    let serve = |port| {
        Admin::new(&registry)
            .serve_dumps(port)
            .with_context(|| format!("--dump-port: cannot listen on {port}"))
    };
    let _dumps = dump_port.map(serve).transpose()?;
    crate::block_on(async {
        // From before it joins, so that no signal can leave its node behind.
        let signals = StopSignals::listen()?;
        let job = Arc::new(lite.start(config.clone(), work)?);
        if job.config() != config {
            tracing::warn!(
                "the registry's config is used, which differs from {}; overwrite: true replaces it",
                file.display()
            );
        }
        tracing::info!("joined job '{}' as {}", config.job_name, job.instance_id());
        tokio::spawn(stop_when_asked(signals, job.clone()));
        Ok(tokio::task::spawn_blocking(move || job.wait()).await??)
    })
}

async fn stop_when_asked(mut signals: StopSignals, job: Arc<RunningJob>) {
    signals.next().await;
    tracing::info!("leaving once the running items have ended; a second signal, or 30 s, cancels them");
    job.shut_down();
    let _ = tokio::time::timeout(STOP_TIMEOUT, signals.next()).await;
    job.cancel();
}

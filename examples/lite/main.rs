//! One instance of a Lite job with ten items. `run.sh` starts three.

use std::time::Duration;

use belfry_sdk::lite::{JobConfig, Lite, Registry, RegistryConfig, Work};
use belfry_sdk::{Context, Result};

/// The scheduler could run it as it is.
fn sync(context: &Context) -> Result {
    let note = if context.attempt() > 1 { ", taken over" } else { "" };
    println!("{} process {} has item {}{note}", context.scheduled_at(), std::process::id(), context.shard());
    context.wait(Duration::from_millis(500))
}

fn main() -> Result {
    let servers = std::env::args().nth(1).ok_or("give ZooKeeper's address")?;
    let registry = Registry::connect(RegistryConfig::new(servers, "belfry-example"))?;
    let mut config = JobConfig::new("sync", 10).cron("0/2 * * * * ?");
    config.failover = true;
    let job = Lite::new(&registry).start(config, Work::simple("Sync", sync))?;
    Ok(job.wait()?)
}

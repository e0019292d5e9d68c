//! `belfry simulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use belfry_scheduler::{JobLog, Replay, Schedule};
use serde_json::json;

use crate::Failure;
use crate::commands::output::{print, progress};
use crate::failure::Usage;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A job log in the Standard Workload Format
    #[arg(long, value_name = "FILE")]
    swf: PathBuf,
    /// The size of the cluster; each processor is an agent with one CPU
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    processors: u32,
    /// Give queue_order or queue_max_wait; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Write when each job started to this file, as JSON
    #[arg(long, value_name = "FILE")]
    starts: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { swf, processors, settings, starts, json } = arguments;
    let replay = Replay::new(processors, &settings).map_err(Failure::Usage)?;
    let bytes = std::fs::read(&swf).with_context(|| Usage(format!("cannot read {}", swf.display())))?;
    if bytes.starts_with(b"\x1f\x8b") {
        return Err(anyhow::Error::new(Usage(format!(
            "{} is compressed; unpack it with gunzip",
            swf.display()
        )))
        .into());
    }
    // Only comments have anything but ASCII, and old logs have them in any encoding.
    let log = JobLog::parse(&belfry_common::text::decode_lossy(&bytes), processors);
    let log = log.with_context(|| Usage(swf.display().to_string()))?;
    let cannot_write = |path: &PathBuf| Usage(format!("cannot write {}", path.display()));
    let output = starts.map(|path| {
        std::fs::File::create(&path).with_context(|| cannot_write(&path)).map(|file| (file, path))
    });
    let output = output.transpose()?;

    let bar = progress("replaying [{bar:30}] {pos}/{len} jobs, {eta} left", log.jobs.len() as u64);
    let schedule = replay.run(&log, |started| bar.set_position(started as u64));
    bar.finish_and_clear();
    let Schedule { starts, slowdown, mean_wait, longest_wait, utilization } = schedule?;
    if let Some((mut file, path)) = output {
        file.write_all(format!("{}\n", json!(starts)).as_bytes()).with_context(|| cannot_write(&path))?;
    }
    let (jobs, left_out) = (log.jobs.len(), log.left_out);
    let figures = json!({
        "jobs": jobs, "leftOut": left_out, "slowdown": slowdown, "meanWait": mean_wait, "longestWait": longest_wait,
        "utilization": utilization,
    });
    print(json, &figures, || {
        format!(
            "Jobs           {jobs} ({left_out} left out)\n\
             Mean slowdown  {slowdown:.1}\n\
             Mean wait      {mean_wait:.0} s\n\
             Longest wait   {longest_wait} s\n\
             Utilization    {:.1}%",
            utilization * 100.0
        )
    });
    Ok(())
}

//! `belfry cron`.

use std::io::{IsTerminal, Write};

use belfry_common::proto::ScheduleSpec;
use belfry_common::schedule::{Schedule, system_zone_name};
use belfry_common::time::{UnixMillis, format_time, now_millis, parse_time};

use crate::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// Quartz (6 or 7 fields), Unix (5 fields), or a shorthand such as @daily; put it in quotes
    #[arg(value_name = "EXPR")]
    expression: String,
    /// Such as Europe/Paris or GMT+08:00 [default: this machine's]
    #[arg(long)]
    zone: Option<String>,
    /// Such as 2027-01-31T16:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    after: Option<UnixMillis>,
    /// How many times to print
    #[arg(long, value_name = "N", default_value_t = 5)]
    count: usize,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let time_zone = arguments.zone.clone().unwrap_or_else(system_zone_name);
    let spec = ScheduleSpec { cron: Some(arguments.expression.clone()), time_zone, ..Default::default() };
    let schedule =
        Schedule::from_spec(&spec).map_err(|error| Failure::Usage(error.into()))?.expect("it has a cron");
    let first = schedule.next_after(arguments.after.unwrap_or_else(now_millis));
    let mut output = std::io::stdout().lock();
    let for_people = output.is_terminal();
    if for_people && first.is_none() {
        let _ = writeln!(output, "It has no further time.");
    }
    for time in std::iter::successors(first, |time| schedule.next_after(*time)).take(arguments.count) {
        let local = schedule.local_time(time).filter(|_| for_people);
        let beside = local.map(|local| format!("   {local} in {}", spec.time_zone)).unwrap_or_default();
        // A reader such as `head` may have had enough.
        if writeln!(output, "{}{beside}", format_time(time)).is_err() {
            break;
        }
    }
    Ok(())
}

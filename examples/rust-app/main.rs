//! An app with one job of each kind. A job's `jobClass` chooses among them.

use std::sync::Mutex;
use std::time::Duration;

use belfry_sdk::{Context, DataflowJob, DurableJob, Jobs, Result, Step};

/// Waits for as many seconds as its parameter says, and fails if that is not a number.
fn greet(context: &Context) -> Result {
    println!("hello {} from process {}", context.shard_parameter(), std::process::id());
    if !context.parameter().is_empty() {
        context.progress(50, "waiting");
        context.wait(Duration::from_secs(context.parameter().parse()?))?;
    }
    context.set_output(std::process::id())
}

struct Orders(Mutex<Vec<u32>>);

impl DataflowJob for Orders {
    type Item = u32;

    fn fetch(&self, _: &Context) -> Result<Vec<u32>> {
        let mut open = self.0.lock().map_err(|error| error.to_string())?;
        let count = open.len().min(2);
        Ok(open.drain(..count).collect())
    }

    fn process(&self, _: &Context, orders: Vec<u32>) -> Result {
        println!("shipped {orders:?}");
        Ok(())
    }
}

struct Countdown;

impl DurableJob for Countdown {
    type State = u32;

    fn step(&self, context: &Context, left: &mut u32) -> Result<Step> {
        if *left == 0 {
            return context.set_output("lift-off").map(|()| Step::Done);
        }
        *left -= 1;
        Ok(Step::Sleep(Duration::from_millis(50)))
    }
}

fn main() -> Result {
    Jobs::new()
        .simple("Greet", greet)
        .dataflow("Orders", Orders(vec![1, 2, 3].into()))
        .durable("Countdown", Countdown)
        .serve()
}

//! The twin of app.py, in the test's own process.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use belfry_sdk::{
    Context, DataflowJob, DurableJob, Error, Instance, Jobs, Listener, Registration, Result, RunLog,
    RunningInstance, Step,
};
use serde_json::Value;

struct Around;
struct Orders(Mutex<Vec<Vec<u32>>>);
struct Countdown;

pub fn start(options: &Value) -> Result<RunningInstance> {
    let text = |name: &str| options[name].as_str().unwrap().to_owned();
    let (gate, marks) = (PathBuf::from(text("gate")), text("marks"));
    let wait = move |context: &Context| {
        context.progress(40, "waiting");
        while !gate.exists() && context.wait(Duration::from_millis(20)).is_ok() {}
        let mut marks = std::fs::File::options().create(true).append(true).open(&marks)?;
        marks.write_all(if context.is_cancelled() { b"cancelled\n" } else { b"finished\n" })?;
        context.wait(Duration::ZERO)
    };
    let jobs = Jobs::new()
        .listener(Around)
        .simple("greet", greet)
        .simple("wait", wait)
        .dataflow("orders", Orders(vec![vec![3], vec![1, 2]].into()))
        .durable("countdown", Countdown);
    let mut instance = Instance::new(jobs, text("url"), text("token"));
    if let Some(path) = options["caFile"].as_str() {
        instance = instance.ca_file(path);
    }
    for (name, definition) in options["jobs"].as_object().unwrap() {
        let job = Registration::new(name).overwrite(options["overwrite"] == true).max_shards(4);
        let fields = definition.as_object().unwrap().clone().into_iter();
        instance = instance.register(fields.fold(job, |job, (field, value)| job.field(field, value)));
    }
    instance.start()
}

fn greet(context: &Context) -> Result {
    writeln!(RunLog, "hello {}", context.shard_parameter())?;
    match context.parameter() {
        "fail" => return Err("it was told to fail".into()),
        "unprintable" => return Err("".into()),
        "chatter" => context.log("é".repeat(100_000)),
        _ => {}
    }
    context.set_output(context.shard_parameter())
}

impl Listener for Around {
    fn before(&self, context: &Context) -> Result {
        context.log("before");
        Ok(())
    }

    fn after(&self, context: &Context, error: Option<&Error>) {
        context.log(if error.is_some() { "after, failed" } else { "after, fine" });
    }
}

impl DataflowJob for Orders {
    type Item = u32;

    fn fetch(&self, context: &Context) -> Result<Vec<u32>> {
        if context.parameter() == "endless" {
            context.progress(0, "fetching");
            return context.wait(Duration::from_millis(20)).map(|()| vec![0]);
        }
        Ok(self.0.lock().unwrap().pop().unwrap_or_default())
    }

    fn process(&self, context: &Context, items: Vec<u32>) -> Result {
        context.log(format!("shipped {items:?}"));
        Ok(())
    }
}

impl DurableJob for Countdown {
    type State = u32;

    fn step(&self, _: &Context, left: &mut u32) -> Result<Step> {
        let Some(next) = left.checked_sub(1) else { return Ok(Step::Done) };
        *left = next;
        Ok(Step::Sleep(Duration::from_millis(10)))
    }
}

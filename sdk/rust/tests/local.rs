//! Each kind of job under the local executor.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use belfry_sdk::{
    Child, Context, DataflowJob, DurableJob, Error, Jobs, Listener, LocalExecutor, Result, Step, Value,
};

struct Batches(Mutex<Vec<u32>>);

impl DataflowJob for Batches {
    type Item = u32;

    fn fetch(&self, _: &Context) -> Result<Vec<u32>> {
        Ok(Vec::from_iter(self.0.lock().unwrap().pop()))
    }

    fn process(&self, context: &Context, items: Vec<u32>) -> Result {
        context.progress(items[0] as u8, "batch");
        Ok(())
    }
}

#[test]
fn a_dataflow_takes_one_batch_unless_it_streams() {
    let jobs = Jobs::new().dataflow("flow", Batches(vec![40, 30, 20, 10].into()));
    let percents = |executor: LocalExecutor| {
        Vec::from_iter(executor.run("any name")[0].progress.iter().map(|(percent, _)| *percent))
    };
    let streaming = || LocalExecutor::new(&jobs).prop("streaming.process", "TRUE");
    let cancelled = streaming();
    cancelled.canceller().cancel();
    assert_eq!(
        [LocalExecutor::new(&jobs), cancelled, streaming(), streaming()].map(percents),
        [vec![10], vec![20], vec![30, 40], vec![]]
    );
}

struct Witness(&'static str, Arc<Mutex<Vec<String>>>);

impl Listener for Witness {
    fn before(&self, context: &Context) -> Result {
        self.1.lock().unwrap().push(format!("before {}", self.0));
        if context.parameter() == self.0 { Err("vetoed".into()) } else { Ok(()) }
    }

    fn after(&self, _: &Context, error: Option<&Error>) {
        self.1.lock().unwrap().push(format!("after {}: {}", self.0, error.unwrap()));
    }
}

#[test]
fn listeners_nest_around_a_job_that_panics_or_is_vetoed() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let jobs = Jobs::new()
        .simple("job", |_: &Context| panic!("oops"))
        .listener(Witness("a", seen.clone()))
        .listener(Witness("b", seen.clone()));
    assert_eq!(LocalExecutor::new(&jobs).run("job")[0].error.as_deref(), Some("panicked: oops"));
    LocalExecutor::new(&jobs).parameter("b").run("job");
    let expected = [
        "before a",
        "before b",
        "after b: panicked: oops",
        "after a: panicked: oops",
        "before a",
        "before b",
        "after a: vetoed",
    ];
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[test]
fn a_cancel_ends_a_wait_and_an_unknown_job_is_named() {
    let jobs = Jobs::new()
        .simple("a", |context: &Context| context.wait(Duration::from_secs(3600)))
        .simple("b", |_: &Context| Ok(()));
    let executor = LocalExecutor::new(&jobs);
    let canceller = executor.canceller();
    std::thread::spawn(move || canceller.cancel());
    let errors = ["a", "c"].map(|job| executor.run(job).remove(0).error.unwrap());
    assert_eq!(
        errors,
        ["the attempt was cancelled", "this program has no job 'c'; set jobClass to one of: a, b"]
    );
}

struct Sum;

impl DurableJob for Sum {
    type State = u32;
    const VERSION: u64 = 2;

    fn step(&self, context: &Context, step: &mut u32) -> Result<Step> {
        *step += 1;
        Ok(match *step {
            1 => Step::Spawn(["ab", "cde"].map(|word| Child::of("length").parameter(word)).into()),
            2 => Step::Sleep(Duration::from_secs(86_400)),
            3 => {
                context.set_output(
                    context.inputs().iter().filter_map(|child| child.output().as_u64()).sum::<u64>(),
                )?;
                Step::Done
            }
            _ => Step::Continue,
        })
    }
}

#[test]
fn a_durable_job_steps_through_its_children_and_refuses_a_strange_version() {
    let jobs = Jobs::new()
        .durable("sum", Sum)
        .simple("length", |context: &Context| context.set_output(context.parameter().len()));
    let run = |executor: LocalExecutor| executor.run("sum").remove(0);
    let whole = run(LocalExecutor::new(&jobs));
    assert_eq!((whole.output, whole.state, whole.steps), (Value::from(5), Value::from(3), 3));
    assert_eq!(run(LocalExecutor::new(&jobs).state(0, 2).input("earlier", 9)).output, 9);
    assert_eq!(
        run(LocalExecutor::new(&jobs).state(1, 2)).error.unwrap(),
        "the state has version 1, and this job reads 2"
    );
    assert!(run(LocalExecutor::new(&jobs).state(2, 9)).error.unwrap().starts_with("it had not ended"));
}

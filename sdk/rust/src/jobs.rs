//! The kinds of job, and the set of them that a program offers.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use serde_json::{Map, Value};

use crate::durable::{DurableJob, take_step};
use crate::{Context, Error, Result};

/// A job that is called once for each attempt. A closure that takes a `&Context` is one.
pub trait SimpleJob: Send + Sync + 'static {
    /// An error or a panic fails the attempt.
    fn execute(&self, context: &Context) -> Result;
}

/// A job that fetches a batch and, if that is not empty, processes it. With the prop
/// `streaming.process=true` it repeats until a batch is empty or the attempt is cancelled.
pub trait DataflowJob: Send + Sync + 'static {
    /// What a batch holds.
    type Item;

    /// Gives this shard's next batch.
    fn fetch(&self, context: &Context) -> Result<Vec<Self::Item>>;

    /// Works through it.
    fn process(&self, context: &Context, items: Vec<Self::Item>) -> Result;
}

/// Is called around every attempt: `before` in the order of registration, and `after` in the reverse.
pub trait Listener: Send + Sync + 'static {
    /// An error fails the attempt without running the job.
    fn before(&self, _context: &Context) -> Result {
        Ok(())
    }

    /// Is called if its `before` succeeded, with the attempt's error if it has one.
    fn after(&self, _context: &Context, _error: Option<&Error>) {}
}

/// The jobs of a program, by name. An attempt gets the one that its job's `jobClass` names, or without
/// that the one of the job's own name, or else the only one.
#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<String, Box<dyn SimpleJob>>,
    listeners: Vec<Box<dyn Listener>>,
}

impl<F: Fn(&Context) -> Result + Send + Sync + 'static> SimpleJob for F {
    fn execute(&self, context: &Context) -> Result {
        self(context)
    }
}

impl Jobs {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job.
    ///
    /// # Panics
    /// If the name is taken, as do the other two.
    pub fn simple(mut self, name: &str, job: impl SimpleJob) -> Self {
        assert!(
            self.jobs.insert(name.to_owned(), Box::new(job)).is_none(),
            "there are two jobs named '{name}'"
        );
        self
    }

    /// Adds a dataflow job.
    pub fn dataflow(self, name: &str, job: impl DataflowJob) -> Self {
        self.simple(name, move |context: &Context| flow(&job, context))
    }

    /// Adds a durable job.
    pub fn durable(self, name: &str, job: impl DurableJob) -> Self {
        self.simple(name, move |context: &Context| take_step(&job, context))
    }

    /// Adds a listener for all the jobs.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Gives the fields of the protocol's `result`.
    pub(crate) fn run(&self, context: Context) -> Map<String, Value> {
        let outcome = self.execute(&context);
        let mut result = context.into_result();
        result.insert("status".into(), if outcome.is_ok() { "succeeded" } else { "failed" }.into());
        if let Err(error) = outcome {
            result.insert("error".into(), describe(&error).into());
            result.insert("message".into(), error.to_string().into());
        }
        result
    }

    pub(crate) fn execute(&self, context: &Context) -> Result {
        self.run_within(&self.listeners, context)
    }

    #[cfg(feature = "lite")]
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.jobs.keys().map(String::as_str)
    }

    fn run_within(&self, listeners: &[Box<dyn Listener>], context: &Context) -> Result {
        let Some((listener, inner)) = listeners.split_first() else {
            let class = context.attempt.job_class.as_deref();
            return guarded(|| self.choose(context.job_name(), class)?.execute(context));
        };
        guarded(|| listener.before(context))?;
        let outcome = self.run_within(inner, context);
        let told = catch_unwind(AssertUnwindSafe(|| listener.after(context, outcome.as_ref().err())));
        outcome.and(told.map_err(panic_error))
    }

    pub(crate) fn choose(&self, job_name: &str, class: Option<&str>) -> Result<&dyn SimpleJob> {
        let class = class.filter(|class| !class.is_empty());
        let name = class.unwrap_or(job_name);
        let only = self.jobs.values().next().filter(|_| self.jobs.len() == 1 && class.is_none());
        let known = || self.jobs.keys().cloned().collect::<Vec<_>>().join(", ");
        let job = self.jobs.get(name).or(only);
        Ok(&**job.ok_or_else(|| {
            format!("this program has no job '{name}'; set jobClass to one of: {}", known())
        })?)
    }
}

fn flow(job: &impl DataflowJob, context: &Context) -> Result {
    let is_streaming =
        context.prop("streaming.process").is_some_and(|flag| flag.trim().eq_ignore_ascii_case("true"));
    loop {
        let items = job.fetch(context)?;
        if items.is_empty() {
            return Ok(());
        }
        job.process(context, items)?;
        if !is_streaming || context.is_cancelled() || context.yields.load(Ordering::Relaxed) {
            return Ok(());
        }
    }
}

/// With its causes, a line each.
pub(crate) fn describe(error: &Error) -> String {
    let first: &dyn std::error::Error = &**error;
    let causes = std::iter::successors(Some(first), |error| error.source()).map(ToString::to_string);
    causes.collect::<Vec<_>>().join("\ncaused by: ")
}

pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panic_error)?
}

fn panic_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}

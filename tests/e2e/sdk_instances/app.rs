//! One application in two languages, behind the same calls.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use belfry_sdk::RunningInstance;
use serde_json::{Value, json};

use super::rust_app;
use crate::support::*;

#[derive(Clone, Copy)]
pub enum Language {
    Python,
    Rust,
}

pub enum App {
    Python(Helper),
    Rust(RunningInstance),
}

impl Language {
    /// `more` goes over the usual options.
    pub fn try_start(
        self,
        api: &Api,
        scratch: &impl Scratch,
        jobs: Value,
        more: Value,
    ) -> Result<App, String> {
        let mut options = json!({
            "url": api.url, "token": api.token, "caFile": null, "jobs": jobs, "overwrite": false,
            "gate": scratch.path("gate"), "marks": scratch.path("marks"),
        });
        options.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        if let Self::Rust = self {
            return rust_app::start(&options).map(App::Rust).map_err(|error| error.to_string());
        }
        let root = env!("CARGO_MANIFEST_DIR");
        let mut python = Command::new("python3");
        python.arg("-B").arg(format!("{root}/tests/e2e/sdk_instances/app.py")).arg(options.to_string());
        python.env("PYTHONPATH", format!("{root}/sdk/python")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let log = std::fs::File::options().create(true).append(true).open(scratch.path("app.log")).unwrap();
        let mut process = Helper(python.stderr(log).spawn().unwrap());
        match next_line(&mut process) {
            line if line == "started" => Ok(App::Python(process)),
            line => Err(line),
        }
    }

    #[track_caller]
    pub fn start(self, api: &Api, scratch: &impl Scratch, jobs: Value, more: Value) -> App {
        let mut app = self.try_start(api, scratch, jobs, more).unwrap();
        assert_eq!(app.wait_until_ready(60.0), Ok(true));
        app
    }
}

impl App {
    pub fn wait_until_ready(&mut self, seconds: f64) -> Result<bool, String> {
        match self {
            Self::Python(process) => ask(process, "ready", seconds),
            Self::Rust(instance) => {
                instance.wait_until_ready(Duration::from_secs_f64(seconds)).map_err(|error| error.to_string())
            }
        }
    }

    pub fn stop(self, seconds: f64) -> bool {
        match self {
            Self::Python(mut process) => ask(&mut process, "stop", seconds).unwrap(),
            Self::Rust(instance) => instance.stop(Duration::from_secs_f64(seconds)),
        }
    }
}

fn ask(process: &mut Helper, command: &str, seconds: f64) -> Result<bool, String> {
    writeln!(process.0.stdin.as_mut().unwrap(), "{command} {seconds}").unwrap();
    let answer = next_line(process);
    answer.parse().map_err(|_| answer)
}

fn next_line(process: &mut Helper) -> String {
    BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().expect("the app has ended").unwrap()
}

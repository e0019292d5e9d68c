//! The scripts in `examples/`, as a reader would run them.

use std::path::Path;
use std::process::Command;

use crate::support::*;

#[test]
fn each_example_prints_what_it_should() {
    needs!(succeeds("command -v jq && command -v curl"), "curl and jq");
    let belfry = Belfry::start(&[]);
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for (name, expected) in [
        (
            "delayed-queue",
            "leased mail, attempt 1\nleased mail, attempt 2\nmail: succeeded\nletter: cancelled\n",
        ),
        ("retries", "gave up after 3 attempts: the bank is down\ncharged invoice-1\ncharged invoice-2\n"),
        ("record", "a second copy was refused\nsucceeded: exit code 0, 3 tables changed\n"),
        ("durable-task", "succeeded with 14 after 3 steps\n"),
        ("workflow", "skipped: job 'returns' ended as failed, and this step runs on succeeded\nkept 37\n"),
    ] {
        let mut example = Command::new(format!("{}/examples/{name}.sh", env!("CARGO_MANIFEST_DIR")));
        example
            .env("BELFRY_URL", &belfry.url)
            .env_remove("BELFRY_TOKEN")
            .env("PATH", &path)
            .env("no_proxy", "*");
        assert_eq!(success(example), expected, "{name}");
    }
}

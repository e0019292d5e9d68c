//! The console, in Chromium. The tests themselves are in `tests/console`.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn in_a_browser(file: &str, variables: &[(&str, String)]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let has_tools = succeeds("command -v node && [ -x \"${CHROMIUM:-/usr/bin/chromium}\" ]");
    needs!(has_tools && root.join("node_modules/playwright-core").exists(), "Chromium, Node.js and `npm ci`");
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=spec", &format!("tests/console/{file}.test.js")]);
    let output =
        node.current_dir(root).envs(variables.iter().cloned()).env("BELFRY_BINARY", BINARY).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

#[test]
fn jobs_and_runs() {
    in_a_browser("jobs", &[]);
}

#[test]
fn guests_accounts_and_definitions() {
    in_a_browser("access", &[]);
}

#[test]
fn usage_and_resources() {
    in_a_browser("usage", &[]);
}

#[test]
fn single_sign_on() {
    in_a_browser("sign-on", &[]);
}

#[test]
fn id_tokens() {
    in_a_browser("id-tokens", &[]);
}

#[test]
fn lite() {
    let site = crate::lite::site!();
    site.describe_job("misfire: false");
    let _only = site.instance(1, &[]);
    in_a_browser("lite", &[("LITE_ZK", site.zookeeper.address.to_string())]);
}

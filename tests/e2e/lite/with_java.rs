//! Beside instances of the released ElasticJob-Lite.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use belfry_test_servers::{Server, jars_of};
use rustix::process::Signal;

use super::Site;
use crate::support::*;

/// Java sets no variable, so the item is taken from the context, and the time from the clock.
const SCRIPT: &str = r#"item=$(echo "$*" | sed 's/.*shardingItem"*:\([0-9]*\).*/\1/')
echo "$(($(date +%s) / 2)) $item $PPID" >> "$(dirname "$0")/marks"
"#;

/// Compiles and starts a class of `tests/java` with ElasticJob-Lite's jars.
pub fn start_java(scratch: &impl Scratch, class: &str, arguments: &[&str]) -> Server {
    let jars = jars_of("elasticjob-lite").unwrap();
    let source = format!("{}/tests/java/{class}.java", env!("CARGO_MANIFEST_DIR"));
    run_in(
        &scratch.path(""),
        &format!("javac -Xlint:all,-path,-classfile -Werror -proc:none -cp '{jars}' -d . {source}"),
    );
    let mut java = Command::new("java");
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &format!("{jars}:."), class]);
    java.args(arguments).current_dir(scratch.path(""));
    let mut instance = Server::new(java, &scratch.path("java.log"), Signal::KILL);
    instance.start();
    instance
}

fn java_instance(site: &Site) -> Server {
    start_java(
        site,
        "Instance",
        &[&site.zookeeper.address.to_string(), site.path("item.sh").to_str().unwrap()],
    )
}

/// Waits for a new firing in which each of the items ran once, on exactly these instances.
#[track_caller]
fn wait_for_firing(site: &Site, items: usize, instances: &[&Server]) {
    let (earlier, wanted) =
        (site.marks().len(), BTreeSet::from_iter(instances.iter().map(|own| own.pid() as usize)));
    wait_until("a whole firing", || {
        let mut firings = BTreeMap::<_, Vec<_>>::new();
        for line in &site.marks()[earlier..] {
            if let [time, item, pid] = line.split(' ').flat_map(str::parse).collect::<Vec<usize>>()[..] {
                firings.entry(time).or_default().push((item, pid));
            }
        }
        firings.into_values().any(|mut marks| {
            marks.sort_unstable();
            marks.iter().map(|mark| mark.0).eq(0..items)
                && BTreeSet::from_iter(marks.iter().map(|mark| mark.1)) == wanted
        })
    });
}

#[test]
fn java_and_belfry_share_a_job_through_joins_kills_and_updates() {
    needs!(jars_of("elasticjob-lite").is_some(), "ElasticJob-Lite's jars");
    let site = super::site!();
    site.describe_job("cron: 0/2 * * * * ?");
    site.file("item.sh", SCRIPT);
    let mut java = java_instance(&site);
    wait_for_firing(&site, 10, &[&java]);
    let ours = site.instance(2, &[]);
    wait_for_firing(&site, 10, &[&java, &ours]);

    let config = site.lite("config sync").replace("shardingTotalCount: 10", "shardingTotalCount: 4");
    let update =
        |more: &str| site.command(&["update", &site.file("edit.yaml", &format!("{config}\n{more}"))]);
    assert!(success(update("timeZone: GMT+08:00")).contains("without ElasticJob 3.0.1 or later"));
    assert!(refusal(update("jobErrorHandlerType: WEBHOOK")).contains("would stop this job's Java instances"));
    wait_for_firing(&site, 4, &[&java, &ours]);

    java.stop();
    wait_for_firing(&site, 4, &[&ours]);
    let java = java_instance(&site);
    wait_for_firing(&site, 4, &[&java, &ours]);
    drop(ours);
    wait_for_firing(&site, 4, &[&java]);
}

#[test]
fn a_config_of_version_3_0_5_can_be_edited_and_keeps_its_own_keys() {
    let site = super::site!();
    let stored = "cron: 0/5 * * * * ?\ndescription: ''\njobExecutorThreadPoolSizeProviderType: CPU\njobName: sync\nmaxWaitMillis: 60000\n\
        reconcileIntervalMinutes: 10\nshardingTotalCount: 2\n";
    let nodes = Nodes::of(&site.zookeeper);
    nodes.put("/shop/sync", "SCRIPT");
    nodes.put("/shop/sync/config", stored);
    let config = site.lite("config sync");
    let update = |text: String| site.command(&["update", &site.file("edit.yaml", &text)]);
    success(update(config.replace("CPU", "SINGLE_THREAD")));
    let stored = nodes.text("/shop/sync/config");
    assert!(
        stored.contains("ProviderType: SINGLE_THREAD\n") && stored.contains("maxWaitMillis: 60000\n"),
        "{stored}"
    );
    let printed = refusal(update(config.replace("ThreadPoolSizeProviderType", "ServiceHandlerType")));
    assert!(printed.contains("calls it jobExecutorThreadPoolSizeProviderType"), "{printed}");
}

//! Who runs which item, and when.

use std::collections::BTreeSet;

use belfry_common::time::{format_time, now_millis};
use serde_json::json;

use super::*;

fn update(site: &Site, change: impl FnOnce(&mut belfry_sdk::lite::JobConfig)) {
    let (admin, mut config) = (site.admin(), site.admin().config("sync").unwrap());
    change(&mut config);
    admin.update_config(config).unwrap();
}

#[test]
fn three_processes_get_the_allocations_of_each_strategy() {
    let site = site!();
    site.describe_job("jobParameter: full\nshardingItemParameters: 0=east, 1=west");
    let all = site.three_instances();
    let mut marks = site.fire(10);
    assert_eq!(owners(&marks, &all), "AAABBBCCCA");
    marks.sort_by_key(|mark| mark.item);
    let task = marks[1].context["taskId"].as_str().unwrap();
    assert!(task.starts_with(&format!("sync@-@0,1,2,9@-@READY@-@127.0.0.3@-@{}-", all[0].pid())), "{task}");
    let context = json!({ "jobName": "sync", "taskId": task, "shardingTotalCount": 10, "jobParameter": "full", "shardingItem": 1, "shardingParameter": "west" });
    assert_eq!(marks[1].context.to_string(), context.to_string());
    assert_eq!(marks[2].context.get("shardingParameter"), None);

    for (strategy, expected) in [
        ("ROUND_ROBIN", "BBBCCCAAAB"),
        ("ROUND_ROBIN", "BCAB"),
        ("ODEVITY", "AB"),
        ("AVG_ALLOCATION", "AABBCCAB"),
    ] {
        update(&site, |config| {
            config.job_sharding_strategy_type = Some(strategy.into());
            config.sharding_total_count = expected.len() as u32;
        });
        assert_eq!(owners(&site.fire(expected.len()), &all), expected, "{strategy}");
    }
    let nodes = Nodes::of(&site.zookeeper);
    assert_eq!(nodes.children("/shop/sync/sharding").unwrap().len(), 8);
    assert_eq!(nodes.text("/shop/sync"), "SCRIPT");
    let id = format!("127.0.0.3@-@{}", all[0].pid());
    assert_eq!(nodes.text("/shop/sync/sharding/0/instance"), id);
    assert_eq!(nodes.text("/shop/sync/leader/election/instance"), id);
    assert_eq!(
        nodes.text(&format!("/shop/sync/instances/{id}")),
        format!("jobInstanceId: {id}\nserverIp: \"127.0.0.3\"\n")
    );
    site.assert_no_item_began_twice();
}

#[test]
fn a_schedule_is_dealt_out_again_as_instances_come_and_go() {
    let site = site!();
    site.describe_job("cron: '* * * * * ?'");
    let mut all = vec![site.instance(3, &[])];
    let wait_for_owners = |all: &[Server], expected: &str| {
        let since = format_time(now_millis());
        wait_until(expected, || {
            site.latest_whole_firing(all).is_some_and(|(time, owners)| time > since && owners == expected)
        });
    };
    wait_for_owners(&all, "AAAAAAAAAA");
    all.extend([site.instance(2, &[]), site.instance(1, &[])]);
    wait_for_owners(&all, "AAABBBCCCA");
    // The leader.
    all.remove(0).end(Signal::TERM);
    wait_for_owners(&all, "AAAAABBBBB");
    site.assert_no_item_began_twice();
}

#[test]
fn restarting_an_idle_instance_reruns_nothing() {
    let site = site!();
    site.describe_job("failover: true");
    let mut all = site.three_instances();
    site.fire(10);
    wait_until("all to be idle", || !site.lite("items sync").contains("RUNNING"));
    all[0].end(Signal::KILL);
    all[1].end(Signal::TERM);
    all[0] = site.instance(3, &[]);
    all[1] = site.instance(2, &[]);
    wait_until("the dead session to expire", || site.admin().job("sync").unwrap().instance_count == 3);
    // A failover would come before this firing.
    assert_eq!(owners(&site.fire(10), &all), "AAABBBCCCA");
    assert_eq!(site.marked("start").len(), 20);
}

#[test]
fn a_disabled_server_or_item_is_left_out_even_after_a_restart() {
    let site = site!();
    site.describe_job("overwrite: true");
    let mut all = site.three_instances();
    site.lite("disable sync --server 127.0.0.3");
    // Switching the whole job off and on leaves that server as it was.
    site.lite("disable sync");
    site.lite("enable sync");
    site.lite("disable sync --item 9");
    assert_eq!(owners(&site.fire(9), &all), "BBBBBCCCC");
    all[0].end(Signal::TERM);
    all[0] = site.instance(3, &[]);
    assert_eq!(owners(&site.fire(9), &all), "BBBBBCCCC");
    site.lite("enable --server 127.0.0.3");
    site.lite("enable sync --item 9");
    assert_eq!(owners(&site.fire(10), &all), "AAABBBCCCA");
}

#[test]
fn a_trigger_during_a_run_waits_and_each_run_has_its_own_id() {
    let site = site!();
    site.describe_job("misfire: false");
    let _only = site.instance(1, &[]);
    site.hold(&[0]);
    site.fire(9);
    for _ in 0..2 {
        site.lite("trigger sync");
        wait_until("the trigger to be taken", || {
            Nodes::of(&site.zookeeper).children("/shop/sync/trigger").unwrap().is_empty()
        });
    }
    assert_eq!(site.marked("start").len(), 10);
    site.let_go(&[0]);
    let marks = site.wait_for_marked("end", 30);
    assert_eq!(BTreeSet::from_iter(marks.iter().map(|mark| mark.context["taskId"].to_string())).len(), 3);
    assert!(marks.iter().filter(|mark| mark.item == 0).is_sorted_by(|a, b| a.token < b.token));
}

#[test]
fn any_number_of_missed_times_gives_one_extra_run_or_none() {
    for makes_up in [true, false] {
        let site = site!();
        site.describe_job(&format!("cron: '* * * * * ?'\nmisfire: {makes_up}"));
        site.hold(&[0]);
        let only = site.instance(1, &[]);
        let first = millis(&site.wait_for_marked("start", 10)[0].time.as_str().into());
        wait_until("three times to pass", || now_millis() > first + 3500);
        let is_flagged = || site.lite("dump sync").contains("sharding/0/misfire");
        wait_until("the miss to show", || {
            if makes_up { is_flagged() } else { only.log().contains("misfire is off") }
        });
        update(&site, |config| config.cron = None);
        // It has taken up the change once it has seen what came after.
        site.lite("trigger sync");
        site.let_go(&[0]);
        let expected = if makes_up { 30 } else { 20 };
        site.wait_for_marked("end", expected);
        site.fire(10);
        assert_eq!((site.marked("start").len(), is_flagged()), (expected + 10, false));
    }
}

#[test]
fn the_stored_config_wins_unless_it_is_overwritten() {
    let site = site!();
    site.describe_job("jobParameter: old\ndisabled: true");
    let first = site.instance(3, &[]);
    assert!(site.lite("jobs").contains("DISABLED"));
    assert!(refusal(site.command(&["trigger", "sync"])).contains("no live instance on an enabled server"));
    site.describe_job("jobParameter: new");
    let second = site.instance(2, &[]);
    wait_until("a warning", || second.log().contains("overwrite: true replaces it"));
    assert!(site.lite("config sync").contains("jobParameter: old"));
    site.describe_job("jobParameter: new\noverwrite: true");
    let all = [first, second, site.instance(1, &[])];
    let marks = site.fire(10);
    assert_eq!(owners(&marks, &all), "AAABBBCCCA");
    assert!(marks.iter().all(|mark| mark.context["jobParameter"] == "new"));
}

#[test]
fn static_sharding_keeps_the_owners() {
    let site = site!();
    site.describe_job("staticSharding: true");
    let first = site.instance(1, &[]);
    site.fire(10);
    let all = [first, site.instance(2, &[])];
    assert_eq!(owners(&site.fire(10), &all), "AAAAAAAAAA");
}

#[test]
fn reconciliation_finds_an_item_whose_owner_is_gone() {
    let site = site!();
    site.describe_job("reconcileIntervalMinutes: 1");
    let all = [site.instance(1, &[])];
    site.fire(10);
    let nodes = Nodes::of(&site.zookeeper);
    nodes.put("/shop/sync/sharding/4/instance", "10.0.0.9@-@1");
    assert!(site.lite("jobs").contains("SHARDING_FLAG"));
    wait_until("the check", || !nodes.children("/shop/sync/leader/sharding").unwrap().is_empty());
    assert_eq!(owners(&site.fire(10), &all), "AAAAAAAAAA");
}

#[test]
fn bad_settings_are_refused_before_anything_is_stored() {
    let site = site!();
    for (setting, said) in [
        ("timeZone: GMT+8x", "timeZone: 'GMT+8x' is not a time zone"),
        ("jobShardingStrategyType: FAIR", "has no 'FAIR'; it has AVG_ALLOCATION, ODEVITY, ROUND_ROBIN"),
        ("jobListenerTypes: [audit]", "jobListenerTypes: this program has no 'audit'"),
        ("jobErrorHandlerType: EMAIL", "props.email.host: is required"),
        ("corn: '* * * * * ?'", "corn: is not a key"),
    ] {
        site.describe_job(setting);
        let (code, printed) = outcome(site.command(&["run", "job.yaml"]));
        assert!(code == 2 && printed.contains(said), "{code} {printed}");
    }
    site.describe_job("");
    assert!(refusal(site.command(&["run", "job.yaml", "--interface", "none0"])).contains("lo 127.0.0.1"));
    assert!(Nodes::of(&site.zookeeper).children("/shop").is_err());

    let _script = site.instance(1, &[]);
    site.file(
        "job.yaml",
        "{jobName: sync, shardingTotalCount: 1, props: {http.uri: 'http://127.0.0.1:9', http.method: GET}}",
    );
    assert!(
        refusal(site.command(&["run", "job.yaml"])).contains("is of class 'SCRIPT', and this one of 'HTTP'")
    );
}

//! Instances that are killed, frozen or cut off.

use belfry_common::time::{format_time, now_millis};
use belfry_test_servers::{Cut, Proxy};

use super::*;

fn taken_over(site: &Site) -> Vec<usize> {
    let mut items =
        Vec::from_iter(site.marked("start").iter().filter(|mark| mark.attempt > 1).map(|mark| mark.item));
    items.sort();
    items
}

#[test]
fn a_kill_moves_only_the_unfinished_items() {
    let site = site!();
    site.describe_job("failover: true");
    let mut all = site.three_instances();
    site.hold(&[1, 9]);
    let first = site.fire(8);
    wait_until("only two to run", || {
        site.lite("items sync").matches("RUNNING").count() == 2 && site.marked("start").len() == 10
    });
    all[0].end(Signal::KILL);
    let moved = site.wait_for_marked("start", 12).split_off(10);
    for mark in &moved {
        assert_eq!((&mark.time, mark.attempt), (&first[0].time, 2));
        assert!(
            mark.context["taskId"].as_str().unwrap().contains(&format!("@-@{}@-@FAILOVER@-@", mark.item))
        );
        assert!(first.iter().all(|earlier| earlier.token < mark.token));
    }
    assert_eq!(site.admin().items("sync").unwrap().iter().filter(|item| item.failover).count(), 2);
    site.let_go(&[1, 9]);
    site.wait_for_marked("end", 10);
    assert_eq!(owners(&site.fire(10), &all[1..]), "AAAAABBBBB");
    assert_eq!((taken_over(&site), site.marked("end").len()), (vec![1, 9], 20));
}

#[test]
fn without_failover_a_killed_item_waits_for_the_next_firing() {
    let site = site!();
    site.describe_job("");
    let mut all = site.three_instances();
    site.hold(&[1]);
    site.fire(9);
    all[0].end(Signal::KILL);
    wait_until("its session to expire", || site.admin().job("sync").unwrap().instance_count == 2);
    site.let_go(&[1]);
    assert_eq!(owners(&site.fire(10), &all[1..]), "AAAAABBBBB");
}

#[test]
fn a_frozen_instance_does_not_run_the_items_that_it_has_lost() {
    let site = site!();
    site.describe_job("failover: true\njobExecutorServiceHandlerType: SINGLE_THREAD");
    let all = site.three_instances();
    site.hold(&[0]);
    site.fire(6);
    site.wait_for_marked("start", 7);
    all[0].signal(Signal::STOP);
    // One of the others is held in item 0, and the other does the rest.
    site.wait_for_marked("end", 9);
    all[0].signal(Signal::CONT);
    wait_until("it to give up item 0", || all[0].log().contains("item 0 went to another instance"));
    site.lite("trigger sync");
    wait_until("its firing to end", || site.lite("dump sync").contains("necessary | {"));
    site.let_go(&[0]);
    let ended = site.wait_for_marked("end", 20);
    assert_eq!(taken_over(&site), [0, 1, 2, 9]);
    assert!(ended[..10].iter().all(|mark| mark.pid != all[0].pid()));
    assert_eq!(owners(&site.marked("start")[11..], &all), "AAABBBCCCA");
}

#[test]
fn firing_resumes_after_a_session_has_expired() {
    let mut site = site!();
    site.describe_job("cron: '* * * * * ?'\nfailover: true");
    let all = site.three_instances();
    let wait_for_owners = |site: &Site, expected: &str| {
        let since = format_time(now_millis());
        wait_until(expected, || {
            site.latest_whole_firing(&all).is_some_and(|(time, owners)| time > since && owners == expected)
        });
    };
    wait_for_owners(&site, "AAABBBCCCA");
    all[0].signal(Signal::STOP);
    wait_for_owners(&site, "BBBBBCCCCC");
    all[0].signal(Signal::CONT);
    wait_for_owners(&site, "AAABBBCCCA");

    let count_pauses = || all.each_ref().map(|instance| instance.log().matches("session has ended").count());
    let before = count_pauses();
    site.zookeeper.server.stop();
    wait_until("every session to end", || {
        count_pauses().iter().zip(before).all(|(now, before)| *now > before)
    });
    site.zookeeper.restart();
    wait_for_owners(&site, "AAABBBCCCA");
    site.assert_no_item_began_twice();
}

#[test]
fn an_item_that_nobody_has_taken_survives_an_outage_of_zookeeper() {
    let mut site = site!();
    site.describe_job("failover: true");
    let only = site.instance(1, &[]);
    site.hold(&[3]);
    site.fire(9);
    site.zookeeper.server.stop();
    wait_until("its session to end", || only.log().contains("session has ended"));
    site.zookeeper.restart();
    wait_until("it to go on", || only.log().contains("goes on"));
    site.let_go(&[3]);
    site.wait_for_marked("end", 10);
    assert_eq!((site.fire(10).len(), taken_over(&site)), (10, vec![]));
}

#[test]
fn a_claim_whose_answer_is_lost_runs_once() {
    let site = site!();
    site.describe_job("failover: true");
    let proxy = Proxy::start(site.zookeeper.address.port());
    let mut command = Command::new(BINARY);
    command.args([
        "lite",
        "run",
        "job.yaml",
        "--namespace",
        "shop",
        "--zk",
        &format!("127.0.0.1:{}", proxy.port),
    ]);
    command.current_dir(site.path(""));
    let _only = Helper::start(command.stderr(std::process::Stdio::null()));
    wait_until("it to join", || site.admin().job("sync").is_ok_and(|job| job.instance_count == 1));
    for cut in [Cut::Answer, Cut::Request] {
        proxy.cut_at(b"\"attempt\":1", cut);
        assert_eq!((site.fire(10).len(), proxy.has_cut()), (10, true));
    }
    assert_eq!((site.fire(10).len(), taken_over(&site)), (10, vec![]));
}

#[test]
fn a_signal_lets_items_end_and_a_second_hands_them_over() {
    let site = site!();
    site.describe_job("failover: true");
    let mut all = site.three_instances();
    site.hold(&[0, 3]);
    site.fire(8);
    site.wait_for_marked("start", 10);
    for instance in &all[..2] {
        instance.signal(Signal::TERM);
        wait_until("it to take notice", || instance.log().contains("leaving once"));
    }
    site.let_go(&[0]);
    wait_until("the first to leave", || all[0].has_exited());
    all[1].end(Signal::TERM);
    site.wait_for_marked("start", 11);
    site.let_go(&[3]);
    assert_eq!(site.wait_for_marked("end", 10)[9].pid, all[2].pid());
    assert_eq!(taken_over(&site), [3]);
}

#[test]
fn a_clock_that_is_off_goes_to_the_error_handler() {
    let library = crate::clock::library();
    needs!(library.is_some(), "libfaketime");
    let site = site!();
    for (handler, ends) in [("THROW", 0), ("LOG", 10)] {
        site.describe_job(&format!("maxTimeDiffSeconds: 5\njobErrorHandlerType: {handler}\noverwrite: true"));
        let mut command = site.command(&["run", "job.yaml"]);
        command.env("LD_PRELOAD", library.as_ref().unwrap());
        command.envs([
            ("FAKETIME", "+60"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_DISABLE_SHM", "1"),
        ]);
        let mut instance = Server::new(command, &site.path(handler), Signal::KILL);
        instance.start();
        wait_until("it to join", || instance.log().contains("joined job"));
        site.fire(ends);
        wait_until("the error", || instance.log().contains("from ZooKeeper's, and maxTimeDiffSeconds is 5"));
        instance.end(Signal::TERM);
        assert_eq!(site.marked("start").len(), ends);
    }
}

#[test]
fn an_instance_that_is_several_firings_behind_doubles_nothing() {
    let site = site!();
    site.describe_job("");
    let mut all = site.three_instances();
    site.hold(&[3]);
    site.fire(9);
    // B is held, and the others run two more firings.
    site.fire(7);
    site.fire(7);
    all[0].end(Signal::TERM);
    site.let_go(&[3]);
    assert_eq!(owners(&site.wait_for_marked("end", 30)[24..], &all[1..]), "AAAAAA");
    assert_eq!(owners(&site.fire(10), &all[1..]), "AAAAABBBBB");
    site.assert_no_item_began_twice();
}

#[test]
fn an_instance_that_joins_while_a_firing_waits_runs_its_share_of_it() {
    for is_scheduled in [false, true] {
        let site = site!();
        site.describe_job("");
        let first = site.instance(3, &[]);
        site.hold(&[0]);
        site.fire(9);
        let second = site.instance(2, &[]);
        if is_scheduled {
            let soon = jiff::Timestamp::from_millisecond(now_millis() + 3000).unwrap();
            site.describe_job(&format!("cron: {} ?\ntimeZone: UTC", soon.strftime("%S %M %H %d %m")));
            site.lite("update job.yaml");
        } else {
            site.lite("trigger sync");
        }
        wait_until("the firing to wait", || site.lite("dump sync").contains("necessary | {"));
        let all = [first, second, site.instance(1, &[])];
        site.let_go(&[0]);
        assert_eq!(owners(&site.wait_for_marked("end", 20)[10..], &all), "AAABBBCCCA");
    }
}

#[test]
fn the_items_of_an_instance_that_is_stopping_go_to_the_others() {
    let site = site!();
    site.describe_job("");
    let all = site.three_instances();
    site.hold(&[0]);
    site.fire(9);
    all[0].signal(Signal::TERM);
    wait_until("its notice", || site.lite("dump sync").contains("necessary"));
    site.lite("trigger sync");
    site.let_go(&[0]);
    assert_eq!(owners(&site.wait_for_marked("end", 20)[10..], &all[1..]), "AAAAABBBBB");
}

#[test]
fn shutting_a_whole_job_down_lets_its_items_end() {
    let site = site!();
    site.describe_job("failover: true");
    let mut all = site.three_instances();
    site.hold(&[0]);
    site.fire(9);
    site.wait_for_marked("start", 10);
    site.lite("shutdown sync");
    wait_until("it to take notice", || all[0].log().contains("shut down through the registry"));
    site.let_go(&[0]);
    wait_until("all to exit", || all.iter_mut().all(Server::has_exited));
    assert_eq!(site.marked("end").len(), 10);
    let _next = site.instance(1, &[]);
    assert_eq!((site.fire(10).len(), taken_over(&site)), (10, vec![]));
}

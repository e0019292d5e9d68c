//! Never two live copies of a shard.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Each copy, and a child of it that ignores SIGTERM, holds a lock. The mark says whether it was free.
fn sole_copy(scratch: &impl Scratch) -> serde_json::Value {
    let command = format!(
        "exec 9> {}; flock -n 9 && alone=alone; (trap '' TERM; exec sleep 600) & {}; wait",
        scratch.path("lock").display(),
        scratch.mark("$alone $BELFRY_AGENT $!")
    );
    json!({ "command": command, "jobExecutionType": "DAEMON", "exclusive": true, "killGrace": "100ms" })
}

fn child_pid(mark: &str) -> &str {
    mark.rsplit(' ').next().unwrap()
}

#[test]
fn the_watchdog_of_a_frozen_agent_kills_its_copy_before_another_starts() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &["agent_timeout=2s", "exclusive_lease=6s"]);
    cluster.api().put_job("sole", sole_copy(&cluster));
    let first = cluster.wait_for_marks(1).remove(0);
    cluster.add_agent(Host::LOCAL, "b", &[]);
    cluster.end_leader(Signal::TERM);
    cluster.wait_for_agent("a", "ready");
    assert!(is_alive(child_pid(&first)), "a change of leader within the lease ends nothing");

    cluster.agents[0].signal(Signal::STOP);
    cluster.wait_for_agent("a", "lost");
    assert_eq!(cluster.api().explain("sole")["code"], "lease");
    assert!(cluster.wait_for_marks(2)[1].starts_with("alone b"));
    assert!(!is_alive(child_pid(&first)));
}

#[test]
fn a_copy_ends_with_its_lease_or_its_agent_with_and_without_cgroups() {
    for cgroups in ["agent_cgroups=true", "agent_cgroups=false"] {
        let mut belfry = Belfry::start(&[cgroups, "exclusive_lease=3s"]);
        belfry.put_job("sole", sole_copy(&belfry));
        belfry.put_job("plain", json!({ "command": belfry.gate() }));
        let plain = belfry.submit("plain");
        let wait_for_copy_to_end = |belfry: &Belfry, count: usize, after: &dyn Fn()| {
            let mark = belfry.wait_for_marks(count).remove(count - 1);
            after();
            wait_until("the copy to end", || !is_alive(child_pid(&mark)));
        };
        belfry.wait_for_marks(1);
        belfry.end(Signal::KILL);
        wait_for_copy_to_end(&belfry, 1, &|| ());
        belfry.restart();
        belfry.open_gate();
        assert_eq!(
            attempt_states(&belfry.finished(&plain), 0),
            ["succeeded"],
            "other attempts need no leader"
        );

        let agent = belfry.agent_pid().unwrap();
        wait_for_copy_to_end(&belfry, 2, &|| signal(agent, Signal::STOP));
        signal(agent, Signal::CONT);
        belfry.wait_for_marks(3);
        let run = belfry.run(belfry.runs("job=sole")[0]["id"].as_str().unwrap());
        assert_eq!(attempt_states(&run, 0)[..2], ["lost", "lost"]);
        assert_eq!(run["shards"][0]["attempts"][0]["reason"]["code"], "lease");

        belfry.end(Signal::KILL);
        wait_for_copy_to_end(&belfry, 3, &|| signal(agent, Signal::KILL));
        belfry.restart();
        assert!(belfry.wait_for_marks(4).iter().all(|mark| mark.starts_with("alone")));
    }
}

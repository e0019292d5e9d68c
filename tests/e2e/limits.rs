//! Time and memory limits and whole-tree kills, with cgroups and without.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A scheduler whose agent uses cgroups if it may, and one whose agent does not.
fn both_isolations() -> impl Iterator<Item = Belfry> {
    ["agent_cgroups=true", "agent_cgroups=false"].into_iter().map(|setting| Belfry::start(&[setting]))
}

/// Marks the pids of a child, of a grandchild that ignores SIGTERM, and of one that hides as best it can.
fn descendants(belfry: &Belfry) -> String {
    let mark = belfry.mark("$$").replace('"', "");
    std::fs::write(belfry.path("stubborn"), format!("trap '' TERM; {mark}; exec sleep 300")).unwrap();
    let stubborn = belfry.path("stubborn").display().to_string();
    format!(
        "sh -c '{mark}; sh {stubborn} & sleep 300' & (setsid env -i /bin/sh {stubborn} &); until [ $(cat {}/marks | wc -l) -ge 3 ]; do sleep 0.05; done",
        belfry.folder.path().display()
    )
}

#[test]
fn s7_timeout_with_descendants() {
    for belfry in both_isolations() {
        belfry.put_job("slow", json!({ "command": format!("{}; sleep 300", descendants(&belfry)), "timeout": "2s", "killGrace": "500ms" }));
        let run = belfry.run_to_end("slow");
        assert_eq!((attempt_states(&run, 0), &run["reason"]["code"]), (vec!["timedOut"], &json!("timeout")));
        assert!(millis(&run["endedAt"]) - millis(&run["startedAt"]) >= 2500);
        assert_eq!(belfry.marks().iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
        assert_eq!(belfry.agent()["free"], belfry.agent()["total"]);
    }
}

#[test]
fn no_process_outlives_an_attempt_that_succeeds() {
    for belfry in both_isolations() {
        belfry.put_job("leaves", json!({ "command": descendants(&belfry), "killGrace": "100ms" }));
        assert_eq!(belfry.run_to_end("leaves")["state"], "succeeded");
        assert_eq!(belfry.marks().iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
    }
}

#[test]
fn ending_one_attempt_leaves_anothers_orphans_alone() {
    for belfry in both_isolations() {
        belfry.put_job(
            "stays",
            json!({ "command": format!("(setsid sleep 300 & {}); {}", belfry.mark("$!"), belfry.gate()) }),
        );
        belfry.put_job("goes", json!({ "command": format!("setsid sleep 300 & {}", belfry.mark("$!")) }));
        belfry.submit("stays");
        belfry.wait_for_marks(1);
        belfry.run_to_end("goes");
        assert_eq!(belfry.marks().iter().map(is_alive).collect::<Vec<_>>(), [true, false]);
    }
}

#[test]
fn memory_is_a_hard_limit_on_the_whole_tree() {
    for belfry in both_isolations() {
        // `tail` keeps a line that has not ended in memory.
        let hold =
            |megabytes| format!("(head -c {megabytes}000000 /dev/zero; sleep 1) | tail -n 1 > /dev/null");
        belfry.put_job("within", json!({ "command": hold(30), "memoryMB": 64 }));
        assert_eq!(belfry.run_to_end("within")["state"], "succeeded");
        let thrice =
            format!("for _ in 1 2 3; do {} & done; sleep 300", hold(30).replace("sleep 1", "sleep 300"));
        belfry.put_job("over", json!({ "command": thrice, "memoryMB": 64 }));
        let run = belfry.run_to_end("over");
        assert_eq!(
            (attempt_states(&run, 0), &run["reason"]["code"]),
            (vec!["outOfMemory"], &json!("outOfMemory"))
        );
    }
}

#[test]
fn a_restarted_agent_kills_what_it_left_and_reports_it_lost() {
    for belfry in both_isolations() {
        let command = format!(
            "echo before; setsid sleep 300 & {}; {}; sleep 300",
            belfry.mark("$!"),
            belfry.mark("$$")
        );
        belfry.put_job("long", json!({ "command": command }));
        let id = belfry.submit("long");
        let pids = belfry.wait_for_marks(2);
        wait_until("the output", || belfry.log(&id, "") == "before\n");
        signal(belfry.agent_pid().unwrap(), Signal::KILL);
        let run = belfry.finished(&id);
        assert_eq!((attempt_states(&run, 0), &run["reason"]["code"]), (vec!["lost"], &json!("agentLost")));
        assert!(!pids.iter().any(is_alive));
        assert_eq!(belfry.log(&id, ""), "before\n");
    }
}

#[test]
fn the_fallback_says_so() {
    let agent = Belfry::start(&["agent_cgroups=false"]).agent();
    assert_eq!(agent["isolation"], "processTree");
    assert!(agent["isolationNote"].as_str().unwrap().contains("sampling"));
}

#[test]
fn cgroup_v1_gets_the_limits_of_job_and_app_and_is_used_again_only_if_clean() {
    let belfry = Belfry::start(&[]);
    needs!(belfry.agent()["isolation"] == "cgroupV1", "the right to make v1 cgroups");
    let script = r#"own() { echo /sys/fs/cgroup/$1$(grep -E "[:,]$1[:,]" /proc/self/cgroup | cut -d: -f3); }
        cat $(own memory)/memory.limit_in_bytes $(own cpu)/cpu.shares; own memory"#;
    let files = FileServer::start(Serve::Whole(pack(script, "tar -cf out my-job")));
    belfry.put_app_and_job("app", &files.url("a.tar"), json!({ "memoryMB": 32 }));
    // Large enough that what the kernel charges ahead on each core does not count as litter.
    belfry.put_job("app", json!({ "appName": "app", "cpuCount": 0.5, "memoryMB": 736 }));
    let output = belfry.output_of("app");
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[..2], [(768 << 20).to_string(), "512".to_owned()]);
    let cgroup = std::path::Path::new(lines[2]);
    assert_eq!(belfry.output_of("app"), output);

    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let litter = format!("head -c 20M /dev/zero > {}; grep memory /proc/self/cgroup", file.path().display());
    belfry.put_job("litter", json!({ "command": litter, "cpuCount": 0.5, "memoryMB": 768 }));
    assert!(belfry.output_of("litter").trim().ends_with(cgroup.file_name().unwrap().to_str().unwrap()));
    assert!(!cgroup.exists() && belfry.output_of("app") != output);
    drop(belfry);
    assert!(!cgroup.parent().unwrap().exists());
}

/// A machine has only one of the two versions, so v2 is tried on a real kernel in a virtual machine.
#[test]
fn cgroup_v2_in_a_virtual_machine() {
    let kernel = std::env::var("BELFRY_TEST_KERNEL").unwrap_or_default();
    needs!(
        !kernel.is_empty(),
        "QEMU, a static BusyBox and a kernel in BELFRY_TEST_KERNEL, as bin/test.sh sets up"
    );
    let folder = tempfile::tempdir().unwrap();
    let console =
        run_in(folder.path(), &format!("{}/tests/vm/boot.sh {kernel} {BINARY}", env!("CARGO_MANIFEST_DIR")));
    let results: Vec<_> =
        console.lines().filter_map(|line| Some(line.split_once("RESULT ")?.1.trim())).collect();
    let expected = [
        "isolation cgroupV2",
        "limits 67108864 0 50",
        "hog outOfMemory",
        "usage yes yes",
        "next yes yes",
        "slow timedOut",
        "survivors 0",
        "cgroups 0",
    ];
    assert_eq!(results, expected, "{console}");
}

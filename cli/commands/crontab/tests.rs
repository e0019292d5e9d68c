use serde_json::{Value, json};

use super::naming::{lock_conflict_code, program_of};
use super::table::{Options, Table};

fn read(text: &str, is_system: bool) -> Result<Table, String> {
    Table::read(text, Options { is_system, zone: "UTC".into(), ..Options::default() })
        .map_err(|all| all.join("\n"))
}

/// The only job, and all the warnings.
fn job_of(text: &str) -> (Value, String) {
    let table = read(text, false).unwrap();
    assert_eq!(table.entries.len(), 1);
    (json!(table.entries[0].job), table.warnings.join("\n"))
}

#[test]
fn variables_zones_comments_and_percent_signs_hold_as_in_cron() {
    let text = "A = 'b c'\r\n# Nightly\r\n 0\t3 * * MON  X=1 /bin/date +\\%F\r\nCRON_TZ=Asia/Tokyo\nSHELL=/bin/bash\n@daily cat%it's%two\n@reboot x";
    let table = read(text, false).unwrap();
    let [first, second] = [0, 1].map(|index| &table.entries[index].job);
    assert!(first.job_name.as_ref().unwrap().starts_with("date-"));
    assert_eq!(
        json!([first.cron, first.command, first.env, first.description, first.time_zone]),
        json!(["0 3 * * MON", "cd; X=1 /bin/date +%F", { "A": "b c" }, "Nightly", "UTC"])
    );
    let piped = "cd; printf '%s\\n' 'it'\\''s\ntwo' | { cat\n}";
    assert_eq!(json!([second.command, second.time_zone]), json!([["/bin/bash", "-c", piped], "Asia/Tokyo"]));
    assert_eq!((table.entries.len(), table.warnings.len()), (2, 2));
}

#[test]
fn a_line_keeps_its_name_at_another_time_and_those_that_are_switched_off_leave_no_trace() {
    let [(early, warnings), (late, _)] = ["0 3", "0 4"].map(|time| {
        job_of(&format!("0 0 30 2 * never\n#0 4 * * * old --password=x\n{time} * * * /opt/backup"))
    });
    assert_eq!(warnings, "line 1: it is left out, since its day never comes");
    assert!(early["jobName"] == late["jobName"] && early["description"].is_null());
}

#[test]
fn a_repeated_line_is_two_jobs_and_every_bad_one_is_named() {
    let table = read("* * * * * root true\n* * * * * root true", true).unwrap();
    let [first, second] = [0, 1].map(|index| &table.entries[index].job);
    assert!(json!(first.command) == "cd; true" && first.job_name != second.job_name);
    assert_eq!(first.user.as_deref(), Some("root"));
    assert_eq!(
        read("\n61 * * * * true\n* * * * *", false).err().unwrap(),
        "line 2: cron: minute must be from 0 to 59, not '61'\nline 3: it has no command"
    );
    for (line, is_system, said) in [
        ("0 0 5 * * ? job", false, "sixth"),
        ("0 0 5 * * 1-5 job", false, "sixth"),
        ("0 0 5 * * MON-FRI job", false, "sixth"),
        ("17 * * * * root job", false, "--system"),
        ("17 * * * * /opt/job now", true, "is not a user"),
        ("17 * * * * cd /opt", true, "is not a user"),
        ("17 * * * * -x job", false, "cron's options"),
        ("17 * * * * job \\", false, "does not join lines"),
        ("17 * * * * caf\u{fffd}", false, "not UTF-8"),
    ] {
        assert!(read(line, is_system).err().unwrap().contains(said), "{line}");
    }
    for (command, is_doubted) in
        [("no-such-user /opt/job", true), ("postgres vacuumdb", true), ("nginx -s reload", false)]
    {
        assert_eq!(
            job_of(&format!("17 * * * * {command}")).1.contains("add --system"),
            is_doubted,
            "{command}"
        );
    }
}

#[test]
fn what_other_crons_take_gives_the_same_times_and_a_word() {
    let (job, warnings) = job_of("# caf\u{fffd}\nRANDOM_DELAY=30\n-10~40 */48 */40 * ~ -n -s /opt/job");
    let fields = Vec::from_iter(job["cron"].as_str().unwrap().split(' '));
    assert!((10..=40).contains(&fields[0].parse().unwrap()) && fields[4].parse::<u8>().unwrap() < 7, "{job}");
    assert_eq!(fields[1..4], ["0", "*/31", "*"]);
    assert_eq!([&job["command"], &job["jitter"], &job["overlap"]], ["cd; /opt/job", "30m", "skip"]);
    assert!(job["env"].is_null());
    for said in ["RANDOM_DELAY", "'10~40'", "'*/48'", "'~'", "-n"] {
        assert!(warnings.contains(said), "{said}: {warnings}");
    }
}

#[test]
fn a_job_is_named_for_the_program_that_does_the_work() {
    for (command, program) in [
        ("flock -n /run/b.lock nice -n 19 /opt/backup.sh && curl ping", "backup.sh"),
        ("/usr/bin/flock -w 5 /run/b.lock -c 'cd /srv && bin/sync'", "sync"),
        ("if [ -x /opt/clean ]; then /opt/clean; fi", "clean"),
        ("test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }", "run-parts"),
        ("A=1 timeout 10m python3.11 -m reports.daily >/dev/null 2>&1", "reports.daily"),
        ("sudo -u app php /srv/artisan schedule:run", "artisan"),
        ("nohup send &", "send"),
        ("echo hello 2>&1", "echo"),
    ] {
        assert_eq!(program_of(command), program, "{command}");
    }
}

#[test]
fn a_held_lock_is_no_failure() {
    for (options, code) in [
        ("-n", Some(1)),
        ("-xn -E 75", Some(75)),
        ("-w10", Some(1)),
        ("--nonblock --conflict-exit-code=9", Some(9)),
        ("-x", None),
    ] {
        assert_eq!(
            lock_conflict_code(&format!("/usr/bin/flock {options} /run/lock job -n")),
            code,
            "{options}"
        );
    }
    for (command, codes) in [
        ("cd /srv && flock -n /run/lock -c 'a; b' >log 2>&1", json!([0, 1])),
        ("dump && flock -n /run/lock upload", Value::Null),
        ("flock -n /run/lock a; false", Value::Null),
        ("flock -n -E 75 /run/lock a && b", json!([0, 75])),
    ] {
        assert_eq!(job_of(&format!("@daily {command}")).0["successExitCodes"], codes, "{command}");
    }
}

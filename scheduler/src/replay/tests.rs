use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

/// Each job is its time of submission, its run time, its size, its limit and its user.
fn log_of(jobs: &[[i64; 5]]) -> String {
    let line = |(index, [submitted, run_time, size, limit, user]): (usize, &[i64; 5])| {
        format!(
            "{} {submitted} -1 {run_time} {size} -1 -1 {size} {limit} -1 1 {user} -1 -1 -1 -1 -1 -1\n",
            index + 1
        )
    };
    jobs.iter().enumerate().map(line).collect()
}

fn replay(jobs: &[[i64; 5]], processors: u32, settings: &[&str]) -> Schedule {
    let settings = Vec::from_iter(settings.iter().map(|setting| setting.to_string()));
    Replay::new(processors, &settings)
        .unwrap()
        .run(&JobLog::parse(&log_of(jobs), processors).unwrap(), |_| {})
        .unwrap()
}

fn random_jobs() -> Vec<[i64; 5]> {
    let (mut random, mut now) = (StdRng::seed_from_u64(1), 0);
    let mut job = || {
        let user = random.random_range(0..6);
        let usual = [20, 100, 400, 1000, 3000, 6000][user];
        now += random.random_range(0..1300);
        [
            now,
            random.random_range(usual / 2..usual * 2),
            *[1, 1, 2, 4, 8, 16].choose(&mut random).unwrap(),
            10_000,
            user as i64,
        ]
    };
    (0..300).map(|_| job()).collect()
}

#[test]
fn only_a_job_that_ends_in_time_fills_the_gap() {
    let jobs = [[0, 1000, 2, 1000, 1], [1, 50, 4, 50, 2], [20, 5000, 2, 5000, 3], [30, 100, 2, 100, 4]];
    assert_eq!(Vec::from_iter(replay(&jobs, 4, &[]).starts.into_values()), [0, 1000, 1050, 30]);
}

#[test]
fn no_processor_has_two_jobs_and_smallest_first_lowers_the_slowdown() {
    let jobs = random_jobs();
    let [oldest, smallest] =
        ["oldest", "smallest"].map(|order| replay(&jobs, 16, &[&format!("queue_order={order}")]));
    for schedule in [&oldest, &smallest] {
        let started = || jobs.iter().zip(schedule.starts.values());
        for (job, start) in started() {
            let running = started()
                .filter(|(other, since)| (**since..**since + other[1].min(other[3])).contains(start));
            assert!(*start >= job[0] && running.map(|(other, _)| other[2]).sum::<i64>() <= 16);
        }
    }
    assert!(smallest.slowdown < oldest.slowdown, "{} and {}", smallest.slowdown, oldest.slowdown);
}

#[test]
fn a_run_time_is_not_known_before_the_run_ends() {
    let mut jobs = random_jobs();
    let before = replay(&jobs, 16, &[]).starts;
    let changed = (150..).find(|index| (1000..5000).contains(&jobs[*index][1])).unwrap();
    let first_end = before[&(changed as i64 + 1)] + jobs[changed][1];
    jobs[changed][1] = 9999;
    let after = replay(&jobs, 16, &[]).starts;
    let early = |starts: &BTreeMap<i64, i64>| {
        Vec::from_iter(starts.clone().into_iter().filter(|(_, start)| *start < first_end))
    };
    assert_eq!(early(&before), early(&after));
    assert_ne!(before, after);
}

#[test]
fn a_malformed_log_gets_its_line_number() {
    let good = log_of(&[[0, 10, 1, 10, 1]]);
    for (line, problem) in [
        ("2 5 x", r#"line 4: field 3 is "x", which is not a number"#),
        ("2 5 -1", "line 4: it has 3 fields, and a job has 18"),
        (good.trim(), "line 4: job 1 is there twice"),
        ("2 -5 0 1 1 0 0 1 1 0 0 1", "line 4: its submit time is -5, and must be from 0 to 100 years"),
    ] {
        let error = JobLog::parse(&format!("; a comment\r\n\n{good}{line}"), 4).unwrap_err();
        assert_eq!(format!("{error:#}"), problem);
    }
    let unusable = log_of(&[[0, 10, 1, 10, 1], [0, -1, 1, 10, 1], [0, 10, 5, 10, 1], [0, 10, 1, -1, 1]]);
    assert_eq!(JobLog::parse(&unusable, 4).unwrap().left_out, 3);
}

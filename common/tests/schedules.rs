//! Schedules against known answers. `cron-vectors.tsv` holds generated expressions with the next five
//! times that Quartz 2.3.2 gives.

use belfry_common::proto::ScheduleSpec;
use belfry_common::schedule::Schedule;
use belfry_common::time::{format_time, parse_time};

fn try_schedule(cron: &str, zone: &str) -> Result<Schedule, String> {
    let spec = ScheduleSpec { cron: Some(cron.into()), time_zone: zone.into(), ..Default::default() };
    Schedule::from_spec(&spec).map(Option::unwrap).map_err(|error| error.to_string())
}

fn schedule(cron: &str, zone: &str) -> Schedule {
    try_schedule(cron, zone).unwrap_or_else(|error| panic!("{cron}: {error}"))
}

fn times_after(schedule: &Schedule, after: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(schedule.next_after(after), |time| schedule.next_after(*time))
}

fn next(cron: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    times_after(&schedule(cron, zone), parse_time(after).unwrap()).take(count).map(format_time).collect()
}

#[test]
fn every_vector_matches_quartz() {
    let rows: Vec<_> = include_str!("cron-vectors.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 600);
    for row in rows {
        let [cron, zone, after, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(next(cron, zone, after, 5).join(","), expected, "{cron} in {zone} after {after}");
    }
}

#[test]
fn unix_cron_has_its_own_weekday_numbers_and_day_rule() {
    let days = |cron| {
        next(cron, "UTC", "2027-01-01T12:00:00Z", 3).iter().map(|t| t[5..10].to_owned()).collect::<Vec<_>>()
    };
    for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly", "0 0 0 ? * 1"] {
        assert_eq!(days(sunday), ["01-03", "01-10", "01-17"], "{sunday}");
    }
    assert_eq!(days("0 0 5 * 1"), ["01-04", "01-05", "01-11"]);
    assert_eq!(days("0 0 */2 * 1"), ["01-11", "01-25", "02-01"]);
    assert_eq!(days("0 0 * * SAT-MON"), ["01-02", "01-03", "01-04"]);
    assert_eq!(days("@daily"), ["01-02", "01-03", "01-04"]);
}

#[test]
fn fixed_hours_fire_once_over_a_clock_change() {
    const ZONE: &str = "America/New_York";
    for cron in ["0 0 2 * * ?", "0 30 2 * * ?", "0 0,30 2,3 14 * ?"] {
        let times = next(cron, ZONE, "2027-03-14T00:00:00Z", 2);
        assert_eq!(times[0], "2027-03-14T07:00:00Z", "{cron}");
        assert!(times[1] > times[0]);
    }
    let gap_end = parse_time("2027-03-14T07:00:00Z").unwrap();
    assert!(schedule("0 30 2 * * ?", ZONE).is_moved_by_gap(gap_end));
    assert!(!schedule("0 0 3 * * ?", ZONE).is_moved_by_gap(gap_end));
    assert_eq!(
        next("0 30 1 * * ?", ZONE, "2027-11-07T00:00:00Z", 2),
        ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"]
    );
    assert_eq!(next("0 30 1 * * ?", ZONE, "2027-11-07T06:10:00Z", 1), ["2027-11-08T06:30:00Z"]);
}

#[test]
fn a_rate_keeps_its_rhythm_over_a_clock_change() {
    for cron in ["0 */15 * * * ?", "0 0/15 0/1 * * ?", "*/15 * * * *"] {
        for night in ["2027-03-14T04:00:00Z", "2027-11-07T03:00:00Z"] {
            let start = parse_time(night).unwrap();
            let times: Vec<_> = times_after(&schedule(cron, "America/New_York"), start).take(24).collect();
            assert_eq!(times, (1..=24).map(|n| start + n * 900_000).collect::<Vec<_>>(), "{cron}");
        }
    }
}

#[test]
fn counting_agrees_with_stepping() {
    let crons = ["0 30 2 * * ?", "0 10,50 1-3 * * ?", "7 */20 * * * ?", "0 0 */2 ? * SUN", "0 15 0 L * ?"];
    for zone in ["America/New_York", "Australia/Lord_Howe", "America/Santiago", "GMT+08:00"] {
        for cron in crons {
            let schedule = schedule(cron, zone);
            let start = parse_time("2027-03-01T00:00:00.500Z").unwrap();
            let times: Vec<_> =
                times_after(&schedule, start).take_while(|time| *time < start + 260 * 86_400_000).collect();
            let end = *times.last().unwrap();
            assert_eq!(schedule.count(start, end), times.len() as u64, "{cron} in {zone}");
            assert_eq!(schedule.count(start, end - 1), times.len() as u64 - 1);
            assert_eq!(schedule.nth_last(start, end + 999, 3), Some(times[times.len() - 4]));
            assert_eq!(schedule.nth_last(start, end, times.len() as u64), None);
        }
    }
}

#[test]
fn days_that_do_not_exist_never_match() {
    assert!(schedule("0 0 0 31 2 ?", "Europe/Paris").is_impossible());
    assert!(next("0 0 0 31 4 ?", "Europe/Paris", "2027-01-01T00:00:00Z", 1).is_empty());
    assert_eq!(next("0 0 0 29 2 ?", "UTC", "2027-01-01T00:00:00Z", 1), ["2028-02-29T00:00:00Z"]);
    assert!(!schedule("0 0 0 1 1 ? 2020", "UTC").is_impossible());
}

#[test]
fn every_counts_from_the_epoch() {
    let spec = ScheduleSpec { every_ms: Some(7000), time_zone: "UTC".into(), ..Default::default() };
    let schedule = Schedule::from_spec(&spec).unwrap().unwrap();
    assert_eq!(times_after(&schedule, 14_000).take(2).collect::<Vec<_>>(), [21_000, 28_000]);
    assert_eq!(schedule.count(14_000, 35_000), 3);
}

#[test]
fn mistakes_are_named() {
    for (cron, zone, expected) in [
        ("* * * *", "UTC", "has 4 fields"),
        ("0 0 0 * * 1", "UTC", "ambiguous"),
        ("0 0 24 * * ?", "UTC", "hour must be from 0 to 23"),
        ("0 0/0 * * * ?", "UTC", "minute step"),
        ("0 0 0 ? * 0", "UTC", "day-of-week must be from 1 to 7"),
        ("0 0 0 ? * 2#6", "UTC", "after #"),
        ("0 0 0 1,L * ?", "UTC", "list"),
        ("0 0 0 1 * ? 2030-2028", "UTC", "ends before"),
        ("@reboot", "UTC", "@reboot"),
        ("@daily", "GMT+25:00", "timeZone"),
        ("@daily", "GMT+8:0", "timeZone"),
        ("@daily", "Mars/Olympus", "timeZone"),
    ] {
        let error = try_schedule(cron, zone).unwrap_err();
        assert!(error.contains(expected), "{cron}: {error}");
    }
}

#[test]
fn start_end_and_excluded_dates_take_times_out_of_lists_and_counts() {
    let at = |text| parse_time(text).unwrap();
    let spec = ScheduleSpec {
        cron: Some("0 0 0,23 * * ?".into()),
        time_zone: "Europe/Paris".into(),
        start_at: Some(at("2027-03-26T22:00:00Z")),
        end_at: Some(at("2027-03-30T22:00:00Z")),
        excluded_dates: vec!["2027-03-29".into(), "2027-03-28/2027-03-29".into(), "2020-01-01".into()],
        ..Default::default()
    };
    let schedule = Schedule::from_spec(&spec).unwrap().unwrap();
    let times: Vec<_> = times_after(&schedule, 0).collect();
    let expected =
        ["26T22", "26T23", "27T22", "29T22", "30T21", "30T22"].map(|time| format!("2027-03-{time}:00:00Z"));
    assert_eq!(times.iter().copied().map(format_time).collect::<Vec<_>>(), expected);
    let edges: Vec<_> = times.iter().flat_map(|time| [time - 1, *time, time + 3_600_000]).collect();
    for (after, through) in edges.iter().flat_map(|after| edges.iter().map(move |through| (*after, *through)))
    {
        let within: Vec<_> = times.iter().copied().filter(|time| after < *time && *time <= through).collect();
        assert_eq!(schedule.count(after, through), within.len() as u64);
        assert!(after > through || schedule.nth_last(after, through, 0) == within.last().copied());
    }
}

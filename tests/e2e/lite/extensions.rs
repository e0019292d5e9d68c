//! An application's own strategies, handlers, pools and listeners, with instances in the test's process.

use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use belfry_sdk::lite::{Action, Firing, ItemFailed, JobConfig, JobListener, OnceListener, Target, Work};
use belfry_sdk::{Context, Error, Result};

use super::*;

#[derive(Clone, Default)]
pub(super) struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    pub fn note(&self, line: impl Into<String>) -> Result {
        self.0.lock().unwrap().push(line.into());
        Ok(())
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<String> {
        wait_for(&format!("{count} notes"), || {
            Some(self.0.lock().unwrap().clone()).filter(|notes| notes.len() >= count)
        })
    }

    fn as_handler(&self) -> impl Fn(&JobConfig, Error) -> Result + use<> {
        let diary = self.clone();
        move |_, error| {
            let cause = error.downcast_ref::<ItemFailed>().map(|failed| failed.cause.to_string());
            diary.note(format!("{error}: {cause:?}"))
        }
    }
}

struct Each(Diary, i32);

impl JobListener for Each {
    fn before(&self, firing: &Firing) -> Result {
        self.0.note(format!("before {} {:?}", self.1, firing.items))
    }

    fn after(&self, _: &Firing) -> Result {
        self.0.note(format!("after {}", self.1))
    }

    fn order(&self) -> i32 {
        self.1
    }
}

struct Once(Diary, Option<Duration>);

impl OnceListener for Once {
    fn before_all(&self, _: &Firing) -> Result {
        self.0.note("first")
    }

    fn after_all(&self, _: &Firing) -> Result {
        self.0.note("last")
    }

    fn completed_timeout(&self) -> Option<Duration> {
        self.1
    }
}

fn listened(items: u32, listeners: &[&str]) -> JobConfig {
    let mut config = JobConfig::new("sync", items);
    config.job_listener_types = listeners.iter().map(ToString::to_string).collect();
    config.job_error_handler_type = Some("DIARY".into());
    config
}

#[test]
fn an_application_brings_its_own_strategy_pool_handler_and_listeners() {
    let (site, diary) = (site!(), Diary::default());
    let mut config = listened(12, &["late", "early"]);
    config.sharding_item_parameters = "11=last".into();
    config.job_sharding_strategy_type = Some("LAST".into());
    config.job_executor_service_handler_type = Some("WIDE".into());
    let together = Arc::new(Barrier::new(12));
    let work = Work::simple("Sync", move |context: &Context| {
        together.wait();
        assert!(context.shard_parameter().is_empty(), "no room");
        Ok(())
    });
    let start = |server, diary: &Diary| {
        let host = site
            .host(server)
            .thread_pool("WIDE", |_: &JobConfig| 12)
            .error_handler("DIARY", diary.as_handler());
        let host = host.strategy("LAST", |_: &str, count: u32, instances: &[String]| {
            vec![instances.len() - 1; count as usize]
        });
        let host = host.listener("late", Each(diary.clone(), 2)).listener("early", Each(diary.clone(), 1));
        host.start(config.clone(), work.clone()).unwrap()
    };
    let idle = Diary::default();
    let (first, _second) = (start(2, &idle), start(1, &diary));
    first.execute().unwrap();
    let notes = diary.wait_for(5);
    assert!(
        notes[0].starts_with("before 1 {0: None, ") && notes[1].ends_with("11: Some(\"last\")}"),
        "{notes:?}"
    );
    assert_eq!(notes[2..], ["item 11 failed: Some(\"panicked: no room\")", "after 1", "after 2"]);
    assert_eq!(idle.wait_for(4), ["before 1 {}", "before 2 {}", "after 1", "after 2"]);
}

#[test]
fn a_once_listener_is_called_once_around_all_items_even_with_a_failover() {
    let (site, diary) = (site!(), Diary::default());
    let mut config = listened(6, &["once"]);
    config.failover = true;
    let start = |server| {
        let (own, host) = (diary.clone(), site.host(server).error_handler("DIARY", diary.as_handler()));
        let work = move |context: &Context| {
            if context.parameter() == "stall" && (context.shard(), context.attempt()) == (0, 1) {
                context.wait(Duration::from_secs(600))?;
            }
            own.note("item")
        };
        host.once_listener("once", Once(diary.clone(), None))
            .start(config.clone(), Work::simple("Sync", work))
            .unwrap()
    };
    let all = [3, 2, 1].map(start);
    let firing = ["first", "item", "item", "item", "item", "item", "item", "last"];
    for count in 1..=3 {
        all[0].execute().unwrap();
        assert_eq!(diary.wait_for(8 * count), firing.repeat(count));
    }
    config.job_parameter = "stall".into();
    site.admin().update_config(config).unwrap();
    all[0].execute().unwrap();
    diary.wait_for(24 + 6);
    site.admin().apply(Action::ShutDown, Target::Server("127.0.0.3")).unwrap();
    assert_eq!(diary.wait_for(32), firing.repeat(4));
    all[0].wait().unwrap();
}

#[test]
fn a_barrier_times_out_and_lets_the_others_go() {
    let (site, diary) = (site!(), Diary::default());
    let work = Work::simple("Sync", |context: &Context| {
        context.wait(Duration::from_secs(600 * u64::from(context.shard())))
    });
    let all = [2, 1].map(|server| {
        let host = site.host(server).error_handler("DIARY", diary.as_handler());
        let once = Once(diary.clone(), Some(Duration::from_millis(200)));
        host.once_listener("once", once).start(listened(2, &["once"]), work.clone()).unwrap()
    });
    all[0].execute().unwrap();
    assert_eq!(diary.wait_for(2), ["first", "Job timeout. timeout mills is 200.: None"]);
    all[1].cancel();
}

#[test]
fn an_instance_can_be_started_and_dropped_inside_an_async_runtime() {
    let (site, diary) = (site!(), Diary::default());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (host, own) = (site.host(1), diary.clone());
        let work = Work::simple("Sync", move |_: &Context| own.note("item"));
        let job = host.start(JobConfig::new("sync", 300), work.clone()).unwrap();
        let twice = host.start(JobConfig::new("sync", 300), work).err().unwrap();
        assert!(twice.to_string().contains("already been started"));
        job.execute().unwrap();
        diary.wait_for(300);
        drop(job);
        assert_eq!(site.admin().job("sync").unwrap().instance_count, 0);
    });
}

#[test]
fn a_listener_can_be_tested_without_zookeeper() {
    let (diary, mut config) = (Diary::default(), JobConfig::new("sync", 2));
    config.sharding_item_parameters = "1=west".into();
    Each(diary.clone(), 1).before(&Firing::new(config)).unwrap();
    assert_eq!(diary.wait_for(1), [r#"before 1 {0: None, 1: Some("west")}"#]);
}

//! Lite on a real ZooKeeper.

mod extensions;
mod faults;
mod firing;
mod job_types;
mod managing;
pub mod with_java;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use belfry_sdk::lite::{Admin, Lite, Registry, RegistryConfig};
use belfry_test_servers::{Server, ZooKeeper, free_port};
use rustix::process::Signal;

use crate::support::*;

/// Marks its start and its end, and between them waits for as long as the file `hold-ITEM` exists.
const SCRIPT: &str = r#"cd "$(dirname "$0")"
about="$BELFRY_SHARD $PPID $BELFRY_SCHEDULED_AT $BELFRY_ATTEMPT $BELFRY_FENCING_TOKEN $1"
echo "start $about" >> marks
while [ -e "hold-$BELFRY_SHARD" ]; do sleep 0.05; done
echo "end $about" >> marks
"#;

/// A ZooKeeper with the namespace `shop`, and a folder for the job `sync`.
pub struct Site {
    pub zookeeper: ZooKeeper,
    folder: tempfile::TempDir,
}

#[derive(Clone, Debug)]
struct Mark {
    item: usize,
    pid: u32,
    time: String,
    attempt: u32,
    token: u64,
    context: serde_json::Value,
}

macro_rules! site {
    () => {{
        needs!(belfry_test_servers::ZooKeeper::is_installed(), "Debian's zookeeper");
        $crate::lite::Site::start()
    }};
}
pub(crate) use site;

impl Scratch for Site {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Site {
    pub fn start() -> Self {
        let settings = "tickTime=500\nmaxSessionTimeout=60000";
        let mut zookeeper =
            ZooKeeper::prepare(([127, 0, 0, 1], free_port()).into(), settings, 0, Command::new);
        zookeeper.restart();
        Self { zookeeper, folder: tempfile::tempdir().unwrap() }
    }

    /// With ten items.
    pub fn describe_job(&self, more: &str) {
        let script = self.file("item.sh", SCRIPT);
        self.file(
            "job.yaml",
            &format!(
                "jobName: sync\nshardingTotalCount: 10\n{more}\nprops:\n  script.command.line: sh {script}\n"
            ),
        );
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("lite").args(arguments).current_dir(self.folder.path()).env("no_proxy", "*");
        command.args(["--zk", &self.zookeeper.address.to_string(), "--namespace", "shop"]);
        command
    }

    fn lite(&self, line: &str) -> String {
        success(self.command(&Vec::from_iter(line.split(' '))))
    }

    /// `belfry lite run` on the server 127.0.0.N, once it has joined.
    pub fn instance(&self, server: u8, more: &[&str]) -> Server {
        let mut command = self.command(&[
            "run",
            "job.yaml",
            "--address",
            &format!("127.0.0.{server}"),
            "--session-timeout",
            "3s",
        ]);
        command.args(more);
        let mut instance = Server::new(command, &self.path(&format!("log-{}", free_port())), Signal::KILL);
        instance.start();
        wait_until("the instance to join", || {
            assert!(!instance.has_exited(), "{}", instance.log());
            instance.log().contains("joined job")
        });
        instance
    }

    /// A, B and C, in the order that the strategies take them.
    fn three_instances(&self) -> [Server; 3] {
        [3, 2, 1].map(|server| self.instance(server, &[]))
    }

    fn registry(&self) -> Registry {
        Registry::connect(RegistryConfig::new(self.zookeeper.address.to_string(), "shop")).unwrap()
    }

    fn admin(&self) -> Admin {
        Admin::new(&self.registry())
    }

    /// For an instance inside the test's own process.
    fn host(&self, server: u8) -> Lite {
        Lite::new(&self.registry()).address(format!("127.0.0.{server}"))
    }

    fn marked(&self, kind: &str) -> Vec<Mark> {
        let read = |line: &String| {
            let words: Vec<_> = line.strip_prefix(kind)?.trim_start().splitn(6, ' ').collect();
            let [item, pid, time, attempt, token, context] = words[..] else { return None };
            let (item, pid, attempt, token) =
                (item.parse().ok()?, pid.parse().ok()?, attempt.parse().ok()?, token.parse().ok()?);
            Some(Mark { item, pid, time: time.to_owned(), attempt, token, context: context.parse().ok()? })
        };
        self.marks().iter().filter_map(read).collect()
    }

    #[track_caller]
    fn wait_for_marked(&self, kind: &str, count: usize) -> Vec<Mark> {
        wait_for(&format!("{count} items to {kind}"), || {
            Some(self.marked(kind)).filter(|marks| marks.len() >= count)
        })
    }

    /// Triggers the job, waits for that many more ends, and gives all that have started since.
    #[track_caller]
    fn fire(&self, ends: usize) -> Vec<Mark> {
        let (started, ended) = (self.marked("start").len(), self.marked("end").len());
        self.lite("trigger sync");
        self.wait_for_marked("end", ended + ends);
        self.marked("start").split_off(started)
    }

    fn hold(&self, items: &[usize]) {
        for item in items.iter() {
            self.file(&format!("hold-{item}"), "");
        }
    }

    fn let_go(&self, items: &[usize]) {
        for item in items.iter() {
            std::fs::remove_file(self.path(&format!("hold-{item}"))).unwrap();
        }
    }

    /// The letters of the instances that ran each item of the latest scheduled time that has all ten.
    fn latest_whole_firing(&self, instances: &[Server]) -> Option<(String, String)> {
        let mut by_time = BTreeMap::<_, Vec<_>>::new();
        for mark in self.marked("end") {
            by_time.entry(mark.time.clone()).or_default().push(mark);
        }
        by_time
            .into_iter()
            .rev()
            .find(|(_, marks)| marks.len() == 10)
            .map(|(time, marks)| (time, owners(&marks, instances)))
    }

    fn assert_no_item_began_twice(&self) {
        let mut all =
            Vec::from_iter(self.marked("start").into_iter().map(|mark| (mark.time, mark.item, mark.attempt)));
        all.sort();
        assert_eq!(Vec::from_iter(all.windows(2).filter(|pair| pair[0] == pair[1])).len(), 0, "{all:?}");
    }
}

/// A letter for each mark's instance, in the order of the items.
fn owners(marks: &[Mark], instances: &[Server]) -> String {
    let letter = |pid| {
        instances
            .iter()
            .position(|instance| instance.pid() == pid)
            .map_or('?', |index| (b'A' + index as u8).into())
    };
    let mut letters = Vec::from_iter(marks.iter().map(|mark| (mark.item, letter(mark.pid))));
    letters.sort();
    letters.into_iter().map(|(_, letter)| letter).collect()
}

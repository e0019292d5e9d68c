//! ZooKeeper, PostgreSQL, MariaDB and MySQL, started on loopback for one test and ended with it, and
//! the tests' ways to wait and to skip.

mod databases;
mod manual;
mod process;
mod proxy;
mod slow_link;
mod zookeeper;

use std::time::{Duration, Instant};

pub use databases::{Database, Kind};
pub use manual::check_generated;
pub use process::{Server, free_port, signal};
pub use proxy::{Cut, Proxy};
pub use slow_link::SlowLink;
pub use zookeeper::ZooKeeper;

/// Generous, because it only decides how long a failing test takes.
const TIMEOUT: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The class path of what a file in `tests/java` names, if `bin/test.sh` has fetched that.
pub fn jars_of(name: &str) -> Option<String> {
    std::env::var("BELFRY_TEST_JARS").ok().map(|folder| format!("{folder}/{name}/*"))
}

/// Ends the test as skipped, visibly, unless the condition holds. In CI a skip is a failure.
#[macro_export]
macro_rules! needs {
    ($holds:expr, $what:expr) => {
        if !$holds {
            assert!(std::env::var_os("BELFRY_TEST_NO_SKIP").is_none(), "this test needs {}", $what);
            // Written past the harness, which hides what a passing test prints.
            let line = format!("SKIPPED {}: it needs {}\n", std::thread::current().name().unwrap(), $what);
            std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
            return;
        }
    };
}

/// A started ZooKeeper, or the test is skipped.
#[macro_export]
macro_rules! zookeeper {
    () => {{
        $crate::needs!($crate::ZooKeeper::is_installed(), "Debian's zookeeper");
        $crate::ZooKeeper::start()
    }};
}

/// A started server of this kind with an empty database, or the test is skipped.
#[macro_export]
macro_rules! database {
    ($kind:expr) => {{
        $crate::needs!($kind.is_installed(), format!("a {:?} server", $kind));
        $crate::Database::start($kind)
    }};
}

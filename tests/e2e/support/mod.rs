//! What the tests share: a scheduler to drive, a file server, and ways to wait and to skip.

mod api;
mod belfry;
mod files;
mod processes;

use std::time::{Duration, Instant};

pub use api::{Api, attempt_states, millis};
pub use belfry::{BINARY, Belfry};
pub use files::{FileServer, Serve, pack, run_in};
pub use processes::{Helper, is_alive, is_root, signal};

/// Generous, because it only decides how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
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

pub fn succeeds(script: &str) -> bool {
    std::process::Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}

/// Ends the test as skipped, visibly, unless the condition holds. In CI a skip is a failure.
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

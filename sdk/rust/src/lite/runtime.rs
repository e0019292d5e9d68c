//! The one thread on which Lite's connections live, and its log.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

pub(super) fn runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let built = Builder::new_multi_thread().worker_threads(1).thread_name("lite-io").enable_all().build();
        built.expect("a thread can be started")
    });
    RUNTIME.handle()
}

/// Unlike tokio's own, it may be called from inside the application's runtime.
pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let _entered = runtime().enter();
    futures_executor::block_on(tokio::task::coop::unconstrained(work))
}

/// An application that has set up no log must still hear of it.
pub(super) fn warn(job: &str, what: impl std::fmt::Display) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("job '{job}': {what}");
    } else {
        eprintln!("belfry lite: job '{job}': {what}");
    }
}

//! Keeping a flood of calls from the threads that carry the agents' streams.
//!
//! Calls are served where they arrive, which is quickest. Only those beyond a few at once go to other threads.

use std::sync::LazyLock;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::api::error::ApiError;

static IN_PLACE: Semaphore = Semaphore::const_new(16);

static ELSEWHERE: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    Builder::new_multi_thread().worker_threads(threads).thread_name("overflow").enable_all().build().ok()
});

pub async fn divert(request: Request, next: Next) -> Response {
    let place = IN_PLACE.try_acquire();
    match place.is_err().then(|| ELSEWHERE.as_ref()).flatten() {
        None => next.run(request).await,
        Some(runtime) => {
            let served = AbortOnDropHandle::new(runtime.spawn(next.run(request))).await;
            served.unwrap_or_else(|_| {
                ApiError::unavailable("the call failed; see the scheduler's log").into_response()
            })
        }
    }
}

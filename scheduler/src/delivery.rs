//! Takes the outbox's messages to their receivers. Whether to try again is the core's to decide.

use std::sync::Arc;
use std::time::Duration;

use belfry_common::proto::shorten;
use belfry_connect::{alerts, web};
use tokio::runtime::Handle;

use crate::core::run_json::run_in_pieces;
use crate::core::{Delivery, DeliveryBody, DeliveryFailure, RunWithShards};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 500;

pub fn deliver(
    runtime: &Handle,
    delivery: Delivery,
    done: impl FnOnce(Result<(), DeliveryFailure>) + Send + 'static,
) {
    runtime.spawn(async move {
        let outcome = match &delivery.body {
            DeliveryBody::Callback(url, run) => {
                let answer = web::post(delivery.id, url, json_of(run.clone()).await, CALLBACK_TIMEOUT).await;
                answer.map(drop).map_err(web::Undelivered::from)
            }
            DeliveryBody::Alert(alert) => alerts::send(delivery.id, alert).await,
        };
        done(outcome.map_err(|error| DeliveryFailure {
            problem: shorten(error.problem, MAX_ERROR_BYTES),
            retry_after_ms: error.retry_after.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX)),
        }));
    });
}

async fn json_of(run: Arc<RunWithShards>) -> String {
    tokio::task::spawn_blocking(|| run_in_pieces(run).collect()).await.expect("writing JSON does not panic")
}

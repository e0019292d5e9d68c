//! Sending results and progress, beside the polls.

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::client::{CALL_LIMIT, Client, FIRST_PAUSE, LONGEST_PAUSE};
use super::shards::{Shards, State};

const MAX_ENTRIES: usize = 1000;
/// With one more result of the largest size, a report is still below the scheduler's 16 MiB.
const MAX_REPORT_BYTES: usize = 8 << 20;

/// Never returns.
pub(super) async fn send_all(client: &Client, instance: &str, shards: &Shards) {
    let (mut pause, mut singly) = (FIRST_PAUSE, 0_usize);
    loop {
        let report = next_report(&mut shards.state(), if singly > 0 { 1 } else { MAX_ENTRIES });
        let Some((ids, body)) = report else {
            shards.has_reports.notified().await;
            continue;
        };
        // A large report takes its time to be sent.
        let (path, limit) =
            (["instances", instance, "reports"], CALL_LIMIT * (1 + (body.len() >> 20) as u32));
        match client.call::<IgnoredAny>(Method::POST, &path, limit, |request| request.body(body)).await {
            Ok(_) => {
                (pause, singly) = (FIRST_PAUSE, singly.saturating_sub(1));
                shards.change(|state| {
                    for id in &ids {
                        state.forget(id);
                    }
                });
            }
            Err(failure) => {
                // Results that are too much together go one by one, and one that is too much alone fails.
                match (failure.status, &ids[..]) {
                    (Some(400 | 413), [id]) => shards.fail(
                        id,
                        format!("its result was refused: {}", failure.message),
                        &mut shards.state(),
                    ),
                    (Some(400 | 413), _) => singly = ids.len(),
                    _ => {}
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

/// The attempts whose results it has, and its body. Progress is sent only once.
fn next_report(state: &mut State, max_results: usize) -> Option<(Vec<String>, String)> {
    let progress = std::iter::from_fn(|| state.progress.pop_first()).take(MAX_ENTRIES);
    let progress = Vec::from_iter(progress.map(|(_, entry)| entry));
    let (mut ids, mut results, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (id, result) in state.results.iter().take(max_results) {
        if bytes > MAX_REPORT_BYTES {
            break;
        }
        bytes += result.len();
        ids.push(id.clone());
        results.push(result.as_str());
    }
    (!ids.is_empty() || !progress.is_empty()).then(|| {
        (ids, format!(r#"{{"results":[{}],"progress":{}}}"#, results.join(","), Value::from(progress)))
    })
}

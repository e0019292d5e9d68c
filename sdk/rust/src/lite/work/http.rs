//! An item of an HTTP job.

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_common::proto::{HttpRequest, JobSpec};
use belfry_connect::http_job::{exchange, is_success};

use crate::Context;
use crate::lite::runtime::block_on;
use crate::lite::{Error, Result};

const QUOTED_BYTES: usize = 500;
const CANCEL_CHECK: Duration = Duration::from_millis(100);

pub(super) fn request(props: &BTreeMap<String, String>) -> Result<HttpRequest> {
    let request = JobSpec { props: props.clone(), ..Default::default() }.http_request();
    request.map_err(Error::of_invalid)?.ok_or_else(|| Error::invalid("props.http.uri", "is required"))
}

pub(super) fn send(context: &Context, told: &str) -> crate::Result {
    let (request, mut start) = (request(&context.attempt.props)?, Vec::new());
    let keep_start = |body: &[u8]| start.extend(body.iter().take(QUOTED_BYTES - start.len()));
    let cancelled = async {
        while !context.is_cancelled() {
            tokio::time::sleep(CANCEL_CHECK).await;
        }
    };
    let status = block_on(async {
        tokio::select! {
            answer = exchange(request, told, keep_start) => answer.map_err(|error| format!("its request {error}")),
            () = cancelled => Err("its request was cancelled".to_owned()),
        }
    })?;
    match is_success(status) {
        true => Ok(()),
        false => {
            Err(format!("its request got HTTP {status}: {}", String::from_utf8_lossy(&start).trim()).into())
        }
    }
}

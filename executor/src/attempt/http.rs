//! An attempt of an HTTP job, which the agent makes itself.

use belfry_common::http::expand_header;
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Outcome, ReasonCode, Report};
use belfry_common::time::now_millis;
use belfry_connect::http_job::{NoAnswer, exchange, is_success};

use super::redaction::Redactor;
use super::stop_signals::interruption;
use super::{Order, running_report};

pub(super) async fn send(order: &mut Order<impl Fn(Report)>) -> Report {
    let Order { launch, log, stop_signals, on_progress, .. } = order;
    let (mut request, lease, mut started_at) =
        (launch.http.clone().unwrap_or_default(), stop_signals.lease.clone(), None);
    for value in request.headers.values_mut() {
        *value = expand_header(value, &launch.env).unwrap_or_else(|_| value.clone());
    }
    if launch.sandbox {
        // The request comes from the agent's own process. A scheduler refuses its default password to one with this header.
        request.headers.insert("Via".into(), "1.1 belfry".into());
    }
    // Servers often quote the credential that they refuse.
    let mut redactor = Redactor::of(launch);
    let keep = |body: &[u8]| match &mut redactor {
        Some(redactor) => drop(log.append(&redactor.pass(body))),
        None => drop(log.append(body)),
    };
    let exchange = async {
        lease.granted().await;
        on_progress(running_report(launch, *started_at.insert(now_millis())));
        exchange(request, &launch.sharding_context().to_string(), keep).await
    };
    let id = AttemptId(launch.attempt_id);
    let failed = |code: ReasonCode, what: String| Report::ended(id, AttemptState::Failed, code.because(what));
    let report = tokio::select! {
        biased;
        why = interruption(launch, stop_signals) => {
            let (state, reason) = why.outcome(launch);
            Report::ended(id, state, reason)
        }
        answer = exchange => match answer {
            Ok(status) => {
                let outcome = Some(Outcome { message: Some(format!("HTTP {status}")), ..Default::default() }.into());
                match is_success(status) {
                    true => Report { attempt_id: id.0, state: AttemptState::Succeeded.into(), outcome, ..Default::default() },
                    false => Report { outcome, ..failed(ReasonCode::Http, format!("got HTTP {status}")) },
                }
            }
            Err(late @ NoAnswer::TimedOut(_)) => {
                Report::ended(id, AttemptState::TimedOut, ReasonCode::Timeout.because(late.to_string()))
            }
            Err(broken) => failed(ReasonCode::Http, broken.to_string()),
        },
    };
    if let Some(redactor) = &mut redactor {
        let _ = log.append(&redactor.flush());
    }
    Report { started_at, ..report }
}

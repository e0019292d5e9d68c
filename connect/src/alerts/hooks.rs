//! Alerts for the robots of WeCom, DingTalk and Lark, and for a plain webhook.

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use belfry_common::alert::Hook;
use belfry_common::id::RunId;
use belfry_common::proto::{Alert, Handler, Named};
use belfry_common::time::{UnixMillis, format_time, now_millis};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use crate::web::post;

const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) async fn send(id: u64, alert: &Alert, hook: &Hook, text: &str) -> anyhow::Result<()> {
    let (url, body) = compose(alert, hook, &format!("{}{text}", hook.keyword), now_millis())?;
    let mut response = post(id, url.as_str(), body.to_string(), hook.wait_limit).await?;
    let (code, message) = match alert.handler() {
        Handler::Wechat | Handler::Dingtalk => ("errcode", "errmsg"),
        Handler::Lark => ("code", "msg"),
        _ => return Ok(()),
    };
    // They say 200 even when they refuse.
    let mut answer = Vec::new();
    while answer.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        answer.extend(chunk);
    }
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    ensure!(
        answer[code] == 0 || answer[code] == "0",
        "it answered {code} {}: {}",
        answer[code],
        answer[message]
    );
    Ok(())
}

fn compose(alert: &Alert, hook: &Hook, text: &str, now: UnixMillis) -> anyhow::Result<(Url, Value)> {
    let mut url = Url::parse(&hook.url)?;
    let body = match alert.handler() {
        Handler::Lark => {
            // Lark would take `<at ...>` for a mention.
            let mut body = json!({ "msg_type": "text", "content": { "text": text.replace("<at", "< at") } });
            if let Some(secret) = &hook.secret {
                let second = now / 1000;
                body["timestamp"] = second.to_string().into();
                body["sign"] = sign(&format!("{second}\n{secret}"), "").into();
            }
            body
        }
        Handler::Webhook => json!({
            // Slack reads this one, and would take `<...>` for a link or a mention.
            "text": escape_markup(text),
            "message": text,
            "event": alert.event().name(),
            "rule": alert.rule,
            "jobName": alert.job_name,
            "runId": alert.run_id.map(|id| RunId(id).to_string()),
            "raisedAt": format_time(alert.raised_at),
            "count": alert.held_back.max(1),
        }),
        handler => {
            if let Some(secret) = hook.secret.as_ref().filter(|_| handler == Handler::Dingtalk) {
                let signature = sign(secret, &format!("{now}\n{secret}"));
                url.query_pairs_mut()
                    .append_pair("timestamp", &now.to_string())
                    .append_pair("sign", &signature);
            }
            json!({ "msgtype": "text", "text": { "content": text } })
        }
    };
    Ok((url, body))
}

pub(super) fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn sign(key: &str, message: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("it takes any length");
    STANDARD.encode(mac.chain_update(message).finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures were computed with `openssl dgst -sha256 -hmac`.
    #[test]
    fn dingtalk_and_lark_are_signed_each_in_its_own_way() {
        let (url, secret) = ("https://robot.example/send?access_token=t".into(), Some("SECdemo".into()));
        let hook = Hook { url, secret, keyword: String::new(), wait_limit: Default::default() };
        let composed = |handler: Handler| {
            compose(&Alert { handler: handler.into(), ..Default::default() }, &hook, "", 1_700_000_000_000)
                .unwrap()
        };
        let query =
            "access_token=t&timestamp=1700000000000&sign=lOvVf9TQCVugV68mGbSZCg0gzOl1SVjxWi1MyVZCUuA%3D";
        assert_eq!(composed(Handler::Dingtalk).0.query(), Some(query));
        assert_eq!(composed(Handler::Lark).1["sign"], "U1q8KAchlt+ocM9vRG/rtwroY6XMkyjtyUV9XOpczwI=");
    }
}

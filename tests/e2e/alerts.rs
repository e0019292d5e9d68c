//! Error handlers and alert rules, against an HTTP listener and a real SMTP server.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use belfry_test_servers::free_port;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const TROUBLE: &str = "<b>\"a & b\"</b>\n.\nBcc: intruder@example.com";

fn failing(handler: &str, props: Value) -> Value {
    let command = r#"printf '%s\n' "$TROUBLE" "$DB_PASSWORD" >&2; exit 3"#;
    let env = json!({ "TROUBLE": TROUBLE, "DB_PASSWORD": "hunter2" });
    json!({ "command": command, "env": env, "jobErrorHandlerType": handler, "props": props })
}

fn notifications(api: &Api, query: &str) -> Vec<Value> {
    api.get(&format!("/api/v1/notifications?{query}"))["items"].as_array().unwrap().clone()
}

#[track_caller]
fn wait_for_newest(api: &Api, is_ready: impl Fn(&Value) -> bool) -> Value {
    wait_for("the notification", || notifications(api, "limit=1").pop().filter(&is_ready))
}

#[test]
fn each_robot_gets_its_own_form_once_for_each_shard() {
    let belfry = Belfry::start(&[]);
    for (handler, url_prop, text_at, start) in [
        ("WECHAT", "wechat.webhook", "/text/content", ""),
        ("DINGTALK", "dingtalk.webhook", "/text/content", "ops"),
        ("LARK", "lark.webhook", "/content/text", ""),
        ("WEBHOOK", "webhook.url", "/message", ""),
    ] {
        let receiver = Receiver::start(200, r#"{"errcode": "0", "code": 0}"#);
        let mut job = failing(
            handler,
            json!({ url_prop: format!("{}/send?key=robot-key", receiver.url), "dingtalk.keyword": "ops", "dingtalk.secret": "SECdemo" }),
        );
        job["shardingTotalCount"] = 2.into();
        job["retry"] = json!({ "maxAttempts": 2, "delay": "0s" });
        assert!(!belfry.put_job(handler, job).to_string().contains("robot-key"));
        let run = belfry.run_to_end(handler);
        let delivered = || {
            Vec::from_iter(
                notifications(&belfry, &format!("job={handler}")).iter().map(|alert| alert["state"].clone()),
            )
        };
        wait_until("both to be delivered", || delivered() == ["delivered"; 2]);
        let requests = receiver.requests();
        let texts: Vec<_> =
            requests.iter().map(|request| request.json().pointer(text_at).cloned().unwrap()).collect();
        let expected = format!(
            "{start}Job '{handler}' exception occur in job processing, caused by shard 1 exited with 3 (run {})\n{TROUBLE}\n******",
            id_of(&run)
        );
        assert!(texts.len() == 2 && texts.contains(&json!(expected)), "{texts:?}");
        assert_eq!(requests[0].head.contains("key=robot-key&timestamp="), handler == "DINGTALK");
        assert!(
            handler != "WEBHOOK"
                || requests[0].json()["text"].as_str().unwrap().contains("&lt;b&gt;\"a &amp; b")
        );
    }
}

#[test]
fn a_refused_alert_is_repeated_across_a_crash_and_a_silent_receiver_holds_nothing_up() {
    let (mut belfry, receiver) =
        (Belfry::start(&[]), Receiver::start(200, r#"{"errcode": 45009, "errmsg": "too often"}"#));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let props = json!({ "webhook.url": format!("http://{}", silent.local_addr().unwrap()), "webhook.readTimeoutMilliseconds": 60_000 });
    belfry.put_job("stuck", failing("WEBHOOK", props));
    for _ in 0..10 {
        belfry.run_to_end("stuck");
    }
    belfry.put_job("job", failing("WECHAT", json!({ "wechat.webhook": receiver.url })));
    belfry.run_to_end("job");
    assert_eq!(
        wait_for_newest(&belfry, |alert| alert["failures"] != 0)["lastError"],
        r#"it answered errcode 45009: "too often""#
    );
    belfry.end(Signal::KILL);
    receiver.answer(200, r#"{"errcode": 0}"#);
    belfry.restart();
    assert_eq!(wait_for_newest(&belfry, |alert| alert["state"] == "delivered")["jobName"], "job");
}

#[test]
fn a_receiver_that_asks_to_wait_is_left_alone_for_that_long() {
    let (belfry, receiver) = (Belfry::start(&[]), Receiver::start(429, ""));
    receiver.answer_with_header("Retry-After: 600");
    belfry.put_job("job", failing("WEBHOOK", json!({ "webhook.url": receiver.url })));
    belfry.run_to_end("job");
    wait_for_newest(&belfry, |alert| alert["failures"] == 1);
    belfry.run_to_end("job");
    let is_put_off = |alert: &Value| millis(&alert["nextTryAt"]) - millis(&alert["raisedAt"]) > 300_000;
    wait_for_newest(&belfry, |alert| alert["failures"] == 0 && is_put_off(alert));
    assert_eq!(receiver.requests().len(), 1);
}

#[test]
fn log_throw_and_ignore_differ_only_in_the_log() {
    let belfry = Belfry::start(&[]);
    for (handler, level) in [("LOG", Some("WARN")), ("THROW", Some("ERROR")), ("IGNORE", None)] {
        belfry.put_job(handler, failing(handler, json!({})));
        assert_eq!(belfry.run_to_end(handler)["state"], "failed");
        let log = belfry.log_text();
        assert_eq!(
            log.lines()
                .find(|line| line.contains(&format!("job '{handler}'")))
                .and_then(|line| line.split_whitespace().nth(1)),
            level
        );
    }
    let refusal =
        belfry.refused("PUT", "/api/v1/jobs/job", failing("EMAIL", json!({ "email.host": "localhost" })));
    assert_eq!(refusal, (400, "props.email.port: is required".into()));
}

#[test]
fn mail_arrives_as_text_with_each_kind_of_security() {
    needs!(succeeds("/usr/bin/python3 -c 'import aiosmtpd'"), "Debian's python3-aiosmtpd");
    let belfry = Belfry::start(&[]);
    let identity = rcgen::generate_simple_self_signed(["another.example".to_owned()]).unwrap();
    fs::write(belfry.path("cert.pem"), identity.cert.pem()).unwrap();
    fs::write(belfry.path("key.pem"), identity.signing_key.serialize_pem()).unwrap();
    for (mode, own, error) in [
        ("plain", json!({ "email.useSsl": false }), None),
        ("relay", json!({ "email.useSsl": false }), None),
        ("tls", json!({ "email.ssl.trust": "127.0.0.1" }), None),
        ("starttls", json!({ "email.ssl.trust": "*", "email.starttls": true }), None),
        ("tls", json!({}), Some("certificate")),
        ("plain", json!({ "email.useSsl": false, "email.password": "wrong" }), Some("credentials invalid")),
    ] {
        let (port, mut server) = (free_port(), Command::new("/usr/bin/python3"));
        server
            .args(["-c", include_str!("support/smtp_server.py"), &port.to_string(), mode])
            .current_dir(belfry.path(""));
        let _server =
            Helper::start(server.stdout(File::create(belfry.path("mails")).unwrap()).stderr(Stdio::null()));
        wait_until("the mail server", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut props = json!({
            "email.host": "127.0.0.1", "email.port": port, "email.username": "belfry", "email.password": "mail-secret",
            "email.from": "Belfry <belfry@example.com>", "email.to": "a@example.com, b@example.com", "email.cc": "c@example.com",
            "email.bcc": "d@example.com", "email.subject": "报警\r\nX-Added: 1",
        });
        props.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        belfry.put_job("job", failing("EMAIL", props));
        belfry.run_to_end("job");
        let alert = wait_for_newest(&belfry, |alert| alert["state"] == "delivered" || alert["failures"] != 0);
        if let Some(error) = error {
            assert!(alert["lastError"].as_str().unwrap().contains(error), "{alert}");
            continue;
        }
        assert_eq!(alert["state"], "delivered", "{alert}");
        let mail: Value = serde_json::from_str(&fs::read_to_string(belfry.path("mails")).unwrap()).unwrap();
        assert_eq!(mail["to"], json!(["a", "b", "c", "d"].map(|name| format!("{name}@example.com"))));
        assert!(
            mail["headers"]["Subject"] == "报警  X-Added: 1" && mail["headers"]["Bcc"].is_null(),
            "{mail}"
        );
        assert!(
            mail["plain"].as_str().unwrap().replace('\r', "").ends_with(&format!("{TROUBLE}\n******")),
            "{mail}"
        );
        assert!(mail["html"].as_str().unwrap().contains("&lt;b&gt;\"a &amp; b\"&lt;/b&gt;"));
    }
}

#[test]
fn a_rule_can_be_tested_read_back_and_tells_of_a_lost_agent() {
    let (belfry, receiver) = (Belfry::start(&["agent_timeout=1s"]), Receiver::start(200, "ok"));
    let path = "/api/v1/alerts/ops";
    let rule = belfry.ok("PUT", path, json!({ "type": "WEBHOOK", "props": { "webhook.url": receiver.url }, "on": ["agentLost"], "waitingFor": "200ms" }));
    assert_eq!(
        (belfry.ok("PUT", path, rule.clone()), &rule["props"]["webhook.url"]),
        (rule.clone(), &json!("******"))
    );
    assert_eq!(belfry.post(&format!("{path}/test"))["event"], "test");
    let agent = belfry.agent_pid().unwrap();
    signal(agent, Signal::STOP);
    receiver.wait_for(2);
    belfry.put_job("job", json!({ "command": "true" }));
    belfry.submit("job");
    let alerts: Vec<_> = receiver.wait_for(3).iter().map(|request| request.json()).collect();
    signal(agent, Signal::CONT);
    assert_eq!([0, 1, 2].map(|index| alerts[index]["event"].clone()), ["test", "agentLost", "waitingFor"]);
    assert!(
        alerts[2]["message"]
            .as_str()
            .unwrap()
            .contains("waiting for over 200ms: no agent is ready; agent 'local' is lost")
    );
    let (status, detail) =
        belfry.refused("PUT", path, json!({ "type": "LARK", "props": { "lark.webhook": receiver.url } }));
    assert!(status == 400 && detail.starts_with("on: name an event"), "{detail}");
}

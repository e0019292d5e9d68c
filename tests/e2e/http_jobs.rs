//! Jobs that are an HTTP request.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_shard_sends_the_request_with_its_context() {
    let (belfry, receiver) = (Belfry::start(&[]), Receiver::start(200, "done"));
    let props = json!({ "http.url": format!("{}/sync", receiver.url), "http.method": "post", "http.data": "é=1", "http.content.type": "text/plain" });
    belfry.put_job(
        "job",
        json!({ "props": props, "shardingTotalCount": 2, "shardingItemParameters": "1=北京" }),
    );
    assert_eq!(belfry.output_of("job"), "done");
    let mut parameters = Vec::new();
    for request in receiver.wait_for(2) {
        assert!(
            request.head.starts_with("POST /sync ")
                && request.body == "é=1"
                && request.header("content-type") == Some("text/plain")
        );
        let context: Value = serde_json::from_str(request.header("shardingContext").unwrap()).unwrap();
        parameters.push(context["shardingParameter"].as_str().unwrap().to_owned());
    }
    parameters.sort();
    assert_eq!(parameters, ["", "北京"]);
}

#[test]
fn a_form_is_the_default_and_a_header_takes_a_secret_that_goes_nowhere_else() {
    let (belfry, receiver, other) =
        (Belfry::start(&[]), Receiver::start(200, "hello hunter2"), Receiver::start(200, ""));
    belfry.ok("PUT", "/api/v1/secrets/token", json!({ "value": "hunter2\n" }));
    let props = json!({ "http.uri": receiver.url, "http.method": "POST", "http.data": "a=1", "http.header.X-Key": "Key ${TOKEN}" });
    let mut job = json!({ "props": props, "secrets": { "TOKEN": "token" } });
    assert_eq!(belfry.put_job("job", job.clone())["props"], props);
    assert_eq!(belfry.output_of("job"), "hello ******");
    let request = &receiver.requests()[0];
    assert_eq!(
        ["content-type", "x-key"].map(|name| request.header(name).unwrap()),
        ["application/x-www-form-urlencoded", "Key hunter2"]
    );
    receiver.redirect_to(&other.url);
    assert!(belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("another server"));
    assert!(other.requests().is_empty());
    for (prop, value, said) in
        [("http.header.A", "${OTHER}", "not a variable"), ("http.headers", "x", "not a prop")]
    {
        job["props"][prop] = value.into();
        assert!(belfry.refused("PUT", "/api/v1/jobs/job", job.clone()).1.contains(said));
    }
}

#[test]
fn an_error_status_a_refusal_and_silence_are_failures() {
    let (belfry, receiver) = (Belfry::start(&[]), Receiver::start(503, "busy"));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (url, code, message) in [
        (receiver.url.clone(), "http", "got HTTP 503 Service Unavailable"),
        ("http://127.0.0.1:1/?token=hunter2".to_owned(), "http", "got no answer: Connection refused"),
        (
            format!("http://{}", silent.local_addr().unwrap()),
            "timeout",
            "timed out (http.read.timeout.milliseconds)",
        ),
    ] {
        let props = json!({ "http.uri": url, "http.method": "GET", "http.data": "ignored", "http.read.timeout.milliseconds": 1000 });
        belfry.put_job("job", json!({ "props": props, "retry": { "maxAttempts": 2, "delay": "0s" } }));
        let run = belfry.run_to_end("job");
        assert!(
            run["reason"]["code"] == code && run["reason"]["message"].as_str().unwrap().contains(message),
            "{run}"
        );
        assert!(attempt_states(&run, 0).len() == 2 && !run.to_string().contains("hunter2"));
    }
    assert_eq!(receiver.requests()[0].body, "");
    for (props, detail) in [
        (json!({ "http.uri": receiver.url }), "props.http.method: is required"),
        (
            json!({ "http.uri": "localhost/x", "http.method": "GET" }),
            "props.http.uri: must be an http or https URL",
        ),
    ] {
        assert_eq!(
            belfry.refused("PUT", "/api/v1/jobs/job", json!({ "props": props })),
            (400, detail.into())
        );
    }
}

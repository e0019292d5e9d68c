//! Clients that hold a connection and do nothing with it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn idle_connections_make_way_and_busy_ones_stay() {
    let mut belfry = Belfry::stopped(&[]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 200 && exec "$@""#, "sh", BINARY]).args(belfry.command().get_args());
    belfry.spawn(command);
    belfry.put_job("job", json!({ "command": format!("echo begun; {}; echo done", belfry.gate()) }));
    let id = belfry.submit("job");
    let mut followed = belfry.request("GET", &format!("/api/v1/runs/{id}/logs?follow=true")).send().unwrap();

    let mut idle = Vec::new();
    for number in 0..300 {
        let mut connection = TcpStream::connect(("127.0.0.1", belfry.port())).unwrap();
        // A third say nothing, a third half a request, and a third make a call and stay.
        let said = ["", "GET /healthz HT", "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"][number % 3];
        connection.write_all(said.as_bytes()).unwrap();
        if number % 3 == 2 {
            assert!(connection.read(&mut [0; 1000]).unwrap() > 0);
        }
        idle.push(connection);
    }
    assert_eq!(Api::new(&belfry.url).call("GET", "/healthz", "").0, 200);
    belfry.open_gate();
    let mut log = String::new();
    followed.read_to_string(&mut log).unwrap();
    assert_eq!(log, "begun\ndone\n");
    assert_eq!(belfry.log_text().matches("joined its leader").count(), 1);
}

#[test]
fn a_client_that_never_reads_its_log_is_dropped() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "command": "while :; do head -c 1M /dev/zero; sleep 0.1; done" }));
    let id = belfry.submit("job");
    let mut client = TcpStream::connect(("127.0.0.1", belfry.port())).unwrap();
    let token = &belfry.token;
    write!(
        client,
        "GET /api/v1/runs/{id}/logs?follow=true HTTP/1.1\r\nHost: x\r\naccessToken: {token}\r\n\r\n"
    )
    .unwrap();
    let (scheduler, own) = (belfry.port(), client.local_addr().unwrap().port());
    let is_served =
        || succeeds(&format!("ss -Htn state established sport = :{scheduler} dport = :{own} | grep -q ."));
    assert!(is_served());
    wait_until("the scheduler to hang up", || !is_served());
}

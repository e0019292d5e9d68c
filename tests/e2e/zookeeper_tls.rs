//! A ZooKeeper that speaks TLS, and asks its clients for a certificate.

use std::process::Command;

use belfry_test_servers::{ZooKeeper, free_port};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn the_election_the_store_and_lite_go_through_tls_and_a_failed_handshake_is_explained() {
    needs!(ZooKeeper::is_installed(), "Debian's zookeeper");
    let (files, port) = (Belfry::stopped(&[]), free_port());
    issue(&files, "other");
    issue(&files, "zk");
    run_in(&files.path(""), "cat key.pem cert.pem > both.pem");
    let path = |name: &str| files.path(name).display().to_string();
    let settings = format!(
        "tickTime=2000\nsecureClientPortAddress=127.0.0.1\nsecureClientPort={port}\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location={}\nssl.trustStore.location={}",
        path("both.pem"),
        path("zk-ca.pem")
    );
    let mut zookeeper = ZooKeeper::prepare(([127, 0, 0, 1], free_port()).into(), &settings, 0, Command::new);
    zookeeper.restart();
    Nodes::of(&zookeeper).put("/shop/sync/config", "jobName: sync\nshardingTotalCount: 2\n");

    let [ca, certificate, key] = [("ca", "zk-ca.pem"), ("cert", "cert.pem"), ("key", "key.pem")]
        .map(|(name, file)| format!("zk_tls_{name}={}", path(file)));
    let servers = format!("127.0.0.1:{port}");
    let mut cluster = Cluster::empty(&servers, &[&ca, &certificate, &key]).filled(2, 1);
    cluster.api().put_job("job", json!({ "command": "echo done" }));
    cluster.end_leader(Signal::TERM);
    assert_eq!(cluster.api().output_of("job"), "done\n");
    assert_eq!(cluster.api().get("/api/v1/lite/shop")["jobs"][0]["jobName"], "sync");

    let (untrusted, plain) =
        (format!("zk_tls_ca={}", path("other-ca.pem")), format!("zk_servers={}", zookeeper.address));
    for (wrong, said) in [
        (vec![&*untrusted, &certificate, &key], "UnknownIssuer"),
        (vec![&ca], "each side trusts the other's certificate"),
        (vec![&ca, &plain], "check that this is its secureClientPort"),
        (vec![&certificate, &key], "zk_tls_ca: must be set"),
        (vec![&ca, &certificate], "zk_tls_key: must be set"),
        (
            vec![&ca, &certificate, &certificate.replace("_cert=", "_key=")],
            "cannot read an unencrypted PEM key",
        ),
    ] {
        let other = Cluster::empty(&servers, &[&wrong[..], &["zk_session_timeout=1s"]].concat());
        let printed = refusal(other.command(Host::LOCAL, 0, &["backup", "backup"]));
        assert!(printed.contains(said), "{printed}");
    }
}

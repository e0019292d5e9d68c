//! TLS for clients, for agents, and between schedulers.

use serde_json::json;

use crate::support::*;

#[test]
fn a_cluster_speaks_only_tls_and_takes_up_a_renewed_certificate() {
    let zookeeper = zookeeper!();
    let settings = ["tls_cert=cert.pem", "tls_key=key.pem", "tls_ca=first-ca.pem", "local_agent=true"];
    let mut cluster = Cluster::empty(&zookeeper.address.to_string(), &settings);
    issue(&cluster, "other");
    cluster.client.client = issue(&cluster, "first");
    for _ in 0..2 {
        cluster.add_scheduler(Host::LOCAL);
    }
    let standby = cluster.schedulers[1].api.clone();
    cluster.add_agent(Host::LOCAL, "a", &["--join", &standby.url, "--ca-file", "first-ca.pem"]);
    wait_until("the local agents", || standby.get("/api/v1/agents")["items"].as_array().unwrap().len() == 3);
    standby.put_job("job", json!({ "command": "echo $BELFRY_AGENT", "broadcast": true }));
    assert_eq!(standby.output_of("job"), "a\n");

    let plain = standby.url.replace("https:", "http:");
    assert_eq!(Api::new(&plain).call("GET", "/healthz", ""), (400, "this port needs an https URL\n".into()));
    for (flags, said) in
        [(["--ca-file", "other-ca.pem"], "invalid peer certificate"), (["--join", &plain], "http or https")]
    {
        let log = std::fs::File::create(cluster.path("refused.log")).unwrap();
        let _agent = Helper::start(cluster.agent_command(Host::LOCAL, "refused", &flags).stderr(log));
        wait_until(said, || std::fs::read_to_string(cluster.path("refused.log")).unwrap().contains(said));
    }
    assert_eq!(standby.call("GET", "/api/v1/agents/refused", "").0, 404);

    let renewed = Api { client: issue(&cluster, "second"), ..standby };
    assert_eq!(renewed.call("GET", "/healthz", "").0, 200);
}

#[test]
fn files_that_cannot_serve_stop_the_start_by_name() {
    let mut belfry = Belfry::stopped(&["tls_cert=cert.pem"]);
    assert!(refusal(belfry.command()).contains("tls_key: must be set"));
    belfry.settings.push("tls_key=old-key.pem".into());
    assert!(refusal(belfry.command()).contains("tls_cert: cannot read"));
    issue(&belfry, "first");
    assert!(refusal(belfry.command()).contains("tls_key: cannot read"));
    std::fs::rename(belfry.path("key.pem"), belfry.path("old-key.pem")).unwrap();
    issue(&belfry, "second");
    assert!(refusal(belfry.command()).contains("tls_key: it cannot be used with tls_cert"));
}

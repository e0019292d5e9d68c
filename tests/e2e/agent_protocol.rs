//! The agent's stream. A scripted agent says what the real one cannot be made to say.

use std::process::Command;

use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{
    AgentMessage, AttemptState, Hello, Launch, LeaderMessage, MAX_MESSAGE_BYTES, PROTOCOL_VERSION, Report,
    agent_message, leader_message::Kind,
};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::support::*;

const SETTINGS: &[&str] = &["local_agent=false", "agent_token=join-me", "agent_timeout=5m"];

struct ScriptedAgent {
    outbox: UnboundedSender<AgentMessage>,
    orders: tonic::Streaming<LeaderMessage>,
    runtime: tokio::runtime::Runtime,
}

impl ScriptedAgent {
    fn join(belfry: &Belfry, incarnation: u64, protocol: u32) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (outbox, outgoing) = unbounded_channel();
        let hello = Hello {
            protocol,
            // As the next release would say.
            oldest_protocol: Some(protocol - 1),
            name: "scripted".into(),
            incarnation,
            cpu_milli: 1000,
            memory_mb: 1000,
            ..Default::default()
        };
        outbox.send(agent_message::Kind::Hello(hello).into()).unwrap();
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", "Bearer join-me".parse().unwrap());
        let orders = runtime.block_on(async {
            let channel =
                tonic::transport::Endpoint::from_shared(belfry.url.clone()).unwrap().connect().await.unwrap();
            LeaderClient::new(channel)
                .max_decoding_message_size(MAX_MESSAGE_BYTES)
                .join(request)
                .await
                .unwrap()
                .into_inner()
        });
        Self { outbox, orders, runtime }
    }

    fn welcomed(belfry: &Belfry, incarnation: u64) -> Self {
        let mut agent = Self::join(belfry, incarnation, PROTOCOL_VERSION + 1);
        assert!(matches!(agent.next(), Kind::Welcome(welcome) if welcome.protocol == PROTOCOL_VERSION));
        // A kind of message that this version does not know reads as none.
        agent.outbox.send(AgentMessage { kind: None }).unwrap();
        agent
    }

    fn next_message(&mut self) -> Kind {
        self.runtime.block_on(self.orders.message()).unwrap().unwrap().kind.unwrap()
    }

    fn next(&mut self) -> Kind {
        wait_for("an order", || {
            Some(self.next_message()).filter(|order| !matches!(order, Kind::Heartbeat(_)))
        })
    }

    fn next_launch(&mut self) -> Launch {
        match self.next() {
            Kind::Launch(launch) => *launch,
            other => panic!("{other:?}"),
        }
    }

    fn report(&self, attempt_id: u64, state: AttemptState) {
        self.outbox
            .send(
                agent_message::Kind::Report(Report { attempt_id, state: state.into(), ..Default::default() })
                    .into(),
            )
            .unwrap();
    }
}

#[test]
fn s20_late_reports_do_not_revive_a_stopped_run() {
    let belfry = Belfry::start(SETTINGS);
    let mut agent = ScriptedAgent::welcomed(&belfry, 1);
    belfry.put_job("job", json!({ "command": "true", "failover": true }));
    let id = belfry.submit("job");
    let attempt = agent.next_launch().attempt_id;
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    assert_eq!(agent.next(), Kind::Kill(attempt));
    agent.report(attempt, AttemptState::Killed);
    assert_eq!(agent.next(), Kind::Acknowledge(attempt));
    let stopped = belfry.run(&id);
    agent.report(attempt, AttemptState::Running);
    agent.report(attempt, AttemptState::Failed);
    assert_eq!(agent.next(), Kind::Acknowledge(attempt));
    assert_eq!((&stopped["state"], belfry.run(&id)), (&json!("cancelled"), stopped.clone()));
}

#[test]
fn an_unknown_attempt_is_sent_again_to_the_same_incarnation_and_lost_to_a_later_one() {
    let mut belfry = Belfry::start(SETTINGS);
    belfry.put_job("job", json!({ "command": "true" }));
    let id = belfry.submit("job");
    let launch = ScriptedAgent::welcomed(&belfry, 1).next_launch();
    let epoch = belfry.get("/api/v1/cluster")["epoch"].as_u64();
    belfry.crash_and_restart();
    assert!(belfry.get("/api/v1/cluster")["epoch"].as_u64() > epoch);
    let mut same = ScriptedAgent::welcomed(&belfry, 1);
    assert_eq!(same.next_launch(), launch);
    for (incarnation, protocol, why) in [(2, PROTOCOL_VERSION, "another agent named"), (1, 99, "protocol 99")]
    {
        assert!(
            matches!(ScriptedAgent::join(&belfry, incarnation, protocol).next(), Kind::Refusal(said) | Kind::NameTaken(said) if said.contains(why))
        );
    }
    drop(same);
    wait_until("the disconnect", || belfry.agent()["connected"] == false);
    let _later = ScriptedAgent::welcomed(&belfry, 2);
    assert_eq!(attempt_states(&belfry.run(&id), 0), ["lost"]);
}

/// The scripted agent does not say that it fetches payloads, as one of release 0.1.0 does not.
#[test]
fn an_agent_that_fetches_no_payloads_gets_whole_launches_and_one_that_never_arrives_fails_alone() {
    let belfry = Belfry::start(SETTINGS);
    let text = "x".repeat(20_000);
    belfry.put_job("large", json!({ "command": "true", "env": { "TEXT": text } }));
    belfry.put_job("small", json!({ "command": "true" }));
    let large = belfry.submit_with("large", json!({ "parameter": text, "state": text }));
    let small = belfry.submit("small");
    for _ in 0..4 {
        let mut agent = ScriptedAgent::welcomed(&belfry, 1);
        let launch = agent.next_launch();
        assert!(launch.payloads.is_empty() && launch.env["TEXT"] == text && launch.argv[2] == "true");
        assert!(launch.assignment().parameter == text && launch.state() == format!("\"{text}\""));
        drop(agent);
        wait_until("the disconnect", || belfry.agent()["connected"] == false);
    }
    let mut agent = ScriptedAgent::welcomed(&belfry, 1);
    assert_eq!(agent.next_launch().assignment().job_name, "small");
    let reason = belfry.finished(id_of(&large))["reason"].take();
    assert!(
        reason["code"] == "launchFailed"
            && reason["message"].to_string().contains("each time that the launch was sent"),
        "{reason}"
    );
    assert_eq!(belfry.run(&small)["state"], "running");

    belfry.ok("PUT", "/api/v1/secrets/key", json!({ "value": "k".repeat(32_000) }));
    let secrets: serde_json::Map<_, _> =
        (0..600).map(|number| (format!("KEY{number}"), "key".into())).collect();
    belfry.put_job("huge", json!({ "command": "true", "secrets": secrets }));
    let reason = belfry.run_to_end("huge")["reason"].take();
    assert!(reason["message"].to_string().contains("over the limit of 7 MiB"), "{reason}");
    assert_eq!(belfry.agent()["connected"], true);
}

#[test]
fn a_real_agent_needs_the_token_and_refuses_an_older_epoch() {
    let belfry = Belfry::start(SETTINGS);
    let command = |token: &str| {
        let mut command = Command::new(BINARY);
        command
            .args([
                "agent",
                "--join",
                &belfry.url,
                "--token",
                token,
                "--name",
                "second",
                "--cpu",
                "0.5",
                "--data-dir",
            ])
            .arg(belfry.path("second"));
        command
    };
    assert!(
        String::from_utf8(command("wrong").output().unwrap().stderr)
            .unwrap()
            .contains("the join token is wrong")
    );
    let agent = Helper::start(command("join-me").stderr(std::process::Stdio::null()));
    belfry.put_job("job", json!({ "command": "echo $BELFRY_AGENT" }));
    assert_eq!(
        (belfry.output_of("job").as_str(), &belfry.agent()["total"]["cpuCount"]),
        ("second\n", &json!(0.5))
    );
    drop(agent);
    wait_until("the disconnect", || belfry.agent()["connected"] == false);

    let remembered = std::fs::read(belfry.path("second/leader")).unwrap();
    let mut leader: belfry_common::proto::Welcome = prost::Message::decode(&remembered[..]).unwrap();
    leader.epoch += 1;
    std::fs::write(belfry.path("second/leader"), prost::Message::encode_to_vec(&leader)).unwrap();
    let id = belfry.submit("job");
    let _agent =
        Helper::start(command("join-me").stderr(std::fs::File::create(belfry.path("second.log")).unwrap()));
    wait_until("the refusal", || {
        std::fs::read_to_string(belfry.path("second.log")).unwrap().contains("has followed the later epoch")
    });
    assert_eq!(belfry.run(&id)["endedAt"], json!(null));
}

//! The manifests in `deploy/kubernetes`, against a real API server. There is no kubelet, so the test
//! itself runs each container's arguments.

use std::path::{Path, PathBuf};
use std::process::Command;

use belfry_test_servers::{Server, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

struct Kubernetes {
    servers: [Server; 2],
    programs: PathBuf,
    port: u16,
    folder: tempfile::TempDir,
}

impl Kubernetes {
    fn start(programs: PathBuf) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        std::fs::write(folder.path().join("tokens"), "secret,admin,1,system:masters\n").unwrap();
        run_in(folder.path(), "openssl genrsa -out key 2048");
        let start = |program: &str, flags: String| {
            let mut command = Command::new(programs.join(program));
            command.args(flags.split_whitespace()).current_dir(folder.path());
            let mut server =
                Server::new(command, &folder.path().join(format!("{program}.log")), Signal::KILL);
            server.start();
            server
        };
        let etcd = start("etcd", format!(
            "--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        ));
        let api = start("kube-apiserver", format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --cert-dir=.
             --endpoint-reconciler-type=none --token-auth-file=tokens --service-account-key-file=key
             --service-account-signing-key-file=key --service-account-issuer=test --service-cluster-ip-range=192.0.2.0/24"
        ));
        let mut kubernetes = Self { servers: [api, etcd], programs, port, folder };
        let mut probe = kubernetes.kubectl("get --raw /readyz");
        kubernetes.servers[0].wait_until_ready(|| probe.output().unwrap().status.success());
        kubernetes
    }

    fn kubectl(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.programs.join("kubectl"));
        command.arg(format!("--server=https://127.0.0.1:{}", self.port)).args([
            "--token=secret",
            "--insecure-skip-tls-verify",
            "--namespace=belfry",
        ]);
        command
            .args(arguments.split(' '))
            .env("HOME", self.folder.path())
            .env("no_proxy", "*")
            .env_remove("KUBECONFIG");
        command.current_dir(env!("CARGO_MANIFEST_DIR"));
        command
    }

    fn container_of(&self, workload: &str) -> Value {
        let workload: Value =
            serde_json::from_str(&success(self.kubectl(&format!("get {workload} -o json")))).unwrap();
        workload["spec"]["template"]["spec"]["containers"][0].clone()
    }
}

/// Fills in the variables as a kubelet would, and moves the paths and the service's name here.
fn command_for(container: &Value, root: &Path, url: &str) -> Command {
    let value_of =
        |source: &Value| match (source["fieldRef"]["fieldPath"].as_str(), &source["resourceFieldRef"]) {
            (Some("metadata.name"), _) => "pod-0".to_owned(),
            (Some("metadata.namespace"), _) => "belfry".to_owned(),
            (_, wanted) => {
                let limit = &container["resources"]["limits"]
                    [wanted["resource"].as_str().unwrap().strip_prefix("limits.").unwrap()];
                let amount = |quantity: &Value| {
                    let (number, unit) = quantity.as_str().unwrap().split_at(1);
                    number.parse::<f64>().unwrap()
                        * json!({ "": 1, "m": 0.001, "Mi": 1 << 20, "Gi": 1 << 30 })[unit].as_f64().unwrap()
                };
                (amount(limit) / amount(&wanted["divisor"])).to_string()
            }
        };
    let expand = |argument: &Value| {
        let placed = argument
            .as_str()
            .unwrap()
            .replace("=/", &format!("={}/", root.display()))
            .replace("http://belfry:8899", url);
        let variables = container["env"].as_array().unwrap().iter();
        variables.fold(placed, |text, variable| {
            text.replace(
                &format!("$({})", variable["name"].as_str().unwrap()),
                &value_of(&variable["valueFrom"]),
            )
        })
    };
    let mut command = Command::new(BINARY);
    command.args(container["args"].as_array().unwrap().iter().map(expand)).current_dir(root);
    command
}

#[test]
fn the_manifests_pass_the_restricted_policy_and_their_commands_work() {
    needs!(
        std::env::var_os("BELFRY_TEST_KUBERNETES").is_some(),
        "kube-apiserver, etcd and kubectl in BELFRY_TEST_KUBERNETES"
    );
    let kubernetes = Kubernetes::start(std::env::var_os("BELFRY_TEST_KUBERNETES").unwrap().into());
    success(kubernetes.kubectl("create namespace belfry"));
    success(kubernetes.kubectl("label namespace belfry pod-security.kubernetes.io/warn=restricted"));
    success(
        kubernetes.kubectl("apply --server-side --validate=strict --warnings-as-errors -k deploy/kubernetes"),
    );

    let (root, port) = (kubernetes.folder.path(), free_port());
    let api = Api::new(&format!("http://127.0.0.1:{port}"));
    let mut scheduler = command_for(&kubernetes.container_of("statefulset/belfry-scheduler"), root, "");
    let settings = [
        ("ZK_SERVERS", ""),
        ("AUTH_PASSWORD", PASSWORD),
        ("AGENT_TOKEN", "join"),
        ("HTTP_BIND", "127.0.0.1"),
        ("HTTP_PORT", &port.to_string()),
    ];
    scheduler.envs(settings.map(|(key, value)| (format!("BELFRY_{key}"), value)));
    std::fs::create_dir_all(root.join("etc/belfry")).unwrap();
    std::fs::write(root.join("etc/belfry/agent-token"), "join").unwrap();
    let agent = command_for(&kubernetes.container_of("deployment/belfry-agent"), root, &api.url);
    let mut pods = [("agent", agent), ("scheduler", scheduler)]
        .map(|(name, command)| Server::new(command, &root.join(name), Signal::TERM));
    pods.iter_mut().for_each(Server::start);
    pods[1].wait_until_ready(|| api.request("GET", "/healthz").send().is_ok());
    let api = api.login("root", PASSWORD).unwrap();
    api.put_job("job", json!({ "command": "echo $BELFRY_AGENT" }));
    assert_eq!(
        (api.output_of("job").as_str(), &api.agent()["total"]),
        ("pod-0\n", &json!({ "cpuCount": 2.0, "memoryMB": 3840 }))
    );
    assert_eq!(
        api.get("/api/v1/cluster")["leader"],
        format!("http://pod-0.belfry-scheduler.belfry.svc:{port}")
    );
    drop(pods);
    check_standbys(&kubernetes);
}

fn check_standbys(kubernetes: &Kubernetes) {
    let database = database!(belfry_test_servers::Kind::PostgreSql);
    success(
        kubernetes.kubectl(
            "apply --server-side --validate=strict --warnings-as-errors -k deploy/kubernetes-standbys",
        ),
    );
    let replicas =
        success(kubernetes.kubectl("get statefulset/belfry-scheduler -o jsonpath={.spec.replicas}"));
    let container = kubernetes.container_of("statefulset/belfry-scheduler");
    let map = container["envFrom"][0]["configMapRef"]["name"].as_str().unwrap();
    let settings = success(kubernetes.kubectl(&format!("get configmap/{map} -o jsonpath={{.data}}")));
    let settings: std::collections::BTreeMap<String, String> = serde_json::from_str(&settings).unwrap();
    let start_pod = |number| {
        let (root, port) = (kubernetes.folder.path().join(format!("pod-{number}")), free_port());
        std::fs::create_dir(&root).unwrap();
        let mut command = command_for(&container, &root, "");
        // There is no cluster DNS.
        command.args(["--set=hostname=127.0.0.1", &format!("--set=http_port={port}")]).envs(&settings);
        command.env("BELFRY_AUTH_PASSWORD", PASSWORD).env("BELFRY_EVENT_TRACE_RDB_URL", database.url());
        let mut pod = Server::new(command, &root.join("log"), Signal::TERM);
        let api = Api::new(&format!("http://127.0.0.1:{port}"));
        pod.start();
        pod.wait_until_ready(|| {
            api.request("GET", "/healthz").send().is_ok_and(|reply| reply.status() == 200)
        });
        (pod, api)
    };
    let pods = Vec::from_iter((0..replicas.parse::<usize>().unwrap()).map(start_pod));
    let status = pods[2].1.login("root", PASSWORD).unwrap().get("/api/v1/cluster");
    assert_eq!(
        (&status["leader"], status["schedulers"].as_array().unwrap().len()),
        (&json!(pods[0].1.url), 3)
    );
}

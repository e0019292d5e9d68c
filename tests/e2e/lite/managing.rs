//! The `belfry lite` commands and the API, on our own instances and on the nodes that Java's leave.

use serde_json::{Value, json};

use super::*;

const JAVA_TRACING: &str = "jobExtraConfigurations:
- !!org.apache.shardingsphere.elasticjob.tracing.yaml.YamlTracingConfiguration
  tracingStorageConfiguration: !!org.apache.shardingsphere.elasticjob.tracing.rdb.yaml.YamlDataSourceConfiguration
    props:
      jdbcUrl: jdbc:mysql://10.0.0.8/log?password=hunter2
      password: hunter2
  type: RDB
";

fn put_java_job(nodes: &Nodes, name: &str, config: &str, flag: &str) {
    let put = |path: &str, text: &str| nodes.put(&format!("/shop/{name}{path}"), text);
    put("", "com.example.Report");
    put("/config", config);
    put("/instances/10.0.0.7@-@42", "");
    put("/servers/10.0.0.7", flag);
    put("/sharding/0/instance", "10.0.0.7@-@42");
    put("/sharding/0/running", "");
    put("/sharding/1/instance", "10.0.0.6@-@41");
}

fn items(site: &Site, line: &str) -> Value {
    site.lite(&format!("{line} --json")).parse::<Value>().unwrap()["items"].take()
}

#[test]
fn a_job_of_elasticjob_3_can_be_read_changed_and_dumped() {
    let site = site!();
    let nodes = Nodes::of(&site.zookeeper);
    let config = format!(
        "cron: 0/5 * * * * ?\ndescription: ''\n{JAVA_TRACING}jobName: report\nprops:\n  email.password: hunter2\nshardingTotalCount: 2\n"
    );
    put_java_job(&nodes, "report", &config, "ENABLED");
    nodes.put("/cloud/config/job/other", "jobName: other");
    assert_eq!(items(&site, "namespaces"), json!([{ "name": "shop" }]));
    let brief = json!({ "jobName": "report", "status": "SHARDING_FLAG", "description": "", "cron": "0/5 * * * * ?", "instanceCount": 1, "shardingTotalCount": 2 });
    assert_eq!((items(&site, "jobs"), items(&site, "jobs --server 10.0.0.1")), (json!([brief]), json!([])));
    assert_eq!(
        Vec::from_iter((0..2).map(|item| items(&site, "items report")[item]["status"].clone())),
        ["RUNNING", "SHARDING_FLAG"]
    );
    assert_eq!(items(&site, "servers")[0]["instances"], json!(["10.0.0.7@-@42"]));

    let (shown, dump) = (site.lite("config report"), site.lite("dump report"));
    assert!(
        !shown.contains("hunter2") && !dump.contains("hunter2") && !dump.contains("10.0."),
        "{shown}{dump}"
    );
    assert!(
        dump.starts_with(
            "/report/sharding | \n/report/sharding/1 | \n/report/sharding/1/instance | ip1@-@41\n"
        ),
        "{dump}"
    );
    site.file("edit.yaml", &format!("{shown}timeZone: Asia/Shanghai\n"));
    assert!(refusal(site.command(&["update", "edit.yaml"])).contains("must begin with GMT for a Java job"));
    site.file("edit.yaml", &shown.replace("0/5", "0/9"));
    site.lite("update edit.yaml");
    let stored = nodes.text("/shop/report/config");
    for part in ["0/9", JAVA_TRACING, "email.password: hunter2", "misfire: false"] {
        assert!(stored.contains(part), "{stored}");
    }
    site.lite("trigger report");
    assert_eq!(nodes.children("/shop/report/trigger").unwrap(), ["10.0.0.7@-@42"]);
    for (line, code) in
        [("items none", 3), ("disable report --item 2", 3), ("enable --server 10.9.9.9", 3), ("disable", 2)]
    {
        assert_eq!(outcome(site.command(&Vec::from_iter(line.split(' ')))).0, code, "{line}");
    }
}

#[test]
fn a_job_of_elastic_job_2_keeps_its_own_forms() {
    let site = site!();
    let nodes = Nodes::of(&site.zookeeper);
    let config = json!({ "jobName": "old", "jobClass": "com.example.Report", "jobType": "SCRIPT", "cron": "0 0 * * * ?", "shardingTotalCount": 2, "monitorPort": -1, "scriptCommandLine": "run.sh" });
    put_java_job(&nodes, "old", &config.to_string(), "");
    site.file("edit.yaml", &site.lite("config old").replace("run.sh", "go.sh"));
    site.lite("update edit.yaml");
    assert_eq!(nodes.text("/shop/old/config"), config.to_string().replace("run.sh", "go.sh"));
    site.file("edit.yaml", &site.lite("config old").replace("staticSharding: false", "staticSharding: true"));
    assert!(refusal(site.command(&["update", "edit.yaml"])).contains("staticSharding: cannot be changed"));
    for line in ["disable old", "enable old", "trigger old"] {
        site.lite(line);
    }
    assert_eq!(
        [nodes.text("/shop/old/servers/10.0.0.7"), nodes.text("/shop/old/instances/10.0.0.7@-@42")],
        ["", "TRIGGER"]
    );
}

#[test]
fn instances_are_shut_down_removed_and_deleted() {
    let site = site!();
    site.describe_job("");
    let port = free_port().to_string();
    let mut all = [site.instance(3, &[]), site.instance(2, &[]), site.instance(1, &["--dump-port", &port])];
    site.lite("shutdown sync --server 127.0.0.3");
    site.lite("remove --server 127.0.0.2");
    wait_until("both to exit", || all[0].has_exited() && all[1].has_exited());
    assert_eq!(
        Vec::from_iter(site.admin().servers().unwrap().into_iter().map(|server| server.server_ip)),
        ["127.0.0.1", "127.0.0.3"]
    );
    assert_eq!(owners(&site.fire(10), &all[2..]), "AAAAAAAAAA");
    assert!(site.lite(&format!("dump sync --from 127.0.0.1:{port}")).contains("/sync/servers/ip1 | ENABLED"));
    assert!(std::net::TcpStream::connect(format!("127.0.0.2:{port}")).is_err());
    site.lite("delete sync");
    wait_until("the last to exit", || all[2].has_exited());
    assert_eq!(Nodes::of(&site.zookeeper).children("/shop").unwrap(), [""; 0]);
}

#[test]
fn a_digest_keeps_others_out() {
    let site = site!();
    site.describe_job("");
    let _only = site.instance(1, &["--digest", "shop:hunter2"]);
    assert!(refusal(site.command(&["jobs"])).contains("digest: ZooKeeper refuses access"));
    site.lite("trigger sync --digest shop:hunter2");
    site.wait_for_marked("end", 10);
}

#[test]
fn what_no_instance_could_run_is_refused() {
    let site = site!();
    site.describe_job("jobErrorHandlerType: ignore");
    let _only = site.instance(1, &[]);
    let refused = |words: &[&str], text: &str| {
        site.file("edit.yaml", text);
        refusal(site.command(&[words, &["edit.yaml"]].concat()))
    };
    let (start, script) =
        ("jobName: sync\nshardingTotalCount: 2\n", "props: {script.command.line: 'true', empty: }\n");
    assert!(refused(&["update"], start).contains("script.command.line"));
    assert!(
        refused(&["update"], &format!("{start}{script}jobErrorHandlerType: EMAIL")).contains("email.host")
    );
    let wide = format!("jobName: {}\nshardingTotalCount: 5000\n{script}", "n".repeat(100));
    assert!(refused(&["run"], &wide).contains("ZooKeeper's limit of 1 MB allows 4"));
    assert!(
        refused(&["run", "--interface", "lo", "--address", "127.0.0.1"], &wide).contains("give one of them")
    );
    assert_eq!(site.fire(10).len(), 10);
}

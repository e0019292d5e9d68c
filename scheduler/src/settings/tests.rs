use super::*;

/// The keys and values that ElasticJob-Cloud 3.0.3 ships.
const ELASTICJOB: &str = "hostname=127.0.0.1\nuser=\nmesos_url=zk://127.0.0.1:2181/mesos\nmesos_role=\n\
    zk_servers=127.0.0.1:2181\nzk_namespace=elasticjob-cloud\nzk_digest=\nhttp_port=8899\n\
    job_state_queue_size=10000\nreconcile_interval_minutes=-1\nauth_username=root\nauth_password=pwd\n";
const AUTH: &str = "root.username=root\nroot.password=root\nguest.username=guest\nguest.password=guest\n";

fn load(files: &[(&str, &[u8])], variables: &[(&str, &str)], overrides: &[&str]) -> Result<Settings, String> {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("conf")).unwrap();
    for (name, content) in files {
        std::fs::write(home.path().join("conf").join(name), content).unwrap();
    }
    let fixed = [("BELFRY_HOME", home.path().to_str().unwrap()), ("HOME", "/home/operator")];
    let environment =
        fixed.iter().chain(variables).map(|(name, text)| (name.to_string(), text.to_string())).collect();
    let overrides = overrides.iter().map(|pair| pair.to_string()).collect();
    Settings::load(&SettingsSources { conf_file: None, overrides, environment })
        .map_err(|error| format!("{error:#}"))
}

fn logins(settings: &Settings) -> Vec<String> {
    settings.accounts.iter().map(|account| format!("{}/{}", account.username, account.password)).collect()
}

#[test]
fn each_source_beats_the_weaker_ones() {
    let files: &[(&str, &[u8])] =
        &[("elasticjob-cloud-scheduler.properties", b"http_port=1"), ("belfry.properties", b"http_port=2")];
    let port = |files, variables, overrides| load(files, variables, overrides).unwrap().listen.port();
    assert_eq!(port(&[], &[], &[]), 8899);
    assert_eq!(port(&files[..1], &[("http_port", "")], &[]), 1);
    assert_eq!(port(files, &[], &[]), 2);
    assert_eq!(port(files, &[("http_port", "3")], &[]), 3);
    assert_eq!(port(files, &[("http_port", "3"), ("BELFRY_HTTP_PORT", "4")], &[]), 4);
    assert_eq!(port(files, &[("BELFRY_HTTP_PORT", "4")], &["http_port=5"]), 5);
}

#[test]
fn an_unchanged_elasticjob_file_is_read() {
    let files = [
        ("elasticjob-cloud-scheduler.properties", ELASTICJOB.as_bytes()),
        ("auth.properties", AUTH.as_bytes()),
    ];
    let cluster = load(&files, &[], &[]).unwrap();
    assert!(
        matches!(&cluster.mesos.unwrap().master, crate::providers::Master::Elected(masters) if masters.namespace == "mesos")
    );
    assert_eq!(cluster.storage.ensemble().unwrap().own_path("x"), "/elasticjob-cloud/belfry/x");
    assert!(cluster.local_agent.is_none());
    let settings = load(&files, &[], &["zk_servers=", "mesos_url="]).unwrap();
    assert_eq!(settings.listen.to_string(), "127.0.0.1:8899");
    assert_eq!(logins(&settings)[..3], ["root/pwd", "root/root", "guest/guest"]);
}

#[test]
fn files_are_read_as_editors_save_them() {
    let text = "# café\r\n HTTP_PORT : 9000 \r\nauth_password = café";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|character| character as u8).collect();
    for content in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16, &latin1] {
        let settings = load(&[("belfry.properties", content)], &[], &[]).unwrap();
        assert_eq!((settings.listen.port(), logins(&settings)[0].as_str()), (9000, "root/café"));
    }
}

#[test]
fn documented_passwords_do_not_leave_loopback_or_survive_a_change() {
    for public in ["http_bind=0.0.0.0", "hostname=scheduler.example"] {
        assert!(load(&[], &[], &[public]).err().unwrap().starts_with("auth_password"));
        let settings =
            load(&[("auth.properties", AUTH.as_bytes())], &[], &[public, "auth_password=mine"]).unwrap();
        assert_eq!(
            (settings.listen.ip().to_string(), logins(&settings)),
            ("0.0.0.0".into(), vec!["root/mine".into()])
        );
    }
    let changed = load(&[("auth.properties", b"root.password=mine")], &[], &[]).unwrap();
    assert_eq!(logins(&changed), ["root/mine", "guest/guest"]);
}

#[test]
fn a_bad_setting_names_its_key() {
    for pair in [
        "http_port=70000",
        "http_bind=everywhere",
        "hostname=http://a:1",
        "agent_cpu=0",
        "agent_memory_mb=lots",
        "agent_timeout=10",
        "history_retention=-1d",
        "local_agent=maybe",
        "state_store=sql",
        "state_store=zookeeper",
        "election=sql",
        "election=zookeeper",
        "election=raft",
        "election_timeout=4s",
        "zk_tls_ca=/no/such/file",
        "zk_servers=http://zk:2181",
        "zk_servers=zk:port",
        "zk_namespace=a//b",
        "zk_digest=password",
        "zk_session_timeout=4000",
        "event_trace_rdb_url=jdbc:h2:mem:log",
        "agent_labels=east",
        "exclusive_lease=0s",
        "job_state_queue_size=0",
        "user=no-such-user",
        "nomad_url=nomad:4646",
        "nomad_max_agents=0",
        "mesos_url=zk://zk:2181",
        "mesos_url=http://me:secret@master:5050",
        "remote_binary=belfry",
    ] {
        let error = load(&[], &[], &[pair]).err().unwrap();
        assert!(error.starts_with(pair.split('=').next().unwrap()), "{error}");
    }
    assert!(load(&[], &[], &["http_prot=1"]).err().unwrap().contains("did you mean http_port"));
}

#[test]
fn a_list_of_zookeepers_is_read_as_people_write_it() {
    assert_eq!(
        belfry_common::net::zookeeper_servers("a:1, b ,[::1],[::1]:2,/apps/").as_deref(),
        Ok("a:1,b:2181,[::1]:2181,[::1]:2/apps")
    );
}

#[test]
fn without_a_local_agent_the_user_is_left_to_the_agents() {
    let settings = load(&[], &[], &["zk_servers=zk", "user=only-on-the-agents"]).unwrap();
    assert_eq!(settings.core.user.as_deref(), Some("only-on-the-agents"));
}

#[test]
fn quotes_and_comments_are_refused_in_a_value_unless_it_is_a_secret() {
    let read = |line: &str| load(&[("belfry.properties", line.as_bytes())], &[], &[]);
    assert!(read("data_dir=\"/data\"").err().unwrap().ends_with("data_dir: write the value without quotes"));
    assert!(read("data_dir=/data # big disk").err().unwrap().ends_with("a comment needs a line of its own"));
    assert_eq!(logins(&read("auth_password='a #b'").unwrap())[0], "root/'a #b'");
}

#[test]
fn a_path_may_begin_at_home_but_holds_no_variable() {
    let folder = |text: &str| load(&[], &[], &[&format!("data_dir={text}")]).map(|own| own.storage.data_dir);
    assert_eq!(folder("~/data"), Ok(std::env::home_dir().unwrap().join("data")));
    assert!(folder("$HOME/data").unwrap_err().contains("write the whole path"));
}

//! Databases and ZooKeepers as they are really set up: old, limited, replicated or behind a pooler.

use std::os::unix::process::CommandExt;
use std::process::Command;

use belfry_test_servers::{Database, Kind, Server, ZooKeeper, free_port, jars_of};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn start_on(url: &str) -> Belfry {
    Belfry::start(&[&format!("event_trace_rdb_url={url}"), "state_store=sql"])
}

#[track_caller]
fn run_a_job(belfry: &Belfry) {
    belfry.put_job("job", json!({ "command": "echo done" }));
    assert_eq!(belfry.output_of("job"), "done\n");
}

/// With one connection to the server, which all its clients share.
fn pgbouncer(database: &Database, port: u16, mode: &str, scratch: &impl Scratch) -> Server {
    let server = format!("host=127.0.0.1 port={} user=belfry password=p@ss/word", database.port);
    let size = if mode == "transaction" { 1 } else { 20 };
    let settings = format!(
        "[databases]\nbelfry = {server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = {mode}\ndefault_pool_size = {size}\n"
    );
    let mut command = Command::new("/usr/sbin/pgbouncer");
    command.arg(scratch.file("pgbouncer.ini", &settings));
    if is_root() {
        command.uid(65534).gid(65534);
    }
    let mut pooler = Server::new(command, &scratch.path("pgbouncer.log"), Signal::KILL);
    pooler.start();
    pooler.wait_until_ready(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    pooler
}

#[test]
fn postgresql_may_be_behind_pgbouncer_whose_other_clients_see_none_of_our_settings() {
    needs!(std::path::Path::new("/usr/sbin/pgbouncer").exists(), "Debian's pgbouncer");
    let (database, scratch) = (database!(Kind::PostgreSql), Belfry::stopped(&[]));
    for mode in ["session", "transaction"] {
        database.sql(&format!("CREATE SCHEMA in_{mode} AUTHORIZATION belfry"));
        let port = free_port();
        let _pooler = pgbouncer(&database, port, mode, &scratch);
        let mut belfry = start_on(&format!("{}?currentSchema=in_{mode}", database.url_through(port)));
        run_a_job(&belfry);
        belfry.crash_and_restart();
        assert_eq!(belfry.runs("job=job").len(), 1);
        assert_ne!(database.sql(&format!("SELECT count(*) FROM in_{mode}.belfry_records")), "0");
        drop(belfry);
        let url = format!("{}?currentSchema=in_{mode}", database.url_through(port));
        let mut cluster = Cluster::on_database(&url, &[]).filled(2, 0);
        cluster.end_leader(Signal::KILL);
        assert_eq!(cluster.api().runs("job=job").len(), 1);
        drop(cluster);
        let show = "-Atc 'SHOW idle_in_transaction_session_timeout' -c 'SELECT count(*) FROM pg_prepared_statements'";
        assert_eq!(
            run_in(&scratch.path(""), &format!("psql {} {show}", database.url_through(port))),
            "0\n0\n"
        );
    }
}

#[test]
fn of_several_hosts_the_one_that_takes_writes_is_used() {
    for (kind, read_only) in [
        (Kind::PostgreSql, "ALTER DATABASE belfry SET default_transaction_read_only = on"),
        (Kind::MariaDb, "SET GLOBAL read_only = 1"),
    ] {
        let [replica, primary] = [database!(kind), database!(kind)];
        replica.sql(read_only);
        let hosts =
            format!("127.0.0.1:{},127.0.0.1:{},127.0.0.1:{}", free_port(), replica.port, primary.port);
        run_a_job(&start_on(&primary.url().replace(&format!("127.0.0.1:{}", primary.port), &hosts)));
        assert_ne!(primary.sql("SELECT count(*) FROM belfry_records"), "0");
    }
}

#[test]
fn mysql_out_of_connections_is_waited_for_and_a_resting_connection_is_kept() {
    let database = database!(Kind::MySql);
    database.sql("ALTER USER belfry WITH MAX_USER_CONNECTIONS 1");
    let url = format!("event_trace_rdb_url={}", database.url());
    let first = Belfry::start(&[&url]);
    let second = Belfry::start(&[&url]);
    wait_until("the limit to be named", || {
        (first.log_text() + &second.log_text()).contains("max_user_connections")
    });
    database.sql("ALTER USER belfry WITH MAX_USER_CONNECTIONS 0");
    drop((first, second));
    let belfry = start_on(&database.url());
    run_a_job(&belfry);
    let resting = "SELECT min(time) > 3 FROM information_schema.processlist WHERE user = 'belfry'";
    wait_until("every connection to have rested", || database.sql(resting) == "1");
}

#[test]
fn zookeeper_3_4_is_named_as_too_old() {
    needs!(jars_of("zookeeper-3.4").is_some(), "the jars of ZooKeeper 3.4");
    let zookeeper = ZooKeeper::start_from(&jars_of("zookeeper-3.4").unwrap());
    let printed = refusal(Belfry::stopped(&[&format!("zk_servers={}", zookeeper.address)]).command());
    assert!(printed.contains("needs 3.5 or later"), "{printed}");
}

#[test]
fn a_missing_chroot_and_a_small_limit_on_requests_are_named() {
    needs!(ZooKeeper::is_installed(), "Debian's zookeeper");
    let small = |program| {
        let mut java = Command::new(program);
        java.arg("-Djute.maxbuffer=65536");
        java
    };
    let mut zookeeper = ZooKeeper::prepare(([127, 0, 0, 1], free_port()).into(), "tickTime=2000", 0, small);
    zookeeper.restart();
    let printed = refusal(Belfry::stopped(&[&format!("zk_servers={}/missing", zookeeper.address)]).command());
    assert!(printed.contains("the chroot /missing does not exist"), "{printed}");
    let cluster = Cluster::start(&zookeeper, 1, 0, &[]);
    let job = json!({ "command": "true", "description": "x".repeat(100_000) });
    let (status, detail) = cluster.api().refused("PUT", "/api/v1/jobs/large", job);
    assert!(status == 503 && detail.contains("jute.maxbuffer"), "{status} {detail}");
}

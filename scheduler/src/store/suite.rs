//! What every backend must do, on its real server.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belfry_common::proto::{AppRecord, AppSpec, Record, ZkHead, record::Kind};
use belfry_test_servers::{Cut, Kind as Server, Proxy, database, wait_until, zookeeper};
use prost::Message;
use tokio::runtime::Runtime;

use super::{SqlStore, SqliteStore, Store, Superseded, Unusable, ZkStore, ensure_identity};
use crate::core::{Key, Write};
use crate::zookeeper::Ensemble;
use belfry_connect::sql::Database;

/// Gives a new connection to the same store.
type Open<'a> = &'a (dyn Fn() -> Box<dyn Store> + Sync);

fn put(name: &str, text: &str) -> Write {
    let app =
        AppRecord { spec: Some(AppSpec { url: text.into(), ..AppSpec::named(name) }), ..Default::default() };
    Write::of(Key::App(name.into()), Some(&Record { kind: Some(Kind::App(app)) }))
}

fn delete(name: &str) -> Write {
    Write::of(Key::App(name.into()), None)
}

fn texts(store: &mut dyn Store) -> BTreeMap<String, String> {
    let app = |record: Record| if let Some(Kind::App(app)) = record.kind { app.spec } else { None };
    store.load().unwrap().into_iter().filter_map(app).map(|app| (app.name, app.url)).collect()
}

fn clear(store: &mut dyn Store) -> u64 {
    let epoch = store.begin_epoch(0).unwrap();
    let writes: Vec<_> = texts(store).keys().map(|name| delete(name)).collect();
    store.commit(epoch, &writes).unwrap();
    epoch
}

fn check_backend(open: Open) {
    keeps_commits_and_fences_old_leaders(open);
    takes_100_000_records_and_large_ones_in_one_commit(open);
    a_reader_sees_whole_commits_while_a_leader_writes(open);
}

fn keeps_commits_and_fences_old_leaders(open: Open) {
    let mut first = open();
    assert_eq!((first.load().unwrap(), first.identity().unwrap()), (Vec::new(), None));
    let epoch = first.begin_epoch(1000).unwrap();
    assert_eq!(epoch, 1000);
    let identity = ensure_identity(&mut *first, epoch, None).unwrap();
    let names = ["a", "A", "a ", "b", "报表🙂", "?'\\"];
    first.commit(epoch, &names.map(|name| put(name, "1"))).unwrap();
    first.commit(epoch, &[put("a", "2"), delete("b"), delete("never there")]).unwrap();
    first.commit(epoch, &[]).unwrap();

    let mut second = open();
    assert_eq!(second.identity().unwrap(), Some(identity.clone()));
    assert_eq!(second.begin_epoch(5).unwrap(), 1001, "an epoch grows even if the clock went back");
    assert!(first.commit(epoch, &[put("a", "3"), put("c", "3")]).unwrap_err().is::<Superseded>());
    let expected = [("?'\\", "1"), ("A", "1"), ("a", "2"), ("a ", "1"), ("报表🙂", "1")];
    assert_eq!(texts(&mut *second), expected.map(|(name, text)| (name.to_owned(), text.to_owned())).into());
    let records = second.load().unwrap();
    assert_eq!(
        ensure_identity(&mut *second, 1001, records.iter().find_map(super::as_identity)).unwrap(),
        identity
    );
    assert_eq!(first.begin_epoch(0).unwrap(), 1002);
    assert!(second.commit(1001, &[]).unwrap_err().is::<Superseded>(), "an empty commit checks the epoch too");
}

fn takes_100_000_records_and_large_ones_in_one_commit(open: Open) {
    let mut store = open();
    let epoch = clear(&mut *store);
    let mut expected: BTreeMap<_, _> =
        (0..100_000).map(|number| (format!("job{number}"), "x".repeat(100))).collect();
    expected.insert("large".into(), "0123456789".repeat(300_000));
    store.commit(epoch, &expected.iter().map(|(name, text)| put(name, text)).collect::<Vec<_>>()).unwrap();
    let mut reader = open();
    assert!(texts(&mut *reader) == expected);
    for bytes in [store.bytes(), reader.bytes()] {
        assert!((13_000_000..26_000_000).contains(&bytes), "it holds 13 MB of text, and says {bytes}");
    }
    clear(&mut *store);
    // ZooKeeper's log keeps the deletions until it has cleaned away what they hide.
    assert!(store.bytes() < 3_000_000, "{}", store.bytes());
    assert_eq!(texts(&mut *open()), BTreeMap::new());
}

fn a_reader_sees_whole_commits_while_a_leader_writes(open: Open) {
    let (mut store, is_done) = (open(), AtomicBool::new(false));
    let epoch = clear(&mut *store);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut reader = open();
            while !is_done.load(Ordering::SeqCst) {
                let seen = texts(&mut *reader);
                let rounds = seen.get("count").map_or(0, |count| count.parse().unwrap());
                assert_eq!(seen.len(), rounds + usize::from(rounds > 0));
            }
        });
        let commit = |round: usize| {
            store.commit(epoch, &[put("count", &round.to_string()), put(&format!("r{round}"), "")])
        };
        let outcome = (1..=400).try_for_each(commit);
        is_done.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

/// `open` goes through the proxy, and `marker` is in the request that makes a commit final.
fn settles_an_unclear_commit(open: Open, proxy: &Proxy, marker: &[u8]) {
    let mut store = open();
    let epoch = clear(&mut *store);
    for cut in [Cut::Request, Cut::Answer] {
        // ZooKeeper gets the large one in chunks.
        for size in [0, 2 << 20] {
            let text = format!("{cut:?} cut here{}", "x".repeat(size));
            proxy.cut_at(marker, cut);
            store.commit(epoch, &[put("a", &text)]).unwrap();
            assert!(proxy.has_cut() && texts(&mut *open())["a"] == text, "{cut:?} of {size}");
        }
    }
}

#[test]
fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    check_backend(&|| Box::new(SqliteStore::open(&folder.path().join("state.db")).unwrap()));
}

fn check_sql_backend(server: &belfry_test_servers::Database) {
    let (runtime, proxy) = (Runtime::new().unwrap(), Proxy::start(server.port));
    let connect =
        |url: &str| SqlStore::open(Database::parse(url, None, None).unwrap(), runtime.handle().clone());
    let open = || Box::new(connect(&server.url()).unwrap()) as Box<dyn Store>;
    let open_by_proxy = || Box::new(connect(&server.url_through(proxy.port)).unwrap()) as Box<dyn Store>;
    check_backend(&open);
    settles_an_unclear_commit(&open_by_proxy, &proxy, b"COMMIT");

    let mut frozen = open_by_proxy();
    let epoch = clear(&mut *frozen);
    proxy.cut_at(b"COMMIT", Cut::Freeze);
    let mut next = open();
    std::thread::scope(|scope| {
        // Whether it gets in again before the next leader or is fenced depends on who is quicker.
        let commit = scope.spawn(move || frozen.commit(epoch, &[put("a", "frozen")]));
        wait_until("the freeze", || proxy.has_cut());
        assert!(next.begin_epoch(0).unwrap() > epoch, "a frozen leader does not keep its lock");
        assert_eq!(commit.join().unwrap().is_ok(), texts(&mut *next).contains_key("a"));
    });

    server.sql("UPDATE belfry_parts SET format = 1");
    open().load().unwrap();
    assert_eq!(server.sql("SELECT format FROM belfry_parts"), "1", "reading leaves an older format");
    next.begin_epoch(0).unwrap();
    assert_eq!(server.sql("SELECT format FROM belfry_parts"), "2");

    server.sql("UPDATE belfry_parts SET format = 3");
    let before = server.sql("SELECT * FROM belfry_parts");
    assert!(format!("{:#}", connect(&server.url()).err().unwrap()).contains("has format version 3"));
    assert!(next.begin_epoch(0).unwrap_err().is::<Unusable>());
    assert_eq!(server.sql("SELECT * FROM belfry_parts"), before);
}

#[test]
fn postgresql() {
    check_sql_backend(&database!(Server::PostgreSql));
}

#[test]
fn mariadb() {
    check_sql_backend(&database!(Server::MariaDb));
}

#[test]
fn mysql() {
    check_sql_backend(&database!(Server::MySql));
}

#[test]
fn zookeeper() {
    let (server, runtime) = (zookeeper!(), Runtime::new().unwrap());
    let proxy = Proxy::start(server.address.port());
    let ensemble = |port: u16| Ensemble {
        servers: format!("127.0.0.1:{port}"),
        namespace: "suite".into(),
        digest: Some("belfry:secret".into()),
        tls: None,
        session_timeout: Duration::from_secs(20),
    };
    let open_at = |port| Box::new(ZkStore::new(ensemble(port), runtime.handle().clone())) as Box<dyn Store>;
    let open = || open_at(server.address.port());
    check_backend(&open);
    settles_an_unclear_commit(&|| open_at(proxy.port), &proxy, b"cut here");

    let (client, path) =
        (runtime.block_on(ensemble(server.address.port()).connect()).unwrap(), "/suite/belfry/store");
    let nodes = || runtime.block_on(client.get_children(path)).unwrap().0.len();
    let mut store = open();
    let epoch = clear(&mut *store);
    for round in 0..1000 {
        store.commit(epoch, &[put("a", &round.to_string())]).unwrap();
    }
    assert!(nodes() <= 130, "old segments are cleaned away: {}", nodes());

    // A leader that stops between the chunks of a commit.
    let mut stopped = open_at(proxy.port);
    let epoch = clear(&mut *stopped);
    proxy.cut_at(b"the last chunk", Cut::Freeze);
    std::thread::scope(|scope| {
        let commit = scope.spawn(move || {
            stopped.commit(epoch, &[put("a", &"x".repeat(2 << 20)), put("b", "the last chunk")])
        });
        wait_until("the last chunk", || proxy.has_cut());
        assert_eq!(texts(&mut *store), BTreeMap::new());
        let epoch = store.begin_epoch(0).unwrap();
        store.commit(epoch, &[put("c", "new")]).unwrap();
        let error = commit.join().unwrap().unwrap_err();
        assert!(error.is::<Superseded>(), "{error:#}");
    });
    assert_eq!(texts(&mut *open()), [("c".to_owned(), "new".to_owned())].into());

    let newer = ZkHead { format: 3, ..Default::default() }.encode_to_vec();
    runtime.block_on(client.set_data(path, &newer, None)).unwrap();
    assert!(store.begin_epoch(0).unwrap_err().to_string().contains("has format version 3"));
    assert_eq!(runtime.block_on(client.get_data(path)).unwrap().0, newer);
}

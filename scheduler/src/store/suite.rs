//! What every backend must do. `open` gives a new connection to the same, initially empty, store.

use belfry_common::proto::{Record, record::Kind};

use super::{SqliteStore, Store, ensure_identity};
use crate::core::{Key, Write};

fn put(name: &str, value: u64) -> Write {
    Write { key: Key::App(name.into()), record: Some(Record { kind: Some(Kind::Sequence(value)) }) }
}

fn values(store: &mut dyn Store) -> Vec<u64> {
    let value =
        |record: Record| if let Some(Kind::Sequence(value)) = record.kind { Some(value) } else { None };
    let mut values: Vec<_> = store.load().unwrap().into_iter().filter_map(value).collect();
    values.sort_unstable();
    values
}

fn check_backend(open: impl Fn() -> Box<dyn Store>) {
    let mut first = open();
    let epoch = first.claim(1000).unwrap();
    assert_eq!(epoch, 1000);
    let identity = ensure_identity(&mut *first, epoch, &mut Vec::new()).unwrap();
    first.commit(epoch, &[put("a", 1), put("b", 2), put("报表", 3)]).unwrap();
    first.commit(epoch, &[put("a", 4), Write { key: Key::App("b".into()), record: None }]).unwrap();

    let mut second = open();
    assert_eq!(second.claim(5).unwrap(), 1001, "an epoch grows even if the clock went back");
    assert!(first.commit(epoch, &[put("a", 5), put("c", 6)]).is_err(), "the old leader is fenced");
    assert_eq!(values(&mut *second), [3, 4]);
    let mut records = second.load().unwrap();
    assert_eq!(ensure_identity(&mut *second, 1001, &mut records).unwrap(), identity);
}

#[test]
fn sqlite_keeps_commits_and_fences_old_leaders() {
    let folder = tempfile::tempdir().unwrap();
    check_backend(|| Box::new(SqliteStore::open(&folder.path().join("state.db")).unwrap()));
}

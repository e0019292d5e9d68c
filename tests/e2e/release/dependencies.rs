//! The crates that Belfry depends on.

use std::path::Path;

use serde_json::Value;

use super::{ROOT, sources};
use crate::support::*;

/// Those that may go into a binary under Apache-2.0 with no more than their notice.
const PERMISSIVE: &str =
    "0BSD Apache-2.0 BSD-2-Clause BSD-3-Clause ISC MIT MIT-0 Unicode-3.0 Zlib bzip2-1.0.6";
/// Only generated code names them.
const USED_UNSEEN: [(&str, &str); 2] = [("belfry-common", "tonic"), ("belfry-common", "tonic-prost")];

fn cargo(arguments: &str) -> String {
    run_in(Path::new(ROOT), &format!("cargo {arguments} --locked --offline"))
}

/// Takes `A AND (B OR C)`, which is as deep as they go.
fn is_permissive(licence: &str) -> bool {
    let is_listed = |name: &str| PERMISSIVE.split(' ').any(|own| own == name.trim_matches(['(', ')', ' ']));
    licence.split(" AND ").all(|part| part.replace('/', " OR ").split(" OR ").any(is_listed))
}

#[test]
fn every_linked_crate_has_a_permissive_licence() {
    assert!(!is_permissive("MIT AND (GPL-3.0 OR MPL-2.0)") && !is_permissive(""));
    let tree = cargo("tree --package belfry --edges normal --prefix none --no-dedupe --format '{l}: {p}'");
    let others = Vec::from_iter(tree.lines().filter(|line| !is_permissive(line.split(':').next().unwrap())));
    assert_eq!((others, tree.contains("tokio")), (vec![], true));
}

#[test]
fn every_dependency_is_used() {
    let metadata: Value = cargo("metadata --no-deps --format-version 1").parse().unwrap();
    let (mut unused, mut named) = (Vec::new(), Vec::new());
    for package in metadata["packages"].as_array().unwrap() {
        let targets = package["targets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|target| Path::new(target["src_path"].as_str().unwrap()));
        let code = String::from_iter(targets.flat_map(|start| sources(start.parent().unwrap(), ".rs")));
        for name in
            package["dependencies"].as_array().unwrap().iter().map(|own| own["name"].as_str().unwrap())
        {
            let is_used = USED_UNSEEN.contains(&(package["name"].as_str().unwrap(), name))
                || code.contains(&format!("{}::", name.replace('-', "_")));
            unused.extend((!is_used).then(|| format!("{name} in {}", package["name"])));
            named.push(name);
        }
    }
    let shared = include_str!("../../../Cargo.toml").split_once("[workspace.dependencies]").unwrap().1;
    let shared = shared
        .lines()
        .take_while(|line| !line.starts_with('['))
        .filter_map(|line| Some(line.split_once(" = ")?.0));
    unused.extend(shared.filter(|name| !named.contains(name)).map(str::to_owned));
    assert_eq!(unused, [""; 0]);

    let has_binary = |package: &&Value| package["targets"].to_string().contains(r#""kind":["bin"]"#);
    let with_binaries = metadata["packages"].as_array().unwrap().iter().filter(has_binary).count();
    assert_eq!(with_binaries, 1, "`cargo install --git` takes a package's name if several have binaries");
}

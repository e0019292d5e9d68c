//! What each layer of the scheduler may import. `docs/architecture.md` gives the reasons.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quote::ToTokens;
use syn::{Item, UseTree};

/// Each top module, with the others that it may import. `service` starts all of them.
const LAYERS: [(&str, &str); 22] = [
    ("core", ""),
    ("logging", ""),
    ("peer", ""),
    ("signals", ""),
    ("tls", ""),
    // These two are the connections that the store and others share. They import only its errors.
    ("sqlite", "store"),
    ("zookeeper", "store"),
    ("store", "core sqlite zookeeper"),
    ("delivery", "core"),
    ("history", "core driver sqlite store"),
    ("storage", "history sqlite store zookeeper"),
    ("election", "storage store zookeeper"),
    ("driver", "core delivery election history store"),
    ("payloads", "core driver"),
    ("artifacts", "driver election"),
    ("files", "artifacts core election history"),
    ("forecasts", "core driver election"),
    ("providers", "core driver election logging payloads peer tls zookeeper"),
    ("settings", "core files logging providers storage tls zookeeper"),
    ("replay", "core settings"),
    ("transfer", "artifacts core election history settings storage store zookeeper"),
    ("api", "artifacts core driver election files forecasts history payloads peer providers settings tls"),
];

/// The code of each module, by its path from the crate, without comments and tests.
fn modules() -> BTreeMap<String, Vec<Item>> {
    fn read(path: &Path, module: &str, found: &mut BTreeMap<String, Vec<Item>>) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { module.to_owned() } else { format!("{module}::{name}") };
        if ["tests", "suite", "lib"].contains(&name) {
            return;
        }
        if path.is_dir() {
            for entry in path.read_dir().unwrap() {
                read(&entry.unwrap().path(), &module, found);
            }
            return;
        }
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let mut items = syn::parse_file(&Vec::from_iter(code).join("\n")).unwrap().items;
        items.retain(|item| !matches!(item, Item::Mod(_)));
        found.insert(module.trim_start_matches("::src::").to_owned(), items);
    }
    let mut found = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("scheduler/src"), "", &mut found);
    found
}

fn text_of(items: &[Item]) -> String {
    let text: String = items.iter().map(|item| format!("{} ", item.to_token_stream())).collect();
    text.replace(" :: ", "::")
}

fn words_of(items: &[Item]) -> BTreeSet<String> {
    text_of(items)
        .split(|own: char| !own.is_alphanumeric() && !"_:".contains(own))
        .map(str::to_owned)
        .collect()
}

fn flatten(prefix: &str, tree: &UseTree, paths: &mut BTreeSet<String>) {
    match tree {
        UseTree::Path(path) => flatten(&format!("{prefix}{}::", path.ident), &path.tree, paths),
        UseTree::Group(group) => {
            for tree in &group.items {
                flatten(prefix, tree, paths);
            }
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            paths.insert(format!("{prefix}{ident}"));
        }
        UseTree::Glob(_) => {
            paths.insert(prefix.to_owned());
        }
    }
}

/// Every path that the code imports or writes out.
fn paths_in(items: &[Item]) -> BTreeSet<String> {
    let mut paths = words_of(items);
    paths.retain(|word| word.contains("::") && !word.ends_with("::"));
    for item in items {
        if let Item::Use(import) = item {
            flatten("", &import.tree, &mut paths);
        }
    }
    paths
}

/// For each module, the other modules of the crate that it names.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules();
    let resolve = |module: &str, path: &str| {
        let mut place: Vec<_> = module.split("::").collect();
        let mut found = None;
        for (index, part) in path.split("::").enumerate() {
            match part {
                "crate" => place.clear(),
                "super" => place.truncate(place.len() - 1),
                _ => place.push(part),
            }
            if modules.contains_key(&place.join("::")) {
                found = Some(place.join("::"));
            } else if index > 0 || !place.is_empty() {
                break;
            }
        }
        found.filter(|other| other != module)
    };
    let imports_of = |(module, items): (&String, &Vec<Item>)| {
        (module.clone(), paths_in(items).iter().filter_map(|path| resolve(module, path)).collect())
    };
    modules.iter().map(imports_of).collect()
}

fn top_of(module: &str) -> &str {
    module.split("::").next().unwrap()
}

/// Takes away the modules that import none of the others, for as long as there are any.
fn modules_in_circles(mut imports: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, imported| !imported.is_disjoint(&left));
        if imports.len() == left.len() {
            return left.into_iter().collect();
        }
    }
}

#[test]
fn each_layer_imports_only_what_it_may() {
    let mut forbidden = Vec::new();
    for (module, imported) in imports().iter().filter(|(module, _)| top_of(module) != "service") {
        let layer = top_of(module);
        let (_, allowed) =
            LAYERS.iter().find(|(own, _)| *own == layer).unwrap_or_else(|| panic!("list {layer}"));
        for other in imported {
            if top_of(other) != layer && !allowed.split(' ').any(|name| name == top_of(other)) {
                forbidden.push(format!("{module} imports {other}"));
            }
        }
    }
    assert_eq!(forbidden, [""; 0]);
}

#[test]
fn the_api_has_no_import_circle() {
    let mut imports = imports();
    imports.retain(|module, _| top_of(module) == "api");
    assert_eq!(modules_in_circles(imports.clone()), [""; 0]);

    imports.get_mut("api::error").unwrap().insert("api::v1::jobs".to_owned());
    assert!(modules_in_circles(imports).contains(&"api::services".to_owned()), "a circle went unnoticed");
}

#[test]
fn the_core_has_no_clock_thread_file_socket_or_randomness() {
    let outside = "tokio:: rand:: std::fs std::net std::env std::thread std::process std::time::Instant \
        std::time::SystemTime std::sync::Mutex std::sync::RwLock belfry_common::time::now_millis jiff::";
    for (module, items) in modules().iter().filter(|(module, _)| top_of(module) == "core") {
        for path in paths_in(items) {
            assert!(!outside.split_whitespace().any(|start| path.starts_with(start)), "{module} uses {path}");
        }
    }
}

#[test]
fn placement_access_and_the_outbox_know_nothing_of_the_core() {
    let modules = modules();
    for owner in ["core::placement", "core::access", "core::monitoring::outbox"] {
        assert!(modules.contains_key(owner));
        for (module, items) in modules.iter().filter(|(module, _)| module.starts_with(owner)) {
            let names_core = words_of(items).iter().any(|word| word.split("::").any(|part| part == "Core"));
            assert!(!names_core, "{module} names Core");
        }
    }
}

#[test]
fn only_the_containers_of_stored_records_mark_them() {
    let modules = modules();
    let marking = modules.iter().filter(|(_, items)| text_of(items).contains(". mark ("));
    let containers = "placement::fleet runs::slots state::run_with_shards state::status state::table state::tx \
        state::workload";
    assert_eq!(
        Vec::from_iter(marking.map(|(module, _)| module.trim_start_matches("core::"))),
        Vec::from_iter(containers.split_whitespace())
    );
}

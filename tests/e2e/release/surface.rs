//! Every public name, one a line. A release's list must hold for ever, and the newest must be complete, so
//! that nothing becomes public by accident.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use quote::ToTokens;
use serde_json::{Value, json};
use syn::{ImplItem, Item, TraitItem, Visibility};

use super::{ROOT, recording, releases, sources};
use crate::support::*;

const FILE: &str = "surface.txt";
const REQUESTS: &str = "AlertRule App Backfill Group Job LetterChoice LiteAction LiteConfig Login Manifest Principal \
    Progress RunChange Secret SignOnFinish SignOnStart Submission Upstream Verdict";
/// Stores and agents rely only on the numbers, so a name may change.
const RENAMED_IN_PROTOBUF: &[(&str, &str)] = &[
    ("LedgerEntry", "ArchivedRun"),
    ("Loan", "Allocation"),
    ("MemoRecord", "ProviderStateRecord"),
    ("Residence", "WorkerSlot"),
    ("borrow", "allocate"),
    ("borrowed", "autoscaled"),
    ("claim_ms", "consumer_lease_ms"),
    ("home", "data_dir_id"),
    ("lender_id", "provider_id"),
    ("loan", "allocation"),
    ("loan_arrived", "allocation_arrived"),
    ("loans", "allocations"),
    ("memo", "provider_state"),
    ("patience_ms", "timeout_ms"),
    ("pinned", "definition_copy"),
    ("repay", "release"),
    ("residence", "worker_slot"),
    ("residents", "warm_workers"),
];
const PYTHON_NAMES: &str = "
import belfry_sdk, inspect, re
for name in belfry_sdk.__all__:
    kind = getattr(belfry_sdk, name)
    assigned = re.findall(r'self[.]([a-z_]+)(?::.*)? = ', inspect.getsource(kind))
    for member in {*vars(kind), *vars(kind).get('__annotations__', ()), *assigned}:
        found = getattr(kind, member, None)
        if not member.startswith('_'):
            print(f'{name}.{member}', *(inspect.signature(found).parameters if inspect.isfunction(found) else ()))
    print(name)
";

fn source(path: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn between<'a>(text: &'a str, start: &'a str, end: char) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| rest.split(end).next())
}

/// A type or a schema's name. Whether it may be null is left out, since a request may send null for any field.
fn kind_of(field: &Value) -> String {
    let nullable_reference =
        &field["anyOf"].as_array().and_then(|choices| choices.iter().find(|one| one["type"] != "null"));
    let field = nullable_reference.unwrap_or(field);
    let kind = if field["$ref"].is_null() { &field["type"] } else { &field["$ref"] };
    kind.to_string().replace(['"', '[', ']'], "").replace("#/components/schemas/", "").replace(",null", "")
}

fn fields(place: &str, schema: &Value, lines: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        lines.push(format!("{place}.{name}: {}", kind_of(field)));
        if is_required && is_request(place) && !field["readOnly"].is_boolean() {
            lines.push(format!("{place}.{name} is required"));
        }
        if !field.to_string().contains(r#""readOnly":true"#) {
            fields(&format!("{place}.{name}"), field, lines);
        } else {
            // A request need not send anything in it.
            let mut inner = Vec::new();
            fields(&format!("{place}.{name}"), field, &mut inner);
            lines.extend(inner.into_iter().filter(|line| !line.ends_with(" is required")));
        }
    }
    let names = schema["enum"].as_array().into_iter().flatten().filter(|name| !name.is_null());
    lines.extend(names.map(|name| format!("{place} = {name}")));
    for inner in schema.get("items").into_iter().chain(schema["anyOf"].as_array().into_iter().flatten()) {
        fields(place, inner, lines);
    }
}

/// Only in a request can a required field break a program.
fn is_request(place: &str) -> bool {
    let schema = place.split('.').next().unwrap();
    schema.ends_with("Request") || REQUESTS.split_whitespace().any(|name| name == schema)
}

/// A line of an earlier list, as it is written today.
fn as_written_today(line: &str) -> Vec<String> {
    let line = line.replace(",null", "");
    if let Some(field) = line.strip_prefix("http ").and_then(|rest| rest.strip_suffix(" required"))
        && let Some((place, _)) = field.split_once(": ")
    {
        let required = is_request(place).then(|| format!("http {place} is required"));
        return [format!("http {field}")].into_iter().chain(required).collect();
    }
    if line.starts_with("protobuf ") {
        let renamed = |word: &str| {
            let name = word.trim_end_matches([' ', ':']);
            let found = RENAMED_IN_PROTOBUF.iter().find(|(old, _)| *old == name);
            found.map_or(word.to_owned(), |(old, new)| word.replace(old, new))
        };
        return vec![line.split_inclusive(' ').map(renamed).collect()];
    }
    // Release 0.1.0's list gave no name to a schema that may be null.
    vec![line.replace("LiteJob.config: null", "LiteJob.config: LiteConfig")]
}

fn http(belfry: &Belfry) -> Vec<String> {
    let (document, mut lines) = (belfry.get("/api/v1/openapi.json"), Vec::new());
    for (method, path) in every_route(belfry) {
        let parameters =
            document["paths"][&path][method.to_lowercase()]["parameters"].as_array().into_iter().flatten();
        let queries = parameters
            .filter(|own| own["in"] != "path")
            .map(|own| format!(" {}", own["name"].as_str().unwrap()));
        lines.extend(queries.chain([String::new()]).map(|query| format!("{method} {path}{query}")));
    }
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        fields(name, schema, &mut lines);
    }
    // A metric is listed only while it has a value.
    belfry.put_job("ended", json!({ "command": "true", "cron": "@yearly" }));
    belfry.finished(&belfry.submit("ended"));
    belfry.put_job("waiting", json!({ "pull": true }));
    belfry.submit("waiting");
    belfry.put_job("web", json!({ "command": "sleep 1d", "jobExecutionType": "DAEMON", "update": {} }));
    let metrics = belfry.call("GET", "/metrics", "").1;
    lines.into_iter().chain(between(&metrics, "# TYPE ", '\n').map(str::to_owned)).collect()
}

fn commands(words: &[&str]) -> Vec<String> {
    let mut help = Command::new(BINARY);
    help.args(words).arg("--help");
    let (help, own) = (success(help), format!("belfry {}", words.join(" ")));
    let below =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let below = below.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let flags =
        help.lines().map(str::trim_start).filter(|line| line.starts_with('-') && !line.starts_with("-h"));
    let flags = flags.flat_map(|line| line.split([' ', ',']).take(3).filter(|word| word.starts_with('-')));
    let names =
        flags.chain(between(&help, "[env: ", '=').map(|name| name.split(']').next().unwrap())).chain([""]);
    let lines = names.map(|name| format!("{} {name}", own.trim()).trim().to_owned());
    lines.chain(below.flat_map(|name| commands(&[words, &[name]].concat()))).collect()
}

/// The numbers that stores and agents rely on.
fn protobuf() -> Vec<String> {
    let (mut lines, mut parent) = (Vec::new(), "");
    let text = ["agent", "model", "store"].map(|name| source(&format!("common/proto/{name}.proto"))).concat();
    for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
        if let Some(name) = line.strip_prefix("message ").or(line.strip_prefix("enum ")) {
            parent = name.trim_end_matches([' ', '{', '}']);
        }
        lines.extend(
            (line.starts_with(' ') && line.contains(" = ")).then(|| format!("{parent}: {}", line.trim())),
        );
    }
    lines
}

fn rust_sdk() -> Vec<String> {
    let exports = [source("sdk/rust/src/lib.rs"), source("sdk/rust/src/lite/mod.rs")].concat();
    let names =
        between(&exports, "\npub use ", ';').flat_map(|path| path.split([':', '{', '}', ',', ' ', '\n']));
    let names = BTreeSet::from_iter(names.filter(|name| name.starts_with(char::is_uppercase)));
    let text =
        |tokens: &dyn ToTokens| tokens.to_token_stream().to_string().replace(", )", ")").replace(",)", ")");
    let is_public = |visibility: &Visibility| matches!(visibility, Visibility::Public(_));
    let members = |item: Item| -> Option<(String, Vec<String>)> {
        Some(match item {
            Item::Struct(own) if is_public(&own.vis) => {
                let open = own.fields.iter().filter(|field| is_public(&field.vis));
                (
                    text(&own.ident),
                    open.map(|field| format!("{}: {}", text(&field.ident), text(&field.ty))).collect(),
                )
            }
            Item::Enum(own) if is_public(&own.vis) => {
                (text(&own.ident), own.variants.iter().map(|variant| text(&variant.ident)).collect())
            }
            Item::Trait(own) if is_public(&own.vis) => {
                let method = |item: &TraitItem| match item {
                    TraitItem::Fn(own) => {
                        Some(text(&own.sig) + if own.default.is_some() { "" } else { " required" })
                    }
                    _ => None,
                };
                (text(&own.ident), own.items.iter().filter_map(method).collect())
            }
            Item::Impl(own) => {
                let method = |item: &ImplItem| match item {
                    ImplItem::Fn(own) if is_public(&own.vis) => Some(text(&own.sig)),
                    _ => None,
                };
                (
                    text(&own.self_ty).split(' ').next()?.to_owned(),
                    own.items.iter().filter_map(method).collect(),
                )
            }
            _ => return None,
        })
    };
    let files = sources(&Path::new(ROOT).join("sdk/rust/src"), ".rs");
    let items = files.iter().flat_map(|file| syn::parse_file(file).unwrap().items).filter_map(members);
    let open = items.filter(|(name, _)| names.contains(name.as_str()));
    let lines =
        open.flat_map(|(name, members)| members.into_iter().map(move |member| format!("{name}: {member}")));
    lines.chain(names.iter().map(ToString::to_string)).collect()
}

fn java_sdk(scratch: &Belfry) -> Vec<String> {
    let jar = scratch.path("sdk.jar").display().to_string();
    let script =
        format!("sdk/java/build.sh {jar} && javap -public -cp {jar} $(jar tf {jar} | sed -n 's/.class$//p')");
    let (printed, mut class) = (run_in(Path::new(ROOT), &script), None);
    let name = |line: &str| {
        if line.ends_with('{') {
            class = line
                .starts_with("public")
                .then(|| line.split(' ').find(|word| word.starts_with("belfry")).unwrap().to_owned());
        }
        Some(format!("{}:{}", class.as_ref()?, line.strip_prefix(" ")?))
    };
    printed.lines().filter_map(name).collect()
}

/// Read from the sources, since compiling them takes Spring.
fn spring_modules() -> Vec<String> {
    let types =
        r"grep -rlE '^public ' sdk/spring*/src/main/java | sed 's/.*main.java.//; s/.java$//; y|/|.|'";
    let schema = source("sdk/spring/src/main/resources/belfry/spring/jobs.xsd");
    let in_xml = between(&schema, " name=\"", '"').map(|name| format!("xml {name}"));
    run_in(Path::new(ROOT), types).lines().map(str::to_owned).chain(in_xml).collect()
}

#[test]
fn every_public_name_of_a_release_is_still_there_and_every_new_one_is_recorded() {
    needs!(succeeds("command -v javap && command -v python3"), "a JDK and Python");
    let (belfry, keys) = (Belfry::start(&[]), source("scheduler/src/settings/keys.rs"));
    let mut python = Command::new("python3");
    python.args(["-Bc", PYTHON_NAMES]).current_dir(Path::new(ROOT).join("sdk/python"));
    let parts = [
        ("http", http(&belfry)),
        ("command", commands(&[])),
        (
            "setting",
            between(&keys, "ours(\"", '"')
                .chain(between(&keys, "theirs(\"", '"'))
                .map(str::to_owned)
                .collect(),
        ),
        ("protobuf", protobuf()),
        ("rust", rust_sdk()),
        ("java", java_sdk(&belfry)),
        ("spring", spring_modules()),
        ("python", success(python).lines().map(str::to_owned).collect()),
    ];
    let now = BTreeSet::from_iter(
        parts.iter().flat_map(|(kind, lines)| lines.iter().map(move |line| format!("{kind} {line}\n"))),
    );
    if let Some(folder) = recording() {
        std::fs::write(folder.join(FILE), String::from_iter(now.clone())).unwrap();
    }
    let recorded = String::from_iter(
        releases().iter().map(|folder| std::fs::read_to_string(folder.join(FILE)).unwrap()),
    );
    let recorded = BTreeSet::from_iter(recorded.lines().flat_map(as_written_today).map(|line| line + "\n"));
    assert_eq!(String::from_iter(recorded.difference(&now).cloned()), "", "these were promised");
    let advice = "raise the version in Cargo.toml, and run this with BELFRY_RECORD_RELEASE=1";
    assert_eq!(String::from_iter(now.difference(&recorded).cloned()), "", "these are new: {advice}");
}

//! Reading the files of `belfry apply`.
//!
//! YAML takes `1.10`, `007` and `true` for a number or a flag. Where a field is text, it is read as
//! it was written instead.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use belfry_api::alert::AlertRule;
use belfry_api::app::App;
use belfry_api::group::Group;
use belfry_api::job::Job;
use belfry_api::schema::{FieldKind, fields_of};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::Usage;

/// No two kinds of definition give one name to fields of different kinds, apart from fields that are `Other`.
static KINDS: LazyLock<BTreeMap<String, FieldKind>> = LazyLock::new(|| {
    let all = [fields_of::<Group>(), fields_of::<App>(), fields_of::<Job>(), fields_of::<AlertRule>()];
    let text = all.into_iter().flatten().filter(|field| field.kind != FieldKind::Other);
    text.map(|field| (field.name, field.kind)).collect()
});

/// Its definitions stay plain JSON, since it is the scheduler that knows their fields and checks them.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    groups: Option<Vec<Definition>>,
    /// A scheduler of release 0.1 would refuse even an empty list.
    #[serde(skip_serializing_if = "is_empty")]
    resources: Option<Vec<Definition>>,
    apps: Option<Vec<Definition>>,
    jobs: Option<Vec<Definition>>,
    alerts: Option<Vec<Definition>>,
}

#[derive(Serialize)]
struct Definition(Map<String, Value>);

struct TextOrList(Value);

/// All of them as one body for `/api/v1/apply`.
pub(super) fn read_manifests(paths: &[PathBuf]) -> anyhow::Result<Manifest> {
    let mut all = Manifest::default();
    for path in paths.iter().map(|path| files_at(path)).collect::<anyhow::Result<Vec<_>>>()?.concat() {
        let manifests =
            parse(&read_text(&path)?).map_err(|problem| Usage(format!("{}: {problem}", path.display())))?;
        for Manifest { groups, resources, apps, jobs, alerts } in manifests {
            let lists = [&mut all.groups, &mut all.resources, &mut all.apps, &mut all.jobs, &mut all.alerts];
            for (list, more) in lists.into_iter().zip([groups, resources, apps, jobs, alerts]) {
                list.get_or_insert_default().extend(more.into_iter().flatten());
            }
        }
    }
    Ok(all)
}

fn is_empty(list: &Option<Vec<Definition>>) -> bool {
    list.as_ref().is_none_or(Vec::is_empty)
}

/// `-` is standard input.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.with_context(|| Usage(format!("cannot read {}", path.display())))?;
    let text = belfry_common::text::decode(&bytes).map_err(|malformed| {
        Usage(format!("{} is not UTF-8, at line {}; save it as that", path.display(), malformed.line()))
    })?;
    Ok(text.into_owned())
}

fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let Ok(entries) = std::fs::read_dir(path) else { return Ok(vec![path.to_owned()]) };
    let is_manifest = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden
            && path.extension().is_some_and(|ending| {
                ["yaml", "yml", "json"].iter().any(|own| ending.eq_ignore_ascii_case(own))
            })
    };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    ensure!(!files.is_empty(), Usage(format!("{} holds no .yaml, .yml or .json file", path.display())));
    files.sort();
    Ok(files)
}

fn parse(text: &str) -> Result<Vec<Manifest>, String> {
    let manifests: Vec<Manifest> = belfry_common::yaml::documents(text)?;
    if manifests.is_empty() {
        Err("it is empty; begin with `jobs:`, `apps:`, `groups:`, `resources:` or `alerts:`".into())
    } else {
        Ok(manifests)
    }
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self(Map::new()))
    }
}

impl<'de> Visitor<'de> for Definition {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the fields of a definition")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            let value = match KINDS.get(&name) {
                Some(FieldKind::Text) => json!(fields.next_value::<Option<String>>()?),
                Some(FieldKind::TextMap) => {
                    json!(fields.next_value::<Option<BTreeMap<String, Option<String>>>>()?)
                }
                Some(FieldKind::TextOrList) => {
                    fields.next_value::<Option<TextOrList>>()?.map_or(Value::Null, |own| own.0)
                }
                Some(FieldKind::Other) | None => fields.next_value()?,
            };
            self.0.insert(name, value);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for TextOrList {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self(Value::Null))
    }
}

impl<'de> Visitor<'de> for TextOrList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a list of texts; put it in quotes")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    /// `true` and `false` are commands too.
    fn visit_bool<E>(self, flag: bool) -> Result<Self, E> {
        Ok(Self(flag.to_string().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element::<String>().transpose())
            .collect::<Result<Value, _>>()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_as_it_was_written() {
        let file = "jobs:\n- jobName: 007\n  command: [sleep, 1.10]\n  env: {MODE: 0755, GO: no, V: 1.10}\n  gang: true\n---\njobs: [{command: true}]";
        let jobs = parse(file)
            .unwrap()
            .into_iter()
            .flat_map(|manifest| manifest.jobs.unwrap())
            .map(|job| Value::from(job.0));
        let first = json!({ "jobName": "007", "command": ["sleep", "1.10"], "env": { "GO": "no", "MODE": "0755", "V": "1.10" }, "gang": true });
        assert_eq!(jobs.collect::<Value>(), json!([first, { "command": "true" }]));
    }
}

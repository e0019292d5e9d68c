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
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};
use serde_saphyr::Spanned;

use super::origins::{Origin, Origins};
use crate::failure::Usage;

/// No two kinds of definition give one name to fields of different kinds, apart from fields that are `Other`.
static KINDS: LazyLock<BTreeMap<String, FieldKind>> = LazyLock::new(|| {
    let all = [fields_of::<Group>(), fields_of::<App>(), fields_of::<Job>(), fields_of::<AlertRule>()];
    let text = all.into_iter().flatten().filter(|field| field.kind != FieldKind::Other);
    text.map(|field| (field.name, field.kind)).collect()
});

/// Each list of a file, what one of its items is called, and the field that has its name.
const LISTS: [[&str; 3]; 6] = [
    ["groups", "group", "name"],
    ["resources", "resource", "name"],
    ["calendars", "calendar", "name"],
    ["apps", "app", "appName"],
    ["jobs", "job", "jobName"],
    ["alerts", "alert", "name"],
];

/// One document of a file, with its lists in the order of `LISTS`.
#[derive(Default)]
struct Document([Vec<Spanned<Definition>>; 6]);

/// It stays plain JSON, since it is the scheduler that knows the fields and checks them.
#[derive(Default)]
struct Definition {
    fields: Map<String, Value>,
    field_lines: BTreeMap<String, u64>,
}

struct TextOrList(Value);

/// Its values stay text, which the scheduler turns into the parameter's type.
#[derive(Default, Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields, expecting = "a parameter such as {type: date}")]
struct Parameter {
    r#type: Option<String>,
    r#enum: Option<Vec<String>>,
    default: Option<String>,
    description: Option<String>,
}

/// All of them as one body for `/api/v1/apply`.
pub(super) fn read_manifests(paths: &[PathBuf], is_recursive: bool) -> anyhow::Result<(Value, Origins)> {
    let (body, origins, problems) = read_what_parses(paths, is_recursive)?;
    let problems = Vec::from_iter(problems.iter().map(|(file, problem)| format!("{file}: {problem}")));
    ensure!(problems.is_empty(), Usage(problems.join("\n")));
    Ok((body, origins))
}

/// A file that does not parse, and why not.
type Unread = (String, String);

pub(super) fn read_what_parses(
    paths: &[PathBuf],
    is_recursive: bool,
) -> anyhow::Result<(Value, Origins, Vec<Unread>)> {
    let (mut body, mut origins, mut problems) =
        (BTreeMap::<_, Vec<_>>::new(), Origins::default(), Vec::new());
    let mut has_documents = false;
    for path in
        paths.iter().map(|path| files_at(path, is_recursive)).collect::<anyhow::Result<Vec<_>>>()?.concat()
    {
        let file = path.display().to_string();
        let documents = parse(&read_text(&path)?).map_err(|problem| problems.push((file.clone(), problem)));
        has_documents |= documents.as_ref().is_ok_and(|documents| !documents.is_empty());
        let lists = documents.into_iter().flatten().flat_map(|document| LISTS.into_iter().zip(document.0));
        for ([list, kind, name_field], definitions) in lists {
            for Spanned { value: Definition { fields, field_lines }, referenced, .. } in definitions {
                let sent = body.entry(list).or_default();
                let name = fields.get(name_field).and_then(Value::as_str).unwrap_or_default();
                let maps = fields.iter().filter(|(field, _)| KINDS.get(*field) == Some(&FieldKind::TextMap));
                for (field, entries) in maps.filter_map(|(field, value)| Some((field, value.as_object()?))) {
                    for (key, _) in
                        entries.iter().filter(|(key, value)| value.is_null() && !key.contains([':', '=']))
                    {
                        let (line, key) = (field_lines[field], super::output::text(key));
                        eprintln!(
                            "warning: {file}:{line}: {field}.{key} has no value, and is left out; quote a value that is empty or has a comma"
                        );
                    }
                }
                let subjects = [format!("{kind} '{name}'"), format!("{list}[{}]", sent.len())];
                origins.add(Origin { subjects, file: file.clone(), line: referenced.line(), field_lines });
                sent.push(fields);
            }
        }
    }
    if body.is_empty() && problems.is_empty() {
        let problem = "it is empty; begin with `jobs:`, `apps:`, `groups:`, `resources:` or `alerts:`";
        ensure!(has_documents, Usage(format!("{}: {problem}", paths[0].display())));
        eprintln!("warning: the files define nothing");
    }
    Ok((Value::from_iter(body), origins, problems))
}

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.with_context(|| Usage(format!("cannot read {}", path.display())))?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_bytes(path)?;
    let text = belfry_common::text::decode(&bytes).map_err(|malformed| {
        Usage(format!("{} is not UTF-8, at line {}; save it as that", path.display(), malformed.line()))
    })?;
    Ok(text.into_owned())
}

fn files_at(path: &Path, is_recursive: bool) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    // It leaves out hidden files, and so `.git` and the links inside a mounted ConfigMap.
    for entry in
        ignore::WalkBuilder::new(path).standard_filters(false).hidden(true).follow_links(true).build()
    {
        match entry {
            Ok(entry) if is_manifest(entry.path()) => files.push(entry.into_path()),
            Err(error) if is_recursive || error.depth() <= Some(1) => eprintln!("warning: {error}"),
            _ => {}
        }
    }
    files.sort();
    let below = Vec::from_iter(files.extract_if(.., |file| !is_recursive && file.parent() != Some(path)));
    let unread = below.first().map(|first| {
        format!(
            "{} in its subfolders, such as {}, would be read only with --recursive",
            below.len(),
            first.display()
        )
    });
    let hint = unread.as_ref().map_or(String::new(), |unread| format!("; {unread}"));
    ensure!(!files.is_empty(), Usage(format!("{} holds no .yaml, .yml or .json file{hint}", path.display())));
    if let Some(unread) = unread {
        eprintln!("warning: of the files in {}, {unread}", path.display());
    }
    Ok(files)
}

fn is_manifest(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|own| ending.eq_ignore_ascii_case(own)) && !path.is_dir()
}

fn parse(text: &str) -> Result<Vec<Document>, String> {
    belfry_common::yaml::untagged_documents(text)
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("lists of definitions, such as `jobs:`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut lists: A) -> Result<Self, A::Error> {
        while let Some(name) = lists.next_key::<String>()? {
            match LISTS.iter().position(|[list, ..]| *list == name) {
                Some(index) => self.0[index] = lists.next_value::<Option<_>>()?.unwrap_or_default(),
                // A place for anchors, as in Compose and in GitLab's files.
                None if name.starts_with("x-") || name.starts_with('.') => {
                    lists.next_value::<IgnoredAny>()?;
                }
                None => {
                    let known = LISTS.map(|[list, ..]| list).join(", ");
                    return Err(A::Error::custom(format!(
                        "unknown field `{name}`; the top of a file has {known}, and for anchors any name that begins with x-"
                    )));
                }
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Definition {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the fields of a definition")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(Spanned { value: name, defined, .. }) = fields.next_key::<Spanned<String>>()? {
            self.field_lines.insert(name.clone(), defined.line());
            let mut value = match KINDS.get(&name) {
                _ if name == "parameters" => {
                    let declared = fields.next_value::<Option<BTreeMap<String, Option<Parameter>>>>()?;
                    declared
                        .into_iter()
                        .flatten()
                        .map(|(name, own)| (name, json!(own.unwrap_or_default())))
                        .collect()
                }
                _ if name == "waitFor" || name == "hook" => {
                    json!(fields.next_value::<Option<BTreeMap<String, Option<String>>>>()?)
                }
                Some(FieldKind::Text) => json!(fields.next_value::<Option<String>>()?),
                Some(FieldKind::TextMap) => {
                    json!(fields.next_value::<Option<BTreeMap<String, Option<String>>>>()?)
                }
                Some(FieldKind::TextOrList) => {
                    fields.next_value::<Option<TextOrList>>()?.map_or(Value::Null, |own| own.0)
                }
                Some(FieldKind::Other) | None => fields.next_value()?,
            };
            if name == "approval" && (value.is_null() || value == true) {
                return Err(A::Error::custom("write `approval: {}` to ask for an approval, or leave it out"));
            }
            if name == "update" && (value.is_null() || value == true) {
                return Err(A::Error::custom("write `update: {}` for rolling updates, or leave it out"));
            }
            if name == "healthCheck"
                && let Some(command @ Value::Bool(_)) = value.get_mut("command")
            {
                *command = command.to_string().into();
            }
            self.fields.insert(name, value);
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
            .flat_map(|Document([.., jobs, _])| jobs)
            .map(|job| Value::from(job.value.fields));
        let first = json!({ "jobName": "007", "command": ["sleep", "1.10"], "env": { "GO": "no", "MODE": "0755", "V": "1.10" }, "gang": true });
        assert_eq!(jobs.collect::<Value>(), json!([first, { "command": "true" }]));
    }
}

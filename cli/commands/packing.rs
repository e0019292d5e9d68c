//! Packing a folder for `belfry deploy`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use belfry_common::app::RUNS_AT_ROOT;
use belfry_common::text::decode_lossy;
use flate2::{Compression, write::GzEncoder};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::output::progress;
use crate::failure::Usage;

/// Names what is left out, as `.gitignore` does.
const IGNORE_FILE: &str = ".belfryignore";

/// The same files give the same bytes. `folder` is canonical.
pub(super) fn pack(folder: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    let mut entries = Vec::new();
    walk(folder, &mut Vec::new(), &mut entries)?;
    ensure!(
        !entries.is_empty(),
        Usage(format!("{} is empty, or {IGNORE_FILE} leaves out all of it", folder.display()))
    );
    if let Some(environment) =
        entries.iter().find(|path| path.ends_with("pyvenv.cfg")).and_then(|path| path.parent())
    {
        let name = environment.strip_prefix(folder)?.display();
        eprintln!(
            "note: run `{name}/bin/python -m ...` in jobs, since `activate` and the scripts beside it name this machine's folder"
        );
    }
    let bar = progress("packing [{bar:30}] {pos}/{len} files", entries.len() as u64);
    let mut archive = tar::Builder::new(GzEncoder::new(tempfile::NamedTempFile::new()?, Compression::fast()));
    archive.follow_symlinks(false);
    archive.mode(tar::HeaderMode::Deterministic);
    let mut global = header(tar::EntryType::XGlobalHeader, RUNS_AT_ROOT.len());
    archive.append_data(&mut global, "pax_global_header", RUNS_AT_ROOT.as_bytes())?;
    for path in bar.wrap_iter(entries.iter()) {
        let name = path.strip_prefix(folder)?;
        let packed = match portable_link(folder, name) {
            Some(target) => archive.append_link(&mut header(tar::EntryType::Symlink, 0), name, target),
            None => archive.append_path_with_name(path, name),
        };
        packed.with_context(|| format!("cannot pack {}", path.display()))?;
    }
    Ok(archive.into_inner()?.finish()?)
}

fn header(kind: tar::EntryType, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o644);
    header
}

/// For a link that names a file of the folder by its full path, which an agent does not have.
fn portable_link(folder: &Path, name: &Path) -> Option<PathBuf> {
    let target = fs::read_link(folder.join(name)).ok()?;
    let up = PathBuf::from_iter(name.components().skip(1).map(|_| ".."));
    Some(Path::new(".").join(up).join(target.strip_prefix(folder).ok()?))
}

/// `rules` are those of the folders above, the nearest last.
fn walk(folder: &Path, rules: &mut Vec<Gitignore>, found: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let listed = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = listed.with_context(|| Usage(format!("cannot read {}", folder.display())))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    rules.push(read_rules(folder)?);
    for entry in
        entries.iter().filter(|entry| entry.file_name() != ".git" && entry.file_name() != IGNORE_FILE)
    {
        let (path, kind) = (entry.path(), entry.file_type()?);
        let mut verdicts = rules.iter().rev().map(|rules| rules.matched(&path, kind.is_dir()));
        let is_ignored =
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore());
        if !is_ignored && (kind.is_dir() || kind.is_file() || kind.is_symlink()) {
            found.push(path.clone());
            if kind.is_dir() {
                walk(&path, rules, found)?;
            }
        }
    }
    rules.pop();
    Ok(())
}

fn read_rules(folder: &Path) -> anyhow::Result<Gitignore> {
    let path = folder.join(IGNORE_FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Gitignore::empty()),
        bytes => bytes.with_context(|| Usage(format!("cannot read {}", path.display())))?,
    };
    let mut rules = GitignoreBuilder::new(folder);
    for (number, line) in (1..).zip(decode_lossy(&bytes).lines().flat_map(|line| line.split('\r'))) {
        // As `.dockerignore` allows.
        let line = line.strip_prefix("./").map_or(line.to_owned(), |rest| format!("/{rest}"));
        rules
            .add_line(None, &line)
            .map_err(|error| Usage(format!("{}:{number}: {error}", path.display())))?;
    }
    Ok(rules.build()?)
}

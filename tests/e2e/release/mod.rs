//! What a release promises: its stores open, its public names stay, and it installs. `tests/releases/` has
//! a folder for each release, which is never changed once that is out.

mod dependencies;
mod packaging;
mod stores;
mod surface;

use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn releases() -> Vec<PathBuf> {
    let folders = Path::new(ROOT).join("tests/releases").read_dir().unwrap();
    let all = Vec::from_iter(folders.map(|folder| folder.unwrap().path()));
    assert!(!all.is_empty());
    all
}

/// With `BELFRY_RECORD_RELEASE=1`, this version's folder, for a test to write before it reads.
fn recording() -> Option<PathBuf> {
    let folder = Path::new(ROOT).join("tests/releases").join(env!("CARGO_PKG_VERSION"));
    std::env::var_os("BELFRY_RECORD_RELEASE")
        .map(|_| std::fs::create_dir_all(&folder).map(|()| folder).unwrap())
}

/// Of the files below a folder that end so, but for what builds leave there.
fn sources(folder: &Path, ending: &str) -> Vec<String> {
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let read = |path: &PathBuf| match path.file_name().unwrap().to_str().unwrap() {
        "target" | "node_modules" | ".git" => Vec::new(),
        _ if path.is_dir() => sources(path, ending),
        name => Vec::from_iter(name.ends_with(ending).then(|| std::fs::read_to_string(path).unwrap())),
    };
    paths.iter().flat_map(read).collect()
}

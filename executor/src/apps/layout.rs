//! Where in an unpacked app its command runs.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;

use crate::files::entries;

const NAMES_SHOWN: usize = 8;
const MAX_LINKS: usize = 40;

/// The one folder that holds everything, if there is one. What macOS and Windows add beside it does not count.
pub(super) fn single_top_folder(root: &Path) -> Option<PathBuf> {
    let is_extra = |name: &str| {
        name.starts_with("._")
            || ["__macosx", ".ds_store", "desktop.ini", "thumbs.db"].contains(&&*name.to_lowercase())
    };
    let mut top = entries(root)
        .filter(|entry| !entry.file_name().is_some_and(|name| is_extra(&name.to_string_lossy())));
    let first = top.next()?;
    (top.next().is_none() && first.symlink_metadata().is_ok_and(|found| found.is_dir())).then_some(first)
}

/// Of the root and the top folder, the one from which the command finds what it names: a file, or else the top folder
/// itself, as in `python3 -m src.etl`. If it names neither, the top folder, unless the app `runs_at_root`.
pub(super) fn work_dir<'a>(
    root: &'a Path,
    top_folder: Option<&'a Path>,
    runs_at_root: bool,
    words: &[String],
) -> &'a Path {
    let Some(top) = top_folder else { return root };
    let stays_inside =
        |word: &&Path| word.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let mut files = words.iter().map(Path::new).filter(stays_inside);
    let by_file = files.find_map(|word| [root, top].into_iter().find(|folder| folder.join(word).is_file()));
    let names_top_folder = || {
        let name = top.file_name().unwrap_or_default();
        let (is_in_root, is_in_top) =
            (|word: &str| root.join(word).exists(), |word: &str| top.join(word).exists());
        let words = Vec::from_iter(words.iter().flat_map(|word| word.split_whitespace()));
        let names_it = |pair: &[&str]| {
            let takes_name = matches!(pair[0], "cd" | "import" | "from")
                || pair[0].starts_with('-') && pair[0].ends_with('m');
            let first = pair[1].trim_start_matches("./").split(['.', '/', ';']).next().unwrap_or_default();
            first == name
                && (takes_name || pair[1].contains('/') && is_in_root(pair[1]) && !is_in_top(pair[1]))
        };
        let has_namesake = top.join(name).exists() || top.join(name).with_added_extension("py").exists();
        words.windows(2).any(names_it) && !has_namesake
    };
    by_file.unwrap_or_else(|| if runs_at_root || names_top_folder() { root } else { top })
}

/// Jobs can write below the root, so no link that they made may be followed out of it.
fn open_within(root: &Path, folder: &Path) -> std::io::Result<Dir> {
    let below = folder.strip_prefix(root).map_err(std::io::Error::other)?;
    Dir::open_ambient_dir(root, cap_std::ambient_authority())?.open_dir(Path::new(".").join(below))
}

/// For a script that was packed without its execute bit.
pub(super) fn make_executable(root: &Path, work_dir: &Path, program: &str) -> std::io::Result<()> {
    let folder = open_within(root, work_dir)?;
    if folder
        .metadata(program)
        .is_ok_and(|found| found.is_file() && cap_std::fs::MetadataExt::mode(&found) & 0o100 == 0)
    {
        folder.open(program)?.into_std().set_permissions(std::fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Where a chain of links leaves the app, if nothing is there.
fn missing_link_target(folder: &Dir, work_dir: &Path, program: &str) -> Option<PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(folder.read_link_contents(link).ok()?));
    let mut chain = std::iter::successors(Some(PathBuf::from(program)), next).skip(1).take(MAX_LINKS);
    chain.find(|target| target.is_absolute()).filter(|_| !work_dir.join(program).exists())
}

/// A shell says "not found" both of a script that is missing and of one whose interpreter is.
pub(super) fn why_not_found(root: &Path, work_dir: &Path, program: &str) -> Option<String> {
    let folder = open_within(root, work_dir).ok()?;
    if let Some(target) = missing_link_target(&folder, work_dir, program) {
        return Some(format!("{program} is a link to {}, which this agent does not have", target.display()));
    }
    if work_dir.join(program).is_file() {
        let mut start = Vec::new();
        folder.open(program).ok()?.take(256).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(&start);
        let interpreter = start.strip_prefix("#!")?.split_whitespace().next()?;
        let problem = format!("{program} begins with #!{interpreter}, which this agent does not have");
        return (!Path::new(interpreter).exists()).then_some(problem);
    }
    let is_plain = program.chars().all(|own| own.is_alphanumeric() || "/._-".contains(own));
    if !is_plain || !program.contains('/') || program.starts_with('/') {
        return None;
    }
    let nearest = Path::new(program).ancestors().find(|path| folder.is_dir(path)).unwrap_or(Path::new("."));
    let names = folder
        .read_dir(nearest)
        .ok()?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names = Vec::from_iter(names.take(NAMES_SHOWN));
    names.sort();
    Some(format!("the app has no {program}; in {} it has [{}]", nearest.display(), names.join(", ")))
}

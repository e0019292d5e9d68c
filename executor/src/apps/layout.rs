//! Where in an unpacked app its command runs.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;

use crate::files::entries;

const NAMES_SHOWN: usize = 8;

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

/// The top folder, unless the first word of the command that names a file finds it from the root.
pub(super) fn work_dir<'a>(root: &'a Path, top_folder: Option<&'a Path>, words: &[String]) -> &'a Path {
    let Some(top) = top_folder else { return root };
    let stays_inside =
        |word: &&Path| word.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let mut files = words.iter().map(Path::new).filter(stays_inside);
    files.find_map(|word| [root, top].into_iter().find(|folder| folder.join(word).is_file())).unwrap_or(top)
}

/// For a script that was packed without its execute bit.
pub(super) fn make_executable(work_dir: &Path, program: &str) -> std::io::Result<()> {
    // Jobs can write here, so no link that they made may be followed out.
    let folder = Dir::open_ambient_dir(work_dir, cap_std::ambient_authority())?;
    if folder
        .metadata(program)
        .is_ok_and(|found| found.is_file() && cap_std::fs::MetadataExt::mode(&found) & 0o100 == 0)
    {
        folder.open(program)?.into_std().set_permissions(std::fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// A shell says "not found" both of a script that is missing and of one whose interpreter is.
pub(super) fn why_not_found(work_dir: &Path, program: &str) -> Option<String> {
    let folder = Dir::open_ambient_dir(work_dir, cap_std::ambient_authority()).ok()?;
    if folder.is_file(program) {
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

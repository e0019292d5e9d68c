//! Where in an unpacked app its command runs.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;

use crate::files::entries;

/// The one folder that holds everything, if there is one. What macOS adds beside it does not count.
pub(super) fn single_top_folder(root: &Path) -> Option<PathBuf> {
    let is_macos_extra = |name: &str| name.starts_with("._") || ["__MACOSX", ".DS_Store"].contains(&name);
    let mut top = entries(root)
        .filter(|entry| !entry.file_name().is_some_and(|name| is_macos_extra(&name.to_string_lossy())));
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

/// Mends a script that was packed without its execute bit.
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

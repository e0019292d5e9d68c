//! Undoing what macOS and Windows do to an app's files.

use std::ffi::OsStr;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use belfry_common::text::without_utf8_mark;

const APPLE_DOUBLE: &[u8] = b"\x00\x05\x16\x07";
const FIRST_LINE_BYTES: u64 = 4096;
/// A longer one has a payload behind its text.
const MAX_SCRIPT_BYTES: u64 = 4 << 20;

/// A file as it should be written.
pub(super) struct Normalized<R> {
    pub content: io::Chain<Cursor<Vec<u8>>, R>,
    /// Whether it needs an execute bit, whatever the archive says.
    pub is_program: bool,
    pub bytes_dropped: u64,
}

/// Windows tools write backslashes. In a name that has slashes too, one is a letter like any other.
pub(super) fn with_slashes(name: &[u8]) -> PathBuf {
    let is_windows = !name.strip_prefix(b"./").unwrap_or(name).contains(&b'/');
    let name =
        Vec::from_iter(name.iter().map(|byte| if is_windows && *byte == b'\\' { b'/' } else { *byte }));
    OsStr::from_bytes(&name).into()
}

/// `None` for the attributes that macOS packs beside a file, which `lib/*` or `*.sh` would take for the real thing.
pub(super) fn normalize<R: Read>(name: &Path, mut content: R) -> io::Result<Option<Normalized<R>>> {
    let mut start = Vec::new();
    content.by_ref().take(FIRST_LINE_BYTES).read_to_end(&mut start)?;
    if name.file_name().is_some_and(|name| name.as_bytes().starts_with(b"._"))
        && start.starts_with(APPLE_DOUBLE)
    {
        return io::copy(&mut content.take(MAX_SCRIPT_BYTES), &mut io::sink()).map(|_| None);
    }
    let text = without_utf8_mark(&start);
    let is_script = text.starts_with(b"#!") || name.extension().is_some_and(|ending| ending == "sh");
    let is_windows = text.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r"));
    let mut bytes_dropped = 0;
    if is_script && (is_windows || text.len() < start.len()) {
        let rest = content.by_ref().take(MAX_SCRIPT_BYTES).read_to_end(&mut start)?;
        if (rest as u64) < MAX_SCRIPT_BYTES && !start.contains(&0) {
            let lines = without_utf8_mark(&start).split(|byte| *byte == b'\n');
            let unix =
                Vec::from_iter(lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line))).join(&b'\n');
            bytes_dropped = (start.len() - unix.len()) as u64;
            start = unix;
        }
    }
    let is_program = is_script || start.starts_with(b"\x7fELF");
    Ok(Some(Normalized { content: Cursor::new(start).chain(content), is_program, bytes_dropped }))
}

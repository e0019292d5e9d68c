//! A damaged `history.db` is kept under another name, so that the history can go on in a new one.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use belfry_common::time::{UnixMillis, now_millis};

const PREFIX: &str = "history.damaged-";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DamagedHistory(pub(super) String);

/// Nothing may have the file open.
pub(super) fn set_aside(path: &Path, finding: &anyhow::Error) -> io::Result<()> {
    let kept = path.with_file_name(format!("{PREFIX}{}.db", now_millis()));
    // The file itself goes last, since a log without it would count as damage again.
    for extension in ["db-shm", "db-wal", "db"] {
        match fs::rename(path.with_extension(extension), kept.with_extension(extension)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    tracing::error!("{finding}. {}", advice(&kept));
    Ok(())
}

/// Since when a damaged file lies beside the one at `path`, and what to do.
pub(super) fn notice(path: &Path) -> Option<(UnixMillis, String)> {
    let time_in = |name: &str| name.strip_prefix(PREFIX)?.split('.').next()?.parse().ok();
    let names = fs::read_dir(path.parent()?).ok()?.flatten().map(|records| records.file_name());
    let since: UnixMillis = names.filter_map(|name| time_in(name.to_str()?)).max()?;
    Some((since, format!("history.db was damaged. {}", advice(Path::new(&format!("{PREFIX}{since}.db"))))))
}

fn advice(kept: &Path) -> String {
    format!(
        "It is kept as {}, and a new one lacks the older runs and logs. To bring back a backup's, stop the \
         scheduler and run: belfry restore FILE --history-only. Then delete the damaged files",
        kept.display()
    )
}

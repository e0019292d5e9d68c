//! The files through which an attempt gets its state and its inputs, and gives its result.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::ensure;
use belfry_common::outcome::MAX_OUTCOME_BYTES;
use belfry_common::proto::{AttemptState, Launch, Outcome, ReasonCode, Report};

use super::InputsFile;
use crate::files::ensure_folder;

/// Hidden, since the folder is the job's to fill and to empty.
const RESULT: &str = ".belfry-result";
const STATE: &str = ".belfry-state";
pub(super) const INPUTS: &str = ".belfry-inputs";
const HOOK_BODY: &str = ".belfry-hook-body";
const INPUT_DIR: &str = ".belfry-input";
pub const OUTPUT_DIR: &str = ".belfry-output";

/// Fills the attempt's new folder.
pub fn hand_in(
    launch: &Launch,
    inputs: Option<&InputsFile>,
    input_files: Option<&Path>,
    folder: &Path,
) -> io::Result<()> {
    if let Some(state) = &launch.state {
        write_readable(&folder.join(STATE), state)?;
    }
    match inputs {
        // Other attempts share the file, and this one must not be able to change it.
        Some(shared) if launch.sandbox => drop(fs::copy(shared.path(), folder.join(INPUTS))?),
        Some(shared) => fs::hard_link(shared.path(), folder.join(INPUTS))?,
        None => write_readable(&folder.join(INPUTS), launch.inputs.as_deref().unwrap_or("[]"))?,
    }
    if let Some(body) = &launch.hook_body {
        write_readable(&folder.join(HOOK_BODY), body)?;
    }
    if let Some(fetched) = input_files {
        fs::rename(fetched, folder.join(INPUT_DIR))?;
    }
    if launch.output_files.is_some() {
        ensure_folder(&folder.join(OUTPUT_DIR), 0o777)?;
    }
    Ok(())
}

/// Whether `hand_in` would write only an empty list of inputs, if it is given no files either.
pub fn needs_no_files(launch: &Launch) -> bool {
    let Launch { state, inputs, hook_body, output_files, .. } = launch;
    state.is_none() && inputs.is_none() && hook_body.is_none() && output_files.is_none()
}

/// The variables that name those files. `seen_at` is where the job sees the folder.
pub fn variables(
    launch: &Launch,
    has_input_files: bool,
    seen_at: &Path,
) -> impl Iterator<Item = (String, String)> {
    let files = [
        ("BELFRY_STATE", STATE, true),
        ("BELFRY_INPUTS", INPUTS, true),
        ("BELFRY_RESULT", RESULT, true),
        ("BELFRY_HOOK_BODY", HOOK_BODY, launch.hook_body.is_some()),
        ("BELFRY_INPUT_DIR", INPUT_DIR, has_input_files),
        ("BELFRY_OUTPUT_DIR", OUTPUT_DIR, launch.output_files.is_some()),
    ];
    let named = files.into_iter().filter(|(_, _, is_named)| *is_named);
    named.map(|(variable, name, _)| (variable.to_owned(), seen_at.join(name).display().to_string()))
}

pub fn remove_if_unused(folder: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(INPUTS)).and_then(|()| fs::remove_dir(folder))
}

pub fn has_result(folder: &Path) -> bool {
    !folder.join(RESULT).symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Adds the result file to the report. One that cannot be read fails an attempt that had succeeded.
pub fn collect(folder: &Path, is_sandboxed: bool, report: &mut Report) {
    match read_result(folder, is_sandboxed) {
        Ok(outcome) => report.outcome = outcome.map(Box::new),
        Err(error) if report.state() == AttemptState::Succeeded => {
            report.set_state(AttemptState::Failed);
            report.reason =
                Some(ReasonCode::BadResult.because(format!("wrote a bad $BELFRY_RESULT: {error}")));
        }
        Err(_) => {}
    }
}

fn read_result(folder: &Path, is_sandboxed: bool) -> anyhow::Result<Option<Outcome>> {
    // The job may be another user's, so it must not get the agent to read some other file, or to wait.
    let file = match File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(folder.join(RESULT))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let found = file.metadata()?;
    // In a sandbox the folder is a mount of its own, so no file can be linked into it.
    ensure!(
        found.is_file() && (is_sandboxed || found.uid() == folder.metadata()?.uid()),
        "it is not a plain file of the job's user"
    );
    let mut bytes = Vec::new();
    file.take(MAX_OUTCOME_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(Outcome::parse(&belfry_common::text::decode_lossy(&bytes))?))
}

fn write_readable(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(content.as_ref())?;
    file.set_permissions(fs::Permissions::from_mode(0o644))
}

//! Telling an app's format from its content, and unpacking it.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use belfry_common::app::{RUNS_AT_ROOT, without_archive_suffix};
use belfry_common::proto::AppLimits;
use tar::EntryType;

use super::compression::decompress;
use super::confined::Confined;
use super::layout::single_top_folder;
use super::portable::with_slashes;

const BLOCK: usize = 512;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// What a zip's directory may hold for each entry, on average.
const DIRECTORY_BYTES_PER_ENTRY: u64 = 512;
/// What may follow a tar's end: padding, and nothing of size.
const MAX_PADDING: u64 = 64 << 20;

const USUAL_SCRIPTS: [&str; 2] = ["bin/start.sh", "start.sh"];
/// Zip files that are programs, by their endings, and what runs each.
const ZIPPED_PROGRAMS: [(&str, &str); 5] = [
    (".jar", "java -jar"),
    (".war", "java -jar"),
    (".pyz", "python3"),
    (".pex", "python3"),
    (".par", "python3"),
];

/// Without a `#!` line.
const SCRIPTS: [(&str, &str); 6] = [
    (".py", "python3"),
    (".js", "node"),
    (".php", "php"),
    (".pl", "perl"),
    (".rb", "ruby"),
    (".R", "Rscript"),
];
const DATA_FILES: [&str; 8] = [".csv", ".json", ".md", ".sql", ".txt", ".xml", ".yaml", ".yml"];
const FOREIGN_ARCHIVES: [&str; 10] =
    [".7z", ".br", ".cab", ".cpio", ".iso", ".lz", ".lz4", ".lzma", ".rar", ".Z"];

/// What a download has turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unpacked {
    Archive {
        runs_at_root: bool,
    },
    /// It is there as it came, apart from its compression.
    File(Entry),
}

/// How an app can be started, as far as its files tell.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    /// This file is run, by this command unless it runs by itself.
    Program { runner: Option<&'static str>, file: String },
    /// An archive with none of the usual scripts, or a file of data.
    Unknown,
    /// Of a format that no agent unpacks.
    ForeignArchive,
}

/// Fails as an agent would, apart from the limits on size. `scratch` is an empty folder.
pub fn try_unpacking(app: &Path, name: &str, scratch: &Path) -> anyhow::Result<Entry> {
    let limits =
        AppLimits { fetched_bytes: u64::MAX / 2, unpacked_bytes: u64::MAX / 2, entries: u64::MAX / 2 };
    let mut target = Confined::new(scratch, limits, None)?;
    if let Unpacked::File(entry) = unpack(app, name, &mut target)? {
        return Ok(entry);
    }
    let folders = [Some(scratch.to_owned()), single_top_folder(scratch)];
    let is_there = |script: &&str| folders.iter().flatten().any(|folder| folder.join(script).is_file());
    let script = USUAL_SCRIPTS.into_iter().find(is_there);
    Ok(script.map_or(Entry::Unknown, |script| Entry::Program { runner: None, file: script.to_owned() }))
}

/// `name` is the last part of the URL.
pub(super) fn unpack(download: &Path, name: &str, target: &mut Confined) -> anyhow::Result<Unpacked> {
    let mut file = BufReader::new(File::open(download)?);
    let zipped_program =
        ZIPPED_PROGRAMS.into_iter().find(|(ending, _)| name.to_ascii_lowercase().ends_with(ending));
    match file.fill_buf()? {
        [b'P', b'K', 3, 4, ..] if zipped_program.is_none() => {
            return unpack_zip(file, target).map(|()| Unpacked::Archive { runs_at_root: false });
        }
        [b'P', b'K', 5, 6, ..] => bail!("it is an empty zip archive"),
        _ => {}
    }
    let (mut content, suffix) = decompress(file)?;
    let start = first_bytes(&mut content, BLOCK)?;
    let is_tar = is_tar_header(&start);
    let is_program = start.starts_with(b"#!") || start.starts_with(b"\x7fELF");
    let is_text = !start.contains(&0);
    let opening = belfry_common::text::decode_lossy(&start).trim_start().to_lowercase();
    let is_page = ["<!doctype html", "<html"].iter().any(|tag| opening.starts_with(tag));
    let content = Cursor::new(start).chain(content);
    if is_tar {
        return unpack_tar(content, target);
    }
    // An error page, or the first few bytes of an archive, must not be run as a script.
    ensure!(!is_page, "it is a web page, perhaps one that asks for a login");
    ensure!(is_program || without_archive_suffix(name).is_none(), "it is neither a tar nor a zip archive");
    let file = name.strip_suffix(suffix).unwrap_or(name).to_owned();
    target.add_file(Path::new(&file), 0o755, None, content)?;
    let by_ending = |endings: &[(&str, &'static str)]| {
        endings.iter().find(|(ending, _)| file.ends_with(ending)).map(|own| own.1)
    };
    let is_foreign = FOREIGN_ARCHIVES.iter().any(|ending| file.ends_with(ending)) || file.contains(".tar.");
    let is_data = DATA_FILES.iter().any(|ending| file.ends_with(ending));
    Ok(Unpacked::File(match zipped_program.map(|own| own.1).or(by_ending(&SCRIPTS)) {
        _ if is_program => Entry::Program { runner: None, file },
        Some(runner) => Entry::Program { runner: Some(runner), file },
        None if is_foreign => Entry::ForeignArchive,
        None if is_text && !is_data => Entry::Program { runner: None, file },
        None => Entry::Unknown,
    }))
}

fn first_bytes(reader: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// By the header's checksum, which even the oldest tar format has.
fn is_tar_header(block: &[u8]) -> bool {
    block.len() == BLOCK && {
        let mut recomputed = tar::Header::from_byte_slice(block).clone();
        recomputed.set_cksum();
        tar::Header::from_byte_slice(block)
            .cksum()
            .is_ok_and(|stated| recomputed.cksum().ok() == Some(stated))
    }
}

fn unpack_tar(content: impl Read, target: &mut Confined) -> anyhow::Result<Unpacked> {
    let mut runs_at_root = false;
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed {
        content,
        allowance: &allowance,
        excess: "an entry's header is over the limit of 1 MiB",
    });
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type() == EntryType::XGlobalHeader {
            runs_at_root |= first_bytes(&mut entry, BLOCK)? == RUNS_AT_ROOT.as_bytes();
            continue;
        }
        allowance.set(usize::MAX);
        // `belfry deploy` packed it, and not on Windows.
        let name = if runs_at_root { entry.path()?.into_owned() } else { with_slashes(&entry.path_bytes()) };
        add_tar_entry(&mut entry, &name, target).with_context(|| format!("at {}", name.display()))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // The library takes an early end of input for the archive's end, so look for the second closing
    // block. Reading on to the end also makes the decompressor check its own trailer.
    let rest = io::copy(&mut archive.into_inner().content.take(MAX_PADDING), &mut io::sink())?;
    ensure!(rest >= BLOCK as u64, "it is cut short: the archive's end is missing");
    Ok(Unpacked::Archive { runs_at_root })
}

/// Bounds what the library reads between entries, since it holds that in memory.
struct Rationed<'a, R> {
    content: R,
    allowance: &'a Cell<usize>,
    excess: &'static str,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        let left = self.allowance.get().checked_sub(count);
        self.allowance.set(left.unwrap_or(0));
        left.ok_or_else(|| io::Error::other(self.excess))?;
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.content.seek(to)
    }
}

fn add_tar_entry(
    entry: &mut tar::Entry<impl Read>,
    name: &Path,
    target: &mut Confined,
) -> anyhow::Result<()> {
    let link = entry.link_name()?.unwrap_or_default().into_owned();
    match entry.header().entry_type() {
        EntryType::Directory => target.add_folder(name),
        EntryType::Regular if name.as_os_str().as_encoded_bytes().ends_with(b"/") => target.add_folder(name),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let (size, mode) = (entry.size(), entry.header().mode()?);
            let seconds = entry.header().mtime().ok().map(Duration::from_secs);
            let modified = seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(seconds));
            ensure!(
                target.add_file(name, mode, modified, entry)?.is_none_or(|length| length == size),
                "it is cut short"
            );
            Ok(())
        }
        EntryType::Symlink => target.add_symlink(name, &link),
        EntryType::Link => target.add_hard_link(name, &link),

        _ => bail!("only files, folders and links are allowed in an app"),
    }
}

fn unpack_zip(file: BufReader<File>, target: &mut Confined) -> anyhow::Result<()> {
    let excess = "its directory is too long for the limit on entries (app_max_entries)";
    let directory = target.max_entries().saturating_mul(DIRECTORY_BYTES_PER_ENTRY) as usize;
    let allowance = Cell::new(directory.saturating_add(MAX_HEADER_BYTES));
    let opened = zip::ZipArchive::new(Rationed { content: file, allowance: &allowance, excess });
    // After an error the library looks for another directory, and reports only that there is none.
    let mut archive =
        opened.map_err(|error| if allowance.get() == 0 { anyhow!(excess) } else { error.into() })?;
    allowance.set(usize::MAX);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        // Windows tools write backslashes.
        let written = entry.name()?.replace('\\', "/");
        let name = Path::new(&written);
        let added = if written.ends_with('/') {
            target.add_folder(name)
        } else if entry.is_symlink() {
            let link = io::read_to_string((&mut entry).take(4096))?;
            target.add_symlink(name, Path::new(&link))
        } else {
            target.add_file(name, entry.unix_mode().unwrap_or(0o755), None, &mut entry).map(drop)
        };
        added.with_context(|| format!("at {written}"))?;
    }
    Ok(())
}

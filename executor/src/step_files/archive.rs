//! A shard's files as a plain tar archive, so that one of them can be read by its offset.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use belfry_common::app::hexadecimal;
use belfry_common::files::ENTRIES_LISTED;
use belfry_common::proto::{FileEntry, StoredFiles};
use belfry_connect::disk::{Reserve, Sparing};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use sha2::{Digest, Sha256};
use tar::{Archive, Builder, EntryType, Header};

const MAX_ENTRIES: usize = 100_000;
const BLOCK_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 256 << 10;

struct Digesting<W> {
    inner: W,
    digest: Sha256,
    length: u64,
}

impl<W: Write> Write for Digesting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.digest.update(&bytes[..count]);
        self.length += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The job may be another user's, so it must not get the agent to read anything outside `temp_dir`, or to wait.
pub fn pack(
    temp_dir: &Path,
    name: &str,
    is_sandboxed: bool,
    limit: u64,
    file: &mut File,
) -> anyhow::Result<StoredFiles> {
    let own = Dir::open_ambient_dir(temp_dir, ambient_authority())?;
    let (owner, root) = (own.dir_metadata()?.uid(), own.open_dir(name).context("the folder is gone")?);
    let too_large = format!("it is over the limit of {} MiB (files_max_mb)", limit >> 20);
    let found = walk(&root)?;
    ensure!(found.iter().filter_map(|(_, size)| *size).fold(0, u64::saturating_add) <= limit, too_large);

    let (mut reserve, mut stored) = (Reserve::default(), StoredFiles::default());
    let inner = BufWriter::with_capacity(BUFFER_BYTES, Sparing(file, &mut reserve));
    let mut builder = Builder::new(Digesting { inner, digest: Sha256::new(), length: 0 });
    for (path, size) in found {
        let mut header = Header::new_gnu();
        header.set_entry_type(if size.is_some() { EntryType::Regular } else { EntryType::Directory });
        header.set_size(size.unwrap_or(0));
        header.set_mode(0o755);
        let Some(bytes) = size else {
            builder.append_data(&mut header, &path, io::empty())?;
            continue;
        };
        let content = root.open_with(&path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK));
        let content = content.with_context(|| format!("cannot read {}", path.display()))?;
        let facts = content.metadata()?;
        // In a sandbox the folder is a mount of its own, so no file can be linked into it.
        let is_own = facts.is_file() && (is_sandboxed || facts.uid() == owner);
        ensure!(is_own, "{} is not a plain file of the job's user", path.display());
        header.set_mode(if facts.mode() & 0o100 == 0 { 0o644 } else { 0o755 });
        header.set_mtime(facts.mtime().max(0) as u64);
        let mut content = BufReader::with_capacity(BUFFER_BYTES, content).take(bytes);
        builder.append_data(&mut header, &path, &mut content)?;
        ensure!(content.limit() == 0, "{} changed while it was read", path.display());
        stored.count += 1;
        if let Some(name) =
            path.to_str().filter(|name| name.len() <= 255 && stored.entries.len() < ENTRIES_LISTED)
        {
            let offset = builder.get_ref().length - bytes.next_multiple_of(BLOCK_BYTES);
            stored.entries.push(FileEntry { name: name.to_owned(), bytes, offset });
        }
    }
    let mut written = builder.into_inner()?;
    written.flush()?;
    ensure!(written.length <= limit, too_large);
    Ok(StoredFiles { sha256: hexadecimal(&written.digest.finalize()), bytes: written.length, ..stored })
}

/// Each file with its size and each folder, in the order of their paths.
fn walk(root: &Dir) -> anyhow::Result<Vec<(PathBuf, Option<u64>)>> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in root
            .read_dir(Path::new(".").join(&folder))
            .with_context(|| format!("cannot read {}", folder.display()))?
        {
            let entry = entry?;
            let (path, facts) = (folder.join(entry.file_name()), entry.metadata()?);
            ensure!(
                facts.is_file() || facts.is_dir(),
                "{} is a link or a special file; copy its content there instead",
                path.display()
            );
            ensure!(found.len() < MAX_ENTRIES, "it is over the limit of 100,000 files");
            folders.extend(facts.is_dir().then(|| path.clone()));
            found.push((path, facts.is_file().then_some(facts.len())));
        }
    }
    found.sort();
    Ok(found)
}

/// All of it can be read by any user, whatever the agent's umask.
pub fn unpack(file: File, folder: &Path) -> anyhow::Result<()> {
    let (mut reserve, disk) = (Reserve::default(), File::open(folder)?);
    for entry in Archive::new(BufReader::with_capacity(BUFFER_BYTES, file)).entries()? {
        let mut entry = entry?;
        ensure!(
            matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Directory),
            "they hold a link"
        );
        reserve.keep(&disk, entry.size() as usize)?;
        entry.unpack_in(folder)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Seek;
    use std::os::unix::fs::{FileExt, symlink};

    use super::*;

    #[test]
    fn files_come_back_whole_and_by_their_offsets() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let long = format!("sub/{}.csv", "é ".repeat(60));
        let files = [("a", vec![7; 513]), ("empty", vec![]), (&long, vec![9; 512])];
        fs::create_dir_all(from.path().join("out/sub")).unwrap();
        for (name, content) in &files {
            fs::write(from.path().join("out").join(name), content).unwrap();
        }
        let mut file = tempfile::tempfile().unwrap();
        let stored = pack(from.path(), "out", false, 1 << 20, &mut file).unwrap();
        assert_eq!((stored.count, stored.bytes), (3, file.metadata().unwrap().len()));
        file.rewind().unwrap();
        unpack(file.try_clone().unwrap(), to.path()).unwrap();
        for (entry, (name, content)) in stored.entries.iter().zip(&files) {
            let mut found = vec![0; entry.bytes as usize];
            file.read_exact_at(&mut found, entry.offset).unwrap();
            assert_eq!((entry.name.as_str(), &found), (*name, content));
            assert_eq!(&fs::read(to.path().join(name)).unwrap(), content);
        }
    }

    #[test]
    fn links_and_too_much_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = |name| {
            pack(folder.path(), name, false, 1 << 20, &mut tempfile::tempfile().unwrap())
                .unwrap_err()
                .to_string()
        };
        symlink("/", folder.path().join("elsewhere")).unwrap();
        assert_eq!(refusal("elsewhere"), "the folder is gone");
        assert!(refusal(".").contains("elsewhere is a link"));
        fs::create_dir(folder.path().join("large")).unwrap();
        File::create(folder.path().join("large/sparse")).unwrap().set_len(1 << 40).unwrap();
        assert_eq!(refusal("large"), "it is over the limit of 1 MiB (files_max_mb)");
    }
}

//! The backup file. Its checksum and its last item show that it is whole.

use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use belfry_common::proto::{BackupHeader, BackupItem, backup_item::Kind};
use belfry_common::time::now_millis;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use prost::Message;
use tempfile::NamedTempFile;

use super::Contents;
use crate::store::check_format;

const MAGIC: &str = "belfry-backup";
const FORMAT: u32 = 2;

pub(super) struct Writer {
    output: GzEncoder<NamedTempFile>,
    items: u64,
    contents: Contents,
}

impl Writer {
    /// Readable by its owner alone, since it holds keys. It takes the name only once it is whole.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let is_replaceable = |found: Metadata| found.is_file() && (found.len() == 0 || open(path).is_ok());
        ensure!(path.metadata().ok().is_none_or(is_replaceable), "it exists, and is not an earlier backup");
        let draft = NamedTempFile::new_in(folder_of(path))?;
        let mut writer = Self {
            output: GzEncoder::new(draft, Compression::fast()),
            items: 0,
            contents: Contents::default(),
        };
        writer.add(Kind::Header(BackupHeader {
            magic: MAGIC.into(),
            format: FORMAT,
            created_at: now_millis(),
        }))?;
        Ok(writer)
    }

    pub fn add(&mut self, item: Kind) -> anyhow::Result<()> {
        self.contents.count(&item);
        self.items += 1;
        Ok(self.output.write_all(&BackupItem { kind: Some(item) }.encode_length_delimited_to_vec())?)
    }

    pub fn finish(mut self, path: &Path) -> anyhow::Result<Contents> {
        self.add(Kind::End(self.items))?;
        let draft = self.output.finish()?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder_of(path))?.sync_all()?;
        Ok(self.contents)
    }
}

/// Gives each item between the header and the end to `take`.
pub(super) fn read(
    path: &Path,
    mut take: impl FnMut(Kind) -> anyhow::Result<()>,
) -> anyhow::Result<Contents> {
    let mut input = open(path)?;
    let damaged = || format!("{} is damaged or cut short", path.display());
    let mut contents = Contents::default();
    for items in 1.. {
        match next_item(&mut input).with_context(damaged)? {
            Kind::End(count) => {
                // Reading on makes gzip check its sum.
                ensure!(count == items && input.fill_buf().with_context(damaged)?.is_empty(), damaged());
                break;
            }
            item => {
                contents.count(&item);
                take(item)?;
            }
        }
    }
    Ok(contents)
}

/// Reads past the header.
fn open(path: &Path) -> anyhow::Result<impl BufRead + use<>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut input = BufReader::new(GzDecoder::new(file));
    match next_item(&mut input) {
        Ok(Kind::Header(header)) if header.magic == MAGIC => {
            check_format(path.display(), header.format.into(), FORMAT.into())?
        }
        _ => bail!("{} is not a backup of Belfry", path.display()),
    }
    Ok(input)
}

fn next_item(input: &mut impl Read) -> anyhow::Result<Kind> {
    let mut prefix = Vec::new();
    while prefix.last().is_none_or(|byte| byte & 0x80 != 0) && prefix.len() < 5 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        prefix.extend(byte);
    }
    let (length, mut bytes) = (prost::decode_length_delimiter(&prefix[..])?, Vec::new());
    ensure!(input.take(length as u64).read_to_end(&mut bytes)? == length, "it ends inside an item");
    BackupItem::decode(&bytes[..])?.kind.context("an item is of an unknown kind")
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

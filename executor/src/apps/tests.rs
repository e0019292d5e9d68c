use std::io::Write;
use std::path::Path;

use belfry_common::proto::AppLimits;
use tar::EntryType::{self, Fifo, Link, Regular, Symlink};

use super::confined::Confined;
use super::{layout, unpack::unpack};

const LIMITS: AppLimits = AppLimits { fetched_bytes: 1 << 20, unpacked_bytes: 1 << 20, entries: 20 };

/// Each entry is its kind, its name, and its content or target. Names are written unchecked.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let content = if *kind == Regular { text.as_bytes() } else { &[] };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if *kind != Regular {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o4777);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Unpacks into `app` of the folder that it gives, and checks that nothing appeared beside it.
fn try_unpack(bytes: &[u8], name: &str) -> Result<tempfile::TempDir, String> {
    let folder = tempfile::tempdir().unwrap();
    let (download, root) = (folder.path().join("download"), folder.path().join("app"));
    std::fs::write(&download, bytes).unwrap();
    std::fs::create_dir(&root).unwrap();
    let mut target = Confined::new(&root, LIMITS, None).unwrap();
    let outcome = unpack(&download, name, &mut target).and_then(|_| target.finish());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    outcome.map(|_| folder).map_err(|error| format!("{error:#}"))
}

#[test]
fn nothing_leaves_the_folder() {
    for entries in [
        &[(Regular, "../escaped", "x")][..],
        &[(Regular, "/escaped", "x")],
        &[(Symlink, "up", ".."), (Regular, "up/escaped", "x")],
        &[(Symlink, "out", "/tmp"), (Regular, "out/escaped", "x")],
        &[(Symlink, "out", "/tmp"), (Symlink, "out/escaped", "x")],
        &[(Symlink, "a/self", ".."), (Symlink, "out", "a/self/.."), (Regular, "out/escaped", "x")],
        &[(Link, "copy", "../download")],
    ] {
        let error = try_unpack(&tar(entries), "app.tar").unwrap_err();
        assert!(error.contains("outside"), "{entries:?}: {error}");
    }
    assert!(try_unpack(&tar(&[(Fifo, "pipe", "")]), "app.tar").unwrap_err().contains("only files"));
}

#[test]
fn links_inside_work_and_dangerous_modes_go() {
    let archive = tar(&[(Regular, "./lib/a", "x"), (Symlink, "bin/b", "../lib/a"), (Link, "c", "lib/a")]);
    let app = try_unpack(&gzip(&archive), "download").unwrap();
    for name in ["app/bin/b", "app/c"] {
        assert_eq!(std::fs::read_to_string(app.path().join(name)).unwrap(), "x");
    }
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&app.path().join("app/c").metadata().unwrap()) & 0o7777,
        0o755
    );
}

#[test]
fn a_link_to_the_machines_files_is_kept_and_never_written_through() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    let target = outside.path().to_str().unwrap();
    let entries = [
        (Symlink, "python", target),
        (Symlink, "replaced", target),
        (Regular, "replaced", "x"),
        (Link, "copy", "python"),
    ];
    let app = try_unpack(&tar(&entries), "app.tar").unwrap();
    assert_eq!(app.path().join("app/python").read_link().unwrap(), outside.path());
    assert!(app.path().join("app/copy").is_symlink() && !app.path().join("app/replaced").is_symlink());
    assert_eq!(outside.as_file().metadata().unwrap().len(), 0);
    drop(outside);
    assert!(
        layout::why_not_found(app.path(), &app.path().join("app"), "./python")
            .unwrap()
            .contains("is a link to /")
    );
}

#[test]
fn each_compression_may_come_in_several_streams_and_be_padded() {
    let bzip2 = |bytes: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let archive = tar(&[(Regular, "a", "x")]);
    for compress in [gzip, bzip2, |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap()] {
        let streams = [compress(&archive[..700]), compress(&archive[700..])].concat();
        let app = try_unpack(&[&streams[..], &[0; 10_240]].concat(), "app.tgz").unwrap();
        assert_eq!(std::fs::read_to_string(app.path().join("app/a")).unwrap(), "x");
        assert!(try_unpack(&streams[..streams.len() - 1], "app.tgz").is_err());
    }
}

#[test]
fn a_zip_is_unpacked_unless_it_is_a_program() {
    use zip::CompressionMethod::{Bzip2, Deflated, Zstd};
    for method in [Bzip2, Deflated, Zstd] {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        zip.start_file("a", zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(b"x").unwrap();
        let zip = zip.finish().unwrap().into_inner();
        assert_eq!(std::fs::read(try_unpack(&zip, "app.zip").unwrap().path().join("app/a")).unwrap(), b"x");
        assert_eq!(
            std::fs::read(try_unpack(&zip, "app.jar").unwrap().path().join("app/app.jar")).unwrap(),
            zip
        );
    }
}

#[test]
fn an_archive_cut_anywhere_is_refused() {
    let archive = tar(&[(Regular, "a", &"x".repeat(700)), (Regular, "b", "y")]);
    for whole in [gzip(&archive), archive] {
        assert!(try_unpack(&whole, "app.tar.gz").is_ok());
        for length in (1..whole.len()).filter(|length| length % 128 == 0 || length % 37 == 1) {
            assert!(
                try_unpack(&whole[..length], "app.tar.gz").is_err(),
                "cut at {length} of {}",
                whole.len()
            );
        }
    }
}

#[test]
fn limits_are_named() {
    let mut long_name = tar::Builder::new(Vec::new());
    long_name.append_data(&mut tar::Header::new_gnu(), "n".repeat(2 << 20), &[][..]).unwrap();
    assert!(
        try_unpack(&long_name.into_inner().unwrap(), "a.tar")
            .unwrap_err()
            .contains("header is over the limit")
    );
    let large = gzip(&tar(&[(Regular, "zeros", &"0".repeat(2 << 20))]));
    assert!(try_unpack(&large, "a.tgz").unwrap_err().contains("app_max_unpacked_mb"));
    assert!(try_unpack(&tar(&[(Regular, "a", ""); 21]), "a.tar").unwrap_err().contains("app_max_entries"));
    assert!(
        try_unpack(&tar(&[(Regular, &"d/".repeat(30), "")]), "a.tar")
            .unwrap_err()
            .contains("app_max_entries")
    );
}

#[test]
fn the_work_dir_is_where_the_command_finds_its_script() {
    let work_dir = |file: &str, command: &str| {
        let app = try_unpack(&tar(&[(Regular, file, "x"), (Regular, "._extra", "")]), "a.tar").unwrap();
        let root = app.path().join("app");
        let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
        layout::work_dir(&root, layout::single_top_folder(&root).as_deref(), false, &words)
            .strip_prefix(&root)
            .unwrap()
            .to_owned()
    };
    assert_eq!(work_dir("my-job/bin/start.sh", "bin/start.sh"), Path::new("my-job"));
    assert_eq!(work_dir("my-job/bin/start.sh", "my-job/bin/start.sh"), Path::new(""));
    assert_eq!(work_dir("bin/start.sh", "/bin/sh bin/start.sh"), Path::new(""));
    for command in ["python3 -um src.etl", "cd src && make", "python3 -c import src.etl", "pytest src/"] {
        assert_eq!(work_dir("src/etl.py", command), Path::new(""), "{command}");
    }
    assert_eq!(work_dir("etl/etl.py", "python3 -m etl"), Path::new("etl"));
    assert_eq!(work_dir("tool/main.py", "python3 -m main"), Path::new("tool"));
}

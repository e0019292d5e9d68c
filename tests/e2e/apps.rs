//! Fetching, checking, unpacking and caching apps.

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const TAR_GZ: &str = "tar -czf out my-job";

fn sha256(file: &[u8]) -> String {
    Sha256::digest(file).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn cached_apps(belfry: &Belfry) -> usize {
    belfry.path("data/agent/belfry-work/apps").read_dir().unwrap().count()
}

#[track_caller]
fn fetch_failure(run: &Value) -> &str {
    assert_eq!((&run["state"], &run["reason"]["code"]), (&json!("failed"), &json!("fetchFailed")), "{run}");
    run["reason"]["message"].as_str().unwrap()
}

#[test]
fn every_format_is_known_by_its_content() {
    needs!(succeeds("command -v bzip2 && command -v xz && command -v zip"), "bzip2, xz and zip");
    let (belfry, files) = (Belfry::start(&[]), FileServer::start(Serve::NotFound));
    let archives = [
        "tar -cf out my-job",
        TAR_GZ,
        "tar -cjf out my-job",
        "tar -cJf out my-job",
        "zip -qr - my-job > out",
        "tar -cf out -C my-job .",
    ];
    for packer in archives {
        files.serve(Serve::Whole(pack("wc -c < data", packer)));
        belfry.put_app_and_job("app", &files.url("download?id=7"), json!({}));
        assert_eq!(belfry.output_of("app"), "100000\n", "{packer}");
    }
    for (packer, name) in
        [("cp my-job/bin/start.sh out", "sync"), ("gzip < my-job/bin/start.sh > out", "sync.gz")]
    {
        files.serve(Serve::Whole(pack("echo bare", packer)));
        for script in ["sync", "./sync"] {
            belfry.put_app_and_job("app", &files.url(name), json!({ "bootstrapScript": script }));
            assert_eq!(belfry.output_of("app"), "bare\n");
        }
    }
}

#[test]
fn https_works_only_with_a_trusted_certificate() {
    let server_for = |trusted_in: Option<&Belfry>| {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        if let Some(belfry) = trusted_in {
            std::fs::write(belfry.path("ca.pem"), issued.cert.pem()).unwrap();
        }
        let key = issued.signing_key.serialize_der().try_into().unwrap();
        let tls =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![issued.cert.der().clone()], key);
        FileServer::with_tls(Serve::Whole(pack("echo secure", TAR_GZ)), Some(tls.unwrap().into()))
    };
    let mut belfry = Belfry::stopped(&[]);
    let (trusted, stranger) = (server_for(Some(&belfry)), server_for(None));
    belfry.variables.push(("SSL_CERT_FILE".into(), belfry.path("ca.pem").display().to_string()));
    belfry.restart();
    belfry.put_app_and_job("app", &trusted.url("a.tgz").replace("http", "https"), json!({}));
    assert_eq!(belfry.output_of("app"), "secure\n");
    belfry.put_app_and_job("app", &stranger.url("a.tgz").replace("http", "https"), json!({}));
    assert!(fetch_failure(&belfry.run_to_end("app")).contains("certificate"));
}

#[test]
fn a_redirect_is_not_told_the_apps_url() {
    let (belfry, first, second) =
        (Belfry::start(&[]), Receiver::start(200, ""), Receiver::start(200, "#!/bin/sh\necho here\n"));
    first.redirect_to(&format!("{}/run.sh", second.url));
    belfry.put_app_and_job(
        "app",
        &format!("{}/run.sh?private_token=hunter22", first.url),
        json!({ "bootstrapScript": "run.sh" }),
    );
    assert_eq!(belfry.output_of("app"), "here\n");
    assert!(!second.requests()[0].head.contains("hunter22"), "{:?}", second.requests());
}

#[test]
fn ftp_works_with_a_login() {
    needs!(succeeds("/usr/bin/python3 -c 'import pyftpdlib'"), "Debian's python3-pyftpdlib");
    let belfry = Belfry::start(&[]);
    std::fs::write(belfry.path("my app.tgz"), pack("echo by ftp", TAR_GZ)).unwrap();
    let mut server = Command::new("/usr/bin/python3");
    server
        .args(["-m", "pyftpdlib", "-i", "127.0.0.1", "-p", "0", "-u", "deploy", "-P", "p@ss", "-w", "-d"])
        .arg(belfry.folder.path());
    let _server = Helper::start(server.stderr(std::fs::File::create(belfry.path("ftp.log")).unwrap()));
    let port = wait_for("the FTP server", || {
        Some(
            std::fs::read_to_string(belfry.path("ftp.log"))
                .ok()?
                .split_once("127.0.0.1:")?
                .1
                .split_once(',')?
                .0
                .to_owned(),
        )
    });
    belfry.put_app_and_job("app", &format!("ftp://deploy:p%40ss@127.0.0.1:{port}/my%20app.tgz"), json!({}));
    assert_eq!(belfry.output_of("app"), "by ftp\n");
    belfry.put_app_and_job("app", &format!("ftp://deploy:p%40ss@127.0.0.1:{port}/none.tgz"), json!({}));
    assert!(fetch_failure(&belfry.run_to_end("app")).contains("550"));
}

#[test]
fn the_cache_outlives_a_restart_and_can_be_switched_off() {
    let mut belfry = Belfry::start(&[]);
    let files = FileServer::start(Serve::Whole(pack("true", TAR_GZ)));
    belfry.put_app_and_job("cached", &files.url("a.tgz"), json!({}));
    belfry.output_of("cached");
    wait_until("the app to be sealed", || {
        succeeds(&format!(
            "ls {}/data/agent/belfry-work/apps/*/manifest.json",
            belfry.folder.path().display()
        ))
    });
    belfry.end(rustix::process::Signal::TERM);
    belfry.restart();
    belfry.output_of("cached");
    assert_eq!(files.requests(), 1);
    belfry.put_app_and_job("fresh", &files.url("a.tgz"), json!({ "appCacheEnable": false }));
    belfry.output_of("fresh");
    belfry.output_of("fresh");
    assert_eq!(files.requests(), 3);
    wait_until("the uncached copies to go", || cached_apps(&belfry) == 1);
}

#[test]
fn a_wrong_checksum_a_missing_file_and_a_limit_are_named() {
    let belfry = Belfry::start(&["app_max_fetched_mb=1"]);
    let files = FileServer::start(Serve::NotFound);
    belfry.put_app_and_job("app", &files.url("a.tgz"), json!({ "sha256": sha256(b"other") }));
    for (serve, cause) in [
        (Serve::NotFound, "404"),
        (Serve::Whole(pack(&belfry.mark("ran"), TAR_GZ)), "sha256"),
        (Serve::Whole(vec![0; 2 << 20]), "app_max_fetched_mb"),
    ] {
        files.serve(serve);
        assert!(fetch_failure(&belfry.run_to_end("app")).contains(cause), "{cause}");
    }
    assert!(belfry.marks().is_empty());
}

#[test]
fn s12_new_bytes_at_the_same_url() {
    let belfry = Belfry::start(&[]);
    let old =
        pack(&format!("{}; {}; echo old $(wc -c < data)", belfry.mark("started"), belfry.gate()), TAR_GZ);
    let files = FileServer::start(Serve::Whole(old.clone()));
    belfry.put_app_and_job("app", &files.url("a.tgz"), json!({ "sha256": sha256(&old) }));
    let old_run = belfry.submit("app");
    belfry.wait_for_marks(1);
    let new = pack("echo new", TAR_GZ);
    files.serve(Serve::Whole(new.clone()));
    belfry.ok("PUT", "/api/app", json!({ "appName": "app", "sha256": sha256(&new).to_uppercase() }));
    assert_eq!(belfry.output_of("app"), "new\n");
    belfry.open_gate();
    belfry.finished(&old_run);
    assert_eq!(belfry.log(&old_run, ""), "old 100000\n");
    wait_until("the old files to go", || cached_apps(&belfry) == 1);
}

#[test]
fn s13_truncated_download() {
    let (belfry, files) = (Belfry::start(&[]), FileServer::start(Serve::NotFound));
    belfry.put_app_and_job("app", &files.url("a.tar.gz"), json!({}));
    for packer in ["tar -cf out my-job/bin my-job/data", TAR_GZ] {
        for with_length in [true, false] {
            files.serve(Serve::Half { file: pack(&belfry.mark("half"), packer), with_length });
            assert!(
                fetch_failure(&belfry.run_to_end("app"))
                    .contains(&format!("the download of {}", files.url("a.tar.gz")))
            );
            assert_eq!(cached_apps(&belfry), 0);
        }
    }
    files.serve(Serve::Whole(pack(&belfry.mark("whole"), TAR_GZ)));
    belfry.output_of("app");
    assert_eq!(belfry.marks(), ["whole"]);
}

#[test]
fn an_app_from_windows_or_macos_runs() {
    let belfry = Belfry::start(&[]);
    let files = r#"{
        'my-job\\bin\\start.sh': b'\xef\xbb\xbf#!/bin/sh\r\nif true; then\r\n  bin/helper\r\nfi\r\nls -A lib\r\ncat lib/data\r\n',
        'my-job\\bin\\helper': b'#!/bin/sh\r\necho helped\r\n',
        'my-job\\lib\\data': b'kept\r\n',
        'my-job/lib/._data': b'\x00\x05\x16\x07 attributes',
        '__MACOSX/my-job/._bin': b'\x00\x05\x16\x07',
        '.DS_Store': b'',
    }"#;
    let packers = [
        "z = zipfile.ZipFile('out', 'w')\nfor name, data in files.items(): z.writestr(name, data)",
        "z = tarfile.open('out', 'w:gz')\nfor name, data in files.items():\n  i = tarfile.TarInfo(name); i.size = len(data); z.addfile(i, io.BytesIO(data))",
    ];
    for packer in packers {
        belfry
            .file("pack.py", &format!("import io, tarfile, zipfile\nfiles = {files}\n{packer}\nz.close()\n"));
        run_in(&belfry.path(""), "python3 pack.py");
        let url = format!("file://{}", belfry.path("out").display());
        belfry.put_app_and_job("app", &url, json!({ "bootstrapScript": "bin\\start.sh" }));
        assert_eq!(belfry.output_of("app"), "helped\ndata\nkept\r\n");
    }
}

#[test]
fn an_app_whose_script_cannot_be_found_says_why() {
    let belfry = Belfry::start(&[]);
    for (maker, said) in [
        (
            "mkdir -p app/Bin; touch app/Bin/Start.sh Desktop.ini; tar -cf out app Desktop.ini",
            "no bin/start.sh; in . it has [Bin]",
        ),
        (
            "mkdir -p app/bin; echo '#!/opt/none/bash' > app/bin/start.sh; tar -cf out app",
            "#!/opt/none/bash, which this agent",
        ),
        ("echo '<!DOCTYPE html>' > out", "it is a web page"),
    ] {
        run_in(&belfry.path(""), &format!("rm -rf app out; {maker}"));
        let url = format!("file://{}", belfry.path("out").display());
        belfry.put_app_and_job("app", &url, json!({ "bootstrapScript": "bin/start.sh" }));
        let reason = belfry.run_to_end("app")["reason"]["message"].to_string();
        assert!(reason.contains(said), "{reason}");
    }
}

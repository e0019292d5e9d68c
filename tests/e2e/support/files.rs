use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

/// Our own, because no real server can be made to break off on cue.
pub struct FileServer {
    pub port: u16,
    state: Arc<Mutex<(Serve, usize)>>,
}

#[derive(Clone)]
pub enum Serve {
    Whole(Vec<u8>),
    Half { file: Vec<u8>, with_length: bool },
    NotFound,
}

impl FileServer {
    pub fn start(serve: Serve) -> Self {
        Self::with_tls(serve, None)
    }

    pub fn with_tls(serve: Serve, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { port: listener.local_addr().unwrap().port(), state: Arc::new(Mutex::new((serve, 0))) };
        let state = Arc::downgrade(&server.state);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(state)) = (listener.accept(), state.upgrade()) {
                let _ = match tls.clone().map(|config| rustls::ServerConnection::new(config).unwrap()) {
                    Some(session) => answer(rustls::StreamOwned::new(session, stream), &state),
                    None => answer(stream, &state),
                };
            }
        });
        server
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://127.0.0.1:{}/{name}", self.port)
    }

    pub fn serve(&self, serve: Serve) {
        self.state.lock().unwrap().0 = serve;
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().1
    }
}

fn answer(mut stream: impl Read + Write, state: &Mutex<(Serve, usize)>) -> std::io::Result<()> {
    for line in BufReader::new(&mut stream).lines() {
        if line?.is_empty() {
            break;
        }
    }
    let mut state = state.lock().unwrap();
    state.1 += 1;
    let (status, length, body) = match &state.0 {
        Serve::Whole(file) => ("200 OK", Some(file.len()), &file[..]),
        Serve::Half { file, with_length } => {
            ("200 OK", with_length.then_some(file.len()), &file[..file.len() / 2])
        }
        Serve::NotFound => ("404 Not Found", Some(0), &[][..]),
    };
    let length = length.map(|length| format!("Content-Length: {length}\r\n")).unwrap_or_default();
    write!(stream, "HTTP/1.1 {status}\r\n{length}Connection: close\r\n\r\n")?;
    stream.write_all(body)?;
    stream.flush()
}

/// Makes `my-job/bin/start.sh` with this script beside 100 kB of other data, and packs it with `packer`,
/// which writes the file `out`.
pub fn pack(script: &str, packer: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("my-job/bin")).unwrap();
    std::fs::write(folder.path().join("my-job/bin/start.sh"), format!("#!/bin/sh\n{script}\n")).unwrap();
    run_in(folder.path(), &format!("head -c 100000 /dev/urandom > my-job/data && {packer}"));
    std::fs::read(folder.path().join("out")).unwrap()
}

#[track_caller]
pub fn run_in(folder: &Path, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(folder).env("no_proxy", "*").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

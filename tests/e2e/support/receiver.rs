use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::wait_for;

/// An HTTP listener on loopback that keeps what it is sent, and answers as it is told.
pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct State {
    answer: (u16, String),
    /// More headers for the answer, each with its line break.
    headers: String,
    requests: Vec<Received>,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

impl Receiver {
    pub fn start(status: u16, body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            answer: (status, body.to_owned()),
            headers: String::new(),
            requests: Vec::new(),
        }));
        let receiver = Self { url: format!("http://{}", listener.local_addr().unwrap()), state };
        let state = Arc::downgrade(&receiver.state);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(state)) = (listener.accept(), state.upgrade()) {
                let _ = serve(&stream, &state);
            }
        });
        receiver
    }

    pub fn answer(&self, status: u16, body: &str) {
        self.state.lock().unwrap().answer = (status, body.to_owned());
    }

    pub fn redirect_to(&self, url: &str) {
        self.answer(302, "");
        self.answer_with_header(&format!("Location: {url}"));
    }

    pub fn answer_with_header(&self, line: &str) {
        self.state.lock().unwrap().headers = format!("{line}\r\n");
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().unwrap().requests.clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Received> {
        wait_for(&format!("{count} requests"), || {
            Some(self.requests()).filter(|requests| requests.len() >= count)
        })
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let (mut reader, mut request) =
        (BufReader::new(stream), Received { head: String::new(), body: String::new() });
    while reader.read_line(&mut request.head)? > 2 {}
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request.body)?;
    let mut state = state.lock().unwrap();
    state.requests.push(request);
    let State { answer: (status, body), headers, .. } = &*state;
    write!(
        stream,
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

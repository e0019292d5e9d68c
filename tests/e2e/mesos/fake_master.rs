//! What a Mesos on one machine cannot be made to do: redirect, and lose touch with an agent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belfry_common::mesos::scheduler_call::Type;
use belfry_common::mesos::scheduler_event::Subscribed;
use belfry_common::mesos::{SchedulerCall, SchedulerEvent};
use prost::Message;

pub struct FakeMaster {
    pub port: u16,
    calls: Receiver<SchedulerCall>,
    subscriber: Arc<Mutex<Option<TcpStream>>>,
}

impl FakeMaster {
    /// With `leader`, a `HOST:PORT`, it only redirects there.
    pub fn start(leader: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (sender, calls) = mpsc::channel();
        let master = Self { port: listener.local_addr().unwrap().port(), calls, subscriber: Arc::default() };
        let subscriber = master.subscriber.clone();
        let answer = move |mut stream: TcpStream| {
            let call = read_call(&stream)?;
            match &leader {
                Some(leader) => write!(
                    stream,
                    "HTTP/1.1 307 Elsewhere\r\nLocation: //{leader}/api/v1/scheduler\r\n{EMPTY}"
                )
                .ok()?,
                None if call.r#type() != Type::Subscribe => {
                    write!(stream, "HTTP/1.1 202 Accepted\r\n{EMPTY}").ok()?
                }
                None => {
                    write!(stream, "HTTP/1.1 200 OK\r\nMesos-Stream-Id: 1\r\nConnection: close\r\n\r\n")
                        .ok()?;
                    let subscribed =
                        Some(Subscribed { framework: "fake".into(), heartbeat_seconds: Some(600.0) });
                    write_event(
                        subscriber.lock().unwrap().insert(stream),
                        &SchedulerEvent { subscribed, ..Default::default() },
                    );
                }
            }
            Some(sender.send(call).is_ok())
        };
        std::thread::spawn(move || {
            listener.incoming().flatten().map(answer).find(|is_wanted| *is_wanted == Some(false))
        });
        master
    }

    /// Passes over calls of other types.
    pub fn next_call(&self, kind: Type) -> SchedulerCall {
        std::iter::repeat_with(|| self.calls.recv_timeout(Duration::from_secs(90)).unwrap())
            .find(|call| call.r#type() == kind)
            .unwrap()
    }

    pub fn send(&self, event: &SchedulerEvent) {
        write_event(self.subscriber.lock().unwrap().as_mut().unwrap(), event);
    }
}

const EMPTY: &str = "Content-Length: 0\r\nConnection: close\r\n\r\n";

fn read_call(stream: &TcpStream) -> Option<SchedulerCall> {
    let mut reader = BufReader::new(stream);
    let headers: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut body =
        vec![0; headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    SchedulerCall::decode(&body[..]).ok()
}

fn write_event(stream: &mut TcpStream, event: &SchedulerEvent) {
    stream
        .write_all(&[format!("{}\n", event.encoded_len()).into_bytes(), event.encode_to_vec()].concat())
        .unwrap();
}

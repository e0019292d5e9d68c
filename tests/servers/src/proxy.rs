use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// Stands before a real server, which cannot be made to lose a connection at a chosen moment.
pub struct Proxy {
    pub port: u16,
    plan: Arc<Mutex<Plan>>,
}

type Plan = Option<(Vec<u8>, Cut)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The server never gets the request.
    Request,
    /// The server acts on it, and the answer is lost.
    Answer,
    /// The request is kept back, and the server's end stays open, as if the client had frozen.
    Freeze,
}

impl Proxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), plan: Arc::default() };
        let plan = Arc::downgrade(&proxy.plan);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| plan.strong_count() > 0) {
                let _ = TcpStream::connect(("127.0.0.1", server_port))
                    .and_then(|server| relay(client, server, plan.clone()));
            }
        });
        proxy
    }

    /// Cuts the next connection on which the client sends these bytes.
    pub fn cut_at(&self, marker: &[u8], cut: Cut) {
        *self.plan.lock().unwrap() = Some((marker.to_vec(), cut));
    }

    pub fn has_cut(&self) -> bool {
        self.plan.lock().unwrap().is_none()
    }
}

fn relay(client: TcpStream, server: TcpStream, plan: Weak<Mutex<Plan>>) -> std::io::Result<()> {
    let lose_answer = Arc::new(AtomicBool::new(false));
    let (from_server, to_client, is_lost) = (server.try_clone()?, client.try_clone()?, lose_answer.clone());
    std::thread::spawn(move || {
        copy(from_server, to_client, |_| (!is_lost.load(Ordering::SeqCst)).then_some(true))
    });
    let mut frozen = false;
    let pass = move |bytes: &[u8]| {
        let is_marked =
            |(marker, _): &mut (Vec<u8>, Cut)| bytes.windows(marker.len()).any(|window| window == marker);
        match plan.upgrade()?.lock().unwrap().take_if(is_marked).map(|(_, cut)| cut) {
            Some(Cut::Request) => return None,
            Some(Cut::Answer) => lose_answer.store(true, Ordering::SeqCst),
            Some(Cut::Freeze) => frozen = true,
            None => {}
        }
        Some(!frozen)
    };
    std::thread::spawn(move || copy(client, server, pass));
    Ok(())
}

/// `pass` says whether to pass the bytes on, or with `None` to end both connections.
fn copy(mut from: TcpStream, mut to: TcpStream, mut pass: impl FnMut(&[u8]) -> Option<bool>) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && let Some(passes) = pass(&buffer[..length])
        && (!passes || to.write_all(&buffer[..length]).is_ok())
    {}
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

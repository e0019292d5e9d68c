use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Stands before a server, and gives all connections together so many bytes a second in each direction.
pub struct SlowLink {
    pub port: u16,
    to_client: Arc<Direction>,
}

struct Direction {
    bytes_per_second: f64,
    /// When it is free again, and how many bytes it has carried.
    state: Mutex<(Instant, usize)>,
}

impl SlowLink {
    pub fn start(server_port: u16, bytes_per_second: f64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let direction = || Arc::new(Direction { bytes_per_second, state: Mutex::new((Instant::now(), 0)) });
        let link = Self { port: listener.local_addr().unwrap().port(), to_client: direction() };
        let (to_server, to_client) = (direction(), Arc::downgrade(&link.to_client));
        std::thread::spawn(move || {
            while let (Ok((client, _)), Some(to_client)) = (listener.accept(), to_client.upgrade()) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                to_server.clone().carry(client.try_clone().unwrap(), server.try_clone().unwrap());
                to_client.carry(server, client);
            }
        });
        link
    }

    pub fn bytes_to_clients(&self) -> usize {
        self.to_client.state.lock().unwrap().1
    }
}

impl Direction {
    fn carry(self: Arc<Self>, mut from: TcpStream, mut to: TcpStream) {
        std::thread::spawn(move || {
            let _ = to.set_nodelay(true);
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                std::thread::sleep(self.book(length).saturating_duration_since(Instant::now()));
                if to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
    }

    /// Gives when these bytes will have passed.
    fn book(&self, length: usize) -> Instant {
        let (free_at, carried) = &mut *self.state.lock().unwrap();
        *free_at =
            Instant::now().max(*free_at) + Duration::from_secs_f64(length as f64 / self.bytes_per_second);
        *carried += length;
        *free_at
    }
}

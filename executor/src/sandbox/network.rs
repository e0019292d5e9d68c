//! `network: none`: a loopback of the job's own, on which a worker still finds its agent.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

/// A worker makes only one connection.
pub struct WorkerRelay {
    address: SocketAddr,
    /// A socket stays in the network in which it was made.
    to_agent: OwnedFd,
}

impl WorkerRelay {
    /// In the agent's network.
    pub fn prepare(address: SocketAddr) -> io::Result<Self> {
        Ok(Self { address, to_agent: new_socket()? })
    }

    /// In the job's network. Gives the work for a thread.
    pub fn listen(self) -> io::Result<impl FnOnce() -> io::Result<()>> {
        let listener = TcpListener::bind(self.address)?;
        Ok(move || {
            let (worker, _) = listener.accept()?;
            drop(listener);
            rustix::net::connect(&self.to_agent, &self.address)?;
            let agent = TcpStream::from(self.to_agent);
            std::thread::scope(|threads| {
                threads.spawn(|| pass(&agent, &worker));
                pass(&worker, &agent)
            })
        })
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
    to.shutdown(Shutdown::Write)
}

pub fn start_loopback() -> io::Result<()> {
    let socket = new_socket()?;
    // SAFETY: an `ifreq` is plain numbers, and the call gets a valid one.
    let outcome = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn new_socket() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

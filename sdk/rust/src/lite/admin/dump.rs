//! A job's nodes as text that can be shared, and ElasticJob's port for asking for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use super::Admin;
use crate::lite::layout::CONFIG;
use crate::lite::nodes::Nodes;
use crate::lite::{Error, Result};

const COMMAND: &str = "dump@";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_COMMAND_BYTES: u64 = 1024;
const MAX_DUMP_BYTES: u64 = 64 << 20;
const MAX_CALLERS: usize = 16;

/// Answers `dump@JOB` until it is dropped.
#[must_use = "the port is closed when this is dropped"]
pub struct DumpServer {
    address: SocketAddr,
    open: Option<Arc<()>>,
}

impl Admin {
    /// A line `PATH | VALUE` for each node, with secrets masked and IPv4 addresses numbered.
    pub fn dump(&self, job: &str) -> Result<String> {
        let ((nodes, stored), mut lines) = (self.find(job)?, String::new());
        let config = (format!("/{job}/{CONFIG}"), stored.shown());
        describe_below(&nodes, &format!("/{job}"), &config, &mut lines)?;
        Ok(number_addresses(&lines))
    }

    /// Opens that port on loopback.
    pub fn serve_dumps(&self, port: u16) -> io::Result<DumpServer> {
        self.serve_dumps_on((Ipv4Addr::LOCALHOST, port).into())
    }

    /// The same on any address. The port asks for no password.
    pub fn serve_dumps_on(&self, address: SocketAddr) -> io::Result<DumpServer> {
        let (listener, open, admin) = (TcpListener::bind(address)?, Arc::new(()), Arc::new(self.clone()));
        let (address, is_open) = (listener.local_addr()?, Arc::downgrade(&open));
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| is_open.strong_count() > 0) {
                match stream {
                    Ok(stream) if Arc::strong_count(&admin) <= MAX_CALLERS => {
                        let admin = admin.clone();
                        std::thread::spawn(move || admin.answer(&stream));
                    }
                    Ok(_) => {}
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        });
        Ok(DumpServer { address, open: Some(open) })
    }

    /// Asks an instance's port, such as `10.0.0.5:9888`. A Java instance also shows where its cache differs.
    pub fn dump_from(address: &str, job: &str) -> Result<String> {
        let ask = || {
            let address = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
            let (mut stream, mut dump) = (TcpStream::connect_timeout(&address, TIMEOUT)?, Vec::new());
            stream.set_read_timeout(Some(6 * TIMEOUT))?;
            writeln!(stream, "{COMMAND}{job}")?;
            stream.take(MAX_DUMP_BYTES).read_to_end(&mut dump).map(|_| dump)
        };
        match ask().map_err(|error| Error::Unavailable(format!("cannot ask {address}: {error}")))? {
            dump if dump.is_empty() => {
                Err(Error::NotFound(format!("{address} has no dump of a job '{job}'")))
            }
            dump => Ok(String::from_utf8_lossy(&dump).into_owned()),
        }
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut line = String::new();
        BufReader::new(stream.take(MAX_COMMAND_BYTES)).read_line(&mut line)?;
        let dump =
            line.trim_end_matches(['\r', '\n']).strip_prefix(COMMAND).and_then(|job| self.dump(job).ok());
        stream.write_all(dump.unwrap_or_default().as_bytes())
    }
}

impl DumpServer {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for DumpServer {
    fn drop(&mut self) {
        self.open = None;
        // Wakes the thread that waits for callers.
        let _ = TcpStream::connect_timeout(&self.address, TIMEOUT);
    }
}

/// Depth first, with siblings in descending order. `config` is that node's path and what to show of it.
fn describe_below(nodes: &Nodes, path: &str, config: &(String, String), lines: &mut String) -> Result {
    let names = nodes.children("")?;
    let found = nodes.read_each(&names, async |name| nodes.fetch(name).await)?;
    for (name, node) in names.iter().zip(found).rev() {
        let (Some(node), path) = (node, format!("{path}/{name}")) else { continue };
        let value = if path == config.0 { &config.1 } else { &node.text };
        lines.extend([&path, " | ", value.trim_end(), "\n"]);
        if node.stat.num_children > 0 {
            describe_below(&nodes.below(name), &path, config, lines)?;
        }
    }
    Ok(())
}

fn number_addresses(text: &str) -> String {
    let is_part = |character: char| character.is_ascii_digit() || character == '.';
    let (mut seen, mut numbered) = (Vec::new(), String::new());
    for piece in text.split_inclusive(|character| !is_part(character)) {
        let digits = piece.trim_end_matches(|character: char| !character.is_ascii_digit());
        if digits.parse::<Ipv4Addr>().is_err() {
            numbered.push_str(piece);
            continue;
        }
        let index = seen.iter().position(|known| *known == digits).unwrap_or(seen.len());
        seen.extend((index == seen.len()).then_some(digits));
        numbered.push_str(&format!("ip{}{}", index + 1, &piece[digits.len()..]));
    }
    numbered
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_numbered_as_they_appear() {
        let numbered = super::number_addresses("/10.0.0.9@-@7 | 10.0.0.1, 3.0.3 at 10.0.0.9. é");
        assert_eq!(numbered, "/ip1@-@7 | ip2, 3.0.3 at ip1. é");
    }
}

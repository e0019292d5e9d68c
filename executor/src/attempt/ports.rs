//! Free ports for attempts.
//!
//! A process binds its port some time after it was chosen. Meanwhile a Unix socket named after the port keeps every
//! other agent on the host from choosing it. Such a name needs no file, and is gone when its holder is.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::Context;

/// Given back when it is dropped.
#[derive(Default)]
pub struct HeldPorts {
    pub numbers: BTreeMap<String, u32>,
    reservations: Vec<UnixDatagram>,
}

impl HeldPorts {
    pub fn take(names: &[String], range: RangeInclusive<u16>) -> anyhow::Result<Self> {
        let (mut held, first, last) = (Self::default(), *range.start(), *range.end());
        // A proxy may still send requests to a port that has just been given up.
        let start = rand::random_range(range);
        let mut free = (start..=last).chain(first..start).filter_map(|port| Some((port, reserve(port)?)));
        for name in names {
            let (port, reservation) = free
                .next()
                .with_context(|| format!("none of the agent's ports {first}-{last} is free (--ports)"))?;
            held.numbers.insert(name.clone(), port.into());
            held.reservations.push(reservation);
        }
        Ok(held)
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.numbers.iter().map(|(name, port)| (belfry_common::ports::variable(name), port.to_string()))
    }
}

fn reserve(port: u16) -> Option<UnixDatagram> {
    let name = SocketAddr::from_abstract_name(format!("belfry/port/{port}")).ok()?;
    let reservation = UnixDatagram::bind_addr(&name).ok()?;
    // A child that is being started holds a copy of each descriptor for a moment, so the test must not outlast itself.
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok()?;
    let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).ok()?;
    Some(reservation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_held_or_in_use_is_not_given() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (used, names) = (listener.local_addr().unwrap().port(), ["http".to_owned()]);
        assert!(HeldPorts::take(&names, used..=used).is_err());

        let held = HeldPorts::take(&names, 31_100..=31_900).unwrap();
        let port = held.numbers["http"] as u16;
        let refusal = HeldPorts::take(&names, port..=port).err().unwrap();
        assert_eq!(refusal.to_string(), format!("none of the agent's ports {port}-{port} is free (--ports)"));
    }
}

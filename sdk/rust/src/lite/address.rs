//! The address by which this machine is known in the registry.

use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::{Error, Result};

/// `address` is a whole address, which is taken as it is, or the start of one of this machine's.
pub(super) fn choose(interface: Option<&str>, address: Option<&str>) -> Result<IpAddr> {
    if let Some(whole) = address.and_then(|address| address.parse().ok()) {
        let both = || Error::invalid("interface", "has no use beside a whole address; give one of them");
        return interface.map_or(Ok(whole), |_| Err(both()));
    }
    let listed = getifaddrs()
        .map_err(|error| Error::invalid("address", format!("cannot list this machine's: {error}")));
    let up = listed?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP)).filter_map(|entry| {
        let socket = entry.address?;
        let old = socket.as_sockaddr_in().map(|socket| IpAddr::from(socket.ip()));
        let new = socket.as_sockaddr_in6().map(|socket| socket.ip()).filter(|ip| !ip.is_unicast_link_local());
        Some((entry.interface_name, old.or(new.map(IpAddr::from))?))
    });
    choose_among(&Vec::from_iter(up), interface, address)
}

fn choose_among(all: &[(String, IpAddr)], interface: Option<&str>, start: Option<&str>) -> Result<IpAddr> {
    let matching = all.iter().filter(|(name, ip)| {
        interface.is_none_or(|wanted| wanted == name) && ip.to_string().starts_with(start.unwrap_or_default())
    });
    match matching.map(|(_, ip)| *ip).min_by_key(|ip| (ip.is_loopback(), ip.is_ipv6())) {
        Some(ip) => Ok(ip),
        None if interface.or(start).is_none() => Ok(Ipv4Addr::LOCALHOST.into()),
        None => {
            let known = Vec::from_iter(all.iter().map(|(name, ip)| format!("{name} {ip}"))).join(", ");
            let field = if start.is_some() { "address" } else { "interface" };
            Err(Error::invalid(field, format!("matches none of this machine's: {known}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_outward_address_is_taken_unless_another_is_asked_for() {
        let all = [("lo", "127.0.0.1"), ("eth0", "fd00::1"), ("eth0", "10.0.0.5"), ("eth1", "192.168.1.9")]
            .map(|(name, ip)| (name.to_owned(), ip.parse().unwrap()));
        let chosen = |interface, start| choose_among(&all, interface, start).map(|ip| ip.to_string()).ok();
        assert_eq!(chosen(None, None).unwrap(), "10.0.0.5");
        assert_eq!(chosen(Some("lo"), None).unwrap(), "127.0.0.1");
        assert_eq!(chosen(None, Some("192.168.")).unwrap(), "192.168.1.9");
        assert_eq!(chosen(Some("eth0"), Some("192.")), None);
    }
}

//! Reading addresses as people write them. The caller adds the setting's name to an error.

use std::net::{IpAddr, Ipv4Addr};

pub fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("'{text}' is not a port from 0 to 65535"))
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']']).parse().map_err(|_| format!("'{text}' is not an IP address"))
}

pub fn host(text: &str) -> Result<String, String> {
    match address(text).is_ok() || url::Host::parse(text).is_ok() {
        true => Ok(text.trim_matches(['[', ']']).to_owned()),
        false => Err(format!("'{text}' is not a host name or an address; leave out any scheme and port")),
    }
}

/// `HOST[:PORT],...[/CHROOT]`, without the spaces that people put after commas.
pub fn zookeeper_servers(text: &str) -> Result<String, String> {
    let (list, root) = text.split_once('/').unwrap_or((text, ""));
    let server = |written: &str| {
        let (name, number) =
            written.rsplit_once(':').filter(|_| !written.ends_with(']')).unwrap_or((written, "2181"));
        host(name).and(port(number)).map(|number| format!("{name}:{number}"))
    };
    let written = list.split(',').map(str::trim).filter(|written| !written.is_empty());
    let list = written.map(server).collect::<Result<Vec<_>, _>>().ok().filter(|list| !list.is_empty());
    let list = list.ok_or_else(|| format!("'{text}' is not a list such as zk1:2181,zk2:2181"))?.join(",");
    Ok(if root.is_empty() { list } else { format!("{list}/{}", zookeeper_namespace(root)?) })
}

pub fn zookeeper_namespace(text: &str) -> Result<String, String> {
    let path = text.trim_matches('/');
    match path.split('/').any(|part| matches!(part, "" | "." | "..")) || path.contains(char::is_control) {
        true => Err(format!("'{text}' is not a name for a ZooKeeper node")),
        false => Ok(path.to_owned()),
    }
}

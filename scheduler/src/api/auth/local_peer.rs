//! Whether a request comes straight from the scheduler's own user (or root) on this machine.

use crate::peer::Peer;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use axum::http::{header, request::Parts, uri::Authority};
use url::Url;

use crate::settings::is_local_host;

pub async fn is_own_user(request: &Parts) -> bool {
    let Some(&peer) = request.extensions.get::<Peer>() else { return false };
    let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let authority = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
    // A web page reaches loopback under its own name, or with its own origin; a proxy says whom it serves.
    let local_name =
        authority.as_ref().or(request.uri.authority()).is_some_and(|name| is_local_host(name.host()));
    let is_own_origin =
        |url: Url| url.host_str().is_some_and(is_local_host) && url.port() == Some(peer.local.port());
    let own_origin = text(header::ORIGIN).is_none_or(|origin| Url::parse(origin).is_ok_and(is_own_origin));
    let proxied = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"]
        .iter()
        .any(|name| request.headers.contains_key(*name));
    if !local_name || !own_origin || proxied || !peer.remote.ip().is_loopback() {
        return false;
    }
    let owner = tokio::task::spawn_blocking(move || owner_of(peer)).await.ok().flatten();
    owner.is_some_and(|uid| uid == 0 || uid == nix::unistd::geteuid().as_raw())
}

/// The user who owns the other end, from the kernel's table of sockets.
fn owner_of(peer: Peer) -> Option<u32> {
    // A dual-stack client, such as Java's, reaches an IPv4 address through an IPv6 socket.
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    let tables = [
        ("/proc/net/tcp", peer.remote, peer.local),
        ("/proc/net/tcp6", mapped(peer.remote), mapped(peer.local)),
    ];
    tables.into_iter().find_map(|(table, from, to)| {
        let (from, to) = (as_in_table(from), as_in_table(to));
        BufReader::new(std::fs::File::open(table).ok()?).lines().map_while(Result::ok).find_map(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            // A socket that its process has closed has no inode, and shows root as its owner.
            let found = columns.len() > 9 && columns[1] == from && columns[2] == to && columns[9] != "0";
            found.then(|| columns[7].parse().ok()).flatten()
        })
    })
}

fn as_in_table(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words: String =
        octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
    format!("{words}:{:04X}", address.port())
}

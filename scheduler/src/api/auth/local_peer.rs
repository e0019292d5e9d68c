//! Whether a request comes straight from the scheduler's own user (or root) on this machine.

use std::net::SocketAddr;

use axum::http::{header, request::Parts, uri::Authority};
use url::Url;

use crate::peer::Peer;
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
    let same = |one: SocketAddr, other: SocketAddr| {
        one.ip().to_canonical() == other.ip().to_canonical() && one.port() == other.port()
    };
    let mut sockets =
        [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|read| read().unwrap_or_default());
    // A socket that its process has closed has no inode, and shows root as its owner.
    let found = sockets.find(|socket| {
        same(socket.local_address, peer.remote)
            && same(socket.remote_address, peer.local)
            && socket.inode != 0
    });
    found.map(|socket| socket.uid)
}

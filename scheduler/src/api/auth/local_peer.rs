//! Whether a request comes straight from the scheduler's own user (or root) on this machine, and not from a sandbox.

use std::net::SocketAddr;

use axum::http::{header, request::Parts, uri::Authority};
use belfry_common::SANDBOX_INIT;
use procfs::net::TcpNetEntry;
use procfs::process::{FDTarget, Process};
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
    tokio::task::spawn_blocking(move || is_trusted(peer)).await.unwrap_or(false)
}

fn is_trusted(peer: Peer) -> bool {
    // In this order, since a sandbox that has ended by now has closed its sockets.
    let has_sandboxes = processes().any(|process| process.stat().is_ok_and(|stat| stat.comm == SANDBOX_INIT));
    let Some(socket) = other_end_of(peer) else { return false };
    let is_own = socket.uid == 0 || socket.uid == nix::unistd::geteuid().as_raw();
    is_own && (!has_sandboxes || is_held_outside_sandboxes(socket.inode))
}

/// A sandbox may have the scheduler's user, but never its PID namespace.
fn is_held_outside_sandboxes(inode: u64) -> bool {
    let depth = |process: &Process| Some(process.status().ok()?.nspid?.len());
    let Some(own_depth) = Process::myself().ok().and_then(|own| depth(&own)) else { return false };
    let holds = |process: Process| {
        process.fd().into_iter().flatten().flatten().any(|fd| fd.target == FDTarget::Socket(inode))
    };
    processes().filter(|process| depth(process).is_some_and(|depth| depth <= own_depth)).any(holds)
}

fn processes() -> impl Iterator<Item = Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}

/// From the kernel's table of sockets.
fn other_end_of(peer: Peer) -> Option<TcpNetEntry> {
    // A dual-stack client, such as Java's, reaches an IPv4 address through an IPv6 socket.
    let same = |one: SocketAddr, other: SocketAddr| {
        one.ip().to_canonical() == other.ip().to_canonical() && one.port() == other.port()
    };
    let mut sockets =
        [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|read| read().unwrap_or_default());
    // A socket that its process has closed has no inode, and shows root as its owner.
    sockets.find(|socket| {
        same(socket.local_address, peer.remote)
            && same(socket.remote_address, peer.local)
            && socket.inode != 0
    })
}

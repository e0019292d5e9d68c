//! Who is at the other end of a connection.

use std::net::SocketAddr;

/// The two ends of a request's connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// Marks the response to an agent that has shown the join token.
#[derive(Clone, Copy)]
pub struct IsAgent;

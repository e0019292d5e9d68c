//! Accepting connections, in HTTP/1.1 for clients and HTTP/2 for agents, on the one port.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Uri};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::local_peer::Peer;
use crate::tls::Acceptors;

const MAX_CONNECTIONS: usize = 16_384;
/// For a request's headers to arrive, and for an HTTP/2 peer to show that it is there.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_BYTE_OF_TLS: u8 = 22;
const NEEDS_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 29\r\n\r\nthis port needs an https URL\n";

type Routes = TowerToHyperService<axum::Router>;

pub async fn serve(listener: TcpListener, router: axum::Router, tls: Option<Arc<Acceptors>>) {
    let routes = TowerToHyperService::new(router);
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = connections.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, _)) => {
                let (routes, tls) = (routes.clone(), tls.clone());
                tokio::spawn(async move { drop((serve_connection(stream, routes, tls).await, permit)) });
            }
            Err(error) => {
                // Most likely out of descriptors, which only closing connections can mend.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve_connection(mut stream: TcpStream, routes: Routes, tls: Option<Arc<Acceptors>>) -> Option<()> {
    let peer = Peer { remote: stream.peer_addr().ok()?, local: stream.local_addr().ok()? };
    stream.set_nodelay(true).ok()?;
    let mut first = [0];
    timeout(PATIENCE, stream.peek(&mut first)).await.ok()?.ok()?;
    match tls {
        None => serve_http(stream, peer, routes).await,
        Some(tls) if first == [FIRST_BYTE_OF_TLS] => {
            serve_http(timeout(PATIENCE, tls.current().accept(stream)).await.ok()?.ok()?, peer, routes).await
        }
        Some(_) => {
            // Closing with the request unread would reset the connection, and lose the answer.
            stream.read_buf(&mut Vec::with_capacity(64 << 10)).await.ok()?;
            stream.write_all(NEEDS_TLS).await.ok()
        }
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    routes: Routes,
) -> Option<()> {
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        if let Some(uri) = without_trailing_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        routes.call(request)
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PATIENCE);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}

fn without_trailing_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| !path.is_empty())?;
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        Some(uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}")).parse().ok()?);
    Uri::from_parts(parts).ok()
}

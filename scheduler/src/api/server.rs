//! Accepting connections, in HTTP/1.1 for clients and HTTP/2 for agents, on the one port.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Uri};
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use crate::api::connections::{Connection, Connections};
use crate::peer::{IsAgent, Peer};
use crate::tls::Acceptors;

/// A client that takes nothing of its reply for this long is dropped.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a request's headers to arrive, and for an HTTP/2 peer to show that it is there.
const TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_BYTE_OF_TLS: u8 = 22;
const NEEDS_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 29\r\n\r\nthis port needs an https URL\n";

type Routes = TowerToHyperService<axum::Router>;

pub async fn serve(listener: TcpListener, router: axum::Router, tls: Option<Arc<Acceptors>>) {
    let routes = TowerToHyperService::new(router);
    let connections = Connections::within_descriptor_limit();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (routes, tls) = (routes.clone(), tls.clone());
                let connection = connections.admit().await;
                let evicted = connection.evicted.clone();
                tokio::spawn(
                    evicted.run_until_cancelled_owned(serve_connection(stream, connection, routes, tls)),
                );
            }
            Err(error) => {
                // Most likely out of descriptors, which only closing connections can fix.
                tracing::warn!("cannot accept a connection: {error}");
                connections.evict_longest_idle();
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    connection: Arc<Connection>,
    routes: Routes,
    tls: Option<Arc<Acceptors>>,
) -> Option<()> {
    let peer = Peer { remote: stream.peer_addr().ok()?, local: stream.local_addr().ok()? };
    stream.set_nodelay(true).ok()?;
    let mut first = [0];
    timeout(TIMEOUT, stream.peek(&mut first)).await.ok()?.ok()?;
    match tls {
        None => serve_http(stream, peer, connection, routes).await,
        Some(tls) if first == [FIRST_BYTE_OF_TLS] => {
            serve_http(
                timeout(TIMEOUT, tls.current().accept(stream)).await.ok()?.ok()?,
                peer,
                connection,
                routes,
            )
            .await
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
    connection: Arc<Connection>,
    routes: Routes,
) -> Option<()> {
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        if let Some(uri) = without_trailing_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        let call = connection.begin_call();
        routes.call(request).map_ok(|response| {
            if response.extensions().get::<IsAgent>().is_some() {
                call.count_as_agent();
            }
            // The call lasts as long as its reply's body. Of the ways to wrap a body, this one keeps its length.
            let hold_call = move |error| {
                let _held = &call;
                error
            };
            response.map(|body| body.map_err(hold_call))
        })
    });
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(WRITE_TIMEOUT));
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(TIMEOUT);
    builder.serve_connection(TokioIo::new(Box::pin(stream)), service).await.ok()
}

fn without_trailing_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| !path.is_empty())?;
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        Some(uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}")).parse().ok()?);
    Uri::from_parts(parts).ok()
}

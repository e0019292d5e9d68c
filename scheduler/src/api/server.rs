//! Accepting connections, in HTTP/1.1 for clients and HTTP/2 for agents, on the one port.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Uri};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::local_peer::Peer;
use super::{Services, router};
use crate::offers::AgentGate;

const MAX_CONNECTIONS: usize = 16_384;
/// For a request's headers to arrive, and for an HTTP/2 peer to show that it is there.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn serve(listener: TcpListener, services: Services, agents: AgentGate) {
    let routes = TowerToHyperService::new(router(services, agents));
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = connections.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, _)) => {
                let routes = routes.clone();
                tokio::spawn(async move { drop((serve_connection(stream, routes).await, permit)) });
            }
            Err(error) => {
                // Most likely out of descriptors, which only closing connections can mend.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, routes: TowerToHyperService<axum::Router>) -> Option<()> {
    let peer = Peer { remote: stream.peer_addr().ok()?, local: stream.local_addr().ok()? };
    stream.set_nodelay(true).ok()?;
    tokio::time::timeout(PATIENCE, stream.readable()).await.ok()?.ok()?;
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

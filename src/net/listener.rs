//! Accepts HTTP/1.1 and HTTP/2 connections, and drains them when told to stop.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::body::Body;
use super::stalls::Stalls;
use crate::config::{Limits, Tls};

/// Clients keep idle connections. Beyond so many for each allowed request, and the spare ones, they wait in the kernel.
const CONNECTIONS_PER_REQUEST: usize = 2;
const SPARE_CONNECTIONS: usize = 1_024;
/// The pause after a failed accept, such as when file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Serves until `stop` resolves, then lets the requests under way finish within the drain timeout.
pub async fn listen<H, F>(listener: TcpListener, limits: Limits, stop: impl Future<Output = ()>, handle: H)
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    listen_with(listener, limits, || None, stop, handle).await;
}

/// The same, and with TLS where `tls` has a certificate for a new connection.
pub(crate) async fn listen_with<H, F>(
    listener: TcpListener,
    limits: Limits,
    tls: impl Fn() -> Option<Tls>,
    stop: impl Future<Output = ()>,
    handle: H,
) where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let mut server = Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(limits.client_timeout);
    server.http2().timer(TokioTimer::new()).keep_alive_interval(limits.client_timeout);
    let server = Arc::new(server);
    let permits =
        Arc::new(Semaphore::new(limits.max_requests.get() as usize * CONNECTIONS_PER_REQUEST + SPARE_CONNECTIONS));
    let graceful = GracefulShutdown::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        let accept = async { (Arc::clone(&permits).acquire_owned().await, listener.accept().await) };
        let (permit, stream) = tokio::select! {
            () = &mut stop => break,
            accepted = accept => match accepted {
                (permit, Ok((stream, _))) => (permit, stream),
                (_, Err(error)) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            },
        };
        stream.set_nodelay(true).ok();
        let (server, watcher, handle) = (Arc::clone(&server), graceful.watcher(), handle.clone());
        let acceptor = tls().map(|Tls(config)| TlsAcceptor::from(config));
        tokio::spawn(async move {
            let stream: Box<dyn Stream> = match acceptor {
                None => Box::new(stream),
                Some(acceptor) => match timeout(limits.client_timeout, acceptor.accept(stream)).await {
                    Ok(Ok(secured)) => Box::new(secured),
                    _ => return,
                },
            };
            let used = Arc::new(AtomicBool::new(false));
            let stalls = Arc::<Stalls>::default();
            let (mark, replies) = (Arc::clone(&used), Arc::clone(&stalls));
            let service = service_fn(move |request| {
                mark.store(true, Ordering::Relaxed);
                let (response, replies) = (handle(request), Arc::clone(&replies));
                async move { Ok::<_, Infallible>(response.await.map(|body| replies.watch(body))) }
            });
            let connection = watcher.watch(server.serve_connection_with_upgrades(TokioIo::new(stream), service));
            let mut connection = std::pin::pin!(connection);
            // hyper's own timeout starts only once it knows which protocol the client speaks.
            while timeout(limits.client_timeout, &mut connection).await.is_err()
                && used.load(Ordering::Relaxed)
                && !stalls.any_longer_than(limits.client_timeout)
            {}
            drop(permit);
        });
    }
    drop(listener);
    if timeout(limits.drain_timeout, graceful.shutdown()).await.is_err() {
        tracing::warn!("stopping with requests still under way (limits.drain_timeout)");
    }
}

//! The connections to upstreams. No redirect is followed, and a request is sent again only if the server has provably
//! not processed it.

use std::error::Error;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{UPGRADE, VIA};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::LengthLimitError;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{Client as Pool, Error as Failure};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

use super::pools::Pools;
use super::routes::Upstream;
use crate::config::Limits;
use crate::net::tls::{certificates, provider};
use crate::net::{Body, BoxError, ProxyError, headers, pieces};

/// Keeps a connection alive through NAT while a model thinks.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 256;
/// How often a request is sent that the server has not processed. Each time it meets a newer connection.
const MAX_SENDS: usize = 4;

/// A request's body.
pub(crate) enum Outgoing {
    Whole(Vec<Bytes>),
    /// It goes on as it arrives, and so can be sent only once.
    Streamed(Body),
}

#[derive(Clone)]
pub(crate) struct Client {
    pools: Arc<Pools<Pool<Connector, Body>>>,
    /// Upgrades exist only in HTTP/1.1.
    upgrades: Pool<Connector, Body>,
    limits: Limits,
    /// Marks requests that have passed this process.
    via: HeaderValue,
    /// The same for those that it leaves to another Plimsoll to manage.
    passive_via: HeaderValue,
}

impl Client {
    pub(crate) fn new(ca_file: Option<&Path>, limits: &Limits, via: HeaderValue) -> anyhow::Result<Self> {
        let tls = tls(ca_file)?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        let dialer = Dialer { tcp, proxies: Arc::new(Matcher::from_env()) };
        let https = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
        let timeout = limits.connect_timeout;
        let pool = move |https| {
            (Pool::builder(TokioExecutor::new()).timer(TokioTimer::new()).pool_timer(TokioTimer::new()))
                .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
                .build(Connector { https, timeout })
        };
        let connector = https().enable_http2().wrap_connector(dialer.clone());
        Ok(Self {
            pools: Arc::new(Pools::new(move || pool(connector.clone()))),
            passive_via: HeaderValue::try_from([via.as_bytes(), headers::PASSIVE.as_bytes()].concat())?,
            upgrades: pool(https().wrap_connector(dialer)),
            limits: *limits,
            via,
        })
    }

    /// Sends a request to a server that is no upstream. The caller bounds the time.
    pub(super) async fn send_elsewhere(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        Ok(self.pools.take().0.request(request).await?)
    }

    /// Sends a request and waits for the head of its reply. Dropping the future cancels the request.
    pub(crate) async fn send(
        &self,
        upstream: &Upstream,
        (method, uri): (Method, Uri),
        mut headers: HeaderMap,
        mut body: Outgoing,
        is_managed: bool,
    ) -> Result<Response<Incoming>, ProxyError> {
        if !upstream.is_provider {
            headers.append(VIA, if is_managed { &self.via } else { &self.passive_via }.clone());
        }
        let mut sends = 0;
        loop {
            let (now, again) = match body {
                Outgoing::Whole(all) => (pieces(all.clone()), Some(Outgoing::Whole(all))),
                Outgoing::Streamed(body) => (body, None),
            };
            let (pool, place) = self.pools.take();
            let pool = if headers.contains_key(UPGRADE) { &self.upgrades } else { &pool };
            let mut request = Request::new(now);
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri.clone());
            (*request.headers_mut(), sends) = (headers.clone(), sends + 1);
            let replied = tokio::time::timeout(self.limits.idle_timeout, pool.request(request)).await;
            match (replied.map_err(|_| ProxyError::UpstreamSilent(upstream.name.clone()))?, again) {
                (Ok(mut response), _) => {
                    response.extensions_mut().insert(place);
                    return Ok(response);
                }
                (Err(error), Some(again)) if sends < MAX_SENDS && causes(&error).any(is_unprocessed) => body = again,
                (Err(error), _) => return Err(self.explain(upstream, &error)),
            }
        }
    }

    fn explain(&self, upstream: &Upstream, error: &Failure) -> ProxyError {
        if causes(error).any(|cause| cause.is::<LengthLimitError>()) {
            return ProxyError::BodyTooLarge(self.limits.max_body);
        } else if causes(error).any(|cause| matches!(cause.downcast_ref(), Some(ProxyError::SlowSender))) {
            return ProxyError::SlowSender;
        }
        let cause = causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ");
        ProxyError::Upstream { upstream: upstream.name.clone(), cause }
    }
}

fn causes(error: &Failure) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |cause| Error::source(*cause))
}

/// HTTP/2 promises this of a refused stream, and of those after the last that a graceful GOAWAY names.
fn is_unprocessed(cause: &(dyn Error + 'static)) -> bool {
    let was_turned_away = |error: &h2::Error| match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        _ => false,
    };
    cause.downcast_ref().is_some_and(was_turned_away)
}

/// Trusts the system's roots, and those in `ca_file`.
fn tls(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        let (added, _) = roots.add_parsable_certificates(certificates(path)?);
        anyhow::ensure!(added > 0, "{} holds no PEM certificate", path.display());
    }
    let builder = ClientConfig::builder_with_provider(provider());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

type Connecting<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// Puts one time limit on the lookup, the connection, the tunnel and the handshake.
#[derive(Clone)]
struct Connector {
    https: HttpsConnector<Dialer>,
    timeout: Duration,
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.https.poll_ready(context)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = tokio::time::timeout(self.timeout, self.https.call(uri));
        Box::pin(async { connecting.await.map_err(|_| "no connection in time (limits.connect_timeout)")? })
    }
}

/// Connects directly, or for HTTPS through the proxy that `HTTPS_PROXY` and `NO_PROXY` call for.
#[derive(Clone)]
struct Dialer {
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.tcp.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let mut tcp = self.tcp.clone();
        let Some(proxy) = self.proxies.intercept(&uri).filter(|_| uri.scheme_str() == Some("https")) else {
            return Box::pin(async move { Ok(tcp.call(uri).await?) });
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Box::pin(async { Err("the outbound proxy's URL must begin with http://".into()) });
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Box::pin(async move { Ok(tunnel.call(uri).await?) })
    }
}

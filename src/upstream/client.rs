//! The connections to upstreams. No redirect is followed, and no request is sent twice for a network error.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{UPGRADE, VIA};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::LengthLimitError;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client as Pool;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

use super::routes::Upstream;
use crate::config::Limits;
use crate::net::tls::{certificates, provider};
use crate::net::{Body, BoxError, ProxyError};

/// Keeps a connection alive through NAT while a model thinks.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 256;

#[derive(Clone)]
pub(crate) struct Client {
    pool: Pool<Connector, Body>,
    /// Upgrades exist only in HTTP/1.1.
    upgrades: Pool<Connector, Body>,
    limits: Limits,
    /// Marks requests that have passed this process.
    via: HeaderValue,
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
        let pool = |https| {
            (Pool::builder(TokioExecutor::new()).timer(TokioTimer::new()).pool_timer(TokioTimer::new()))
                .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
                .build(Connector { https, timeout: limits.connect_timeout })
        };
        Ok(Self {
            pool: pool(https().enable_http2().wrap_connector(dialer.clone())),
            upgrades: pool(https().wrap_connector(dialer)),
            limits: *limits,
            via,
        })
    }

    /// Sends a request to a server that is no upstream. The caller bounds the time.
    pub(super) async fn send_elsewhere(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        Ok(self.pool.request(request).await?)
    }

    /// Sends a request and waits for the head of its reply. Dropping the future cancels the request.
    pub(crate) async fn send(
        &self,
        upstream: &Upstream,
        (method, uri): (Method, Uri),
        mut headers: HeaderMap,
        body: Body,
    ) -> Result<Response<Incoming>, ProxyError> {
        if !upstream.is_provider {
            headers.append(VIA, self.via.clone());
        }
        let pool = if headers.contains_key(UPGRADE) { &self.upgrades } else { &self.pool };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        let replied = tokio::time::timeout(self.limits.idle_timeout, pool.request(request)).await;
        replied.map_err(|_| ProxyError::UpstreamSilent(upstream.name.clone()))?.map_err(|error| {
            let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
            if causes.clone().any(|cause| cause.is::<LengthLimitError>()) {
                return ProxyError::BodyTooLarge(self.limits.max_body);
            }
            let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            ProxyError::Upstream { upstream: upstream.name.clone(), cause }
        })
    }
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

//! The admin listener: health, metrics, the JSON API and the dashboard.

mod api;
mod commands;
mod conversation;
mod forgetting;
mod guard;
mod listing;
mod page;
mod query;
mod reply;
mod request;
mod view;

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::net::TcpListener;

pub use crate::config::token::Token;
use crate::net::{Body, listen_with};
use crate::proxy::Proxy;
pub use api::MAX_BODY_BYTES;
use guard::Guard;
use reply::Problem;

const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Default)]
pub struct Options {
    /// What `/api` and the dashboard ask for. Without one they are served only on loopback.
    pub token: Option<Token>,
    /// Further names under which the listener is reached.
    pub hosts: Vec<String>,
    /// Where agents connect, if that is not the configured address.
    pub agents: Option<SocketAddr>,
}

struct Admin {
    proxy: Arc<Proxy>,
    guard: Guard,
    agents: SocketAddr,
    /// Held while a command is checked against the waiting ones and stored.
    submitting: tokio::sync::Mutex<()>,
}

/// Serves until `stop` resolves.
pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener, options: Options, stop: impl Future<Output = ()>) {
    let config = proxy.config();
    let on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let admin = Arc::new(Admin {
        proxy,
        guard: Guard { on_loopback, token: options.token, hosts: options.hosts },
        agents: options.agents.unwrap_or(config.listen),
        submitting: tokio::sync::Mutex::default(),
    });
    let proxy = Arc::clone(&admin.proxy);
    let handle = move |request| {
        let admin = Arc::clone(&admin);
        async move { admin.route(request).await.unwrap_or_else(Problem::into_response) }
    };
    listen_with(listener, config.limits, || proxy.config().tls.clone(), stop, handle).await;
}

impl Admin {
    async fn route(&self, request: Request<Incoming>) -> Result<Response<Body>, Problem> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let is_probe = matches!(path, "/healthz" | "/readyz" | "/metrics");
        self.guard.check_site(&head, is_probe)?;
        // The page's scripts and styles are the same for everybody, and a browser asks for them without the link's token.
        if !is_probe && (path == "/" || page::file(path).is_none()) {
            self.guard.check_token(&head)?;
        }
        if let Some(rest) = path.strip_prefix("/api/") {
            return api::route(self, &head, rest, body).await;
        }
        reply::require(&head, Method::GET)?;
        Ok(match path {
            "/healthz" => reply::with(StatusCode::OK, PLAIN, "ok\n"),
            "/readyz" if self.proxy.is_ready() => reply::with(StatusCode::OK, PLAIN, "ready\n"),
            "/readyz" => reply::with(StatusCode::SERVICE_UNAVAILABLE, PLAIN, "draining\n"),
            "/metrics" => reply::with(StatusCode::OK, OPEN_METRICS, self.proxy.metrics()),
            _ => {
                let (kind, text) = page::file(path).ok_or_else(Problem::no_route)?;
                reply::with(StatusCode::OK, kind, text)
            }
        })
    }
}

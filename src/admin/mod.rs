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

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use http::{StatusCode, Uri};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tower_service::Service;

pub use crate::config::token::Token;
use crate::net::listen_with;
use crate::server::Proxy;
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
    /// It belongs to one agent's run, so the page opens no conversation of another.
    pub is_run: bool,
}

struct Admin {
    proxy: Arc<Proxy>,
    guard: Guard,
    agents: SocketAddr,
    is_run: bool,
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
        is_run: options.is_run,
        submitting: tokio::sync::Mutex::default(),
    });
    let proxy = Arc::clone(&admin.proxy);
    let router = Router::new()
        .route("/healthz", get(async || reply::with(StatusCode::OK, PLAIN, "ok\n")))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/", get(file))
        .route("/{file}", get(file))
        .nest("/api", api::routes())
        .fallback(async || Problem::no_route())
        .method_not_allowed_fallback(async || Problem::wrong_method())
        .layer(middleware::from_fn_with_state(Arc::clone(&admin), admit))
        .with_state(admin);
    let handle = move |request| {
        let response = router.clone().call(request);
        async move {
            let Ok(response) = response.await;
            response.map(|body| body.map_err(Into::into).boxed_unsync())
        }
    };
    listen_with(listener, config.limits, || proxy.config().tls.clone(), stop, handle).await;
}

async fn admit(State(admin): State<Arc<Admin>>, request: Request, next: Next) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let is_probe = matches!(path, "/healthz" | "/readyz" | "/metrics");
    admin.guard.check_site(&head, is_probe)?;
    // The page's scripts and styles are the same for everybody, and a browser asks for them without the link's token.
    if !is_probe && (path == "/" || page::file(path).is_none()) {
        admin.guard.check_token(&head)?;
    }
    Ok(next.run(Request::from_parts(head, body)).await)
}

async fn readiness(State(admin): State<Arc<Admin>>) -> Response {
    match admin.proxy.is_ready() {
        true => reply::with(StatusCode::OK, PLAIN, "ready\n"),
        false => reply::with(StatusCode::SERVICE_UNAVAILABLE, PLAIN, "draining\n"),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    reply::with(StatusCode::OK, OPEN_METRICS, admin.proxy.metrics())
}

async fn file(uri: Uri) -> Result<Response, Problem> {
    let (kind, text) = page::file(uri.path()).ok_or_else(Problem::no_route)?;
    Ok(reply::with(StatusCode::OK, kind, text))
}

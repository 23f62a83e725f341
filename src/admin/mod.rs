//! The admin listener.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use tokio::net::TcpListener;

use crate::proxy::{Body, Proxy, listen, whole};

/// Serves until `stop` resolves.
pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener, stop: impl Future<Output = ()>) {
    let limits = proxy.config().limits;
    listen(listener, limits, stop, move |request| std::future::ready(route(&proxy, request.uri().path()))).await;
}

fn route(proxy: &Proxy, path: &str) -> Response<Body> {
    let (status, kind, text) = match path {
        "/healthz" => (StatusCode::OK, "text/plain", "ok\n".to_owned()),
        "/readyz" if proxy.is_ready() => (StatusCode::OK, "text/plain", "ready\n".to_owned()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "draining\n".to_owned()),
        "/metrics" => (StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", proxy.metrics()),
        _ => (StatusCode::NOT_FOUND, "text/plain", "not found\n".to_owned()),
    };
    let mut response = Response::new(whole(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

//! The routes under `/api`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::{Value, json};

use super::commands::CommandRequest;
use super::conversation::{ConversationDetail, find, id_prefix};
use super::listing::{self, ListQuery};
use super::query::Parameters;
use super::reply::{self, Problem};
use super::request::{self, TurnsQuery};
use super::view::DetailView;
use super::{Admin, forgetting};
use crate::server::Proxy;
use crate::upstream::Routes;

/// The largest request body.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The most events in one reply.
const MAX_EVENTS: usize = 1_000;

type Shared = State<Arc<Admin>>;
type Answer = Result<Response, Problem>;

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/status", get(status))
        .route("/events", get(events))
        .route("/forget", post(forget_user))
        .route("/conversations", get(list))
        .route("/conversations/{id}", get(detail))
        .route("/conversations/{id}/request", get(last_request))
        .route("/conversations/{id}/turns", get(turns))
        .route("/conversations/{id}/{action}", post(command))
}

async fn list(State(admin): Shared, Parameters(query): Parameters<ListQuery>) -> Answer {
    Ok(reply::json(StatusCode::OK, &listing::list(&admin.proxy, query).await?))
}

async fn detail(State(admin): Shared, Path(id): Path<String>) -> Answer {
    Ok(reply::json(StatusCode::OK, &DetailView::of(&ConversationDetail::open(&admin.proxy, &id).await?)))
}

async fn last_request(State(admin): Shared, Path(id): Path<String>) -> Answer {
    let (id, _) = find(&admin.proxy, &id).await?;
    Ok(reply::with(StatusCode::OK, "application/json", request::body(&admin.proxy.services.journal, id).await?))
}

async fn turns(State(admin): Shared, Path(id): Path<String>, Parameters(query): Parameters<TurnsQuery>) -> Answer {
    let (id, _) = find(&admin.proxy, &id).await?;
    Ok(reply::json(StatusCode::OK, &request::turns(&admin.proxy.services.journal, id, query).await?))
}

async fn command(State(admin): Shared, Path((id, action)): Path<(String, String)>, request: Request) -> Answer {
    let command = CommandRequest::read(&action, read_json(&admin, request).await?)?;
    let _alone = admin.submitting.lock().await;
    let detail = ConversationDetail::open(&admin.proxy, &id).await?;
    require_changes(&admin.proxy)?;
    let message = command.submit(&admin.proxy, &detail).await?;
    Ok(reply::json(StatusCode::ACCEPTED, &json!({"id": detail.listed.id.short(), "message": message})))
}

async fn forget_user(State(admin): Shared, request: Request) -> Answer {
    let fields = read_json(&admin, request).await?;
    let _alone = admin.submitting.lock().await;
    require_changes(&admin.proxy)?;
    Ok(reply::json(StatusCode::ACCEPTED, &forgetting::user(&admin.proxy, fields).await?))
}

fn require_changes(proxy: &Proxy) -> Result<(), Problem> {
    let message = "Plimsoll runs with --observe, and changes nothing; start it without that flag";
    if proxy.services.observes { Err(Problem::conflict("observing", message)) } else { Ok(()) }
}

async fn status(State(admin): Shared) -> Response {
    let (config, journal) = (admin.proxy.config(), &admin.proxy.services.journal);
    let routes: Vec<Value> = (Routes::new(&config).served())
        .map(|(prefix, upstream)| json!({"upstream": upstream.name, "base_url": format!("{}://{}{prefix}", config.scheme(), admin.agents)}))
        .collect();
    journal.sync().await.ok();
    let totals = journal.totals().await;
    let status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "commit": env!("BUILT_FROM"),
        "run": admin.is_run,
        "config_error": admin.proxy.telemetry().config_error(),
        "observe": admin.proxy.services.observes,
        "enabled": config.enabled,
        "routes": routes,
        "totals": totals,
    });
    reply::json(StatusCode::OK, &status)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    after: Option<u64>,
    limit: Option<usize>,
    conversation: Option<String>,
    #[serde(rename = "token")]
    _token: Option<String>,
}

/// Those of this process. The latest of one conversation are those of all processes.
async fn events(State(admin): Shared, Parameters(query): Parameters<EventsQuery>) -> Answer {
    let (proxy, after) = (&*admin.proxy, query.after);
    let limit = query.limit.unwrap_or(MAX_EVENTS).min(MAX_EVENTS);
    let prefix = match &query.conversation {
        Some(name) => Some(
            find(proxy, name).await.map(|(id, _)| id.to_string()).or_else(|problem| id_prefix(name).ok_or(problem))?,
        ),
        None => None,
    };
    proxy.services.journal.sync().await.ok();
    let (latest, mut events) = {
        let memory = proxy.telemetry().recent();
        (memory.sequence(), memory.events_after(after.unwrap_or(0)).cloned().collect::<Vec<_>>())
    };
    if let Some(prefix) = prefix.as_deref().filter(|_| after.is_none())
        && let Ok(detail) = ConversationDetail::open(proxy, prefix).await
    {
        let all = &detail.page.events;
        let events: Vec<&Value> = all.iter().skip(all.len().saturating_sub(limit)).map(|event| &event.fields).collect();
        return Ok(reply::json(StatusCode::OK, &json!({"events": events, "next": latest})));
    }
    events.retain(|event| {
        let is_about = |prefix| event.about.conversation.is_some_and(|id| id.to_string().starts_with(prefix));
        prefix.as_deref().is_none_or(is_about)
    });
    if after.is_none() {
        events.drain(..events.len().saturating_sub(limit));
    }
    events.truncate(limit);
    let cut_short = after.is_some() && events.len() == limit;
    let next = if cut_short { events.last().map(|event| event.sequence).or(after) } else { Some(latest) };
    Ok(reply::json(StatusCode::OK, &json!({"events": events, "next": next})))
}

/// The content type is demanded even of an empty body, because no other site's form can send it.
async fn read_json(admin: &Admin, request: Request) -> Result<Value, Problem> {
    let (head, body) = request.into_parts();
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        let message = "send `Content-Type: application/json`";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "content_type", message));
    }
    let patience = admin.proxy.config().limits.client_timeout;
    let bytes = match tokio::time::timeout(patience, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", "the body is larger than 1 MiB"));
        }
        Ok(Err(_)) => return Err(Problem::invalid("the body broke off")),
        Err(_) => return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive in time")),
    };
    if bytes.is_empty() {
        return Ok(json!({}));
    }
    serde_json::from_slice(&bytes).map_err(|error| Problem::invalid(format!("the body is not JSON: {error}")))
}

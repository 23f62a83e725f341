//! The routes under `/api`.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::Admin;
use super::commands::CommandRequest;
use super::conversation::{ConversationDetail, find, id_prefix};
use super::query::Query;
use super::reply::{self, Problem};
use super::view::DetailView;
use super::{forgetting, listing, request};
use crate::net::Body;
use crate::proxy::Proxy;

use crate::upstream::Routes;

/// The largest request body.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The most events in one reply.
const MAX_EVENTS: usize = 1_000;

/// `path` is what follows `/api/`.
pub(super) async fn route(admin: &Admin, head: &Parts, path: &str, body: Incoming) -> Result<Response<Body>, Problem> {
    let (proxy, query) = (&*admin.proxy, Query::of(&head.uri));
    let decoded: Vec<_> = path.splitn(4, '/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = decoded.iter().map(|segment| &**segment).collect();
    if segments == ["forget"] {
        reply::require(head, Method::POST)?;
        let fields = read_json(admin, head, body).await?;
        let _alone = admin.submitting.lock().await;
        require_changes(proxy)?;
        return Ok(reply::json(StatusCode::ACCEPTED, &forgetting::user(proxy, fields).await?));
    }
    if let ["conversations", id, action] = segments[..]
        && !matches!(action, "request" | "turns")
    {
        reply::require(head, Method::POST)?;
        let command = CommandRequest::read(action, read_json(admin, head, body).await?)?;
        let _alone = admin.submitting.lock().await;
        let detail = ConversationDetail::open(proxy, id).await?;
        require_changes(proxy)?;
        return Ok(reply::json(StatusCode::ACCEPTED, &command.submit(proxy, &detail).await?));
    }
    reply::require(head, Method::GET)?;
    let journal = &proxy.journal;
    Ok(match segments[..] {
        ["status"] => reply::json(StatusCode::OK, &status(admin).await),
        ["conversations"] => reply::json(StatusCode::OK, &listing::list(proxy, &query).await?),
        ["conversations", id] => {
            reply::json(StatusCode::OK, &DetailView::of(&ConversationDetail::open(proxy, id).await?))
        }
        ["conversations", id, "request"] => {
            reply::with(StatusCode::OK, "application/json", request::body(journal, find(proxy, id).await?.0).await?)
        }
        ["conversations", id, _] => {
            reply::json(StatusCode::OK, &request::turns(journal, find(proxy, id).await?.0, &query).await?)
        }
        ["events"] => reply::json(StatusCode::OK, &events(proxy, &query).await?),
        _ => return Err(Problem::no_route()),
    })
}

fn require_changes(proxy: &Proxy) -> Result<(), Problem> {
    let message = "Plimsoll runs with --observe, and changes nothing; start it without that flag";
    if proxy.options().observe { Err(Problem::conflict("observing", message)) } else { Ok(()) }
}

async fn status(admin: &Admin) -> Value {
    let (config, journal) = (admin.proxy.config(), &admin.proxy.journal);
    let routes: Vec<Value> = (Routes::new(&config).served())
        .map(|(prefix, upstream)| json!({"upstream": upstream.name, "base_url": format!("{}://{}{prefix}", config.scheme(), admin.agents)}))
        .collect();
    journal.sync().await.ok();
    let totals = journal.totals().await;
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "observe": admin.proxy.options().observe,
        "enabled": config.enabled,
        "routes": routes,
        "totals": totals,
    })
}

/// Those of this process. The latest of one conversation are those of all processes.
async fn events(proxy: &Proxy, query: &Query) -> Result<Value, Problem> {
    if query.names().any(|name| !matches!(name, "after" | "limit" | "conversation" | "token")) {
        return Err(Problem::invalid("the parameters are `after`, `limit` and `conversation`"));
    }
    let (after, limit) = (query.number::<u64>("after")?, query.page(MAX_EVENTS)?.1);
    let prefix = match query.text("conversation") {
        Some(name) => Some(
            find(proxy, name).await.map(|(id, _)| id.to_string()).or_else(|problem| id_prefix(name).ok_or(problem))?,
        ),
        None => None,
    };
    proxy.journal.sync().await.ok();
    let (latest, mut events) = {
        let memory = proxy.telemetry().recent();
        (memory.sequence(), memory.events_after(after.unwrap_or(0)).cloned().collect::<Vec<_>>())
    };
    if let Some(prefix) = prefix.as_deref().filter(|_| after.is_none())
        && let Ok(detail) = ConversationDetail::open(proxy, prefix).await
    {
        let all = &detail.page.events;
        let events: Vec<&Value> = all.iter().skip(all.len().saturating_sub(limit)).map(|event| &event.fields).collect();
        return Ok(json!({"events": events, "next": latest}));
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
    Ok(json!({"events": events, "next": next}))
}

/// The content type is demanded even of an empty body, because no other site's form can send it.
async fn read_json(admin: &Admin, head: &Parts, body: Incoming) -> Result<Value, Problem> {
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

//! The routes under `/api`.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::Admin;
use super::commands::CommandRequest;
use super::conversation::{ConversationDetail, id_prefix};
use super::reply::{self, Problem};
use super::view::{DetailView, Overview};
use crate::net::Body;
use crate::store::Repository;
use crate::telemetry::{AnyEvent, Telemetry};
use crate::upstream::Routes;

/// The largest request body.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The most events in one reply.
const MAX_EVENTS: usize = 1_000;

/// `path` is what follows `/api/`.
pub(super) async fn route(admin: &Admin, head: &Parts, path: &str, body: Incoming) -> Result<Response<Body>, Problem> {
    let (repository, telemetry) = (admin.proxy.repository(), admin.proxy.telemetry());
    let segments: Vec<&str> = path.splitn(4, '/').collect();
    if let ["conversations", id, action] = segments[..] {
        reply::require(head, Method::POST)?;
        let command = CommandRequest::read(action, read_json(admin, head, body).await?)?;
        let _alone = admin.submitting.lock().await;
        let detail = ConversationDetail::open(repository, telemetry, id).await?;
        if admin.proxy.options().observe {
            return Err(Problem::conflict("observing", "Plimsoll runs with --observe, and changes nothing"));
        }
        return Ok(reply::json(StatusCode::ACCEPTED, &command.submit(repository, telemetry, &detail).await?));
    }
    reply::require(head, Method::GET)?;
    telemetry.flush().await;
    Ok(match segments[..] {
        ["status"] => reply::json(StatusCode::OK, &status(admin)),
        ["conversations"] => reply::json(StatusCode::OK, &conversations(repository, telemetry).await),
        ["conversations", id] => {
            reply::json(StatusCode::OK, &DetailView::of(&ConversationDetail::open(repository, telemetry, id).await?))
        }
        ["events"] => reply::json(StatusCode::OK, &events(telemetry, head.uri.query().unwrap_or_default())?),
        _ => return Err(Problem::no_route()),
    })
}

fn status(admin: &Admin) -> Value {
    let config = admin.proxy.config();
    let routes: Vec<Value> = (Routes::new(&config).served())
        .map(|(prefix, upstream)| json!({"upstream": upstream.name, "base_url": format!("{}://{}{prefix}", config.scheme(), admin.agents)}))
        .collect();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "observe": admin.proxy.options().observe,
        "enabled": config.enabled,
        "routes": routes,
        "totals": admin.proxy.telemetry().recent().totals,
    })
}

/// Those that this process has served, then those that are only in the store. A store that is away hides no others.
async fn conversations(repository: &Repository, telemetry: &Telemetry) -> Value {
    let stored = repository.conversations("").await;
    let memory = telemetry.recent();
    let live = memory.conversations().into_iter().map(|(id, seen)| Overview::of(id, Some(seen)));
    let others = stored.iter().flatten().filter(|id| memory.conversation(**id).is_none());
    let all: Vec<Overview> = live.chain(others.map(|id| Overview::of(*id, None))).collect();
    drop(memory);
    json!({"conversations": all, "store_error": stored.err().map(|error| error.0)})
}

fn events(telemetry: &Telemetry, query: &str) -> Result<Value, Problem> {
    let (mut after, mut limit, mut prefix) = (None, MAX_EVENTS, None);
    for (name, value) in query.split('&').filter(|pair| !pair.is_empty()).map(|p| p.split_once('=').unwrap_or((p, "")))
    {
        let not_a_number = |_| Problem::invalid(format!("`{name}` must be a whole number"));
        match name {
            "after" => after = Some(value.parse::<u64>().map_err(not_a_number)?),
            "limit" => limit = value.parse::<usize>().map_err(not_a_number)?.min(MAX_EVENTS),
            "conversation" => prefix = Some(id_prefix(value)?),
            _ => return Err(Problem::invalid("the parameters are `after`, `limit` and `conversation`")),
        }
    }
    let wanted = |event: &AnyEvent| {
        let is_about = |prefix| event.conversation().is_some_and(|id| id.to_string().starts_with(prefix));
        prefix.as_deref().is_none_or(is_about)
    };
    let memory = telemetry.recent();
    let (latest, mut events) = (memory.sequence(), memory.all_after(after.unwrap_or(0)));
    drop(memory);
    events.retain(wanted);
    if after.is_none() {
        events.drain(..events.len().saturating_sub(limit));
    }
    events.truncate(limit);
    let cut_short = after.is_some() && events.len() == limit;
    let next = if cut_short { events.last().map(AnyEvent::sequence).or(after) } else { Some(latest) };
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

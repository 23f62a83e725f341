//! Which headers cross the proxy, and what Plimsoll reads from them.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;
use http::uri::Authority;

use crate::config::Scope;
use crate::history::ChainHash;

pub(crate) const ACTION: HeaderName = HeaderName::from_static("x-plimsoll-action");
pub(crate) const TOKENS: HeaderName = HeaderName::from_static("x-plimsoll-tokens");
pub(crate) const WINDOW: HeaderName = HeaderName::from_static("x-plimsoll-window");
pub(crate) const ATTEMPTS: HeaderName = HeaderName::from_static("x-plimsoll-attempts");
pub(crate) const CONVERSATION: HeaderName = HeaderName::from_static("x-plimsoll-conversation");
pub(crate) const COMPACT: HeaderName = HeaderName::from_static("x-plimsoll-compact");
pub(crate) const BYPASS: HeaderName = HeaderName::from_static("x-plimsoll-bypass");
pub(crate) const TOKEN: HeaderName = HeaderName::from_static("x-plimsoll-token");
pub(crate) const PURPOSE: HeaderName = HeaderName::from_static("x-plimsoll-purpose");

/// How the mark of a Plimsoll begins in `Via`, and what follows it where that one does not manage the request.
pub(crate) const VIA_MARK: &str = "1.1 plimsoll-";
pub(crate) const PASSIVE: &str = " (passive)";

pub(crate) const CREDENTIALS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
const KEY_PARAMETERS: [&str; 3] = ["key", "api-key", "access_token"];
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Removes the headers that belong to one connection, including those that `Connection` names.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<String> = tokens(headers, &header::CONNECTION).map(str::to_ascii_lowercase).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Turns an agent's headers into those for the upstream.
pub(crate) fn for_upstream(headers: &mut HeaderMap) {
    strip_hop_by_hop(headers);
    for name in [header::HOST, header::EXPECT, COMPACT, BYPASS, CONVERSATION, TOKEN] {
        headers.remove(name);
    }
}

pub(crate) fn mark_as_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, header::HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, header::HeaderValue::from_static("websocket"));
}

/// Removes what belongs to one WebSocket's handshake.
pub(crate) fn strip_handshake(headers: &mut HeaderMap) {
    strip_hop_by_hop(headers);
    for name in ["key", "accept", "version", "extensions"] {
        headers.remove(format!("sec-websocket-{name}"));
    }
}

/// Removes what describes the agent's own body, for a request that has another.
pub(crate) fn for_new_body(headers: &mut HeaderMap) {
    for name in ["content-length", "content-encoding", "content-md5", "digest", "content-digest", "repr-digest"] {
        headers.remove(name);
    }
}

/// A server that honours an idempotency key would answer another attempt with its first reply.
pub(crate) fn for_new_attempt(headers: &mut HeaderMap) {
    for name in ["idempotency-key", "x-idempotency-key"] {
        headers.remove(name);
    }
}

pub(crate) fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The comma-separated values of a header.
pub(crate) fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).flat_map(|v| v.split(',')).map(str::trim)
}

/// Why a request must not be read, whatever its body.
pub(crate) fn reason_to_bypass(request: &Parts) -> Option<&'static str> {
    let headers = &request.headers;
    if !matches!(text(headers, BYPASS), "" | "0" | "false") {
        Some("the agent asked for a bypass")
    } else if text(headers, PURPOSE) == "summary" {
        Some("it is another Plimsoll's summary call")
    } else if tokens(headers, &header::VIA).any(|hop| hop.starts_with(VIA_MARK) && !hop.ends_with(PASSIVE)) {
        Some("another Plimsoll manages it")
    } else {
        None
    }
}

/// How long a reply asks to be left alone.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str, unit: f64| Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * unit).ok();
    let stated = text(headers, header::RETRY_AFTER);
    let until = || httpdate::parse_http_date(stated).ok()?.duration_since(SystemTime::now()).ok();
    seconds(text(headers, "retry-after-ms"), 0.001).or_else(|| seconds(stated, 1.0)).or_else(until)
}

/// Whether the agent has signed it for AWS.
pub(crate) fn is_signed(request: &Parts) -> bool {
    has_signature(&request.headers) || parameter(request, "X-Amz-Signature").is_some()
}

pub(crate) fn has_signature(headers: &HeaderMap) -> bool {
    text(headers, header::AUTHORIZATION).starts_with("AWS4-")
}

/// What keeps this user's checkpoints apart from others'. A missing scope header falls back on the credential.
pub(crate) fn scope(scope: &Scope, request: &Parts) -> ChainHash {
    let named = match scope {
        Scope::Shared => return ChainHash::of(&[b"shared"]),
        Scope::Header(name) => request.headers.get(name).filter(|value| !value.is_empty()),
        Scope::Credential => None,
    };
    if let Some(value) = named {
        return ChainHash::of(&[b"header", value.as_bytes()]);
    }
    credential(request)
}

/// A hash of the agent's credentials. Of a signature, which differs each time, only the key's id counts.
pub(crate) fn credential(request: &Parts) -> ChainHash {
    let signature = text(&request.headers, header::AUTHORIZATION).strip_prefix("AWS4-");
    if let Some(key) = signature.and_then(|it| it.split_once("Credential=")?.1.split('/').next()) {
        return ChainHash::of(&[b"aws key", key.as_bytes()]);
    }
    let sent = CREDENTIALS.map(|name| request.headers.get(name).map(|value| value.as_bytes()).unwrap_or_default());
    let in_query = KEY_PARAMETERS.map(|name| parameter(request, name).unwrap_or_default().as_bytes());
    ChainHash::of(&[&[b"credential".as_slice()], sent.as_slice(), &in_query].concat())
}

/// The keys and tokens that a request carries.
pub(crate) fn keys(request: &Parts) -> impl Iterator<Item = &str> {
    let names = CREDENTIALS.into_iter().chain(["x-amz-security-token", "x-plimsoll-token"]);
    let in_headers = names.filter_map(|name| text(&request.headers, name).split_whitespace().next_back());
    in_headers.chain(KEY_PARAMETERS.into_iter().filter_map(|name| parameter(request, name)))
}

/// Whether a web page could have sent this: it has a browser's headers, or a name that was rebound to loopback.
pub(crate) fn may_be_from_a_page(request: &Parts, listens_on_loopback: bool) -> bool {
    request.headers.contains_key(header::ORIGIN)
        || request.headers.contains_key("sec-fetch-site")
        || (listens_on_loopback && authority(request).is_some_and(|authority| !is_loopback(authority.host())))
}

/// The name by which the client reached this server.
pub fn authority(request: &Parts) -> Option<Authority> {
    request.uri.authority().cloned().or_else(|| text(&request.headers, header::HOST).parse().ok())
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn parameter<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

//! Who may use the listener, and for whom Plimsoll signs.

use http::request::Parts;

use crate::config::Config;
use crate::net::{ProxyError, headers};
use crate::upstream::Upstream;

pub(super) fn check_token(config: &Config, head: &Parts) -> Result<(), ProxyError> {
    let given = head.headers.get(headers::TOKEN).map(|given| given.as_bytes()).unwrap_or_default();
    config.proxy_token.as_ref().is_none_or(|token| token.matches(given)).then_some(()).ok_or(ProxyError::WrongToken)
}

/// No page that has rebound its name to loopback knows the token, so with one a foreign `Host` says nothing.
pub(super) fn may_be_from_a_page(config: &Config, head: &Parts, on_loopback: bool) -> bool {
    headers::may_be_from_a_page(head, on_loopback && config.proxy_token.is_none())
}

/// A browser lets any page read a WebSocket. Some other clients name the server itself as their origin.
pub(super) fn check_origin(config: &Config, head: &Parts, on_loopback: bool) -> Result<(), ProxyError> {
    let origin = headers::text(&head.headers, http::header::ORIGIN).split_once("://").map(|(_, origin)| origin);
    let host = headers::authority(head).filter(|host| !on_loopback || headers::is_loopback(host.host()));
    let is_own = origin.zip(host).is_some_and(|(origin, host)| origin == host.as_str());
    let is_allowed = is_own || config.proxy_token.is_some() || !head.headers.contains_key(http::header::ORIGIN);
    is_allowed.then_some(()).ok_or(ProxyError::ForeignOrigin)
}

/// Whether Plimsoll signs this request. Signing lends its credentials to the sender.
pub(super) fn signs(
    config: &Config,
    head: &Parts,
    is_model_call: bool,
    upstream: &Upstream,
    on_loopback: bool,
) -> Result<bool, ProxyError> {
    let refusal = if !upstream.is_signed || !(is_model_call || headers::is_signed(head)) {
        return Ok(false);
    } else if !is_model_call {
        "unless they call a model; send this one to AWS itself"
    } else if may_be_from_a_page(config, head, on_loopback) {
        "for a web page, or for a foreign Host on loopback"
    } else if !on_loopback && config.proxy_token.is_none() {
        "off loopback without --proxy-token"
    } else {
        return Ok(true);
    };
    Err(ProxyError::NotSigned(refusal))
}

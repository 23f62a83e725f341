//! Who may use the admin listener.

use std::net::Ipv4Addr;

use axum::extract::Query;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;

use super::reply::Problem;
use crate::config::token::Token;
use crate::net::{authority, is_loopback};

pub(super) struct Guard {
    pub(super) on_loopback: bool,
    pub(super) token: Option<Token>,
    pub(super) hosts: Vec<String>,
}

#[derive(serde::Deserialize)]
struct Link {
    token: String,
}

impl Guard {
    /// Refuses what another site's page could have sent.
    ///
    /// Off loopback, a probe may come under any name. Else an address or a name without dots is no other site's.
    pub(super) fn check_site(&self, request: &Parts, is_probe: bool) -> Result<(), Problem> {
        let host = authority(request);
        let is_ours = |host: &str| {
            let is_local = host.parse::<Ipv4Addr>().is_ok() || !host.contains('.');
            is_loopback(host)
                || self.hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
                || (!self.on_loopback && (is_probe || is_local))
        };
        if !host.as_ref().map_or(is_probe && !self.on_loopback, |host| is_ours(host.host())) {
            let message = "the admin listener does not answer to this name; allow it with --admin-host";
            return Err(Problem::new(StatusCode::FORBIDDEN, "foreign_host", message));
        }
        let is_own = |origin: &http::HeaderValue| {
            let site = origin.to_str().ok().and_then(|text| text.split_once("://"));
            site.zip(host.as_ref()).is_some_and(|((_, site), host)| site.eq_ignore_ascii_case(host.as_str()))
        };
        if !request.headers.get_all(ORIGIN).iter().all(is_own) {
            let message = "the admin listener does not serve requests from other sites' pages";
            return Err(Problem::new(StatusCode::FORBIDDEN, "foreign_origin", message));
        }
        Ok(())
    }

    pub(super) fn check_token(&self, request: &Parts) -> Result<(), Problem> {
        let in_link = Query::<Link>::try_from_uri(&request.uri).ok().map(|link| link.0.token.into_bytes());
        match &self.token {
            None if self.on_loopback => Ok(()),
            None => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "no_token_configured",
                "off loopback, the dashboard and /api need a token: \
                 start Plimsoll with --admin-token or PLIMSOLL_ADMIN_TOKEN",
            )),
            Some(token) if presented(request).into_iter().chain(in_link).any(|given| token.matches(&given)) => Ok(()),
            Some(_) => {
                let message = "the admin token is missing or wrong: open the link that Plimsoll has printed, give the commands its \
                    --data-dir or PLIMSOLL_ADMIN_TOKEN, or send `Authorization: Bearer TOKEN`";
                Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
            }
        }
    }
}

/// A bearer token, or the password that a browser has asked its user for.
fn presented(request: &Parts) -> Option<Vec<u8>> {
    let (scheme, value) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
        }
        _ => None,
    }
}

//! Which upstream a path leads to. Nothing else in a request has a say in that.

use std::sync::Arc;

use http::Uri;
use http::uri::{Authority, PathAndQuery};
use percent_encoding::percent_decode_str;

use crate::config::{BUILT_IN, Config, DEFAULT_UPSTREAM, Signing, UpstreamConfig};
use crate::dialect::bedrock::ModelCall;
use crate::dialect::{Dialect, Endpoint};
use crate::history::ChainHash;
use crate::net::ProxyError;

/// An upstream and its name.
#[derive(Debug)]
pub struct Upstream {
    pub name: String,
    /// Without a trailing slash. It seeds the chain.
    pub url: String,
    pub host: String,
    /// The URL's path, without a trailing slash.
    pub path: String,
    /// It is one of the providers themselves, so it cannot lead back here.
    pub(crate) is_provider: bool,
    /// Plimsoll signs its model calls.
    pub(crate) is_signed: bool,
    uri: Uri,
}

impl Upstream {
    pub fn new(name: &str, upstream: &UpstreamConfig) -> Self {
        let url = upstream.url.to_string().trim_end_matches('/').to_owned();
        Self {
            name: name.to_owned(),
            host: upstream.url.host().unwrap_or_default().to_ascii_lowercase(),
            path: upstream.url.path().trim_end_matches('/').to_owned(),
            is_provider: BUILT_IN
                .iter()
                .any(|(_, built_in)| url == *built_in || url.starts_with(&format!("{built_in}/"))),
            is_signed: false,
            url,
            uri: upstream.url.clone(),
        }
    }

    /// The dialect that its name or host calls for, if any does.
    pub(crate) fn dialect(&self) -> Option<Dialect> {
        match (&*self.name, &*self.host) {
            ("anthropic", _) | (_, "api.anthropic.com") => Some(Dialect::Anthropic),
            ("gemini", _) | (_, "generativelanguage.googleapis.com") => Some(Dialect::Gemini),
            ("openai", _) | (_, "api.openai.com") => Some(Dialect::Chat),
            (_, host) if host.starts_with(Signing::MANTLE) => Some(Dialect::Chat),
            _ => self.is_bedrock().then_some(Dialect::Converse),
        }
    }

    pub(crate) fn is_bedrock(&self) -> bool {
        self.is_signed || Signing::region_in(&self.host).is_some()
    }

    /// Whether Plimsoll signs a POST to this path. Its credentials may open much else, so only model calls qualify.
    pub(crate) fn signs(&self, path: &str) -> bool {
        let is_beside = |base: &str| {
            let mut roots = ["/openai/v1", "/anthropic/v1", "/v1"].into_iter().filter_map(|it| base.strip_suffix(it));
            roots.any(|root| root.is_empty() || root == self.path)
        };
        let is_of_other_api = |it: Endpoint| {
            matches!(it.dialect, Dialect::Chat | Dialect::Responses | Dialect::Anthropic)
                && it.model.is_none()
                && is_beside(&it.base)
        };
        let is_call = ModelCall::at(path).map(|call| call.prefix == self.path);
        self.is_signed && is_call.unwrap_or_else(|| Endpoint::of(path).is_some_and(is_of_other_api))
    }

    /// Whether a request that was made for `authority` was made for this upstream.
    pub(crate) fn is_at(&self, authority: &Authority) -> bool {
        self.uri.authority() == Some(authority)
    }

    /// Names a model on this upstream. What is learned of it is kept under this key.
    pub fn model_key(&self, model: &str) -> ChainHash {
        ChainHash::of(&[b"model", self.url.as_bytes(), model.as_bytes()])
    }

    /// A place on this upstream's server. The scheme and the authority are always the configured ones.
    pub(crate) fn uri(&self, path: &str, query: Option<&str>) -> Result<Uri, ProxyError> {
        let path = if path.is_empty() { "/" } else { path };
        let target = query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(target).map_err(|_| ProxyError::BadPath)?);
        Uri::from_parts(parts).map_err(|_| ProxyError::BadPath)
    }
}

pub struct Routes {
    /// Served under their names.
    named: Vec<Arc<Upstream>>,
    default: Option<Arc<Upstream>>,
    /// Not served, but a summarizer may live there.
    unserved: Vec<Arc<Upstream>>,
}

impl Routes {
    pub fn new(config: &Config) -> Self {
        let configured = config.upstreams.iter().map(|(name, upstream)| {
            Arc::new(Upstream { is_signed: config.signing.contains_key(name), ..Upstream::new(name, upstream) })
        });
        let (mut default, mut named): (Vec<_>, Vec<_>) =
            configured.partition(|upstream| upstream.name == DEFAULT_UPSTREAM);
        let mut unserved: Vec<_> = (BUILT_IN.iter().filter(|(name, _)| !config.upstreams.contains_key(*name)))
            .filter_map(|(name, url)| Some(Arc::new(Upstream::new(name, &UpstreamConfig::parse(url).ok()?))))
            .collect();
        if default.is_empty() {
            named.append(&mut unserved);
        }
        Self { named, default: default.pop(), unserved }
    }

    /// The upstream for a request, and the place on it.
    pub(crate) fn resolve(&self, target: &Uri) -> Result<(Arc<Upstream>, Uri), ProxyError> {
        let path = target.path();
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
        if !path.starts_with('/') || decoded.split(['/', '\\']).any(dots) {
            return Err(ProxyError::BadPath);
        }
        let by_name = self.named.iter().find_map(|upstream| {
            let rest = path.strip_prefix('/')?.strip_prefix(&upstream.name)?;
            (rest.is_empty() || rest.starts_with('/')).then_some((upstream, rest))
        });
        let (upstream, rest) = by_name.or(self.default.as_ref().map(|upstream| (upstream, path))).ok_or_else(|| {
            ProxyError::NoRoute(self.served().map(|(prefix, _)| prefix).collect::<Vec<_>>().join(", "))
        })?;
        // Vercel's SDK adds the version to Anthropic's own address, and to no other.
        let lacks_version = upstream.host == "api.anthropic.com" && upstream.path.is_empty() && rest == "/messages";
        let rest = if lacks_version { "/v1/messages" } else { rest };
        Ok((Arc::clone(upstream), upstream.uri(&format!("{}{rest}", upstream.path), target.query())?))
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.named.iter().chain(&self.default).chain(&self.unserved).find(|upstream| upstream.name == name)
    }

    /// Each route's prefix, and its upstream.
    pub fn served(&self) -> impl Iterator<Item = (String, &Arc<Upstream>)> {
        let default = self.default.iter().map(|upstream| ("/".to_owned(), upstream));
        default.chain(self.named.iter().map(|upstream| (format!("/{}/", upstream.name), upstream)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anthropics_own_server_gets_a_version_that_the_client_left_out() {
        let place = |config: &str| {
            let routes = Routes::new(&Config::parse(config).unwrap());
            routes.resolve(&Uri::from_static("/anthropic/messages")).unwrap().1.path().to_owned()
        };
        assert_eq!(place(""), "/v1/messages");
        assert_eq!(place("[upstreams.anthropic]\nurl = 'http://127.0.0.1:9'"), "/messages");
    }
}

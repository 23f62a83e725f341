//! Gives each of an agent's providers a route through the proxy, to the place that it would have reached anyway.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tracing::info;

use super::files::Doubt;
use crate::config::{Config, DEFAULT_UPSTREAM, Signing, UpstreamConfig};
use crate::upstream::{Routes, Upstream};

/// Where an agent would send one provider's requests.
pub(super) enum Origin {
    /// To this base URL.
    Url(String),
    /// To the built-in upstream of this name, which the config may have moved.
    BuiltIn(&'static str),
    Unknown(Doubt),
}

impl From<Result<Origin, Doubt>> for Origin {
    fn from(found: Result<Origin, Doubt>) -> Self {
        found.unwrap_or_else(Self::Unknown)
    }
}

pub(super) const BEDROCK: &str = "bedrock";
/// Claude Code signs for this one where it is told no other.
const DEFAULT_REGION: &str = "us-east-1";

/// How an agent would reach Bedrock.
#[derive(Default)]
pub(super) struct Bedrock {
    pub url: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    /// It sends an API key, or no credentials at all.
    pub has_key: bool,
}

pub(super) struct Routing {
    config: Config,
    address: SocketAddr,
    /// From `--upstream`, or `upstream` in the config. It beats every origin.
    forced: Option<String>,
    left_alone: Vec<String>,
    /// The paths that providers have been given.
    paths: Vec<String>,
}

impl Routing {
    pub(super) fn new(config: Config, address: SocketAddr) -> Self {
        let forced =
            config.upstreams.get(DEFAULT_UPSTREAM).map(|upstream| Upstream::new(DEFAULT_UPSTREAM, upstream).url);
        Self { config, address, forced, left_alone: Vec::new(), paths: Vec::new() }
    }

    /// The base URL to give the agent for a provider, unless that must be left alone.
    ///
    /// `version` is how this agent's base URLs usually end: `/v1`, say, or nothing.
    pub(super) fn route(&mut self, provider: &str, origin: Origin, version: &str) -> Option<String> {
        let routed = match (self.forced.clone(), origin) {
            (Some(url), _) => self.forced_route(&url, version),
            (None, Origin::Url(url)) => self.own_route(provider, &url),
            (None, Origin::BuiltIn(name)) => self.built_in_route(name, version),
            (None, Origin::Unknown(doubt)) => Err(format!("{doubt}; name its upstream with --upstream")),
        };
        self.paths.extend(routed.clone());
        routed.map(|path| format!("http://{}{path}", self.address)).map_err(|why| self.leave(provider, &why)).ok()
    }

    /// The base URL for Bedrock: for `url`, else for the config's upstream, else for that of `region`. Plimsoll signs
    /// its calls, unless the agent `has_key`.
    pub(super) fn route_bedrock(&mut self, Bedrock { url, region, profile, has_key }: Bedrock) -> Option<String> {
        let name = self.config.signing.keys().next().map_or(BEDROCK, String::as_str);
        let configured = self.config.upstreams.get(name).map(|upstream| upstream.url.to_string());
        let region = region.filter(|region| Signing::is_region(region));
        let regional = region.as_ref().map(|region| format!("https://bedrock-runtime.{region}.amazonaws.com"));
        let origin =
            url.or(configured).or(regional).map_or(Origin::Unknown("AWS_REGION is not set".into()), Origin::Url);
        let base_url = self.route(BEDROCK, origin, "")?;
        let path = base_url.parse().ok().and_then(|uri| Routes::new(&self.config).resolve(&uri).ok());
        if let Some((upstream, _)) = path.filter(|_| !has_key) {
            let region = Signing::region_in(&upstream.host).or(region).unwrap_or_else(|| DEFAULT_REGION.into());
            self.config.signing.entry(upstream.name.clone()).or_insert(Signing { region, profile });
        }
        Some(base_url)
    }

    /// Whether the config has an upstream that Plimsoll signs for.
    pub(super) fn signs(&self) -> bool {
        !self.config.signing.is_empty()
    }

    /// Whether every route leads to the one upstream that the user named.
    pub(super) fn is_forced(&self) -> bool {
        self.forced.is_some()
    }

    /// Notes that a provider's requests will not come through, and why.
    pub(super) fn leave(&mut self, provider: &str, why: &str) {
        self.left_alone.push(format!("leaving {provider} alone: {why}"));
    }

    /// The URLs of the upstreams that providers have been routed to.
    pub(super) fn destinations(&self) -> BTreeSet<String> {
        let routes = Routes::new(&self.config);
        let upstream = |path: &String| Some(routes.resolve(&format!("{path}/").parse().ok()?).ok()?.0.url.clone());
        self.paths.iter().filter_map(upstream).collect()
    }

    /// The config with all routes, and a line for each provider that was left alone.
    pub(super) fn finish(self) -> (Config, Vec<String>) {
        for (name, upstream) in &self.config.upstreams {
            info!(name, upstream = %upstream.url, listen = %self.address, "route");
        }
        (self.config, self.left_alone)
    }

    fn forced_route(&mut self, url: &str, version: &str) -> Result<String, Doubt> {
        let (root, own_version) = split_version(url);
        let upstream = UpstreamConfig::parse(root)?;
        let ending = match own_version {
            _ if version.is_empty() => "",
            "" if is_versioned(upstream.url.path()) => "",
            "" => version,
            own_version => own_version,
        };
        self.config.upstreams.insert(DEFAULT_UPSTREAM.to_owned(), upstream);
        Ok(ending.to_owned())
    }

    fn built_in_route(&mut self, name: &str, version: &str) -> Result<String, Doubt> {
        let routes = Routes::new(&self.config);
        let upstream = routes.named(name).ok_or("it has no upstream")?;
        self.keep(name, &upstream.url)?;
        Ok(format!("/{name}{}", if is_versioned(&upstream.path) { "" } else { version }))
    }

    /// An upstream that already leads there lends its name, so that its model entries apply.
    fn own_route(&mut self, provider: &str, url: &str) -> Result<String, Doubt> {
        let url = Upstream::new(provider, &UpstreamConfig::parse(url)?).url;
        let (root, version) = split_version(&url);
        let routes = Routes::new(&self.config);
        let known = |url: &str| {
            routes.served().find(|(_, upstream)| upstream.url == url).map(|(_, upstream)| upstream.name.clone())
        };
        if let Some(name) = known(&url) {
            return self.keep(&name, &url).map(|()| format!("/{name}"));
        }
        let name = known(root).unwrap_or_else(|| self.free_name(provider));
        self.keep(&name, root).map(|()| format!("/{name}{version}"))
    }

    /// The provider's own name if possible. The summarizer's upstream is never moved, because its key would follow.
    fn free_name(&self, provider: &str) -> String {
        let stem = provider.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let summarizer = self.config.summarizer.model.as_ref().map(|(upstream, _)| upstream.as_str());
        let mut name = stem.clone();
        let mut number = 1;
        while ["", DEFAULT_UPSTREAM].contains(&&*name)
            || summarizer == Some(&name)
            || self.config.upstreams.contains_key(&name)
        {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }

    fn keep(&mut self, name: &str, url: &str) -> Result<(), Doubt> {
        self.config.upstreams.insert(name.to_owned(), UpstreamConfig::parse(url)?);
        Ok(())
    }
}

/// An upstream's URL stops before the version, so that every agent's spelling of it finds the same checkpoints.
fn split_version(url: &str) -> (&str, &str) {
    let split = ["/v1", "/v1beta"].into_iter().find_map(|version| Some((url.strip_suffix(version)?, version)));
    split.filter(|(root, _)| !root.ends_with('/')).unwrap_or((url, ""))
}

fn is_versioned(path: &str) -> bool {
    path.split("/v").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

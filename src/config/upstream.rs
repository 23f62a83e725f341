//! Upstreams, and the names by which the rest of the file refers to them.

use std::collections::BTreeMap;

use toml::de::DeValue;

use super::problems::{Problem, suggest};
use super::reader::Table;
use super::values;

/// The upstreams that need no config, with URLs that stop before the API's version.
pub const BUILT_IN: [(&str, &str); 3] = [
    ("openai", "https://api.openai.com"),
    ("anthropic", "https://api.anthropic.com"),
    ("gemini", "https://generativelanguage.googleapis.com"),
];

/// The name of the upstream that is served at `/`.
pub const DEFAULT_UPSTREAM: &str = "default";

/// A server to which requests are forwarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamConfig {
    /// An `http` or `https` URL with a host, and without userinfo, query or fragment.
    pub url: http::Uri,
}

impl UpstreamConfig {
    /// Checks a URL. The error never repeats it, since it may hold a secret.
    pub fn parse(url: &str) -> Result<Self, String> {
        let text = url.trim();
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https")) {
            return Err("the URL must begin with http:// or https://".into());
        }
        if text.contains(['?', '#']) {
            return Err("the URL must have no query or fragment".into());
        }
        let url: http::Uri = text.parse().map_err(|error| format!("the URL is malformed: {error}"))?;
        let authority = url.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err("the URL must hold no user name or password: the agent sends its own credentials".into());
        }
        let host = url.host().filter(|host| !host.is_empty()).ok_or("the URL has no host")?;
        if authority != host && url.port_u16().is_none_or(|port| port == 0) {
            return Err("the URL's port must be a number from 1 to 65535".into());
        }
        Ok(Self { url })
    }
}

/// How an upstream's model calls are signed for AWS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signing {
    pub region: String,
    /// The profile to take credentials from, if not the one that the environment names.
    pub profile: Option<String>,
}

impl Signing {
    /// The service, and the start of the host, at which Bedrock speaks only OpenAI's and Anthropic's APIs.
    pub const MANTLE: &str = "bedrock-mantle";

    /// The region in a host such as `bedrock-runtime.us-east-1.amazonaws.com`.
    pub fn region_in(host: &str) -> Option<String> {
        host.split('.')
            .skip_while(|label| !label.starts_with("bedrock-runtime") && *label != Self::MANTLE)
            .nth(1)
            .map(str::to_owned)
    }

    pub fn is_region(text: &str) -> bool {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    }
}

/// Every name that may stand before the slash of `upstream/model`.
pub(super) struct Names(Vec<String>);

impl Names {
    /// Splits `upstream/model` at its first slash.
    pub(super) fn split(&self, name: &str) -> Result<(String, String), Problem> {
        let parts = name.split_once('/').filter(|(upstream, model)| !upstream.contains(':') && !model.is_empty());
        let Some((upstream, model)) = parts else {
            return Err(Problem::new("expected upstream/model", "put the upstream first, as in \"openai/gpt-5\""));
        };
        let known: Vec<_> = self.0.iter().map(String::as_str).collect();
        if !known.contains(&upstream) {
            return Err(Problem::new(format!("unknown upstream `{upstream}`"), suggest(upstream, &known)));
        }
        Ok((upstream.to_owned(), model.to_owned()))
    }
}

/// Reads `upstream` and `[upstreams.NAME]`. One with a bad URL keeps its name, so that it is reported only once.
pub(super) fn read(root: &mut Table<'_>) -> (BTreeMap<String, UpstreamConfig>, BTreeMap<String, Signing>, Names) {
    let (mut upstreams, mut signed) = (BTreeMap::new(), BTreeMap::new());
    let mut names = vec![DEFAULT_UPSTREAM.to_owned()];
    names.extend(BUILT_IN.map(|(name, _)| name.to_owned()));

    upstreams.extend(root.get("upstream", url).map(|upstream| (DEFAULT_UPSTREAM.to_owned(), upstream)));
    root.named_tables("upstreams", |name, table| {
        if let Some(rest) = table.take_dotted_rest() {
            let hint = format!("quote it: [upstreams.\"{name}.{rest}\"]");
            return table.report_heading(Problem::new("the name is split at its dots", hint));
        }
        let is_segment = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_segment {
            table.report_heading(Problem::new("the name cannot be part of a path", "use letters, digits, - and _"));
        }
        if upstreams.contains_key(name) {
            table.report_heading(Problem::new("also set by the top-level key `upstream`", "keep one of the two"));
        }
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
        let upstream = table.require("url", url);
        signed.extend(signing(table, upstream.as_ref()).map(|signing| (name.to_owned(), signing)));
        upstreams.extend(upstream.map(|upstream| (name.to_owned(), upstream)));
    });
    (upstreams, signed, Names(names))
}

fn signing(table: &mut Table<'_>, upstream: Option<&UpstreamConfig>) -> Option<Signing> {
    let hint = "write it like region = \"us-east-1\"";
    let sign = table.get("sign", |value| values::choice(value, &[("aws", ())]));
    let region = table.get("region", |value| {
        Some(values::text(value)?).filter(|text| Signing::is_region(text)).ok_or(Problem::new("not a region", hint))
    });
    table.needs("region", "sign", "aws");
    let host = sign.and(upstream)?.url.host()?;
    let region = region.or_else(|| Signing::region_in(host));
    if region.is_none() && !table.has("region") {
        table.report("sign", Problem::new("the URL names no region, so `region` is needed", hint));
    }
    Some(Signing { region: region?, profile: None })
}

fn url(value: &DeValue<'_>) -> Result<UpstreamConfig, Problem> {
    UpstreamConfig::parse(&values::text(value)?)
        .map_err(|why| Problem::new(why, "write it like \"http://127.0.0.1:8080\""))
}

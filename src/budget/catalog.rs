//! Extra models, from a file in the form of models.dev's `api.json`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Price, PriceStep, Source, Window, table};

/// Windows and prices by provider and model. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    providers: Arc<[Provider]>,
}

impl Catalog {
    /// Reads `{"PROVIDER": {"api": URL, "models": {"MODEL": {"limit": {"context": N, "input": N}}}}}`.
    /// Other fields, and models with no limit, are ignored.
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let raw: BTreeMap<String, RawProvider> = serde_json::from_str(json)?;
        let providers = raw.into_iter().map(|(id, provider)| Provider {
            id,
            host: provider.api.and_then(|api| Some(api.parse::<http::Uri>().ok()?.host()?.to_ascii_lowercase())),
            prices: provider.models.iter().filter_map(|(name, it)| Some((name.clone(), price(&it.cost)?))).collect(),
            models: provider
                .models
                .into_iter()
                .filter_map(|(name, model)| Some((name, model.limit?.window()?)))
                .collect(),
        });
        Ok(Self { providers: providers.collect() })
    }

    /// The window of a model by its exact name: from the provider named like the upstream, else from one at the same
    /// host, else from any provider provided that all who list the model agree.
    pub fn lookup(&self, upstream_name: &str, host: &str, model: &str) -> Option<Window> {
        let model = model.strip_prefix("models/").unwrap_or(model);
        let listings = || self.providers.iter().filter_map(|provider| Some((provider, *provider.models.get(model)?)));
        let own = listings().find(|(provider, _)| provider.id == upstream_name);
        if let Some((_, window)) = own.or_else(|| listings().find(|(provider, _)| provider.serves(host))) {
            return Some(window);
        }
        let (_, window) = listings().next()?;
        // Another provider's figure says nothing about a host that is known to serve the model differently.
        (listings().all(|(_, other)| other == window) && !table::has_host_rule(host, model)).then_some(window)
    }

    /// The price of a model by its exact name, from the provider that [`Self::lookup`] would ask.
    pub(crate) fn price(&self, upstream_name: &str, host: &str, model: &str) -> Option<Price> {
        let model = model.strip_prefix("models/").unwrap_or(model);
        let listings = || self.providers.iter().filter_map(|provider| Some((provider, *provider.prices.get(model)?)));
        let own = listings().find(|(provider, _)| provider.id == upstream_name);
        let agreed = || listings().next().filter(|(_, price)| listings().all(|(_, other)| other == *price));
        own.or_else(|| listings().find(|(provider, _)| provider.serves(host))).or_else(agreed).map(|(_, price)| price)
    }

    /// Every provider, model and window, in no particular order.
    pub fn models(&self) -> impl Iterator<Item = (&str, &str, Window)> {
        self.providers.iter().flat_map(|provider| {
            provider.models.iter().map(|(name, window)| (provider.id.as_str(), name.as_str(), *window))
        })
    }
}

#[derive(Debug)]
struct Provider {
    id: String,
    host: Option<String>,
    models: HashMap<String, Window>,
    prices: HashMap<String, Price>,
}

impl Provider {
    fn serves(&self, host: &str) -> bool {
        // models.dev gives no URL for providers that have an SDK of their own.
        let implied = match self.id.as_str() {
            "openai" => Some("api.openai.com"),
            "anthropic" => Some("api.anthropic.com"),
            "google" => Some("generativelanguage.googleapis.com"),
            "groq" => Some("api.groq.com"),
            "mistral" => Some("api.mistral.ai"),
            "xai" => Some("api.x.ai"),
            "cerebras" => Some("api.cerebras.ai"),
            "togetherai" => Some("api.together.xyz"),
            _ => None,
        };
        self.host.as_deref().or(implied).is_some_and(|own| own.eq_ignore_ascii_case(host))
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a provider with `models`")]
struct RawProvider {
    api: Option<String>,
    models: HashMap<String, RawModel>,
}

#[derive(Deserialize)]
#[serde(expecting = "a model with a `limit`")]
struct RawModel {
    limit: Option<RawLimit>,
    #[serde(default)]
    cost: Value,
}

/// Reads a model's `cost`. Of several tiers, the lowest is the step.
fn price(cost: &Value) -> Option<Price> {
    let (input, rate) = (cost["input"].as_f64()?, |name: &str| cost[name].as_f64().filter(|rate| *rate > 0.0));
    let tiers = cost["tiers"].as_array().into_iter().flatten().map(|tier| (tier["tier"]["size"].as_u64(), tier));
    let steps = tiers.chain([(Some(200_000), &cost["context_over_200k"])]).filter_map(|(tokens, tier)| {
        let factor = |name: &str| Some(tier[name].as_f64()? / rate(name)?);
        Some(PriceStep {
            tokens: tokens?,
            factor: factor("input")?,
            output_factor: factor("output").or(factor("input"))?,
        })
    });
    // A file that has tiers repeats the first as `context_over_200k`, whatever its size.
    let listed = cost["tiers"].as_array().map_or(0, Vec::len).max(1);
    Some(Price {
        new: rate("cache_write").unwrap_or(input).max(input),
        cached: rate("cache_read").unwrap_or(input),
        output: rate("output").unwrap_or(0.0),
        step: steps.take(listed).min_by_key(|step| step.tokens),
    })
}

#[derive(Deserialize)]
#[serde(expecting = "a limit with `context` or `input`")]
struct RawLimit {
    context: Option<u64>,
    input: Option<u64>,
}

impl RawLimit {
    fn window(self) -> Option<Window> {
        let input = self.input.filter(|&input| input > 0);
        let tokens = self.context.filter(|&context| context > 0).or(input)?;
        Some(Window { tokens, input_cap: input.filter(|&input| input < tokens), source: Source::Catalog })
    }
}

//! What Plimsoll costs beside a direct connection, nginx and LiteLLM. `benches/run.sh` runs it.
#![allow(clippy::unwrap_used, clippy::panic)]

mod dashboard;
mod latency;
mod load;
mod pressure;
mod proxies;
mod recall;
mod traffic;
mod wire;

use proxies::Proxy;

const SIZES: [(&str, usize); 4] = [("4 KB", 4_000), ("400 KB", 400_000), ("2 MB", 2_000_000), ("20 MB", 20_000_000)];
/// Plimsoll's default.
const KEEP_RECENT: u64 = 20_000;

/// The upstream's port, and the peers in front of it.
struct Field {
    upstream: u16,
    nginx: Proxy,
    nginx_program: String,
    litellm: Option<Proxy>,
    /// The sections and sizes that were asked for.
    wanted: Vec<String>,
}

impl Field {
    /// In the order of the tables' columns.
    fn with<'a>(&'a self, plimsoll: &'a Proxy) -> Vec<&'a Proxy> {
        [&self.nginx, plimsoll].into_iter().chain(&self.litellm).collect()
    }

    /// If none of a kind is named, all of that kind are wanted.
    fn wants<T>(&self, name: &str, kind: &[(&str, T)]) -> bool {
        let is_named = |name: &str| self.wanted.contains(&name.replace(' ', ""));
        is_named(name) || !kind.iter().any(|(other, _)| is_named(other))
    }
}

fn main() {
    let Ok(nginx) = std::env::var("NGINX") else { return println!("skipped: run benches/run.sh") };
    let upstream = wire::upstream();
    let litellm = std::env::var("LITELLM").ok().filter(|program| !program.is_empty());
    let litellm = litellm.map(|program| Proxy::litellm(&program, upstream));
    let wanted = std::env::args().skip(1).collect();
    let field = Field { upstream, nginx: Proxy::nginx(&nginx, upstream), nginx_program: nginx, litellm, wanted };
    let sections = [
        ("latency", latency::at_once as fn(&Field)),
        ("thinking", latency::thinking),
        ("baseline", latency::baseline),
        ("unread", latency::unread),
        ("real", latency::real),
        ("tls", latency::tls),
        ("first-sight", latency::first_sight),
        ("streams", latency::streams),
        ("throughput", load::throughput),
        ("stall", load::stall),
        ("footprint", load::footprint),
        ("recall", recall::latency),
        ("indexes", recall::memory),
        ("burst", pressure::burst),
        ("jobs", pressure::jobs),
        ("http2", pressure::http2),
        ("items", pressure::items),
        ("dashboard", dashboard::pages),
    ];
    for (name, measure) in sections.iter().filter(|(name, _)| field.wants(name, &sections)) {
        println!("\n## {name}\n");
        measure(&field);
    }
}

fn heading(columns: &[&str]) {
    println!("| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

/// The value below which `share` of the samples lie.
fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}

fn figure(value: f64) -> String {
    let digits = [100.0, 10.0, 1.0].iter().filter(|limit| value.abs() < **limit).count();
    if value.is_nan() { "–".into() } else { format!("{value:.digits$}") }
}

/// The median, and the 99th percentile if there are enough samples for one.
fn spread(samples: &[f64]) -> String {
    let shares: &[f64] = if samples.len() >= 100 { &[0.5, 0.99] } else { &[0.5] };
    shares.iter().map(|share| figure(quantile(samples, *share))).collect::<Vec<_>>().join(" / ")
}

//! `[compaction]` and `[models]`, which share their keys, and the check that a budget is possible.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ModelEntry;
use super::problems::Problem;
use super::reader::Table;
use super::upstream::Names;
use super::values::{boolean, count, duration, percent, positive};
use crate::budget::{Settings, Source, Threshold, Tier, Tiers, Window};

/// A request, and with it its credentials, is held for no longer than this.
const MAX_KEEP_WARM: Duration = Duration::from_hours(24);

pub(super) fn settings(table: &mut Table<'_>) -> Settings {
    let (tiers, keep_warm) = (tiers(table), table.get("keep_warm", duration));
    if keep_warm > Some(MAX_KEEP_WARM) {
        table.report("keep_warm", Problem::new("longer than a day", "use a time such as \"45m\""));
    }
    Settings {
        reserve_tokens: table.get("reserve_tokens", count),
        keep_recent_tokens: table.get("keep_recent_tokens", count),
        safety_margin_tokens: table.get("safety_margin_tokens", count),
        proactive: table.get("proactive", boolean),
        threshold: table.get("proactive_threshold_percent", percent).map(Threshold::Percent).or(tiers),
        max_wait: table.get("max_wait", duration),
        keep_first: table.get("keep_first", count).map(|messages| usize::try_from(messages).unwrap_or(usize::MAX)),
        economy: table.get("economy", boolean),
        threshold_tokens: table.get("proactive_threshold_tokens", positive),
        cache_lifetime: table.get("cache_lifetime", duration),
        keep_warm,
        price_step: None,
    }
}

pub(super) fn models(
    root: &mut Table<'_>,
    upstreams: &Names,
    global: &Settings,
) -> BTreeMap<String, BTreeMap<String, ModelEntry>> {
    let mut models = BTreeMap::<_, BTreeMap<_, _>>::new();
    root.named_tables("models", |name, table| {
        if let Some(rest) = table.take_dotted_rest() {
            let name = match upstreams.split(&format!("{name}/{rest}")) {
                _ if name.contains('/') => format!("{name}.{rest}"),
                Ok(_) => format!("{name}/{rest}"),
                Err(_) => format!("UPSTREAM/{name}.{rest}"),
            };
            let hint = format!("quote the whole name: [models.\"{name}\"]");
            return table.report_heading(Problem::new("the name is split at its dots", hint));
        }
        let entry = ModelEntry {
            context_window: table.get("context_window", positive),
            input_limit: table.get("input_limit", positive),
            settings: settings(table),
        };
        check_budget(table, &entry, global);
        match upstreams.split(name) {
            Ok((upstream, model)) => drop(models.entry(upstream).or_default().insert(model, entry)),
            Err(mistake) => table.report_heading(mistake),
        }
    });
    models
}

fn tiers(table: &mut Table<'_>) -> Option<Threshold> {
    let key = "proactive_threshold_tiers";
    let tiers = table.array(key, |tier| {
        let min_window = tier.get("min_window", count);
        let max_window = tier.get("max_window", count);
        let percent = tier.require("percent", percent)?;
        // A bound that was refused would show up again as a gap or an overlap.
        let is_whole = min_window.is_some() == tier.has("min_window") && max_window.is_some() == tier.has("max_window");
        is_whole.then_some(Tier { min_window: min_window.unwrap_or(0), max_window, percent })
    })?;
    let hint = "start at min_window = 0, begin each tier at the max_window before it, and give the last no max_window";
    let report = |(index, error): (usize, _)| table.report_item(key, index, Problem::new(format!("{error}"), hint));
    Tiers::new(&tiers).map(Threshold::Tiers).map_err(|errors| errors.into_iter().for_each(report)).ok()
}

fn check_budget(table: &Table<'_>, entry: &ModelEntry, global: &Settings) {
    let unbounded = |cap| Window { tokens: u64::MAX, input_cap: Some(cap), source: Source::Config };
    let Some(window) = entry.window().or(entry.input_limit.map(unbounded)) else { return };
    if entry.input_limit.is_some_and(|limit| limit > window.tokens) {
        let message = format!("above the context_window of {}", window.tokens);
        table.report("input_limit", Problem::new(message, "lower it, or remove it"));
    }

    let settings = entry.settings.or(global);
    let mistake = |key: &str, message: String| {
        let hint = match table.has(key) {
            true => "lower it, or remove it to get a default that suits the window",
            false => "this model takes it from [compaction]: set a smaller value here, or remove it there",
        };
        table.report(key, Problem::new(message, hint));
    };
    if !settings.fits(window) {
        let (reserve, margin) = (settings.reserve_tokens.unwrap_or(0), settings.safety_margin_tokens.unwrap_or(0));
        let (key, size) =
            if reserve >= margin { ("reserve_tokens", reserve) } else { ("safety_margin_tokens", margin) };
        let room = window.usable();
        return mistake(key, format!("at {size}, reserve and margin leave no room for input in a window of {room}"));
    }
    let budget = settings.budget(window);
    if budget.keep_is_explicit && budget.keep_recent >= budget.hard {
        let message = format!("{} does not fit under the hard line of {}", budget.keep_recent, budget.hard);
        mistake("keep_recent_tokens", message);
    }
}

//! The list of conversations: searched, sorted and in pages.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::query::{Search, choice};
use super::reply::Problem;
use super::view::OverviewView;
use crate::blocking;
use crate::conversations::Listed;
use crate::conversations::conversations_of_user;
use crate::history::ChainHash;
use crate::server::Proxy;
use crate::telemetry::Overview;

/// The most conversations in one reply.
const MAX_LISTED: usize = 1_000;

/// The newest, or the one with the most, comes first.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    Recent,
    Oldest,
    Title,
    Tokens,
    Requests,
    Saved,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    q: Search,
    user: Option<String>,
    #[serde(deserialize_with = "choice")]
    sort: Option<Sort>,
    offset: usize,
    limit: Option<usize>,
}

pub(super) async fn list(proxy: &Proxy, query: ListQuery) -> Result<Value, Problem> {
    let ListQuery { q: search, user, sort, offset, limit } = query;
    let limit = limit.unwrap_or(MAX_LISTED).min(MAX_LISTED);
    let (mut all, store_error) = proxy.services.journal.conversations().await;
    if let Some(user) = &user {
        let theirs: HashSet<ChainHash> = conversations_of_user(proxy.repository(), user).await?.into_iter().collect();
        all.retain(|listed| theirs.contains(&listed.id));
    }
    let select = move || {
        all.retain(|Listed { id, overview, .. }| {
            let texts = overview
                .iter()
                .flat_map(|it| [it.title.clone().unwrap_or_default(), format!("{}/{}", it.upstream, it.model)]);
            search.without_beginnings_of(&id.short()).matches(texts.collect::<Vec<_>>().iter().map(String::as_str))
        });
        arrange(&mut all, sort.unwrap_or_default());
        let page: Vec<OverviewView<'_>> = all.iter().skip(offset).take(limit).map(OverviewView::of).collect();
        json!({"conversations": page, "total": all.len(), "store_error": store_error.map(|error| error.0)})
    };
    blocking::short(select).await.ok_or_else(Problem::failed)
}

/// Those of which nothing is known come last. Ties keep one order, so that pages do not overlap.
fn arrange(all: &mut [Listed], sort: Sort) {
    fn by<K: Ord>(all: &mut [Listed], key: impl Fn(&Overview) -> K) {
        all.sort_by_cached_key(|Listed { id, overview, .. }| {
            let recency = overview.as_ref().map(|it| (it.last_seen_ms, it.sequence));
            (overview.is_none(), overview.as_ref().map(&key), Reverse(recency), id.number())
        });
    }
    match sort {
        Sort::Recent => by(all, |_| ()),
        Sort::Oldest => by(all, |it| it.first_seen_ms),
        Sort::Title => by(all, |it| (it.title.is_none(), it.title.as_deref().map(str::to_lowercase))),
        Sort::Tokens => by(all, |it| Reverse(it.last_request.map(|last| last.tokens_received))),
        Sort::Requests => by(all, |it| Reverse(it.totals.requests)),
        Sort::Saved => by(all, |it| Reverse(it.totals.saved().map(|share| (share * 1e6) as i64))),
    }
}

//! A conversation's last request: its bytes, and its turns beside the agent's.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::query::{Search, choice};
use super::reply::Problem;
use crate::blocking;
use crate::compact::{Mark, Row};
use crate::conversations::{Journal, LastRequest};
use crate::history::ChainHash;
use crate::text::first_characters;

/// The most rows in one reply.
const MAX_ROWS: usize = 200;
/// Of a longer text so many characters are given, unless its row is asked for alone.
const EXCERPT: usize = 2_000;
/// An excerpt begins so many characters before what a search has found.
const LEAD: usize = 200;

#[derive(Default, Serialize)]
struct Sum {
    rows: usize,
    received: u64,
    sent: u64,
}

#[derive(Serialize)]
struct RowView {
    /// Its place among all rows, from zero.
    row: usize,
    #[serde(flatten)]
    shown: Row,
    is_excerpt: bool,
}

pub(super) async fn body(journal: &Journal, id: ChainHash) -> Result<Bytes, Problem> {
    let request = last(journal, id)?;
    blocking::short(move || request.body()).await.flatten().ok_or_else(Problem::failed)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TurnsQuery {
    q: Search,
    #[serde(deserialize_with = "choice")]
    mark: Option<Mark>,
    row: Option<usize>,
    sent: Option<String>,
    offset: usize,
    limit: Option<usize>,
}

pub(super) async fn turns(journal: &Journal, id: ChainHash, query: TurnsQuery) -> Result<Value, Problem> {
    let TurnsQuery { q: search, mark, row: alone, sent, offset, limit } = query;
    let limit = limit.unwrap_or(MAX_ROWS).min(MAX_ROWS);
    let request = last(journal, id)?;
    let select = move || {
        let (rows, mut marks) = (request.rows()?, BTreeMap::<Mark, Sum>::new());
        for row in &rows {
            let sum = marks.entry(row.mark).or_default();
            sum.rows += 1;
            sum.received += row.received.as_ref().map_or(0, |side| side.tokens);
            sum.sent += row.sent.as_ref().map_or(0, |side| side.tokens);
        }
        let is_wanted = |(place, row): &(usize, Row)| {
            alone.is_none_or(|alone| alone == *place)
                && mark.is_none_or(|mark| mark == row.mark)
                && (sent.is_none() || row.sent.is_some())
                && search.matches(row.received.iter().chain(&row.sent).map(|side| side.text.as_str()))
        };
        let found: Vec<(usize, Row)> = rows.into_iter().enumerate().filter(is_wanted).collect();
        let (total, page) = (found.len(), found.into_iter().skip(offset).take(limit));
        let page: Vec<RowView> =
            page.map(|(place, row)| RowView::of(place, row, alone.is_none().then_some(&search))).collect();
        Some(json!({"request_ms": request.arrived_ms, "marks": marks, "total": total, "rows": page}))
    };
    blocking::short(select).await.flatten().ok_or_else(Problem::failed)
}

fn last(journal: &Journal, id: ChainHash) -> Result<Arc<LastRequest>, Problem> {
    let message = "its last request is not in this process's memory, and is never written to disk; \
                   look again after its next request, on the replica that serves that";
    journal.last_request(id).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no_request", message))
}

impl RowView {
    /// With a search, long texts are cut to the part that it has found.
    fn of(row: usize, mut shown: Row, search: Option<&Search>) -> Self {
        let mut is_excerpt = false;
        for side in shown.received.iter_mut().chain(&mut shown.sent) {
            let Some(search) = search.filter(|_| first_characters(&side.text, EXCERPT).1) else { continue };
            let start = search.first_in(&side.text).unwrap_or(0).saturating_sub(LEAD);
            let excerpt: String = side.text.chars().skip(start).take(EXCERPT).collect();
            (side.text, is_excerpt) = (format!("{}{excerpt}…", if start > 0 { "…" } else { "" }), true);
        }
        Self { row, shown, is_excerpt }
    }
}

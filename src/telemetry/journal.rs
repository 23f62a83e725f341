//! The journal: what is kept of each conversation for people to look at, in memory and in the store.
//!
//! Each process writes records of its own, and a reader merges those of all. Their JSON is a format:
//! `tests/suite/store/formats.rs` pins it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, EventRecord, Totals};
use crate::compact::Address;
use crate::exchange::Snapshot;
use crate::history::ChainHash;

/// One event, with all that it adds to the journal.
#[derive(Clone)]
pub(crate) struct Entry {
    pub event: Arc<EventRecord>,
    pub arrived_ms: i64,
    pub totals: Totals,
    pub snapshot: Option<Arc<Snapshot>>,
    /// No words of the snapshot may be stored.
    pub is_off_record: bool,
}

/// A conversation's row in the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Overview {
    pub title: Option<String>,
    pub upstream: String,
    pub model: String,
    pub first_seen_ms: u64,
    pub last_seen_ms: u64,
    pub last_request: Option<LastTurn>,
    pub totals: Totals,
    /// How many events it stands for, and the number of the last.
    pub events: u64,
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LastTurn {
    pub time_ms: u64,
    pub tokens_received: u64,
    pub tokens_sent: u64,
    pub window: Option<u64>,
}

/// Some events of one conversation, and the window as the last request among them left it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Page {
    pub number: u64,
    pub events: Vec<KeptEvent>,
    /// With its time.
    pub snapshot: Option<(u64, Arc<Snapshot>)>,
}

/// An event as the API spells it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeptEvent {
    pub fields: Value,
    /// For a recall, where its text is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recall: Option<Address>,
}

impl Entry {
    pub fn conversation(&self) -> Option<ChainHash> {
        self.event.about.conversation
    }
}

impl Overview {
    pub fn add(&mut self, Entry { event, totals, snapshot, .. }: &Entry) {
        let (about, time_ms) = (&event.about, event.time_ms);
        let last_request = match &event.what {
            Event::Request(request) if request.generates => Some(request),
            _ => None,
        };
        self.merge(Self {
            title: snapshot.as_ref().and_then(|snapshot| snapshot.title.clone()),
            upstream: about.upstream.clone(),
            model: about.model.clone(),
            first_seen_ms: time_ms,
            last_seen_ms: time_ms,
            last_request: last_request.map(|request| LastTurn {
                time_ms,
                tokens_received: request.tokens_received,
                tokens_sent: request.tokens_sent,
                window: request.window,
            }),
            totals: *totals,
            events: 1,
            sequence: event.sequence,
        });
    }

    /// Takes in what other events of the same conversation came to.
    pub fn merge(&mut self, other: Self) {
        let time = |turn: &Option<LastTurn>| turn.map(|turn| turn.time_ms);
        self.first_seen_ms =
            if self.events == 0 { other.first_seen_ms } else { self.first_seen_ms.min(other.first_seen_ms) };
        if other.last_seen_ms >= self.last_seen_ms {
            (self.upstream, self.model, self.last_seen_ms) = (other.upstream, other.model, other.last_seen_ms);
        }
        if time(&other.last_request) >= time(&self.last_request) {
            (self.last_request, self.title) = (other.last_request, other.title.or(self.title.take()));
        } else {
            self.title = self.title.take().or(other.title);
        }
        self.totals.add(&other.totals);
        (self.events, self.sequence) = (self.events.saturating_add(other.events), other.sequence);
    }
}

impl Page {
    pub fn add(&mut self, Entry { event, snapshot, .. }: &Entry) {
        if self.events.last().is_none_or(|last| last.number("sequence") < event.sequence) {
            self.events.push(KeptEvent::of(event));
        }
        self.snapshot = snapshot.clone().map(|snapshot| (event.time_ms, snapshot)).or(self.snapshot.take());
    }

    /// All events of these pages in the order of their times, and the newest snapshot.
    pub fn merged(pages: Vec<Self>) -> Self {
        let snapshot = pages.iter().filter_map(|page| Some((page.snapshot.clone()?, page.number)));
        let snapshot = snapshot.max_by_key(|((time_ms, _), number)| (*time_ms, *number)).map(|(snapshot, _)| snapshot);
        let mut events: Vec<KeptEvent> = pages.into_iter().flat_map(|page| page.events).collect();
        events.sort_by_cached_key(|event| (event.number("time_ms"), event.number("sequence")));
        Self { number: 0, events, snapshot }
    }
}

impl KeptEvent {
    pub fn of(event: &EventRecord) -> Self {
        let recall = if let Event::Recall { record, .. } = event.what { Some(record) } else { None };
        Self { fields: serde_json::to_value(event).unwrap_or_default(), recall }
    }

    pub fn is(&self, name: &str) -> bool {
        self.fields["event"] == name
    }

    /// Zero if it has no such field.
    pub fn number(&self, field: &str) -> u64 {
        self.fields[field].as_u64().unwrap_or(0)
    }
}

//! The latest events and conversations of this process.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::{Event, EventRecord, NoticeRecord, RequestAction};
use crate::budget::input_cost;
use crate::exchange::{Decision, WindowSnapshot};
use crate::history::ChainHash;

const MAX_EVENTS: usize = 5_000;
const MAX_CONVERSATIONS: usize = 200;
/// The events of all conversations together. The one with the most loses its oldest.
const MAX_CONVERSATION_EVENTS: usize = 20_000;
/// Output is priced at this many input tokens.
const OUTPUT_PRICE: f64 = 5.0;

#[derive(Default)]
pub struct RecentEvents {
    events: VecDeque<Arc<EventRecord>>,
    /// As many as there are events at most, for all conversations together.
    notices: VecDeque<Arc<NoticeRecord>>,
    conversations: HashMap<ChainHash, Conversation>,
    conversation_events: usize,
    sequence: u64,
    pub totals: Totals,
}

#[derive(Clone, Default)]
pub struct Conversation {
    /// Of its latest request.
    pub glimpse: Option<WindowSnapshot>,
    /// Oldest first.
    pub events: VecDeque<Arc<EventRecord>>,
    pub totals: Totals,
    /// The tokens received and sent in the latest request, which the prompt cache now holds.
    cached: (u64, u64),
    last_sequence: u64,
}

/// An event of either type.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(crate) enum AnyEvent {
    Event(Arc<EventRecord>),
    Notice(Arc<NoticeRecord>),
}

impl AnyEvent {
    pub fn sequence(&self) -> u64 {
        match self {
            Self::Event(record) => record.sequence,
            Self::Notice(record) => record.sequence,
        }
    }

    pub fn conversation(&self) -> Option<ChainHash> {
        match self {
            Self::Event(record) => record.about.conversation,
            Self::Notice(record) => record.about.conversation,
        }
    }
}

/// Costs are in input tokens, by the model of [`input_cost`]. They count summary calls and cache breaks.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub requests: u64,
    pub bypassed: u64,
    pub compactions: u64,
    /// Requests that succeeded on a later attempt.
    pub recoveries: u64,
    pub waits: u64,
    pub tokens_received: u64,
    pub tokens_sent: u64,
    pub cost_without: f64,
    pub cost_with: f64,
}

impl RecentEvents {
    /// The kept events after this sequence number, oldest first.
    pub fn events_after(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Arc<EventRecord>> {
        self.events.range(self.events.partition_point(|record| record.sequence <= sequence)..)
    }

    /// The same with the notices.
    pub(crate) fn all_after(&self, sequence: u64) -> Vec<AnyEvent> {
        let notices = self.notices().filter(|record| record.sequence > sequence).cloned().map(AnyEvent::Notice);
        let mut all: Vec<_> = self.events_after(sequence).cloned().map(AnyEvent::Event).chain(notices).collect();
        all.sort_by_key(AnyEvent::sequence);
        all
    }

    /// Oldest first.
    pub(crate) fn notices(&self) -> impl DoubleEndedIterator<Item = &Arc<NoticeRecord>> {
        self.notices.iter()
    }

    /// The number of the latest event.
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The conversations, most recently active first.
    pub fn conversations(&self) -> Vec<(ChainHash, &Conversation)> {
        let mut all: Vec<_> = self.conversations.iter().map(|(id, conversation)| (*id, conversation)).collect();
        all.sort_by_key(|(_, conversation)| std::cmp::Reverse(conversation.last_sequence));
        all
    }

    pub fn conversation(&self, id: ChainHash) -> Option<&Conversation> {
        self.conversations.get(&id)
    }

    pub fn forget(&mut self, id: ChainHash) {
        self.conversation_events -= self.conversations.remove(&id).map_or(0, |gone| gone.events.len());
    }

    pub(super) fn add_notice(&mut self, record: NoticeRecord) {
        self.sequence += 1;
        if self.notices.len() == MAX_EVENTS {
            self.notices.pop_front();
        }
        self.notices.push_back(Arc::new(NoticeRecord { sequence: self.sequence, ..record }));
    }

    pub(super) fn add(&mut self, mut record: EventRecord, snapshot: Option<WindowSnapshot>) -> Arc<EventRecord> {
        self.sequence += 1;
        record.sequence = self.sequence;
        let record = Arc::new(record);
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(Arc::clone(&record));

        let Some(id) = record.about.conversation else {
            self.totals.add(&record.what, (0, 0));
            return record;
        };
        let conversation = self.conversations.entry(id).or_default();
        self.totals.add(&record.what, conversation.cached);
        conversation.totals.add(&record.what, conversation.cached);
        if let Event::Request(request) = &record.what
            && request.generates
        {
            conversation.cached = (request.tokens_received, request.tokens_sent);
        }
        conversation.glimpse = snapshot.or(conversation.glimpse.take());
        conversation.last_sequence = record.sequence;
        conversation.events.push_back(Arc::clone(&record));
        self.conversation_events += 1;
        self.trim();
        record
    }

    fn trim(&mut self) {
        if self.conversations.len() > MAX_CONVERSATIONS {
            let idlest = self.conversations.iter().min_by_key(|(_, kept)| kept.last_sequence).map(|(id, _)| *id);
            idlest.into_iter().for_each(|id| self.forget(id));
        }
        if self.conversation_events > MAX_CONVERSATION_EVENTS {
            let longest = self.conversations.values_mut().max_by_key(|kept| kept.events.len());
            self.conversation_events -= usize::from(longest.and_then(|kept| kept.events.pop_front()).is_some());
        }
    }
}

impl Totals {
    fn add(&mut self, what: &Event, (cached_received, cached_sent): (u64, u64)) {
        match what {
            Event::Request(request) => {
                self.requests += 1;
                self.waits += u64::from(request.waited_ms > 0);
                if request.generates && request.status < 300 {
                    self.recoveries += u64::from(request.attempts > 1);
                    self.tokens_received += request.tokens_received;
                    self.tokens_sent += request.tokens_sent;
                    self.cost_without += input_cost(request.tokens_received, cached_received);
                    let broken = request.action == RequestAction::Compact;
                    self.cost_with += input_cost(request.tokens_sent, if broken { 0 } else { cached_sent });
                }
            }
            Event::Bypass { .. } => self.bypassed += 1,
            Event::SummaryEnded { cost, .. } => {
                self.cost_with +=
                    input_cost(cost.input_tokens, cost.cached_tokens) + cost.output_tokens as f64 * OUTPUT_PRICE;
            }
            Event::Note(Decision::CompactionComplete { .. }) => self.compactions += 1,
            _ => {}
        }
    }
}

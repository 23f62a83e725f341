//! The latest events and conversations of this process.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::{Entry, Happening, Treatment};
use crate::budget::input_cost;
use crate::exchange::{Glimpse, Note};
use crate::history::Digest;

const MAX_EVENTS: usize = 5_000;
const MAX_CONVERSATIONS: usize = 200;
/// The events of all conversations together. The one with the most loses its oldest.
const MAX_CONVERSATION_EVENTS: usize = 20_000;
/// Output is priced at this many input tokens.
const OUTPUT_PRICE: f64 = 5.0;

#[derive(Default)]
pub struct Memory {
    events: VecDeque<Arc<Entry>>,
    conversations: HashMap<Digest, Conversation>,
    conversation_events: usize,
    sequence: u64,
    pub totals: Totals,
}

#[derive(Clone, Default)]
pub struct Conversation {
    /// Of its latest request.
    pub glimpse: Option<Glimpse>,
    /// Oldest first.
    pub events: VecDeque<Arc<Entry>>,
    pub totals: Totals,
    /// The tokens received and sent in the latest request, which the prompt cache now holds.
    cached: (u64, u64),
    last_sequence: u64,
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

impl Memory {
    /// The kept events after this sequence number, oldest first.
    pub fn events_after(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Arc<Entry>> {
        self.events.range(self.events.partition_point(|entry| entry.sequence <= sequence)..)
    }

    /// The conversations, most recently active first.
    pub fn conversations(&self) -> Vec<(Digest, &Conversation)> {
        let mut all: Vec<_> = self.conversations.iter().map(|(id, conversation)| (*id, conversation)).collect();
        all.sort_by_key(|(_, conversation)| std::cmp::Reverse(conversation.last_sequence));
        all
    }

    pub fn conversation(&self, id: Digest) -> Option<&Conversation> {
        self.conversations.get(&id)
    }

    pub fn forget(&mut self, id: Digest) {
        self.conversation_events -= self.conversations.remove(&id).map_or(0, |gone| gone.events.len());
    }

    pub(super) fn add(&mut self, mut entry: Entry, glimpse: Option<Glimpse>) -> Arc<Entry> {
        self.sequence += 1;
        entry.sequence = self.sequence;
        let entry = Arc::new(entry);
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(Arc::clone(&entry));

        let Some(id) = entry.about.conversation else {
            self.totals.add(&entry.what, (0, 0));
            return entry;
        };
        let conversation = self.conversations.entry(id).or_default();
        self.totals.add(&entry.what, conversation.cached);
        conversation.totals.add(&entry.what, conversation.cached);
        if let Happening::Request(turn) = &entry.what
            && turn.generates
        {
            conversation.cached = (turn.tokens_received, turn.tokens_sent);
        }
        conversation.glimpse = glimpse.or(conversation.glimpse.take());
        conversation.last_sequence = entry.sequence;
        conversation.events.push_back(Arc::clone(&entry));
        self.conversation_events += 1;
        self.trim();
        entry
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
    fn add(&mut self, what: &Happening, (cached_received, cached_sent): (u64, u64)) {
        match what {
            Happening::Request(turn) => {
                self.requests += 1;
                self.waits += u64::from(turn.waited_ms > 0);
                if turn.generates && turn.status < 300 {
                    self.recoveries += u64::from(turn.attempts > 1);
                    self.tokens_received += turn.tokens_received;
                    self.tokens_sent += turn.tokens_sent;
                    self.cost_without += input_cost(turn.tokens_received, cached_received);
                    let broken = turn.action == Treatment::Compact;
                    self.cost_with += input_cost(turn.tokens_sent, if broken { 0 } else { cached_sent });
                }
            }
            Happening::Bypass { .. } => self.bypassed += 1,
            Happening::SummaryEnded { cost, .. } => {
                self.cost_with +=
                    input_cost(cost.input_tokens, cost.cached_tokens) + cost.output_tokens as f64 * OUTPUT_PRICE;
            }
            Happening::Note(Note::CompactionComplete { .. }) => self.compactions += 1,
            _ => {}
        }
    }
}

//! The latest events and conversations of this process.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::journal::{Entry, KeptEvent, Overview, Page};
use super::{EventRecord, Totals};
use crate::exchange::Snapshot;
use crate::history::ChainHash;

const MAX_EVENTS: usize = 5_000;
const MAX_CONVERSATIONS: usize = 200;
/// The events of all conversations together. The one with the most loses its oldest.
const MAX_CONVERSATION_EVENTS: usize = 20_000;
/// While the store is away, the oldest beyond these are never stored.
const MAX_UNSAVED: usize = 20_000;
const REMEMBERED_DELETIONS: usize = 4_096;

#[derive(Default)]
pub struct RecentEvents {
    events: VecDeque<Arc<EventRecord>>,
    conversations: HashMap<ChainHash, DashboardEntry>,
    conversation_events: usize,
    sequence: u64,
    /// Of this process.
    pub totals: Totals,
    /// Oldest first.
    unsaved: VecDeque<Entry>,
    /// When each conversation was last deleted.
    forgotten: HashMap<ChainHash, i64>,
}

/// What the dashboard shows of one conversation: its row in the list, and its events.
#[derive(Clone, Default)]
pub(crate) struct DashboardEntry {
    /// Oldest first.
    events: VecDeque<Arc<EventRecord>>,
    pub(crate) overview: Overview,
    snapshot: Option<(u64, Arc<Snapshot>)>,
    /// When the earliest of its requests arrived.
    arrived_ms: Option<i64>,
}

impl RecentEvents {
    /// The kept events after this sequence number, oldest first.
    pub fn events_after(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Arc<EventRecord>> {
        self.events.range(self.events.partition_point(|record| record.sequence <= sequence)..)
    }

    /// The number of the latest event.
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The conversations, most recently active first.
    pub(crate) fn conversations(&self) -> Vec<(ChainHash, &DashboardEntry)> {
        let mut all: Vec<_> = self.conversations.iter().map(|(id, conversation)| (*id, conversation)).collect();
        all.sort_by_key(|(_, conversation)| std::cmp::Reverse(conversation.overview.sequence));
        all
    }

    pub(crate) fn conversation(&self, id: ChainHash) -> Option<&DashboardEntry> {
        self.conversations.get(&id)
    }

    /// All that this process remembers of a conversation's events.
    pub(crate) fn page(&self, id: ChainHash) -> Option<Page> {
        let conversation = self.conversations.get(&id)?;
        let events = conversation.events.iter().map(|event| KeptEvent::of(event)).collect();
        Some(Page::merged(vec![Page { number: 0, events, snapshot: conversation.snapshot.clone() }]))
    }

    /// That of a conversation's last request, with its time.
    pub(crate) fn snapshot(&self, id: ChainHash) -> Option<(u64, Arc<Snapshot>)> {
        self.conversations.get(&id)?.snapshot.clone()
    }

    /// Whether the conversation has been deleted since a request arrived.
    fn is_forgotten(&self, id: ChainHash, arrived_ms: i64) -> bool {
        self.forgotten.get(&id).is_some_and(|time_ms| *time_ms >= arrived_ms)
    }

    /// Drops what came of the requests that arrived until `time_ms`, now and when they end. False if that is no news.
    pub(crate) fn forget_until(&mut self, id: ChainHash, time_ms: i64) -> bool {
        if self.is_forgotten(id, time_ms) {
            return false;
        }
        self.forgotten.insert(id, time_ms);
        if self.forgotten.len() > REMEMBERED_DELETIONS {
            let oldest = self.forgotten.iter().min_by_key(|(_, time_ms)| **time_ms).map(|(id, _)| *id);
            self.forgotten.retain(|id, _| Some(*id) != oldest);
        }
        if self.conversations.get(&id).is_none_or(|kept| kept.arrived_ms <= Some(time_ms)) {
            self.unsaved.retain(|entry| entry.conversation() != Some(id) || entry.arrived_ms > time_ms);
            self.keep_only_unsaved(id);
        }
        true
    }

    /// The oldest entries that the store does not have yet.
    pub(crate) fn unsaved(&self, most: usize) -> Vec<Entry> {
        self.unsaved.iter().take(most).cloned().collect()
    }

    pub(crate) fn mark_saved(&mut self, sequence: u64) {
        self.unsaved.drain(..self.unsaved.partition_point(|entry| entry.event.sequence <= sequence));
    }

    pub(super) fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    pub(super) fn add(&mut self, entry: Entry) {
        self.totals.add(&entry.totals);
        if entry.conversation().is_some_and(|id| self.is_forgotten(id, entry.arrived_ms)) {
            return;
        }
        push_within(&mut self.events, Arc::clone(&entry.event), MAX_EVENTS);
        if let Some(id) = entry.conversation() {
            self.add_to(id, &entry);
            push_within(&mut self.unsaved, entry, MAX_UNSAVED);
        }
    }

    fn add_to(&mut self, id: ChainHash, entry: &Entry) {
        let kept = self.conversations.entry(id).or_default();
        kept.overview.add(entry);
        kept.arrived_ms = Some(kept.arrived_ms.unwrap_or(i64::MAX).min(entry.arrived_ms));
        if let Some(snapshot) = &entry.snapshot {
            kept.snapshot = Some((entry.event.time_ms, Arc::clone(snapshot)));
        }
        kept.events.push_back(Arc::clone(&entry.event));
        self.conversation_events += 1;
        self.trim();
    }

    fn keep_only_unsaved(&mut self, id: ChainHash) {
        let left: Vec<Entry> = self.unsaved.iter().filter(|entry| entry.conversation() == Some(id)).cloned().collect();
        let is_left = |record: &EventRecord| left.iter().any(|entry| entry.event.sequence == record.sequence);
        self.events.retain(|record| record.about.conversation != Some(id) || is_left(record));
        self.remove(id);
        left.iter().for_each(|entry| self.add_to(id, entry));
    }

    fn remove(&mut self, id: ChainHash) {
        self.conversation_events -= self.conversations.remove(&id).map_or(0, |gone| gone.events.len());
    }

    fn trim(&mut self) {
        if self.conversations.len() > MAX_CONVERSATIONS {
            let idlest = self.conversations.iter().min_by_key(|(_, kept)| kept.overview.sequence).map(|(id, _)| *id);
            idlest.into_iter().for_each(|id| self.remove(id));
        }
        if self.conversation_events > MAX_CONVERSATION_EVENTS {
            let longest = self.conversations.values_mut().max_by_key(|kept| kept.events.len());
            self.conversation_events -= usize::from(longest.and_then(|kept| kept.events.pop_front()).is_some());
        }
    }
}

fn push_within<T>(queue: &mut VecDeque<T>, newest: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(newest);
}

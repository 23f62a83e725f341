//! Divides a transcript into prompts that each fit the summarizer's window.

use std::collections::VecDeque;

use super::job::SummaryJob;
use super::transcript::{self, Entry};
use crate::budget::Share;
use crate::history::Role;
use crate::text::section;

/// The most chunks for one summary. Of a longer range, the oldest part is left to the ledger.
pub(super) const MAX_CHUNKS: u64 = 32;
/// About how much of the window a chunk takes, beside the previous summary and the reply.
const USUAL_CHUNK: Share = Share::new(1, 2);
/// One huge item counts as no more than so many windows, so that it does not push out all that came before it.
const MAX_ITEM_WINDOWS: u64 = 4;
/// Bytes do not translate to tokens exactly, so a piece of an item aims at this share of the room.
const PIECE: Share = Share::percent(90);
/// A piece of fewer bytes is not worth its label.
const MIN_PIECE: usize = 32;

/// Results are read whole up to the size of a usual chunk. Where that takes more than this share of the chunks, the
/// limit is halved until it does not, down to this many bytes.
const FOR_WHOLE_RESULTS: Share = Share::new(1, 2);
const MIN_RESULT_BYTES: u64 = 2_000;
/// Tool output has short tokens.
const BYTES_PER_TOKEN: u64 = 3;

/// What is yet to be summarized, oldest first.
#[derive(Default)]
pub(super) struct Chunks {
    entries: VecDeque<Entry>,
    /// The entries in the chunk that is under way.
    taken: usize,
}

impl Chunks {
    pub fn new(job: &SummaryJob, window: u64, count: &dyn Fn(&str) -> u64) -> Self {
        let chain = &job.parsed.chain;
        let range = chain.index_after(job.from)..chain.index_after(job.to);
        let (mut chunks, mut room) = (Self::default(), USUAL_CHUNK.of(MAX_CHUNKS * window));
        let items = job.parsed.request.items.get(range.clone()).unwrap_or_default();
        let fits = |limit: &u64| {
            items.iter().map(|item| (item.raw.len() as u64).min(*limit)).sum::<u64>()
                <= FOR_WHOLE_RESULTS.of(room) * BYTES_PER_TOKEN
        };
        let mut limits = std::iter::successors(Some(USUAL_CHUNK.of(window) * BYTES_PER_TOKEN), |limit| Some(limit / 2));
        let limit = limits.find(|limit| *limit <= MIN_RESULT_BYTES || fits(limit)).unwrap_or(0).max(MIN_RESULT_BYTES);
        for entry in transcript::entries(&job.parsed, range, &job.omitted, limit as usize).into_iter().rev() {
            room = room.saturating_sub(count(&entry.text).min(window * MAX_ITEM_WINDOWS));
            chunks.entries.push_front(entry);
            if room == 0 {
                break;
            }
        }
        chunks
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Makes the next chunk of as many entries as fit into `room`. True if that is all of them.
    pub fn take(&mut self, room: u64, count: &dyn Fn(&str) -> u64) -> bool {
        let mut tokens = 0;
        self.taken = 0;
        while let Some(entry) = self.entries.get(self.taken) {
            let size = count(&entry.text) + 1;
            if tokens + size <= room {
                (self.taken, tokens) = (self.taken + 1, tokens + size);
            } else if self.taken > 0 || !self.split_first(room, size) {
                break;
            }
        }
        self.taken = self.taken.max(1);
        self.taken >= self.entries.len()
    }

    /// The chunk that is under way, and whether it ends inside a turn.
    pub fn text(&self, job: &SummaryJob) -> (String, bool) {
        let parsed = &job.parsed;
        let end = parsed.chain.index_after(job.to);
        // The span that the cut divides is set apart, because the kept items make no sense without it.
        let goes_on = parsed.request.items.iter().skip(end).find(|item| item.facts.is_step());
        let divided = goes_on.is_some_and(|item| item.role() != Role::User);
        let span_start = parsed.speakers().last_message(end).filter(|_| divided).unwrap_or(end);
        let (history, span): (Vec<&Entry>, Vec<&Entry>) =
            self.entries.iter().take(self.taken).partition(|entry| entry.index < span_start);
        let join = |entries: &[&Entry]| entries.iter().map(|entry| &*entry.text).collect::<Vec<_>>().join("\n\n");
        let unfinished = section("unfinished-turn", "The beginning of a turn that is still going on:", &join(&span));
        (section("conversation", "", &join(&history)) + &unfinished, !span.is_empty())
    }

    /// The index of the first item that the chunk under way leaves.
    pub fn rest(&self) -> Option<usize> {
        self.entries.get(self.taken).map(|next| next.index)
    }

    /// Drops the chunk that is under way.
    pub fn advance(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.taken).min(self.entries.len()));
    }

    /// Divides a first entry that is too large for one chunk. Each division shortens it, so there is an end to them.
    fn split_first(&mut self, room: u64, size: u64) -> bool {
        let Some(first) = self.entries.front_mut() else { return false };
        let at = first.text.floor_char_boundary(PIECE.of(first.text.len() as u64 * room / size) as usize);
        if at < MIN_PIECE {
            return false;
        }
        let rest = Entry { index: first.index, text: format!("[Continued]: {}", first.text.split_off(at)) };
        self.entries.insert(1, rest);
        true
    }
}

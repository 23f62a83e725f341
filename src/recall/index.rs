//! An inverted index over a history's passages, scored by BM25.
//!
//! It is made of segments of a few steps each, which do not depend on where the history is cut. So they can be built
//! before a compaction, and the next compaction finds nearly all of them again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::Xxh3;

use super::passages::{Passage, SourceKind, divide, sources};
use super::spelled::Spelled;
use super::terms::{Analyzer, Query, Term};
use super::tool;
use crate::count::Profile;
use crate::dialect::Request;
use crate::history::{Chain, Item, Markers, Role, call_of, cues};
use crate::secrets::Secrets;

const SEGMENT_STEPS: usize = 32;
/// A segment's passages are numbered in 16 bits, which is enough for some 20 MB. Further ones are left out.
const MAX_PASSAGES: usize = 1 << 16;
/// A search meets each segment outside the processor's caches. So many starting points spare it most of a binary search.
const BUCKETS: usize = 2_048;
/// Of a longer history, only the newest part is searched.
const MAX_HISTORY_BYTES: usize = 32 << 20;
/// The memory for all segments. The cache is told to expect few, so that it leaves room for large ones.
const CACHE_BYTES: u64 = 64 << 20;
const EXPECTED_SEGMENTS: usize = 64;
/// The rarest of a long query's terms say what it is about.
const MAX_QUERY_TERMS: usize = 48;
/// BM25's usual constants: how soon repeats of a term stop counting, and how much a passage's length does.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// A history as the agent sent it.
#[derive(Clone, Copy)]
pub(crate) struct History<'a> {
    pub request: &'a Request,
    pub chain: &'a Chain,
    pub markers: &'a Markers,
    pub profile: &'a Profile,
    pub secrets: &'a Secrets,
}

impl<'a> History<'a> {
    /// The item that is this step, and its index.
    pub(super) fn item(&self, step: usize) -> Option<(usize, &'a Item)> {
        let index = self.chain.index_of(step)?;
        Some((index, self.request.items.get(index)?))
    }

    fn items(&self, steps: Range<usize>) -> impl Iterator<Item = &'a Item> {
        steps.filter_map(|step| Some(self.item(step)?.1))
    }
}

/// The segments that have been built, by a hash of their content.
pub(crate) struct Segments(Cache<u128, Arc<Segment>, ByBytes>);

impl Default for Segments {
    fn default() -> Self {
        Self(Cache::with_weighter(EXPECTED_SEGMENTS, CACHE_BYTES, ByBytes))
    }
}

impl Segments {
    /// The index of the first `steps` steps. What is missing of it is built.
    pub fn index(&self, history: History<'_>, steps: usize) -> Index {
        let build = |range: Range<usize>| {
            let key = segment_key(history, range.clone())?;
            self.0.get_or_insert_with(&key, || Ok::<_, ()>(Arc::new(Segment::new(history, range)))).ok()
        };
        let mut segments: Vec<_> = ranges(history, steps).filter_map(build).collect();
        segments.reverse();
        Index { segments }
    }

    /// Whether nothing is missing of that index.
    pub fn has(&self, history: History<'_>, steps: usize) -> bool {
        ranges(history, steps).filter_map(|range| segment_key(history, range)).all(|key| self.0.contains_key(&key))
    }

    /// Builds the segments that no further step will change.
    pub fn build_ahead(&self, history: History<'_>) {
        self.index(history, history.chain.steps() / SEGMENT_STEPS * SEGMENT_STEPS);
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}

/// The steps of each segment through `steps`, newest first.
fn ranges(history: History<'_>, steps: usize) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = 0;
    let newest_first = (0..steps.div_ceil(SEGMENT_STEPS)).rev().map(|nth| nth * SEGMENT_STEPS + 1);
    newest_first.map(move |first| first..(first + SEGMENT_STEPS).min(steps + 1)).take_while(move |range| {
        let has_room = bytes < MAX_HISTORY_BYTES;
        bytes += history.items(range.clone()).map(|item| item.raw.len()).sum::<usize>();
        has_room
    })
}

/// The chain may leave out what a result holds, and an agent may change that.
fn segment_key(history: History<'_>, steps: Range<usize>) -> Option<u128> {
    let mut key = Xxh3::new();
    key.update(history.chain.at(steps.end - 1)?.as_bytes());
    history.items(steps).for_each(|item| key.update(&item.facts.content.to_le_bytes()));
    Some(key.digest128())
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u128, Arc<Segment>> for ByBytes {
    fn weight(&self, _key: &u128, segment: &Arc<Segment>) -> u64 {
        (size_of::<Segment>()
            + size_of_val(&*segment.passages)
            + size_of_val(&*segment.postings)
            + size_of_val(&*segment.buckets)) as u64
    }
}

struct Segment {
    passages: Box<[Passage]>,
    /// Sorted.
    postings: Box<[Posting]>,
    /// Where the postings of each [`bucket`] begin, and where the last ends.
    buckets: Box<[u32]>,
    /// The sum of the passages' lengths.
    length: u64,
}

/// A passage has a term so many times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Posting {
    term: Term,
    passage: u16,
    count: u16,
}

impl Segment {
    fn new(history: History<'_>, steps: Range<usize>) -> Self {
        let small = |number: usize| u16::try_from(number).unwrap_or(u16::MAX);
        let (mut passages, mut postings, mut analyzer) = (Vec::new(), Vec::new(), Analyzer::default());
        for (step, (index, item)) in steps.filter_map(|step| Some((step, history.item(step)?))) {
            let (message, mut cursor) = (history.request.message(item), 0);
            for (number, source) in sources(&message, history.markers).iter().enumerate() {
                // Every passage of a call or result is also found by the tool's name and first arguments.
                let call = match source.kind {
                    SourceKind::Words => "",
                    SourceKind::Call(nth) => message.calls().nth(nth.into()).map_or("", |call| &call.name),
                    SourceKind::Result(nth) => {
                        call_of(&history.request.items, index, nth.into()).map_or("", |it| &it.label)
                    }
                };
                if tool::is_named_in(call) {
                    continue;
                }
                let context = analyzer.terms(call);
                let is_said = source.kind == SourceKind::Words && message.role != Role::Assistant;
                for range in divide(source).take(MAX_PASSAGES - passages.len()) {
                    let text = source.text.get(range.clone()).unwrap_or_default();
                    let (mut terms, passage) = (analyzer.terms(text), small(passages.len()));
                    passages.push(Passage {
                        step: step as u32,
                        source: small(number),
                        kind: source.kind,
                        hash: Passage::hash_of(text),
                        spelled: Spelled::find(text, &item.raw, &mut cursor),
                        start: range.start as u32,
                        bytes: small(range.len()),
                        tokens: small(history.profile.text(text) as usize),
                        length: small(terms.len() + context.len()),
                        orders: is_said && cues::orders(text),
                        revises: is_said && cues::revises(text),
                    });
                    terms.extend(&context);
                    terms.sort_unstable();
                    let runs = terms.chunk_by(|a, b| a == b).filter_map(|run| Some((*run.first()?, small(run.len()))));
                    postings.extend(runs.map(|(term, count)| Posting { term, passage, count }));
                }
            }
        }
        postings.sort_unstable();
        let length = passages.iter().map(|passage| u64::from(passage.length)).sum();
        let buckets = (0..=BUCKETS).map(|nth| postings.partition_point(|it| bucket(it.term) < nth) as u32).collect();
        Self { passages: passages.into(), postings: postings.into(), buckets, length }
    }

    fn postings(&self, term: Term) -> &[Posting] {
        let Some(&[start, end, ..]) = self.buckets.get(bucket(term)..) else { return &[] };
        let near = self.postings.get(start as usize..end as usize).unwrap_or_default();
        let from = near.split_at(near.partition_point(|posting| posting.term < term)).1;
        from.split_at(from.partition_point(|posting| posting.term == term)).0
    }
}

/// Terms are hashes, so their first bits spread them evenly.
fn bucket(term: Term) -> usize {
    (term >> (Term::BITS - BUCKETS.ilog2())) as usize
}

pub(crate) struct Index {
    /// Oldest first.
    segments: Vec<Arc<Segment>>,
}

impl Index {
    /// Oldest first.
    pub fn passages(&self) -> Vec<&Passage> {
        let mut passages = Vec::with_capacity(self.segments.iter().map(|segment| segment.passages.len()).sum());
        self.segments.iter().for_each(|segment| passages.extend(&segment.passages));
        passages
    }

    /// Each passage's score, and the score of one that had every term. One of usual length scores 1 for a term that no
    /// other has.
    pub(super) fn scores(&self, query: &Query) -> (Vec<f32>, f32) {
        let all: usize = self.segments.iter().map(|segment| segment.passages.len()).sum();
        let usual_length = self.segments.iter().map(|segment| segment.length).sum::<u64>() as f32 / all.max(1) as f32;
        let rarity =
            |passages: usize| (1.0 + (all.saturating_sub(passages) as f32 + 0.5) / (passages as f32 + 0.5)).ln();
        let postings: HashMap<Term, Vec<&[Posting]>> = (query.terms.keys())
            .map(|term| (*term, self.segments.iter().map(|segment| segment.postings(*term)).collect()))
            .collect();
        let mut terms: Vec<(usize, Term)> =
            postings.iter().map(|(term, lists)| (lists.iter().map(|list| list.len()).sum(), *term)).collect();
        let weight = |(passages, term): &(usize, Term)| {
            query.terms.get(term).unwrap_or(&0.0) * rarity(*passages.max(&1)) / rarity(1)
        };
        terms.sort_unstable();
        let perfect = terms.iter().map(weight).sum();
        terms.retain(|(passages, _)| *passages > 0);

        let mut scores = vec![0.0; all];
        for (passages, term) in terms.into_iter().take(MAX_QUERY_TERMS) {
            let weight = weight(&(passages, term));
            let mut offset = 0;
            for (segment, list) in self.segments.iter().zip(postings.get(&term).into_iter().flatten()) {
                for Posting { passage, count, .. } in *list {
                    let (passage, count) = (usize::from(*passage), f32::from(*count));
                    let length = segment.passages.get(passage).map_or(0.0, |passage| f32::from(passage.length));
                    if let Some(score) = scores.get_mut(offset + passage) {
                        *score += weight * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * length / usual_length));
                    }
                }
                offset += segment.passages.len();
            }
        }
        (scores, perfect)
    }
}

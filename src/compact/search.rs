//! Finds, among the passages that the model cannot read, those that a question is about.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use memchr::memmem;

use super::checkpoint::Checkpoint;
use super::ledger::{Activity, is_same_file};
use super::request::ParsedRequest;
use crate::history::{Call, Item, call_of, caller_of};
use crate::recall::{
    Demand, Found, Frame, History, Meaning, Passage, Query, Quoting, Ranking, Recall, SourceKind, quote_best,
    quote_range, tool,
};
use crate::text::clip_middle;

/// A larger recall would only dilute the model's attention.
pub(super) const MAX_TOKENS: u64 = 4_000;
/// What the user said counts so much beside what the assistant and its tools did.
const WEIGHT_OF_USER: f32 = 1.15;
/// A passage gains up to this much where its chapter has all of the query.
const WEIGHT_OF_CHAPTER: f32 = 0.5;
/// A chapter that has this share of the query is quoted whole.
const CHAPTER_MATCH: f32 = 0.5;

/// A search beside what the model can read already. An error tells the model why there is nothing.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub parsed: &'a ParsedRequest,
    pub checkpoint: &'a Checkpoint,
    pub earlier: &'a [Arc<Recall>],
    /// Of these words.
    pub meaning: Option<(&'a str, &'a Meaning)>,
}

impl Search<'_> {
    /// The messages with these numbers, as far as they are removed and there is room.
    pub(super) fn read(&self, range: &RangeInclusive<usize>, tokens: u64) -> Result<Found, &'static str> {
        let steps = || *range.start()..=self.checkpoint.last_hidden().min(*range.end());
        if !steps().any(|step| self.may_recall(step, SourceKind::Words)) {
            return Err(tool::NOTHING_IN_RANGE);
        }
        quote_range(history(self.parsed), steps(), &|step, kind| self.may_recall(step, kind), tokens)
            .ok_or(tool::NO_ROOM)
    }

    pub(super) fn find(
        &self,
        words: &str,
        within: Option<&RangeInclusive<usize>>,
        demand: Demand,
        tokens: u64,
    ) -> Result<Found, &'static str> {
        let (Self { parsed, checkpoint, .. }, query) = (self, &Query::new(words));
        let speakers = parsed.speakers();
        let is_users = &|passage: &Passage| {
            passage.kind == SourceKind::Words
                && parsed.chain.index_of(passage.step as usize).is_some_and(|index| speakers.has_words(index))
        };
        let chapters: Vec<_> = checkpoint.chapters.iter().map(|it| (it, query.share_in(&it.text))).collect();
        let weight = &|passage: &Passage| {
            let step = passage.step as usize;
            if !self.may_recall(step, passage.kind) || within.is_some_and(|range| !range.contains(&step)) {
                return 0.0;
            }
            let chapter = chapters.get(chapters.partition_point(|(it, _)| it.last < step));
            let share = chapter.filter(|(it, _)| it.first <= step).map_or(0.0, |(_, share)| *share);
            (if is_users(passage) { WEIGHT_OF_USER } else { 1.0 }) * (1.0 + WEIGHT_OF_CHAPTER * share)
        };
        let meaning = self.meaning.filter(|(of, _)| *of == words).map(|(_, meaning)| meaning);
        let index = parsed.caches.segments.index(history(parsed), checkpoint.last_hidden());
        let ranked = Ranking { query, meaning, demand, weight, is_users }.of(&index);

        let shown = checkpoint.shown_chapters();
        let matching = chapters.iter().filter(|(_, share)| *share >= CHAPTER_MATCH && demand != Demand::UnaskedInWork);
        let chapter = matching.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(it, _)| (it.whole(), it.fingerprint()));
        let is_new = |text: &String| !shown.contains(text) && self.earlier.iter().all(|it| !it.text.contains(text));
        let (chapter, fingerprint) =
            chapter.filter(|(it, _)| is_new(it) && parsed.profile.text(it) < tokens / 2).unzip();

        let (repeated, changes) = (self.kept_contents(), RefCell::new(HashMap::new()));
        let quoting = Quoting {
            frame: if demand == Demand::Asked { Frame::ToolResult } else { Frame::AfterMessage },
            chapter: chapter.as_deref().unwrap_or_default(),
            is_hidden: &|passage, text, whole| self.is_hidden(passage, (text.trim(), whole), &repeated, demand),
            changed_at: &|it| *changes.borrow_mut().entry((it.step, it.kind)).or_insert_with(|| self.changed_at(it)),
        };
        let quote = |tokens: u64| quote_best(history(parsed), &ranked.passages, quoting, tokens);
        let worth = ranked.worth.saturating_add(parsed.profile.text(quoting.chapter) * 2);
        quote(tokens.min(worth)).map(|found| Found { chapter: fingerprint, ..found }).ok_or_else(|| {
            match demand == Demand::Asked && quote(MAX_TOKENS).is_some() {
                true => tool::NO_ROOM,
                false => tool::NOTHING_FOUND,
            }
        })
    }

    fn may_recall(&self, step: usize, kind: SourceKind) -> bool {
        let Self { parsed, checkpoint, .. } = self;
        let result = if let SourceKind::Result(nth) = kind { Some(usize::from(nth)) } else { None };
        // What the agent holds as the recall tool's result is a stub, and not what the model was told.
        let call = || call_of(&parsed.request.items, parsed.chain.index_of(step)?, result?);
        step > parsed.chain.steps_before(parsed.request.opening()).max(checkpoint.ledger_from)
            && !call().is_some_and(|call| tool::is_named_in(&call.label))
            && (checkpoint.removes(step) || checkpoint.clip_of(step).is_some())
            && checkpoint.carried_request != Some(step)
            && !checkpoint.omitted.iter().any(|it| (it.step, Some(it.result)) == (step, result))
    }

    /// A hash of each item that is kept whole.
    fn kept_contents(&self) -> HashSet<u64> {
        let Self { parsed, checkpoint, .. } = self;
        let kept = parsed.request.items.iter().zip(1..).skip(parsed.first_kept(checkpoint.first_kept));
        let whole = kept.filter(|(_, end)| checkpoint.clip_of(parsed.chain.steps_before(*end)).is_none());
        whole.map(|(item, _)| item.facts.content).collect()
    }

    fn is_hidden(
        &self,
        passage: &Passage,
        (text, whole): (&str, &dyn Fn() -> String),
        kept: &HashSet<u64>,
        demand: Demand,
    ) -> bool {
        let (Self { parsed, checkpoint, .. }, step) = (self, passage.step as usize);
        let item = parsed.request.items.get(parsed.chain.index_after(step).saturating_sub(1));
        // A model that asks gets what it asks for, even if it has overlooked it in the checkpoint.
        let mut shown = self.earlier.iter().map(|recall| &recall.text).chain([&checkpoint.ledger]);
        !(item.is_some_and(|item| kept.contains(&item.facts.content))
            || checkpoint.clip_of(step).is_some_and(|bytes| clip_middle(&whole(), bytes).contains(text))
            || (demand != Demand::Asked && shown.any(|it| memmem::find(it.as_bytes(), text.as_bytes()).is_some())))
    }

    /// The first later step with a call that is to change a file which this passage's call has read or written.
    fn changed_at(&self, passage: &Passage) -> Option<usize> {
        let (request, chain) = (&self.parsed.request, &self.parsed.chain);
        let index = chain.index_of(passage.step as usize)?;
        let link = match passage.kind {
            SourceKind::Words => None,
            SourceKind::Call(nth) => request.items.get(index)?.facts.calls.get(usize::from(nth)),
            SourceKind::Result(nth) => call_of(&request.items, index, nth.into()),
        }?;
        let (caller, nth) = caller_of(request.items.get(..=index)?, link)?;
        let Activity { read, changed, .. } = Activity::of(request.message(caller).calls().nth(nth)?);
        let changes = |item: &Item, path: &String| {
            let name = path.rsplit('/').next().unwrap_or_default();
            let is_changed = |call: &Call<'_>| Activity::of(call).changed.iter().any(|it| is_same_file(it, path));
            !item.facts.calls.is_empty()
                && memmem::find(&item.raw, name.as_bytes()).is_some()
                && request.message(item).calls().any(is_changed)
        };
        let mut later = request.items.iter().enumerate().skip(index + 1);
        let (first, _) = later.find(|(_, item)| read.iter().chain(&changed).any(|path| changes(item, path)))?;
        Some(chain.step_of(first))
    }
}

pub(super) fn history(parsed: &ParsedRequest) -> History<'_> {
    History {
        request: &parsed.request,
        chain: &parsed.chain,
        markers: parsed.markers(),
        profile: &parsed.profile,
        secrets: &parsed.secrets,
    }
}

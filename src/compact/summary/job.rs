//! One summary that is to be written: what it reads, and the key under which it is shared.

use std::sync::Arc;
use std::time::Duration;

use super::borrowed::borrowed;
use super::prompt::Wording;
use super::spec::{Capabilities, SummarySpec};
use crate::budget::{Budget, Share};
use crate::compact::chapters::Chapter;
use crate::compact::checkpoint::{Checkpoint, Draft, Omission};
use crate::compact::plan::Plan;
use crate::compact::provenance::{Provenance, SummaryPart};
use crate::compact::request::ParsedRequest;
use crate::compact::rewrite::OutgoingHistory;
use crate::compact::size::SizeUnit;
use crate::compact::{context, verify};
use crate::history::{ChainHash, Item, Role, before_last_reply, date_on, typed};
use crate::text::one_line;

/// Below this many tokens, a summary is not worth a call.
pub(crate) const MIN_SUMMARY: u64 = 24;

/// A summary is dropped once a window has slid into its range. So the range begins this far into what is removed.
const AHEAD_OF_SLIDE: Share = Share::new(1, 4);
/// A summary of one range gets its share of the room, and at least this much of it.
const MIN_FOR_RANGE: Share = Share::new(1, 4);
/// So many characters tell a model where a chapter begins.
const FIRST_WORDS: usize = 60;
/// A smaller request is not worth copying to save memory.
const MIN_DETACHED: usize = 1 << 20;

/// How a summary may be written.
#[derive(Clone, Debug, Default)]
pub struct SummaryOptions {
    /// It may be asked for by continuing the conversation.
    pub continuation: bool,
    /// A continuation is sent wherever one is possible, and no transcript after it.
    pub continuation_only: bool,
    /// What the user wants of the summary.
    pub instructions: String,
    /// It is for a branch that is being left, and so ends after Next Steps.
    pub branch: bool,
    /// Drafts are shared only within an epoch.
    pub epoch: u32,
}

pub struct SummaryJob {
    /// The request whose history is summarized.
    pub parsed: Arc<ParsedRequest>,
    /// The chain through everything that the summarizer reads, which is `step` steps.
    pub key: ChainHash,
    pub step: usize,
    pub epoch: u32,
    /// The steps that the previous summary covers.
    pub from: usize,
    pub budget: Budget,
    pub(super) previous: String,
    pub(super) chapters: Vec<Chapter>,
    /// What that was made from.
    inherited: Provenance,
    pub(super) omitted: Vec<Omission>,
    /// The steps that a transcript covers.
    pub to: usize,
    pub(super) unit: SizeUnit,
    /// The room for the summary.
    pub(super) tokens: u64,
    /// The size of what the summary replaces.
    pub(super) replaces: u64,
    pub(super) options: SummaryOptions,
    pub(super) continuation: Option<Continuation>,
    /// The continuation is the second choice, for a login that refuses a bare request.
    pub(super) transcript_first: bool,
}

/// A request that can be sent again with an instruction at its end.
pub(super) struct Continuation {
    pub items: Arc<[Item]>,
    /// How many of the items are sent, and the steps of the history that they stand for.
    pub length: usize,
    pub steps: usize,
    /// What the window leaves for the reply.
    pub room: u64,
}

impl SummaryJob {
    /// The summary that `plan` needs, beyond the newest one at hand. `None` if there is nothing to add to that.
    ///
    /// `outgoing` is what goes out now. If the request is `waiting`, that has not been sent, and so is not cached.
    pub fn new(
        parsed: &Arc<ParsedRequest>,
        plan: &Plan<'_>,
        outgoing: &OutgoingHistory,
        draft: Option<&Draft>,
        options: SummaryOptions,
        waiting: bool,
    ) -> Option<Self> {
        let chain = &parsed.chain;
        // A new epoch brings new instructions, so its summary reads again what the last one read of the kept items.
        let read = |parent: &Checkpoint| {
            parent.summarized.min(if parent.epoch == options.epoch { usize::MAX } else { parent.first_kept })
        };
        let (mut previous, mut from, mut inherited) = match (draft, plan.parent) {
            (Some(draft), _) => (draft.summary.clone(), draft.summarized, draft.provenance.clone().unwrap_or_default()),
            (None, Some(parent)) => {
                (parent.summary.clone(), read(parent), verify::provenance_of(parsed, parent).into_owned())
            }
            (None, None) => Default::default(),
        };
        let chapters =
            draft.map(|draft| draft.chapters.clone()).or_else(|| plan.parent.map(Checkpoint::chapters_so_far));
        // A last step that is too large to keep will be cut by the request that adopts this.
        let is_cut_later = !waiting && plan.tail(plan.cut()) > plan.keep_limit();
        let to = if is_cut_later { plan.lasting } else { plan.steps_removed(plan.deepest_cut()) };
        if to <= from || plan.summary() < MIN_SUMMARY {
            return None;
        }
        let mut room = plan.summary();
        if let Some(gap) = chain.reading().gap.filter(|gap| gap.is_moving) {
            let removed = to.checked_sub(gap.end()).filter(|steps| *steps > 0)? as u64;
            let told = inherited.parts.last().and_then(|part| part.range).map_or(0, |(_, last)| last);
            from =
                Some(from.max(told).max(gap.end() + AHEAD_OF_SLIDE.of(removed) as usize)).filter(|from| *from < to)?;
            room = (room * (to - from) as u64 / removed).max(MIN_FOR_RANGE.of(room)).max(MIN_SUMMARY);
            let text = std::mem::take(&mut previous);
            if inherited.parts.is_empty() && !text.is_empty() {
                inherited.parts.push(SummaryPart { range: None, text });
            }
        }
        // One tight squeeze must not shrink the summary for good.
        let had = plan.unit.text(parsed, &previous);
        let mut job = Self {
            parsed: Arc::clone(parsed),
            key: chain.at(to)?,
            step: to,
            epoch: options.epoch,
            from,
            budget: plan.budget,
            to,
            unit: plan.unit,
            tokens: room.max(had.min(plan.budget.summary)),
            replaces: had + plan.size_of_steps(from, to),
            previous,
            chapters: chapters.filter(|_| !parsed.slides()).unwrap_or_default(),
            inherited,
            omitted: plan.parent.map(|parent| parent.omitted.clone()).unwrap_or_default(),
            options,
            continuation: None,
            transcript_first: false,
        };
        if job.options.continuation {
            // A continuation reads a digest's lines, and not the items behind them.
            let reads_originals = draft.is_none() && !plan.parent.is_some_and(|parent| parent.is_digest());
            // A history that was over the hard line a turn ago was never sent, so nothing of it is cached.
            let earlier = outgoing.items.get(..before_last_reply(&outgoing.items)).unwrap_or_default();
            let is_cold = waiting && plan.unit.total(parsed, earlier) > plan.budget.hard;
            job.transcript_first = (is_cold || !reads_originals) && !job.options.continuation_only;
            job.continuation = job.continuation(outgoing, waiting, plan);
        }
        if let Some(Continuation { steps, .. }) = job.continuation {
            (job.key, job.step) = (chain.at(steps)?, steps);
        }
        Some(job)
    }

    /// Whether its first call continues the request, and so finds most of its input in the prompt cache.
    pub(crate) fn reads_cache(&self) -> bool {
        self.continuation.is_some() && !self.transcript_first
    }

    /// A summary of a history from its item `from` to its end, for a reader and not for a checkpoint.
    pub fn whole(parsed: Arc<ParsedRequest>, from: usize, budget: Budget, options: SummaryOptions) -> Option<Self> {
        let (from, to) = (parsed.chain.steps_before(from), parsed.chain.steps());
        Some(Self {
            key: parsed.chain.at(to).filter(|_| to > from)?,
            step: to,
            epoch: options.epoch,
            from,
            budget,
            previous: String::new(),
            chapters: Vec::new(),
            inherited: Provenance::default(),
            omitted: Vec::new(),
            to,
            unit: SizeUnit::Tokens(1.0),
            tokens: budget.summary,
            replaces: u64::MAX,
            options,
            continuation: None,
            transcript_first: false,
            parsed,
        })
    }

    /// The bytes of the history that it reads.
    pub(crate) fn bytes(&self) -> usize {
        let items = self.parsed.request.items.iter().enumerate().filter(|(index, _)| self.reads(*index));
        let continued = self.continuation.iter().flat_map(|continuation| &*continuation.items);
        let read: usize = items.map(|(_, item)| item).chain(continued).map(|item| item.raw.len()).sum();
        if self.parsed.request.body.len() > MIN_DETACHED.max(read) { read } else { self.parsed.request.body.len() }
    }

    /// The same job with only those bytes in memory, if they are less than its request's.
    pub(crate) fn detached(mut self) -> Self {
        let ParsedRequest { request, chain, profile, caches, secrets } = &*self.parsed;
        if self.bytes() < request.body.len() {
            let request = request.excerpt(|index| self.reads(index));
            self.parsed = Arc::new(ParsedRequest {
                request,
                chain: chain.clone(),
                profile: *profile,
                caches: Arc::clone(caches),
                secrets: secrets.clone(),
            });
            self.continuation.iter_mut().for_each(|it| it.items = it.items.iter().map(Item::detached).collect());
        }
        self
    }

    /// The draft as it is stored, with all that it was made from. `is_continued` if the continuation has written it.
    pub(super) fn finished(&self, draft: &Draft, is_continued: bool) -> Draft {
        let (parsed, mut provenance) = (&self.parsed, self.inherited.clone());
        let mut summary = parsed.secrets.mask(&draft.summary).into_owned();
        let masked = |it: &Chapter| Chapter { text: parsed.secrets.mask(&it.text).into_owned(), ..it.clone() };
        let chapters: Vec<Chapter> = draft.chapters.iter().map(masked).collect();
        let (read, continuation) = (draft.summarized.max(self.to), self.continuation.as_ref().filter(|_| is_continued));
        // A continuation reads the ledger and the recalls too, which quote any earlier step.
        let first = if continuation.is_some() || self.from == 0 { 0 } else { self.from + 1 };
        provenance.overlooked = provenance.overlooked.and(&parsed.overlooked(first, read));
        (provenance.read, provenance.gap, provenance.is_erased) = (read, parsed.gap(), false);
        if let Some(Continuation { items, length, steps, .. }) = continuation {
            let mut context = context::context_of(parsed, *steps);
            if self.is_proven(*steps) {
                let texts: Vec<&str> = chapters.iter().map(|chapter| &*chapter.text).chain([&*summary]).collect();
                let earlier = provenance.context.and_then(|context| context.borrowed).unwrap_or_default();
                let sent = items.get(..*length).unwrap_or_default();
                context.borrowed = Some(borrowed(parsed, sent, &texts.join("\n"), &earlier));
            }
            provenance.context = Some(context);
        }
        if parsed.slides() {
            provenance.parts.push(SummaryPart { range: Some((self.from, draft.summarized)), text: summary });
            summary = provenance.joined_parts();
        }
        Draft { summary, chapters, summarized: draft.summarized, cost: draft.cost, provenance: Some(provenance) }
    }

    /// Whether every history with these first steps is this user's.
    fn is_proven(&self, steps: usize) -> bool {
        self.parsed.chain.lineage().proven_from.is_some_and(|proven| proven <= steps)
            || self.inherited.context.as_ref().is_some_and(|context| context.is_proven())
    }

    fn reads(&self, index: usize) -> bool {
        index < self.parsed.chain.index_after(1) || index >= self.parsed.chain.index_after(self.from)
    }

    /// How long the job will take, if the summarizer's speed is known.
    pub(crate) fn duration(&self, capabilities: &Capabilities) -> Option<Duration> {
        let spec = SummarySpec::new(self.tokens, capabilities);
        Some(spec.duration(
            if self.reads_cache() { self.instruction_size(&spec) } else { self.replaces },
            capabilities.speed?,
        ))
    }

    pub(super) fn wording(&self) -> Wording<'_> {
        let (items, speakers) = (&self.parsed.request.items, self.parsed.speakers());
        let works = |(index, item): (usize, &Item)| !item.facts.calls.is_empty() || speakers.is_output(index);
        let is_first = self.previous.is_empty() && self.chapters.is_empty();
        Wording {
            instructions: &self.options.instructions,
            is_for_branch: self.options.branch,
            is_chat: !self.options.branch && !items.iter().enumerate().any(works),
            has_chapter: self.has_chapters(),
            follows: if is_first { String::new() } else { self.first_words() },
        }
    }

    /// A summary for a reader has none, and neither has one of a range that a window will slide past.
    pub(super) fn has_chapters(&self) -> bool {
        self.replaces != u64::MAX && !self.parsed.slides()
    }

    /// The chapter on the steps after `from`, through `last`.
    pub(super) fn chapter(&self, from: usize, last: usize, text: String, is_beyond_summary: bool) -> Chapter {
        let parsed = &self.parsed;
        let range = parsed.first_kept(from)..parsed.chain.index_after(last);
        let mut messages = parsed.messages(range, &[]).filter(|(_, message)| message.role == Role::User);
        let date = messages.find_map(|(_, message)| message.texts().find_map(date_on).map(str::to_owned));
        Chapter { first: from + 1, last, date, text, is_beyond_summary }
    }

    /// How the first message begins that no summary has read, and that has any words.
    fn first_words(&self) -> String {
        let parsed = &self.parsed;
        let mut messages = parsed.messages(parsed.first_kept(self.from)..parsed.chain.index_after(self.to), &[]);
        let words = messages.find_map(|(index, message)| match message.role {
            Role::Assistant => message.texts().next().map(str::to_owned),
            _ => Some(parsed.words(index, &message).persons).filter(|words| !words.is_empty()),
        });
        one_line(&typed(&words.unwrap_or_default()), FIRST_WORDS)
    }

    /// The size of a text, in the job's unit.
    pub(super) fn size(&self, text: &str) -> u64 {
        self.unit.text(&self.parsed, text)
    }

    fn instruction_size(&self, spec: &SummarySpec) -> u64 {
        self.size(&self.wording().after_conversation(spec))
    }

    fn continuation(&self, outgoing: &OutgoingHistory, waiting: bool, plan: &Plan<'_>) -> Option<Continuation> {
        let ParsedRequest { request, chain, .. } = &*self.parsed;
        if !request.wire().can_continue(request) {
            return None;
        }
        let instruction = self.instruction_size(&SummarySpec::new(self.tokens, &Capabilities::default()));
        let window = self.budget.window.usable().saturating_sub(self.budget.margin + instruction);
        let last_sent = (before_last_reply(&outgoing.items), chain.steps_before(before_last_reply(&request.items)));
        // A request that waits adopts the summary itself, so for that one its newest message lasts long enough.
        let is_lasting = plan.lasting == chain.steps();
        // A person's message that has no answer yet would be recorded as open, which is stale by the time of adoption.
        let speakers = self.parsed.speakers();
        let answered = |(length, steps): (usize, usize)| {
            let is_message = |step: &usize| chain.index_of(*step).is_some_and(|index| speakers.is_message(index));
            let open = (1..=steps).rev().take_while(is_message).count();
            let reply =
                outgoing.items.get(..length)?.iter().rposition(|it| !matches!(it.role(), Role::User | Role::System));
            if open == 0 { Some((length, steps)) } else { Some((reply? + 1, steps - open)) }
        };
        let is_asked = speakers.is_message(chain.index_after(chain.steps()).saturating_sub(1));
        let whole = (waiting || is_lasting || is_asked).then_some((outgoing.items.len(), chain.steps()));
        let mut candidates: Vec<_> = whole.into_iter().chain((waiting || !is_lasting).then_some(last_sent)).collect();
        // What has not been sent is not cached.
        if waiting && !is_asked {
            candidates.reverse();
        }
        candidates.into_iter().filter_map(answered).find_map(|(length, steps)| {
            let sent = outgoing.items.get(..length)?;
            let room = window.saturating_sub(self.unit.total(&self.parsed, sent));
            let is_possible = (sent.last()?.role() != Role::Assistant || steps < chain.steps())
                && steps >= self.to
                && room >= self.tokens
                && context::is_worth_continuing(&self.parsed, steps, self.is_proven(steps));
            is_possible.then(|| Continuation { items: Arc::clone(&outgoing.items), length, steps, room })
        })
    }
}

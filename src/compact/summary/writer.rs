//! Writes one summary: says which call to make next, and takes in each outcome.

use std::ops::Range;

use bytes::Bytes;

use super::chunks::{Chunks, MAX_CHUNKS};
use super::job::SummaryJob;
use super::judge::{self, Rejection, SummaryInput, Told};
use super::notes::Notes;
use super::prompt::{LAST_SECTION, SYSTEM};
use super::quotes::Quotes;
use super::request::{CallBuilder, SummaryModel};
use super::schema::Schema;
use super::spec::{Form, SummarySpec};
use super::transcript::Source;
use crate::budget::Share;
use crate::compact::chapters;
use crate::compact::checkpoint::{Cost, Draft};
use crate::count::Profile;
use crate::dialect::{Reply, Stop};
use crate::text::{TokenBudget, clip_middle, defuse, section};

/// How often a call is tried again in another form.
const MAX_RETRIES: u32 = 3;
/// Chunks may turn out smaller than planned, and some calls are retries.
const MAX_CALLS: u64 = 2 * MAX_CHUNKS;
/// A call aims at this much of the summarizer's window, because its count is only an estimate.
const FILL: Share = Share::percent(90);
/// A self-hosted server may cut a call that is too large without saying so.
const FILL_SELF_HOSTED: Share = Share::percent(75);
/// Where several chunks are needed anyway, each leaves more room for an error in the count.
const AMONG_SEVERAL: Share = Share::percent(80);
/// The most of that window that the previous summary takes.
const PREVIOUS: Share = Share::new(1, 4);
/// With less of it left for the conversation, calls would make no headway.
const MIN_CHUNK: Share = Share::new(1, 16);
/// After an overflow that states no limit, the window is taken to be this much of the refused call.
const AFTER_OVERFLOW: Share = Share::new(3, 4);
/// A stated limit below this much of the refused call is not believed.
const MIN_STATED_LIMIT: Share = Share::new(1, 32);

/// What the last call brought.
pub enum CallOutcome {
    Reply(Reply),
    /// The call was too large, perhaps for a limit that the error stated.
    Overflow(Option<u64>),
    /// The provider found the call invalid.
    Refused(String),
    /// The credential was not accepted for this call, or not just now.
    Denied(String),
    /// An error that another call would not mend.
    Failed(String),
}

pub enum NextCall {
    /// Send this to where the agent's request goes.
    Continue(Vec<Bytes>),
    /// Send this to the summarizer.
    Ask(Bytes),
    Done(Box<Draft>),
    Failed(String),
}

pub struct SummaryWriter {
    job: SummaryJob,
    builder: CallBuilder,
    profile: Profile,
    spec: SummarySpec,
    /// The call that is under way.
    sent: Sent,
    has_continued: bool,
    chunks: Chunks,
    /// For what is yet to be summarized, while the form has one.
    schema: Option<Schema>,
    /// The summary so far.
    draft: Draft,
    /// The continuation has written it.
    is_continued: bool,
    retries: u32,
    rejections: Vec<Rejection>,
}

#[derive(Default)]
struct Sent {
    /// The steps in it, if it is a continuation.
    continued: Option<usize>,
    instruction: String,
    source: Source,
    input_tokens: u64,
}

impl SummaryWriter {
    pub fn new(job: SummaryJob, model: SummaryModel) -> Self {
        Self {
            profile: Profile::of(model.dialect, &model.model),
            draft: Draft {
                summary: job.previous.clone(),
                chapters: job.chapters.clone(),
                summarized: job.from,
                cost: Cost::default(),
                provenance: None,
            },
            is_continued: false,
            spec: SummarySpec::new(job.tokens, &model.capabilities),
            builder: CallBuilder::new(model, &job.parsed.request),
            job,
            sent: Sent::default(),
            has_continued: false,
            chunks: Chunks::default(),
            schema: None,
            retries: 0,
            rejections: Vec::new(),
        }
    }

    pub fn start(&mut self) -> NextCall {
        let is_held_to_notes = self.builder.model.capabilities.is_small() && self.builder.model.dialect.takes_schema();
        if is_held_to_notes && self.job.wording().is_chat && Notes::suit(&self.job.parsed, self.job.to) {
            self.spec.form = Form::Notes;
        }
        let continuation = if self.job.transcript_first { None } else { self.continuation() };
        continuation.unwrap_or_else(|| self.start_transcript())
    }

    pub fn answered(&mut self, outcome: CallOutcome) -> NextCall {
        let was_continuation = self.sent.continued.is_some();
        let may_retry = !was_continuation && self.retries < MAX_RETRIES;
        let problem = match outcome {
            CallOutcome::Reply(reply) => match self.accept(&reply) {
                Ok(()) if self.chunks.is_empty() => {
                    return NextCall::Done(self.job.finished(&self.draft, self.is_continued).into());
                }
                Ok(()) => return self.ask(),
                Err(rejection) => match self.after_rejection(rejection, &reply) {
                    Some(next) => return next,
                    None => rejection.to_string(),
                },
            },
            CallOutcome::Overflow(stated) if may_retry => {
                let believable = MIN_STATED_LIMIT.of(self.sent.input_tokens)..self.builder.model.window;
                let stated = stated.filter(|limit| believable.contains(limit));
                self.builder.model.window = stated.unwrap_or(AFTER_OVERFLOW.of(self.sent.input_tokens));
                return self.retry();
            }
            CallOutcome::Refused(_) if may_retry && self.builder.adapt_to_refusal(&self.spec) => return self.retry(),
            CallOutcome::Refused(problem) | CallOutcome::Denied(problem) if !was_continuation => {
                let continuation = if self.has_continued { None } else { self.continuation() };
                return continuation.unwrap_or_else(|| self.give_up(problem));
            }
            CallOutcome::Overflow(_) => "the summarizer's window is too small".to_owned(),
            CallOutcome::Refused(problem) => problem,
            CallOutcome::Denied(problem) | CallOutcome::Failed(problem) => return self.give_up(problem),
        };
        if was_continuation && !self.job.options.continuation_only && !self.job.transcript_first {
            self.start_transcript()
        } else {
            self.give_up(problem)
        }
    }

    /// What the calls so far have used.
    pub fn cost(&self) -> Cost {
        self.draft.cost
    }

    /// What the calls have used if the one under way ends here, with `partial` as all that came of it.
    pub(crate) fn cost_if_cancelled(&self, partial: &Reply) -> Cost {
        let written = self.count(partial.text.as_deref().unwrap_or_default());
        let input_tokens = partial.input_tokens.or(Some(self.sent.input_tokens));
        let mut cost = self.draft.cost;
        cost.add(&Reply { input_tokens, output_tokens: partial.output_tokens.max(written), ..partial.clone() });
        cost
    }

    /// The replies that were turned down since the last call.
    pub(crate) fn take_rejections(&mut self) -> Vec<Rejection> {
        std::mem::take(&mut self.rejections)
    }

    /// The chunks that are done are still worth having.
    pub(crate) fn so_far(&self) -> Option<Draft> {
        (self.draft.summarized > self.job.from).then(|| self.job.finished(&self.draft, self.is_continued))
    }

    fn give_up(&self, problem: String) -> NextCall {
        self.so_far().map_or(NextCall::Failed(problem), |draft| NextCall::Done(draft.into()))
    }

    fn accept(&mut self, reply: &Reply) -> Result<(), Rejection> {
        self.draft.cost.add(reply);
        let (text, size) = (judge::text_of(reply)?, |text: &str| self.job.size(text));
        let reached = self.chunks.rest().map(|next| self.job.parsed.chain.steps_before(next));
        let (from, to) = (self.draft.summarized, self.sent.continued.or(reached).unwrap_or(self.job.to));
        let room = TokenBudget { left: self.job.tokens, price: &size };
        let Told { summary, chapter } = match &self.schema {
            Some(schema) if text.starts_with('{') => {
                // A chunk may end within the step that it began in.
                let read = self.items_through(to.max(from + 1));
                let summary = schema.summary(text, read, &self.draft.summary, room).ok_or(Rejection::Unrelated)?;
                Told { summary: Some(summary), chapter: None }
            }
            // Where a server ignores the schema, the model's prose is held to the usual test.
            _ => {
                let Sent { source, instruction, .. } = &self.sent;
                let (instruction, previous) = (&format!("{SYSTEM}\n{instruction}"), &self.draft.summary);
                let wants_list = self.spec.form == Form::List;
                let input =
                    SummaryInput { source: &source.text, speech: &source.speech, previous, instruction, wants_list };
                let text = judge::summary_in(reply, &input)?;
                if self.job.has_chapters() {
                    input.divide(text)?
                } else {
                    Told { summary: Some(text.into()), chapter: None }
                }
            }
        };
        if summary.iter().chain(&chapter).map(|text| size(text)).sum::<u64>() >= self.job.replaces {
            return Err(Rejection::TooLong);
        }
        self.chunks.advance();
        (self.draft.summarized, self.is_continued) = (to, self.sent.continued.is_some());
        if let Some(text) = chapter {
            let chapter = self.job.chapter(from.min(to.saturating_sub(1)), to, text, summary.is_none());
            chapters::append(&mut self.draft.chapters, chapter);
        }
        if let Some(summary) = summary {
            let ended = summary.split_once(LAST_SECTION).filter(|_| self.job.options.branch);
            self.draft.summary = ended.map_or(&*summary, |(summary, _)| summary.trim_end()).to_owned();
            self.draft.chapters.iter_mut().for_each(|chapter| chapter.is_beyond_summary = false);
        }
        Ok(())
    }

    /// The items that the summary so far does not cover, through step `to`.
    fn items_through(&self, to: usize) -> Range<usize> {
        let chain = &self.job.parsed.chain;
        chain.index_after(self.draft.summarized)..chain.index_after(to)
    }

    /// Another way of asking, if the reply points to one.
    fn after_rejection(&mut self, rejection: Rejection, reply: &Reply) -> Option<NextCall> {
        self.rejections.push(rejection);
        let only_thought = (reply.has_output || reply.stop == Some(Stop::Length)) && judge::text_of(reply) == Ok("");
        if only_thought && self.builder.make_room_for_thinking() {
            return if self.sent.continued.is_some() { self.continuation() } else { Some(self.ask()) };
        }
        let can_quote = self.builder.model.capabilities.is_self_hosted && self.builder.model.dialect.takes_schema();
        if !can_quote || self.sent.continued.is_some() || self.spec.form == Form::Quotes {
            return None;
        }
        self.spec.form = Form::Quotes;
        self.prepare_schema(self.job.to).then(|| self.start_transcript())
    }

    /// Makes the form's schema for the steps through `to`. False if quotes are wanted, and there are none to be had.
    fn prepare_schema(&mut self, to: usize) -> bool {
        self.schema = Schema::new(self.spec, &self.job.parsed, self.items_through(to));
        self.schema.is_some() || !self.spec.form.has_schema()
    }

    fn quotes(&self) -> Option<&Quotes> {
        if let Some(Schema::Quotes(quotes)) = &self.schema { Some(quotes) } else { None }
    }

    fn retry(&mut self) -> NextCall {
        self.retries += 1;
        self.ask()
    }

    fn continuation(&mut self) -> Option<NextCall> {
        if self.spec.form.has_schema() && !self.job.parsed.request.dialect.takes_schema() {
            return None;
        }
        self.prepare_schema(self.job.continuation.as_ref()?.steps).then_some(())?;
        let continuation = self.job.continuation.as_ref()?;
        let (limit, spec) = self.builder.continuation_limit(self.asked_for(), continuation.room);
        let instruction = self.job.wording().after_conversation(&spec);
        let schema = self.schema.as_ref().map(Schema::json);
        let body = self.builder.continuation(&self.job, continuation, &instruction, (limit, schema.as_deref()))?;
        let items = continuation.items.get(..continuation.length)?;
        self.sent = Sent {
            continued: Some(continuation.steps),
            source: Source::of(&self.job.parsed, items),
            input_tokens: self.job.unit.total(&self.job.parsed, items) + self.count(&instruction),
            instruction,
        };
        (self.has_continued, self.chunks) = (true, Chunks::default());
        Some(NextCall::Continue(body))
    }

    fn start_transcript(&mut self) -> NextCall {
        if !self.prepare_schema(self.job.to) {
            return self.give_up("there is nothing new that a weak model could quote".to_owned());
        }
        self.chunks = match self.quotes() {
            Some(_) => Chunks::default(),
            None => Chunks::new(&self.job, self.builder.model.window, &|text| self.count(text)),
        };
        self.ask()
    }

    /// The spec, with room for the longest quotes on offer.
    fn asked_for(&self) -> SummarySpec {
        let longest = self.quotes().map(|quotes| quotes.longest_answer(&|text| self.count(text)));
        SummarySpec { tokens: longest.unwrap_or(self.spec.tokens), ..self.spec }
    }

    /// Makes the next call that stands alone.
    fn ask(&mut self) -> NextCall {
        if u64::from(self.draft.cost.calls) >= MAX_CALLS {
            return self.give_up("the range needs too many chunks".to_owned());
        }
        let output_limit = self.builder.output_limit(&self.asked_for());
        let spec = self.spec.within(output_limit);
        let asked = match self.quotes() {
            Some(quotes) => Some((
                section("conversation", "", &defuse(&quotes.excerpt())),
                self.job.wording().requirements(&spec, ""),
            )),
            None => self.next_chunk(&spec, output_limit),
        };
        let Some((material, instruction)) = asked else {
            return self.give_up("the summarizer's window has no room for the conversation".to_owned());
        };
        let (prompt, schema) = (material + &instruction, self.schema.as_ref().map(Schema::json));
        let parsed = &self.job.parsed;
        let read = parsed.request.items.get(..parsed.chain.index_after(self.job.to)).unwrap_or_default();
        let (source, input_tokens) = (Source::of(parsed, read), self.count(SYSTEM) + self.count(&prompt));
        self.sent = Sent { continued: None, instruction, source, input_tokens };
        NextCall::Ask(self.builder.standalone(&self.job, &prompt, output_limit, schema.as_deref()))
    }

    /// The summary so far with as many entries as fit, and the instruction to update it.
    fn next_chunk(&mut self, spec: &SummarySpec, output_limit: u64) -> Option<(String, String)> {
        let window = self.builder.model.window;
        // Under a schema it is code that adds to the summary, so the model does not see that.
        let summary = if self.schema.is_some() { "" } else { &self.draft.summary };
        let summary_bytes = summary.len() as u64 * PREVIOUS.of(window) / self.count(summary).max(1);
        let previous = section("previous-summary", "", &defuse(&clip_middle(summary, summary_bytes as usize)));
        let updates = !previous.is_empty();
        let framing = [SYSTEM, &previous, &self.job.wording().after_transcript(spec, updates, true)];
        let fill = if self.builder.model.capabilities.is_self_hosted { FILL_SELF_HOSTED } else { FILL };
        let room =
            fill.of(window).saturating_sub(output_limit + framing.map(|text| self.count(text)).iter().sum::<u64>());
        if room < MIN_CHUNK.of(window) || self.chunks.is_empty() {
            return None;
        }
        let mut chunks = std::mem::take(&mut self.chunks);
        if !chunks.take(room, &|text| self.count(text)) {
            chunks.take(AMONG_SEVERAL.of(room), &|text| self.count(text));
        }
        let (text, is_unfinished) = chunks.text(&self.job);
        self.chunks = chunks;
        Some((previous + &text, self.job.wording().after_transcript(spec, updates, is_unfinished)))
    }

    /// A text's size in the summarizer's tokens.
    fn count(&self, text: &str) -> u64 {
        let tokens = self.profile.text(text);
        if self.builder.model.beside_agent { self.job.unit.scale(tokens) } else { tokens }
    }
}

//! Spells summary calls, each with an output limit that has room for the text and for any thinking before it.

use bytes::Bytes;

use super::job::{Continuation, SummaryJob};
use super::prompt::SYSTEM;
use super::spec::{Capabilities, SummarySpec};
use crate::budget::Share;
use crate::dialect::{ACKNOWLEDGEMENT, Dialect, Request, SummaryCall, Thinking, settings};
use crate::history::{Item, Role};

/// The most output that a call asks for, unless a thinking budget needs more.
const MAX_OUTPUT: u64 = 16_384;
/// Nearly every model accepts this output limit. It is also the least room for thinking.
const SAFE_OUTPUT: u64 = 4_096;
/// The most of the summarizer's window that is kept for its reply, without and with thinking.
const REPLY: Share = Share::new(1, 4);
const REPLY_WITH_THINKING: Share = Share::new(2, 5);
/// A continuation keeps an agent's output limit from this size on, and the summary is fitted to it.
const MIN_KEPT_LIMIT: u64 = 1_024;

/// Who writes transcript summaries.
#[derive(Clone, Debug)]
pub struct SummaryModel {
    pub dialect: Dialect,
    pub model: String,
    pub window: u64,
    /// It is reached through the same endpoint as the agent's request.
    pub beside_agent: bool,
    /// It is at the agent's upstream in the agent's dialect, though perhaps with another key.
    pub is_at_same_upstream: bool,
    pub(crate) capabilities: Capabilities,
    /// The user has chosen the summary's length, so that also limits a continuation.
    pub has_set_length: bool,
}

/// The settings of the next call. They change with what refusals and replies have shown.
pub(super) struct CallBuilder {
    pub model: SummaryModel,
    thinking: Thinking,
    /// The agent's output limit, if the model is the same.
    agents_limit: Option<u64>,
    /// The summarizer has refused a higher output limit than [`SAFE_OUTPUT`].
    is_capped: bool,
    /// Chat has two names for the output limit, and a model's name does not always tell which it takes.
    may_respell: bool,
    respelled: bool,
}

impl CallBuilder {
    pub fn new(model: SummaryModel, request: &Request) -> Self {
        let is_same = model.model == request.model;
        let agents_limit = request.frame.output_limit.filter(|_| is_same);
        Self {
            thinking: settings::thinking(&model.model, Some(request).filter(|_| is_same && model.beside_agent)),
            may_respell: model.dialect == Dialect::Chat && !(model.beside_agent && agents_limit.is_some()),
            agents_limit,
            model,
            is_capped: false,
            respelled: false,
        }
    }

    /// The output limit for a call that stands alone.
    pub fn output_limit(&self, spec: &SummarySpec) -> u64 {
        let share = if self.thinking == Thinking::Off { REPLY } else { REPLY_WITH_THINKING };
        let cap = if self.is_capped { SAFE_OUTPUT } else { u64::MAX };
        self.needed(spec).min(share.of(self.model.window)).min(cap)
    }

    /// Tries a form that the summarizer may accept, after it has found a call invalid. False if there is none left.
    pub fn adapt_to_refusal(&mut self, spec: &SummarySpec) -> bool {
        if self.output_limit(spec) > SAFE_OUTPUT {
            self.is_capped = true;
            return true;
        }
        self.may_respell && !std::mem::replace(&mut self.respelled, true)
    }

    /// Leaves room for thinking from now on. False if there already was some.
    pub fn make_room_for_thinking(&mut self) -> bool {
        let was_off = self.thinking == Thinking::Off;
        if was_off {
            self.thinking = Thinking::Open;
        }
        was_off
    }

    /// A call that stands alone.
    pub fn standalone(&self, job: &SummaryJob, prompt: &str, output_limit: u64, schema: Option<&str>) -> Bytes {
        let SummaryModel { dialect, model, beside_agent, .. } = &self.model;
        let like = beside_agent.then_some(&job.parsed.request);
        let call = SummaryCall { model, system: SYSTEM, prompt, output_limit, like, respelled: self.respelled };
        let body = dialect.wire().ask(&call);
        let like_agents = (*beside_agent || self.model.is_at_same_upstream)
            .then(|| settings::with_agents_fields(&body, &job.parsed.request));
        let body = like_agents.flatten().unwrap_or(body);
        settings::adjusted(*dialect, &body, self.model.capabilities.is_self_hosted, schema).unwrap_or(body).into()
    }

    /// The output limit for a continuation, where that must differ from the agent's, and the spec that fits it.
    ///
    /// A hosted model ends by itself, so its request stays as it is. A small local one runs on to the limit.
    pub fn continuation_limit(&self, spec: SummarySpec, room: u64) -> (Option<u64>, SummarySpec) {
        let is_tight = self.thinking == Thinking::Off
            && (self.model.capabilities.is_self_hosted || (self.model.has_set_length && self.agents_limit.is_some()));
        match self.agents_limit {
            None if !is_tight => (None, spec.within(room)),
            Some(limit) if !is_tight && limit >= self.needed(&spec).min(MIN_KEPT_LIMIT) => {
                (None, spec.within(limit.min(room)))
            }
            _ => (Some(self.needed(&spec).min(room)), spec.within(room)),
        }
    }

    /// The last request again, with `instruction` at its end.
    pub fn continuation(
        &self,
        job: &SummaryJob,
        continuation: &Continuation,
        instruction: &str,
        (output_limit, schema): (Option<u64>, Option<&str>),
    ) -> Option<Vec<Bytes>> {
        let request = &job.parsed.request;
        let (sent, dropped) = continuation.items.split_at_checked(continuation.length)?;
        let mut added = request.wire().continuation(instruction, &dropped.iter().map(Item::json).collect::<Vec<_>>());
        let plain = request.wire().say(Role::Assistant, ACKNOWLEDGEMENT);
        added.retain(|item| *item != plain || sent.last().is_none_or(|last| last.role() != Role::Assistant));
        added.iter_mut().filter(|item| **item == plain).for_each(|item| *item = request.acknowledgement(sent));
        let items: Vec<&[u8]> = sent.iter().map(|item| &*item.raw).chain(added.iter().map(String::as_bytes)).collect();
        let pieces = request.splice(items.join(&b',').into(), usize::MAX);
        if output_limit.is_none() && !self.model.capabilities.is_self_hosted {
            return Some(pieces);
        }
        let body = String::from_utf8(pieces.concat()).ok()?;
        let body = output_limit.and_then(|limit| request.with_output_limit(body.as_bytes(), limit)).unwrap_or(body);
        let adjusted = settings::adjusted(request.dialect, &body, self.model.capabilities.is_self_hosted, schema);
        Some(vec![adjusted.unwrap_or(body).into()])
    }

    fn needed(&self, spec: &SummarySpec) -> u64 {
        let text = spec.output_limit();
        match self.thinking {
            Thinking::Off => text,
            Thinking::Budget(tokens) => text.saturating_add(tokens),
            Thinking::Open => self.agents_limit.unwrap_or(MAX_OUTPUT).min(MAX_OUTPUT).max(text + SAFE_OUTPUT),
        }
    }
}

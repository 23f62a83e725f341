//! What fills the window, for people to look at. It is made from remembered facts, without parsing anything.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::request::OutgoingRequest;
use crate::count::Estimate;
use crate::history::{ChainHash, Link, Role, before_last_reply, call_of};

const LARGEST: usize = 8;
/// A command outlasts a rewind by up to so many replies.
const NEAR_REPLIES: usize = 3;

/// What the journal keeps of a request. Its JSON is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// It is stored with the conversation's overview.
    #[serde(skip)]
    pub title: Option<String>,
    pub fill: TokensByPart,
    pub largest_results: Vec<LargeResult>,
    /// The step and key of the last reply, and of a few before it.
    pub replies: Vec<(usize, ChainHash)>,
    /// The step and key that a command is bound to: the newest that the next request will have.
    #[serde(default)]
    pub branch: Option<(usize, ChainHash)>,
    /// The request has asked that nothing be stored.
    #[serde(skip)]
    pub is_off_record: bool,
    pub checkpoint: Option<(ChainHash, u32)>,
    /// The largest count that stays under the hard line.
    pub room: Option<u64>,
    #[serde(skip)]
    pub repeated: Repeated,
}

/// The tokens that a request repeats of the one before it, which the prompt cache is taken to hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repeated {
    pub received: u64,
    pub sent: u64,
}

/// The tokens of the outgoing request by part.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TokensByPart {
    pub system: u64,
    pub tools: u64,
    pub checkpoint: u64,
    pub user: u64,
    pub assistant: u64,
    pub results: u64,
    pub media: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LargeResult {
    /// How a command to omit it names it.
    pub name: String,
    /// The tool's name and the start of its arguments.
    pub call: String,
    pub tokens: u64,
}

impl Snapshot {
    pub fn of(request: &OutgoingRequest) -> Self {
        let (parsed, items) = (&request.parsed, request.items());
        let estimate = parsed.estimate(items);
        let scaled = |tokens: u64| (tokens as f64 * request.tokens() as f64 / estimate.total().max(1) as f64) as u64;
        let mut fill = TokensByPart { system: estimate.system, tools: estimate.tools, ..TokensByPart::default() };
        let mut results = Vec::new();
        for (index, (item, size)) in items.iter().zip(&estimate.items).enumerate() {
            fill.media += size.media;
            *match item.role() {
                Role::System => &mut fill.system,
                Role::User => &mut fill.user,
                Role::Assistant => &mut fill.assistant,
                Role::Tool => &mut fill.results,
            } += size.text + size.thinking;
            let bytes = item.facts.answers.iter().map(|link| link.bytes as u64 + 1).sum::<u64>();
            for (nth, link) in item.facts.answers.iter().enumerate() {
                results.push((size.total() * (link.bytes as u64 + 1) / bytes, results.len(), index, nth, link));
            }
        }
        // The checkpoint shares its message with the user's own words.
        let seam = items.iter().zip(&estimate.items).take_while(|(item, _)| item.role() != Role::Assistant);
        let seam = seam.filter(|(item, _)| item.role() == Role::User).last();
        if let Some((checkpoint, (item, size))) = request.checkpoint().filter(|c| c.first_kept > 0).zip(seam) {
            let texts = [&checkpoint.summary, &checkpoint.shown_chapters(), &checkpoint.digest, &checkpoint.ledger];
            let bytes = texts.into_iter().map(String::len).sum::<usize>().min(item.raw.len());
            fill.checkpoint = size.text * bytes as u64 / item.raw.len().max(1) as u64;
            fill.user -= fill.checkpoint;
        }

        let answers = parsed.request.items.iter().flat_map(|item| &item.facts.answers);
        let answered: Vec<u64> = answers.map(|link| link.call).collect();
        let removed_results = answered.len().saturating_sub(results.len());
        if results.len() > LARGEST {
            results.select_nth_unstable_by_key(LARGEST, |(tokens, ..)| Reverse(*tokens));
            results.truncate(LARGEST);
        }
        results.sort_by_key(|(tokens, ..)| Reverse(*tokens));
        let has_own_id = |link: &Link| link.is_named() && answered.iter().filter(|id| **id == link.call).count() == 1;
        let largest_results = results.into_iter().map(|(tokens, place, index, nth, link)| LargeResult {
            name: if has_own_id(link) { link.label.to_string() } else { format!("#{}", removed_results + place + 1) },
            call: call_of(items, index, nth)
                .map(|call| parsed.secrets.mask(&call.label).into_owned())
                .unwrap_or_default(),
            tokens: scaled(tokens),
        });

        let TokensByPart { system, tools, checkpoint, user, assistant, results, media } = fill;
        let [system, tools, checkpoint, user, assistant, results, media] =
            [system, tools, checkpoint, user, assistant, results, media].map(scaled);
        let mut labels = parsed.request.items.iter().map(|item| &*item.facts.label);
        let last_reply = parsed.chain.last_reply();
        let earlier = parsed.chain.replies(&parsed.request.items).filter(|reply| *reply < last_reply);
        let newest = if request.conversation.revises_newest { last_reply } else { parsed.chain.steps() };
        // What a conversation began with may be anybody's opening.
        let earlier = earlier.filter(|reply| *reply > parsed.chain.lineage().since);
        let replies = [last_reply].into_iter().chain(earlier.take(NEAR_REPLIES));
        Self {
            title: Some(parsed.secrets.mask(labels.find(|label| !label.is_empty()).unwrap_or_default()).into_owned()),
            fill: TokensByPart { system, tools, checkpoint, user, assistant, results, media },
            largest_results: largest_results.collect(),
            replies: replies.filter_map(|step| Some((step, parsed.chain.at(step)?))).collect(),
            branch: parsed.chain.at(newest).map(|key| (newest, key)),
            is_off_record: parsed.request.get("store").raw() == "false",
            checkpoint: request.checkpoint().map(|checkpoint| (checkpoint.key, checkpoint.generation)),
            room: request.budget().map(|budget| budget.hard.saturating_sub(budget.margin)),
            repeated: Self::repeated(request, &estimate, scaled),
        }
    }

    pub fn without_words(&self) -> Self {
        let nameless = self.largest_results.iter().map(|result| LargeResult { call: String::new(), ..result.clone() });
        Self { title: None, largest_results: nameless.collect(), ..self.clone() }
    }

    fn repeated(request: &OutgoingRequest, estimate: &Estimate, scaled: impl Fn(u64) -> u64) -> Repeated {
        let last_reply = request.parsed.chain.last_reply();
        let pauses = request.conversation.pauses;
        if last_reply == 0 || pauses.just_ended {
            return Repeated::default();
        }
        let new = estimate.items.iter().skip(before_last_reply(request.items()));
        let new = scaled(new.map(|size| size.total()).sum());
        let recalled = request.recalls().recalls.iter().filter(|it| it.step > last_reply).map(|it| it.tokens).sum();
        let received = request.tokens_received().saturating_sub(new.saturating_sub(recalled));
        Repeated { received: if pauses.was_bridged { 0 } else { received }, sent: request.tokens().saturating_sub(new) }
    }
}

//! The request that is being compacted.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::caches::Caches;
use super::checkpoint::{OMITTED, Omission};
use crate::count::{Estimate, Profile};
use crate::dialect::{Dialect, Request};
use crate::history::{
    Authored, Chain, ChainHash, Item, Json, Markers, Message, Note, Overlooked, Part, Role, Speakers, call_of,
    without_clock,
};
use crate::recall::tool;
use crate::secrets::Secrets;

const OPEN_MODELS: [&str; 5] = ["deepseek", "kimi", "glm", "minimax", "qwen"];

/// A request as the agent sent it.
pub struct ParsedRequest {
    pub request: Request,
    pub chain: Chain,
    pub profile: Profile,
    /// The caches through which it was read.
    pub caches: Arc<Caches>,
    /// What must not get into any text that is made from it.
    pub secrets: Secrets,
}

/// A message in the user's role, by its authors.
pub(super) struct Words {
    pub persons: String,
    pub programs: Vec<(Note, String)>,
}

impl ParsedRequest {
    /// The seed keeps this history apart from those of other scopes, upstreams and dialects.
    pub fn new(request: Request, scope: &[u8], upstream: &str, caches: Arc<Caches>) -> Self {
        let seed = ChainHash::of(&[b"plimsoll chain 1", scope, upstream.as_bytes(), request.dialect.name().as_bytes()]);
        let chain = Chain::new(seed, &request.items);
        let profile = Profile::of(request.dialect, &request.model);
        Self { request, chain, profile, caches, secrets: Secrets::default() }
    }

    pub fn estimate(&self, items: &[Item]) -> Estimate {
        self.caches.counter.estimate(&self.profile, &self.request, items)
    }

    pub(super) fn speakers(&self) -> Speakers<'_> {
        Speakers::of(&self.request.items)
    }

    /// The index of the first item that is kept after `steps` steps are removed.
    pub(super) fn first_kept(&self, steps: usize) -> usize {
        self.chain.index_after(steps).max(self.request.opening())
    }

    /// [`Self::unmasked_messages`] as Plimsoll may quote them: without keys, and without the time on a clock that ticks.
    pub(super) fn messages<'a>(
        &'a self,
        range: Range<usize>,
        omitted: &'a [Omission],
    ) -> impl DoubleEndedIterator<Item = (usize, Message<'a>)> {
        self.unmasked_messages(range, omitted).map(|(index, mut message)| {
            let is_clock = |item: &Item| self.chain.ignores_clock_at(self.chain.step_of(index), item);
            let ticks = self.chain.lineage().clock_ticks && self.request.items.get(index).is_some_and(is_clock);
            for part in &mut message.parts {
                let text = match part {
                    Part::Text(text) => text,
                    Part::Call(call) => &mut call.arguments,
                    Part::Output(output) => &mut output.text,
                    _ => continue,
                };
                if let Some(timeless) = ticks.then(|| without_clock(text).map(Cow::into_owned)).flatten() {
                    *text = timeless.into();
                }
                if let Cow::Owned(masked) = self.secrets.mask(text) {
                    *text = masked.into();
                }
            }
            (index, message)
        })
    }

    /// One of the [`Self::messages`].
    pub(super) fn message(&self, index: usize) -> Option<Message<'_>> {
        self.messages(index..index + 1, &[]).next().map(|(_, message)| message)
    }

    /// The items in `range`, parsed, each with its index. The `omitted` results read as a note that says so, and so
    /// do those of the recall tool.
    pub(super) fn unmasked_messages<'a>(
        &'a self,
        range: Range<usize>,
        omitted: &'a [Omission],
    ) -> impl DoubleEndedIterator<Item = (usize, Message<'a>)> {
        let items = self.request.items.get(range.clone()).unwrap_or_default();
        items.iter().zip(range).map(move |(item, index)| {
            let mut message = self.request.message(item);
            let outputs = message.parts.iter_mut().filter_map(|p| if let Part::Output(o) = p { Some(o) } else { None });
            for (result, output) in outputs.enumerate() {
                if self.is_omitted(omitted, index, result) {
                    (output.text, output.media) = (OMITTED.into(), Vec::new());
                } else if call_of(&self.request.items, index, result).is_some_and(|it| tool::is_named_in(&it.label)) {
                    output.text = self.beside_injected(tool::ANSWERED, &output.text).into();
                }
            }
            (index, message)
        })
    }

    /// `text` in place of a result's own, before the blocks that the agent has injected into that.
    pub(super) fn beside_injected(&self, text: &str, result: &str) -> String {
        [text].into_iter().chain(self.markers().injected(result)).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn is_omitted(&self, omitted: &[Omission], index: usize, result: usize) -> bool {
        omitted.iter().any(|omission| omission.result == result && self.chain.index_after(omission.step) == index + 1)
    }

    /// The index of the message that is being worked on: the user's, or a later task from another agent.
    pub(crate) fn current_request(&self) -> Option<usize> {
        let (items, user) = (&self.request.items, self.speakers().last_message(self.request.items.len()));
        items.iter().enumerate().skip(user.unwrap_or(0)).rfind(|(_, it)| it.facts.is_task()).map(|(at, _)| at).or(user)
    }

    /// What can be read of the item at `index`, if it is another agent's message.
    pub(super) fn agents_words(&self, index: usize) -> Option<String> {
        let fields = self.request.items.get(index).filter(|it| it.facts.traits().from_agent.is_some())?.json().object();
        let blocks = fields.get("content").elements();
        let texts = blocks.iter().map(|block| block.get("text").present().map_or("[not readable]".into(), Json::text));
        let text = texts.collect::<Vec<_>>().join("\n");
        Some(format!("(From the agent {}) {}", fields.text("author"), self.secrets.mask(&text)))
    }

    /// The index of the newest words that the user has added since then, beside tool results.
    pub(super) fn interjection(&self) -> Option<usize> {
        let speakers = self.speakers();
        let newest = (0..self.request.items.len()).rfind(|index| speakers.has_words(*index))?;
        (Some(newest) > self.current_request()).then_some(newest)
    }

    /// What the chain overlooks of the steps from `first` through `last`.
    pub(crate) fn overlooked(&self, first: usize, last: usize) -> Overlooked {
        Overlooked::of(&self.chain, &self.request.items, first..=last)
    }

    /// Whether the client drops its oldest messages again and again.
    pub(super) fn slides(&self) -> bool {
        self.chain.reading().gap.is_some_and(|gap| gap.is_moving)
    }

    pub(super) fn gap(&self) -> Option<(usize, usize)> {
        self.chain.reading().gap.filter(|gap| !gap.is_housekeeping).map(|gap| (gap.after, gap.end()))
    }

    /// The index of the last step that is not the assistant's.
    pub(super) fn last_input_index(&self) -> Option<usize> {
        self.request.items.iter().rposition(|item| item.facts.is_step() && item.role() != Role::Assistant)
    }

    /// The steps through that. Recalls are stored under the chain through them.
    pub(crate) fn last_input(&self) -> usize {
        self.last_input_index().map_or(0, |index| self.chain.step_of(index))
    }

    /// Whether the history ends with a person's words.
    pub(crate) fn ends_with_message(&self) -> bool {
        self.last_input_index().is_some_and(|index| self.speakers().has_words(index))
    }

    pub(super) fn markers(&self) -> &Markers {
        self.caches.reader.markers()
    }

    /// What the message of the item at `index` says in the user's role, without injected blocks.
    pub(super) fn words(&self, index: usize, message: &Message<'_>) -> Words {
        let texts = message.texts().filter(|_| matches!(message.role, Role::User | Role::Tool));
        let own: Vec<_> = texts.map(|text| self.markers().own(text)).collect();
        let is_announced = !own.is_empty() && self.speakers().is_announced(index);
        let authored = Authored::of_all(own.iter().map(|own| &**own), is_announced);
        let persons: Vec<&str> = authored.iter().map(|it| &*it.persons).filter(|words| !words.is_empty()).collect();
        let programs = authored.iter().flat_map(|it| &it.programs).map(|(note, text)| (*note, (*text).to_owned()));
        Words { persons: persons.join("\n"), programs: programs.collect() }
    }

    /// What a person says in the item at `index`.
    pub(super) fn persons_words(&self, index: usize) -> Option<String> {
        Some(self.words(index, &self.message(index)?).persons)
    }

    /// The text of a message that is a call's output. Only whole texts of the agent program are left out, since the
    /// output may quote anything.
    pub(super) fn output_in(&self, message: &Message<'_>) -> String {
        let own = message.texts().map(|text| self.markers().own(text));
        own.filter(|own| !Authored::of(own, false).persons.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// Whether signed thinking stops being valid when anything before it changes.
    ///
    /// That began with Claude 5, and is assumed of any model in Anthropic's dialect that is not known to be older
    /// or open. Some of the open ones refuse a tool call whose thinking is missing.
    pub(crate) fn binds_thinking(&self) -> bool {
        let model = self.request.model.to_ascii_lowercase();
        let version = model.split_once("claude").and_then(|(_, rest)| {
            rest.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u32>().ok())
        });
        match self.request.dialect {
            Dialect::Anthropic | Dialect::Converse => {
                version.map_or(!OPEN_MODELS.iter().any(|open| model.contains(open)), |major| major >= 5)
            }
            Dialect::Chat => version.is_some_and(|major| major >= 5),
            _ => false,
        }
    }
}

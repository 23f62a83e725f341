//! One item of a history: its bytes, and the few facts that every request needs of it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::authors::Authored;
use super::captions::captions;
use super::clock::without_clock;
use super::content::Content;
use super::markers::takes_its_message_along;
use super::pins::Pin;
use super::text_calls::{CallPlace, OutputLabel};
use super::traits::{AgentMessage, Traits};
use super::{ChainHash, Json, Markers, Message, Part, Role, call_id};
use crate::text::{Pattern, pattern};

const LABEL_CHARACTERS: usize = 120;
/// A longer result is no mere notice.
const NOTICE_BYTES: usize = 600;
/// How the recall tool's name ends. Agents put their server's name before it.
pub(crate) const RECALL_TOOL: &str = "recall_history";

#[derive(Clone, Debug)]
pub struct Item {
    /// A span of the body that it came in.
    pub raw: Bytes,
    pub facts: Arc<ItemInfo>,
}

impl Item {
    pub fn json(&self) -> Json<'_> {
        Json::checked(&self.raw)
    }

    /// A copy that does not keep its body in memory.
    pub(crate) fn detached(&self) -> Self {
        Self { raw: Bytes::copy_from_slice(&self.raw), facts: Arc::clone(&self.facts) }
    }

    /// The same item as a note that floats: no step, and all of it a rule.
    pub(crate) fn floating(&self, message: &Message<'_>, markers: &Markers) -> Self {
        let facts = ItemInfo {
            identity: None,
            identity_without_clock: None,
            label: Box::default(),
            rules: (self.facts.content, self.facts.length),
            floats: true,
            ..ItemInfo::new(message, markers, self.facts.length, self.facts.fingerprint)
        };
        Self { raw: self.raw.clone(), facts: Arc::new(facts) }
    }

    pub(crate) fn captions(&self) -> String {
        captions(self.json(), self.facts.media > 0)
    }

    pub fn role(&self) -> Role {
        self.facts.role
    }
}

/// What is remembered of an item between requests. Of its text, it holds only short labels.
#[derive(Debug)]
pub struct ItemInfo {
    pub role: Role,
    /// The length of the item's bytes.
    pub length: usize,
    /// A hash of the item's bytes, seeded for this process.
    pub fingerprint: u128,
    /// A hash of all that the model reads of it, however that is spelled.
    pub content: u64,
    /// It holds the provider's own summary of earlier history.
    pub compacts: bool,
    /// It holds only text, thinking, calls and results.
    pub is_plain: bool,
    /// The characters of its text that take two bytes, as Cyrillic ones do, and those that take more.
    pub(crate) non_ascii: (u64, u64),
    /// `None` for an item that identity leaves out altogether.
    pub(super) identity: Option<ChainHash>,
    /// Its identity with results counted by id, if all their ids look unique.
    pub(super) identity_by_id: Option<ChainHash>,
    /// Its identity without the time and the date, if it is a user message that tells the time.
    pub(super) identity_without_clock: Option<ChainHash>,
    pub(super) stems: SmallVec<[u64; 1]>,
    /// A hash and the length of what would be carried over a cut: a system item, or injected blocks.
    pub rules: (u64, usize),
    /// A hash of its captions, or zero.
    captions: u64,
    /// The agent may regenerate all of it, the user's own words too.
    pub(super) regenerated: bool,
    /// It is a note that the client moves along with the end of the history.
    pub(crate) floats: bool,
    /// The first of the user's own words, if the item has any.
    pub label: Box<str>,
    /// It is in the user's role, and all that it says is the agent program's.
    pub(super) is_programs: bool,
    /// Some of what it says is.
    pub(crate) has_programs: bool,
    /// It ends with a slash command, so the next message may be what the program puts for that.
    pub(super) announces_skill: bool,
    /// One of its results only says that a file is as it was when it was last read.
    pub(crate) points_back: bool,
    /// For a reply, where it has a call that is written as text.
    pub(super) text_call: CallPlace,
    /// For a user message, how much it begins like a tool's output.
    pub(super) output_label: OutputLabel,
    pub(crate) pin: Option<Pin>,
    pub(crate) has_thinking: bool,
    /// It searches for tools or holds those that were found, which are loaded only for as long as it is there.
    pub(crate) loads_tools: bool,
    /// It calls the recall tool.
    pub(crate) recalls: bool,
    /// Its images, documents and recordings, also within results.
    pub(crate) media: u32,
    traits: Option<Box<Traits>>,
    pub calls: Box<[Link]>,
    pub answers: Box<[Link]>,
    /// The method by which it was first counted, and its size by that.
    pub size: OnceLock<(u64, Size)>,
}

/// One end of the link between a call and its result.
#[derive(Debug)]
pub struct Link {
    /// A hash of the call's id.
    pub call: u64,
    /// For a call, its name and the start of its arguments. For a result, the call's id.
    pub label: Box<str>,
    /// The length of the arguments or of the result.
    pub bytes: usize,
    /// What a result holds.
    pub(super) content: Content,
}

impl Link {
    /// Whether the label is a result's whole id.
    pub fn is_named(&self) -> bool {
        !self.label.is_empty() && self.has_id(&self.label)
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.call == xxh3_64(id.as_bytes())
    }

    /// Names a result by its call's id and all that it holds, unless its agent has shortened that. This hash is stored.
    pub(crate) fn result_key(&self) -> Option<ChainHash> {
        let Content::Whole { all, .. } = self.content else { return None };
        Some(ChainHash::of(&[b"result", &self.call.to_le_bytes(), &all.to_le_bytes()]))
    }

    fn new(id: &str, label: &[&str], bytes: usize, content: Content) -> Self {
        Self { call: xxh3_64(id.as_bytes()), label: first_words(label), bytes, content }
    }
}

/// An item's tokens, before calibration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub text: u64,
    pub media: u64,
    /// Apart from the rest, because many models are not shown the thinking of earlier turns.
    pub thinking: u64,
}

impl Size {
    pub fn total(&self) -> u64 {
        self.text + self.media + self.thinking
    }
}

impl ItemInfo {
    pub fn new(message: &Message<'_>, markers: &Markers, length: usize, fingerprint: u128) -> Self {
        let stems: Option<SmallVec<_>> = message.outputs().map(|output| call_id::stem(&output.id)).collect();
        let stems = stems.unwrap_or_default();
        let own: Vec<_> = match message.role {
            Role::User | Role::Tool => message.texts().map(|text| markers.own(text)).collect(),
            Role::System | Role::Assistant => Vec::new(),
        };
        let authored = Authored::of_all(own.iter().map(|own| &**own), false);
        let label =
            authored.iter().find(|it| !it.persons.is_empty()).map(|it| first_words(&[&it.persons])).unwrap_or_default();
        let is_only_text = message.parts.iter().all(|part| matches!(part, Part::Text(_)));
        Self {
            role: message.role,
            length,
            fingerprint,
            content: content(message),
            compacts: message.last_compaction().is_some(),
            is_plain: message.parts.iter().all(|part| match part {
                Part::Output(output) => output.media.is_empty(),
                _ => matches!(part, Part::Text(_) | Part::Thinking { .. } | Part::Call(_)),
            }),
            non_ascii: non_ascii(message),
            identity: identity(message, markers, false),
            identity_by_id: if stems.is_empty() { None } else { identity(message, markers, true) },
            identity_without_clock: identity_without_clock(message, &own),
            stems,
            rules: rules(message, markers),
            captions: 0,
            regenerated: message.role == Role::User && message.texts().next().is_some_and(takes_its_message_along),
            floats: false,
            is_programs: is_only_text && label.is_empty() && !authored.is_empty(),
            has_programs: authored.iter().any(|it| !it.programs.is_empty()),
            announces_skill: authored.last().is_some_and(|it| it.announces_skill),
            points_back: message.outputs().any(|output| is_unchanged_notice(&output.text)),
            text_call: CallPlace::of(message),
            output_label: OutputLabel::of_texts(&authored),
            label,
            pin: Pin::of(&own, &markers.pins),
            has_thinking: message.parts.iter().any(|part| matches!(part, Part::Thinking { .. })),
            loads_tools: message.parts.iter().any(loads_tools),
            recalls: message.calls().any(|call| call.name.ends_with(RECALL_TOOL)),
            media: (message.parts.iter().filter(|part| matches!(part, Part::Media(_))).count()
                + message.outputs().map(|output| output.media.len()).sum::<usize>()) as u32,
            traits: None,
            calls: (message.calls())
                .map(|call| {
                    Link::new(&call.id, &[&call.name, " ", &call.arguments], call.arguments.len(), Content::Cleared)
                })
                .collect(),
            answers: message
                .outputs()
                .map(|output| {
                    Link::new(&output.id, &[&output.id], output.text.len(), Content::of_result(output, markers))
                })
                .collect(),
            size: OnceLock::new(),
        }
    }

    pub(crate) fn with_captions_of(self, item: Json<'_>) -> Self {
        let text = captions(item, self.media > 0);
        Self { captions: if text.is_empty() { 0 } else { xxh3_64(text.as_bytes()) }, ..self }
    }

    pub(crate) fn with_traits(self, traits: Traits) -> Self {
        Self { traits: (traits != *Traits::NONE).then(|| Box::new(traits)), ..self }
    }

    /// With the identity of `released`, which is how the first release read the item. That is a storage format.
    pub(crate) fn identified_as(self, released: &Message<'_>, markers: &Markers) -> Self {
        let identity_by_id = self.identity_by_id.and_then(|_| identity(released, markers, true));
        Self { identity: identity(released, markers, false), identity_by_id, ..self }
    }

    pub(crate) fn traits(&self) -> &Traits {
        self.traits.as_deref().unwrap_or(Traits::NONE)
    }

    /// Whether it is another agent's message that says what to work on.
    pub(crate) fn is_task(&self) -> bool {
        self.traits().from_agent == Some(AgentMessage::Task)
    }

    /// About the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let links = self.calls.iter().chain(&self.answers).map(|link| size_of::<Link>() + link.label.len());
        size_of::<Self>() + self.label.len() + links.sum::<usize>()
    }

    /// A hash of what the model reads of it and identity leaves out: system text, thinking, injected blocks and captions.
    pub(crate) fn beyond_identity(&self) -> u64 {
        self.captions ^ if !self.is_step() || self.has_thinking { self.content } else { self.rules.0 }
    }

    /// Its identity, if it is a user message that tells the time.
    pub(crate) fn clock_reading(&self) -> Option<ChainHash> {
        self.identity_without_clock.and(self.identity)
    }

    /// Whether the item advances the chain. A regenerated first item may not, even so.
    pub fn is_step(&self) -> bool {
        self.identity.is_some()
    }
}

fn rules(message: &Message<'_>, markers: &Markers) -> (u64, usize) {
    let rules: Vec<&str> = match message.role {
        Role::System => message.texts().collect(),
        Role::Assistant => Vec::new(),
        Role::User | Role::Tool => {
            let texts = message.texts().chain(message.outputs().map(|output| &*output.text));
            texts.flat_map(|text| markers.injected(text)).collect()
        }
    };
    rules.iter().fold((0, 0), |(hash, bytes), rule| (hash ^ xxh3_64(rule.as_bytes()), bytes + rule.len()))
}

/// Whether a result only points to an earlier read of its file.
pub(crate) fn is_unchanged_notice(result: &str) -> bool {
    static NOTICE: Pattern = pattern!(
        r"(?i)\A\W*(?:system-reminder>\s*|wasted call\W+)?(?:the )?file (?:is |was )?(?:unchanged|has not changed|not modified) since"
    );
    result.len() <= NOTICE_BYTES && NOTICE.matches(result)
}

fn loads_tools(part: &Part<'_>) -> bool {
    match part {
        Part::Call(call) => call.name == "tool_search" || call.name.starts_with("tool_search_tool"),
        // Inside a string, the closing quote would be escaped.
        Part::Output(output) => {
            output.body.is_some_and(|body| body.is_array() && body.raw().contains("\"tool_reference\""))
        }
        _ => false,
    }
}

fn non_ascii(message: &Message<'_>) -> (u64, u64) {
    let (calls, outputs) =
        (message.calls().map(|call| &*call.arguments), message.outputs().map(|output| &*output.text));
    let characters = message.texts().chain(calls).chain(outputs).filter(|text| !text.is_ascii()).flat_map(str::chars);
    characters.fold((0, 0), |(two, more), c| (two + u64::from(c.len_utf8() == 2), more + u64::from(c.len_utf8() > 2)))
}

fn first_words(pieces: &[&str]) -> Box<str> {
    pieces.iter().flat_map(|piece| piece.chars()).take(LABEL_CHARACTERS).collect()
}

/// Stored checkpoints are found by this hash, so it is a storage format: `tests/suite/store/formats.rs` pins it.
fn identity(message: &Message<'_>, markers: &Markers, results_by_id: bool) -> Option<ChainHash> {
    let mut hasher = blake3::Hasher::new();
    let mut field = |tag: u8, text: &str| {
        hasher.update(&[tag]).update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
    };
    for part in &message.parts {
        match part {
            Part::Compaction(json) => field(b'k', &json.canonical()),
            _ if message.role == Role::System => {}
            Part::Thinking { .. } | Part::Setting(_) => {}
            Part::Text(text) => {
                let own = if message.role == Role::Assistant { text.trim().into() } else { markers.own(text) };
                if !own.is_empty() {
                    field(b't', &own);
                }
            }
            Part::Call(call) => {
                field(b'c', &call.id);
                field(b'n', &call.name);
                let canonical = Json::parse(call.arguments.as_bytes()).map(Json::canonical);
                field(b'a', canonical.as_deref().unwrap_or(&call.arguments));
            }
            Part::Output(output) => {
                field(b'r', &output.id);
                if !results_by_id {
                    field(if output.failed { b'e' } else { b'o' }, &markers.own(&output.text));
                    output.media.iter().for_each(|media| field(b'm', &media.source));
                }
            }
            Part::Media(media) => field(b'm', &media.source),
            Part::Other(json) => field(b'x', &json.canonical()),
        }
    }
    if hasher.count() == 0 {
        return None;
    }
    let role = match message.role {
        Role::System => b"S",
        Role::User => b"U",
        Role::Assistant => b"A",
        Role::Tool => b"T",
    };
    Some(hasher.update(role).update(message.name.as_bytes()).finalize().into())
}

/// `own` are the message's own words. This too is a storage format.
fn identity_without_clock(message: &Message<'_>, own: &[Cow<'_, str>]) -> Option<ChainHash> {
    let is_text = message.role == Role::User && message.parts.len() == own.len();
    let words =
        is_text.then(|| own.iter().filter(|own| !own.is_empty()).map(|own| &**own).collect::<Vec<_>>().join("\n"))?;
    Some(ChainHash::of(&[b"without clock", message.name.as_bytes(), without_clock(&words)?.as_bytes()]))
}

fn content(message: &Message<'_>) -> u64 {
    let mut hasher = Xxh3::with_seed(message.role as u64);
    let mut field = |text: &str| {
        hasher.update(&text.len().to_le_bytes());
        hasher.update(text.as_bytes());
    };
    for part in &message.parts {
        match part {
            Part::Text(text) => field(text),
            Part::Thinking { text, sealed } => [text, &*sealed.to_string()].into_iter().for_each(&mut field),
            Part::Call(call) => [&*call.id, &call.name, &call.arguments].into_iter().for_each(&mut field),
            Part::Output(output) => {
                field(&output.text);
                output.media.iter().for_each(|media| field(&media.source));
            }
            Part::Media(media) => [&*media.source, &media.detail].into_iter().for_each(&mut field),
            Part::Setting(json) | Part::Compaction(json) | Part::Other(json) => field(&json.canonical()),
        }
    }
    hasher.digest()
}

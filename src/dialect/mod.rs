//! The wire formats. Each turns its bodies into the neutral view and spells what Plimsoll adds.

mod anthropic;
pub(crate) mod bedrock;
mod caching;
mod chat;
mod converse;
mod endpoint;
mod gemini;
pub(crate) mod held;
mod interactions;
mod media;
mod memo;
mod ollama;
mod reader;
mod reply;
mod request;
mod responses;
pub(crate) mod settings;
pub(crate) mod socket;
mod steps;
pub(crate) mod stubs;
mod traits;
pub(crate) mod usage;

pub(crate) use caching::WarmingCall;
pub use endpoint::{Endpoint, Purpose};
pub(crate) use memo::DEFAULT_MEMO_BYTES;
pub use reader::Reader;
pub(crate) use reply::Timings;
pub use reply::{Reply, ReplyReader, Stop};
pub use request::{Field, Request, Unread};
pub(crate) use settings::Thinking;

use crate::history::{Json, Message, Object, Role, array, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
    /// Bedrock's own.
    Converse,
    /// Gemini's newer one.
    Interactions,
}

impl Dialect {
    pub const ALL: [Self; 7] =
        [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini, Self::Ollama, Self::Converse, Self::Interactions];

    /// The name in config files. It also seeds the chain, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Ollama => "ollama",
            Self::Converse => "converse",
            Self::Interactions => "interactions",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| dialect.name() == name)
    }

    /// The dialect of a saved request, which has no path to tell by. `None` if it is no request.
    pub fn of_body(body: Json<'_>) -> Option<Self> {
        let body = body.object();
        if body.has("contents") || body.has("request") || body.has("generateContentRequest") {
            return Some(Self::Gemini);
        }
        let Some(messages) = body.get("messages").present().map(Json::elements) else {
            let has_steps = body.get("input").elements().into_iter().any(steps::is_input);
            return body.has("input").then_some(if has_steps { Self::Interactions } else { Self::Responses });
        };
        if !messages.iter().map(|message| message.object()).all(|it| it.get("role").is_string() && !it.has("parts")) {
            return None;
        }
        let tool = body.get("tools").elements().first().map(|tool| tool.object()).unwrap_or_default();
        let mut blocks = messages.iter().flat_map(|message| message.get("content").elements());
        let is_anthropics =
            |block: Json<'_>| ["tool_use", "tool_result", "thinking", "image"].contains(&&*block.get("type").text());
        let is_chats = |message: &Json<'_>| ["system", "developer", "tool"].contains(&&*message.get("role").text());
        let like_chat = tool.has("function") || messages.iter().any(is_chats);
        let has_object_arguments = |message: &Json<'_>| {
            message.get("tool_calls").elements().iter().any(|call| call.get("function").get("arguments").is_object())
        };
        Some(
            if body.has("system")
                || body.has("anthropic_version")
                || tool.has("input_schema")
                || blocks.any(is_anthropics)
            {
                Self::Anthropic
            } else if ["options", "keep_alive", "think"].iter().any(|key| body.has(key))
                || messages.iter().any(has_object_arguments)
            {
                Self::Ollama
            } else if !like_chat && body.text("model").starts_with("claude") {
                Self::Anthropic
            } else {
                Self::Chat
            },
        )
    }

    /// Whether self-hosted servers enforce a JSON schema in it.
    pub(crate) fn takes_schema(self) -> bool {
        matches!(self, Self::Chat | Self::Ollama)
    }

    pub fn wire(self) -> &'static dyn WireFormat {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
            Self::Ollama => &ollama::Ollama,
            Self::Converse => &converse::Converse,
            Self::Interactions => &interactions::Interactions,
        }
    }

    /// What an item says. It is the wire format's reading, with the later kinds of media.
    pub(crate) fn message(self, item: Json<'_>) -> Message<'_> {
        let mut message = self.wire().message(item);
        if media::may_have_later_kinds(self, item) {
            media::add_later_kinds(self, item, &mut message);
        }
        message
    }

    /// Whether Anthropic's rules for roles and thinking hold in it.
    pub(crate) fn is_like_anthropic(self) -> bool {
        matches!(self, Self::Anthropic | Self::Converse)
    }

    /// A user message with `text` after its own content. In Chat, lone texts are joined unless it is to be a block.
    pub fn appending(self, message: Json<'_>, text: &str, as_block: bool) -> String {
        let added = self.wire().say(Role::User, text);
        let both = [message, Json::parse(added.as_bytes()).unwrap_or(Json::NULL)];
        match self {
            Self::Chat if as_block => message.object().with(&[("content", &all_blocks(&both, "text"))]),
            _ => self.wire().merge(&both),
        }
    }
}

/// The names of a dialect's top-level fields.
pub struct Keys {
    pub history: &'static str,
    /// Objects that may hold the request proper.
    pub envelopes: &'static [&'static str],
    pub system: &'static [&'static str],
    pub tools: &'static [&'static str],
}

/// The settings of a request that matter for its budget.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub output_limit: Option<u64>,
    /// A window that the request itself sets.
    pub window: Option<u64>,
    /// The request asks the provider to compact it.
    pub compacts: bool,
}

/// A request for a summary that stands alone.
pub struct SummaryCall<'a> {
    pub model: &'a str,
    pub system: &'a str,
    pub prompt: &'a str,
    pub output_limit: u64,
    /// The agent's request, if the summary goes to the same place. It shows which parameters are accepted there.
    pub like: Option<&'a Request>,
    /// The usual name of the output limit was refused, so the dialect's other one is tried.
    pub respelled: bool,
}

impl<'a> SummaryCall<'a> {
    /// The agent's request, if the summary is by the same model. Another one may refuse its settings.
    fn same_model(&self) -> Option<&'a Request> {
        self.like.filter(|like| like.model == self.model)
    }

    /// The agent's value for a setting that suits one model, or `null`.
    fn setting(&self, key: &str) -> Json<'a> {
        self.same_model().map_or(Json::NULL, |request| request.get(key))
    }

    /// The agent's values for those of `keys` that it sets.
    fn inherited(&self, keys: &'a str) -> Vec<(&'a str, &'a str)> {
        keys.split_whitespace().filter_map(|key| Some((key, self.setting(key).present()?.raw()))).collect()
    }
}

/// One wire format. Methods that return a `String` return JSON.
pub trait WireFormat: Sync {
    fn keys(&self) -> &'static Keys;

    /// Reads the settings, or says why the request cannot be managed.
    fn frame(&self, request: &Request) -> Result<Frame, Unread>;

    /// Reads one item of the history.
    fn message<'a>(&self, item: Json<'a>) -> Message<'a>;

    /// The schema that the reply must follow, which the model reads too.
    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a>;

    /// Whether an appended instruction would be answered in plain text, and without side effects.
    fn can_continue(&self, request: &Request) -> bool;

    /// Takes in one event of a streamed reply, or a whole reply.
    fn observe(&self, event: &Object<'_>, reply: &mut Reply);

    /// A user or assistant message of plain text.
    fn say(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":{}}}"#, role_name(role), quote(text))
    }

    /// One user message that holds the content of all these, in order.
    fn merge(&self, messages: &[Json<'_>]) -> String;

    /// Puts the seam and the system items that go with it in an order that the dialect allows.
    fn arrange(&self, seam: String, system: &[Json<'_>]) -> Vec<String> {
        std::iter::once(seam).chain(system.iter().map(|item| item.raw().to_owned())).collect()
    }

    /// An item that holds only the provider's compaction, as it is carried over a cut.
    fn compaction_only(&self, item: Json<'_>) -> String {
        item.raw().to_owned()
    }

    /// An assistant item without thinking that is bound to its prefix. `None` if nothing is left of it.
    fn without_thinking(&self, item: Json<'_>) -> Option<String> {
        Some(item.raw().to_owned())
    }

    /// What replaces the `body` of a tool result that is clipped to `text`.
    fn clipped(&self, _body: Json<'_>, text: &str) -> String {
        quote(text)
    }

    /// The items that put `instruction` to the model after a history that ends with a user or tool item.
    /// `dropped` are items left off its end, whose cache marker the instruction inherits.
    fn continuation(&self, instruction: &str, _dropped: &[Json<'_>]) -> Vec<String> {
        vec![self.say(Role::Assistant, ACKNOWLEDGEMENT), self.say(Role::User, instruction)]
    }

    /// The request with its output limit, and any thinking budget, lowered to `limit`.
    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String;

    /// The body of a summary request.
    fn ask(&self, ask: &SummaryCall<'_>) -> String;

    /// An error of Plimsoll's own, in the shape that the dialect's clients parse.
    fn error(&self, status: u16, message: &str) -> String {
        let kind = if status < 500 { "invalid_request_error" } else { "server_error" };
        format!(r#"{{"error":{{"message":{},"type":"{kind}","param":null,"code":null}}}}"#, quote(message))
    }
}

/// A thinking budget that no longer fits a lowered output limit gets this part of it.
const THINKING_DIVISOR: u64 = 2;

/// The assistant's part wherever a dialect needs a turn that has nothing to say.
pub const ACKNOWLEDGEMENT: &str = "Understood.";

fn role_name(role: Role) -> &'static str {
    if role == Role::Assistant { "assistant" } else { "user" }
}

/// The blocks of `content`, where a string stands for one text block of type `kind`.
fn blocks(content: Json<'_>, kind: &str) -> Vec<String> {
    if content.is_string() && content.raw() != r#""""# {
        return vec![format!(r#"{{"type":"{kind}","text":{}}}"#, content.raw())];
    }
    content.elements().into_iter().map(|block| block.raw().to_owned()).collect()
}

/// The elements of an array, or the one value that stands for it.
fn listed(json: Json<'_>) -> Vec<Json<'_>> {
    if json.is_array() { json.elements() } else { json.present().into_iter().collect() }
}

/// The fields of all `messages`. Where several have one, the first wins.
fn union<'a>(messages: &[Json<'a>]) -> Object<'a> {
    let mut fields = Object::default();
    messages.iter().for_each(|message| fields.absorb(&message.object()));
    fields
}

/// The content of all `messages` as one array of blocks.
fn all_blocks(messages: &[Json<'_>], kind: &str) -> String {
    array(messages.iter().flat_map(|message| blocks(message.get("content"), kind)))
}

/// JSON strings joined into one, as paragraphs, each spelled as it was.
fn paragraphs<'a>(strings: impl IntoIterator<Item = Json<'a>>) -> String {
    let inner = strings.into_iter().filter_map(|text| text.raw().strip_prefix('"')?.strip_suffix('"'));
    format!("\"{}\"", inner.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(r"\n\n"))
}

/// Whether an OpenAI `tool_choice` leaves the model free to answer in text.
fn free_to_answer(choice: Json<'_>) -> bool {
    matches!(&*choice.text(), "auto" | "none") || choice.present().is_none() || choice.get("mode").text() == "auto"
}

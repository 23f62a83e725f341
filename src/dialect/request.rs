//! A request body as spans of its original bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{ACKNOWLEDGEMENT, Dialect, Endpoint, Frame, Purpose, WireFormat};
use crate::history::{Item, Json, Message, Role, quote};

pub(super) const MAX_FIELDS: usize = 1_000;
pub(super) const MAX_ITEMS: usize = 500_000;

/// Where Chat and Ollama keep reasoning as text.
const REASONING: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];
/// Some providers take an empty one for none.
const NO_REASONING: &str = "Nothing to consider.";

/// Why a request passes through unmanaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("the body is not a JSON object")]
    Malformed,
    #[error("the body holds no history")]
    NoHistory,
    #[error("the body has more than {MAX_FIELDS} fields or {MAX_ITEMS} items")]
    TooMany,
    #[error("the provider holds the history (`{0}`)")]
    HeldByProvider(&'static str),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub dialect: Dialect,
    pub purpose: Purpose,
    /// Empty if neither the path nor the body names one.
    pub model: String,
    pub frame: Frame,
    pub items: Arc<[Item]>,
    pub body: Bytes,
    pub(super) fields: Vec<Field>,
    /// The key of the object that holds the history, if that is not the body itself.
    pub(super) envelope: Option<&'static str>,
    /// From the first byte of the first item to the last byte of the last.
    pub(super) history: Range<usize>,
}

/// A field beside the history.
#[derive(Clone, Debug)]
pub struct Field {
    pub key: String,
    pub value: Bytes,
    /// A hash of the value's bytes, seeded for this process.
    pub fingerprint: u128,
}

impl Field {
    pub fn json(&self) -> Json<'_> {
        Json::parse(&self.value).unwrap_or(Json::NULL)
    }
}

impl Request {
    /// Completes a request from what its path and fields say.
    pub(super) fn settle(mut self, endpoint: &Endpoint) -> Result<Self, Unread> {
        self.model = endpoint.model.clone().unwrap_or_else(|| self.get("model").text().into_owned());
        if endpoint.is_bedrocks() && self.dialect != Dialect::Converse && !self.has("anthropic_version") {
            return Err(Unread::NoHistory);
        }
        self.frame = self.wire().frame(&self)?;
        if self.frame.compacts && self.purpose == Purpose::Generate {
            self.purpose = Purpose::Compact;
        }
        Ok(self)
    }

    pub fn wire(&self) -> &'static dyn WireFormat {
        self.dialect.wire()
    }

    pub(crate) fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The first of these fields that is there and not `null`.
    pub fn field(&self, keys: &[&str]) -> Option<&Field> {
        keys.iter().find_map(|key| self.fields.iter().rev().find(|field| field.key == *key && field.value != "null"))
    }

    /// The value of a field, or `null`.
    pub fn get(&self, key: &str) -> Json<'_> {
        self.any(&[key])
    }

    /// The value of the first of these fields that is there, or `null`.
    pub fn any(&self, keys: &[&str]) -> Json<'_> {
        self.field(keys).map_or(Json::NULL, Field::json)
    }

    pub fn has(&self, key: &str) -> bool {
        self.field(&[key]).is_some()
    }

    /// Parses one of the items.
    pub fn message<'a>(&self, item: &'a Item) -> Message<'a> {
        self.dialect.message(item.json())
    }

    /// Whether it goes on with a reply that was paused or refused, and so must be the request that it was then.
    pub(crate) fn is_resumed(&self) -> bool {
        self.dialect == Dialect::Anthropic
            && (self.get("resumption").object().has("token") || self.has("fallback_credit_token"))
            || self.has_continuation_token()
    }

    /// Whether Gemini also reads what it has written of the reply so far, and counts that as input.
    pub(crate) fn has_continuation_token(&self) -> bool {
        let keys = ["continuationToken", "continuation_token"];
        matches!(self.dialect, Dialect::Gemini | Dialect::Interactions)
            && (self.field(&keys).is_some()
                || self.any(&["generationConfig", "generation_config"]).object().any(&keys).present().is_some())
    }

    /// Whether it lets the provider drop the start of the history, which is where a checkpoint stands.
    pub(crate) fn allows_truncation(&self) -> bool {
        self.dialect == Dialect::Responses && self.get("truncation").raw() == r#""auto""#
    }

    /// Each name by which the request states its end user, the surest first.
    pub(crate) fn end_users(&self) -> Vec<String> {
        let stated = [self.get("safety_identifier"), self.get("user"), self.get("metadata").get("user_id")];
        stated.into_iter().map(|name| name.text_or_canonical().into_owned()).filter(|name| !name.is_empty()).collect()
    }

    /// An assistant's turn that says nothing, in the form of the replies among `earlier`.
    pub(crate) fn acknowledgement(&self, earlier: &[Item]) -> String {
        let plain = self.wire().say(Role::Assistant, ACKNOWLEDGEMENT);
        let reply = earlier.iter().rfind(|item| item.role() == Role::Assistant && item.facts.has_thinking);
        let fields = reply.map(|reply| reply.json().object()).unwrap_or_default();
        match (REASONING.into_iter().find(|key| fields.get(key).is_string()), Json::parse(plain.as_bytes())) {
            (Some(key), Some(said)) => said.object().with(&[(key, &quote(NO_REASONING))]),
            _ => plain,
        }
    }

    /// Whether the reply will be a stream that does not report its usage.
    pub(crate) fn streams_without_usage(&self) -> bool {
        self.dialect == Dialect::Chat
            && self.get("stream").is_true()
            && !self.get("stream_options").get("include_usage").is_true()
    }

    /// A copy that shares no memory with the body, in which only the wanted items have their text.
    pub(crate) fn excerpt(&self, is_wanted: impl Fn(usize) -> bool) -> Self {
        let (start, end) = (self.body.slice(..self.history.start), self.body.slice(self.history.end..));
        let blank = |item: &Item| Item { raw: Bytes::from_static(b"{}"), facts: Arc::clone(&item.facts) };
        let items =
            self.items.iter().enumerate().map(|(index, it)| if is_wanted(index) { it.detached() } else { blank(it) });
        let fields = self.fields.iter().map(|it| Field { value: Bytes::copy_from_slice(&it.value), ..it.clone() });
        Self {
            history: start.len()..start.len(),
            body: [start, end].concat().into(),
            items: items.collect(),
            fields: fields.collect(),
            model: self.model.clone(),
            frame: self.frame.clone(),
            ..*self
        }
    }

    /// The number of items before the first assistant item.
    pub fn opening(&self) -> usize {
        self.items.iter().position(|item| item.role() == Role::Assistant).unwrap_or(self.items.len())
    }

    /// The body with `head` in place of the items before `tail`. The rest is not copied.
    pub fn splice(&self, head: Bytes, tail: usize) -> Vec<Bytes> {
        let offset = |item: &Item| item.raw.as_ptr().addr().saturating_sub(self.body.as_ptr().addr());
        let kept = self.items.get(tail).map(offset).filter(|start| self.history.contains(start));
        let comma = Bytes::from_static(if kept.is_some() && !head.is_empty() { b"," } else { b"" });
        vec![self.body.slice(..self.history.start), head, comma, self.body.slice(kept.unwrap_or(self.history.end)..)]
    }

    /// `body`, which is this request or a splice of it, with a lower output limit.
    pub fn with_output_limit(&self, body: &[u8], limit: u64) -> Option<String> {
        let whole = Json::parse(body)?;
        let proper = self.envelope.map_or(whole, |key| whole.get(key));
        Some(whole.replacing([(proper, self.wire().with_output_limit(&proper.object(), limit))]))
    }
}

//! JSON read in place and edited by span, so that whatever is not edited keeps its bytes.
//!
//! `serde_json::Value` would refuse a lone surrogate escape and respell numbers. Raw values do neither.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Below this depth, values are compared as they are spelled.
const MAX_DEPTH: usize = 32;

/// One valid JSON value, as it is spelled. Asking it for the wrong type gives an empty answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// What a missing field reads as.
    pub const NULL: Json<'static> = Json("null");

    /// Checks that `bytes` hold exactly one value.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().map(Self::of)
    }

    /// Reads the value that `bytes` begin with.
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).ok().map(Self::of)
    }

    /// A value that has been checked before. Anything else gives empty answers.
    pub(super) fn checked(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Json::NULL, Self)
    }

    fn of(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }

    /// The original spelling.
    pub fn raw(self) -> &'a str {
        self.0
    }

    /// `None` for `null`.
    pub fn present(self) -> Option<Self> {
        (self.0 != "null").then_some(self)
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    /// A whole number that is not negative.
    pub fn number(self) -> Option<u64> {
        self.0.strip_suffix(".0").unwrap_or(self.0).parse().ok()
    }

    /// A string's text, with replacement characters for lone surrogates.
    pub fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => Cow::Borrowed(""),
            Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
            Some(_) => {
                let mut parser = serde_json::Deserializer::from_str(self.0);
                Cow::Owned(parser.deserialize_bytes(LossyText).unwrap_or_default())
            }
        }
    }

    /// Whether this is a string with this text, which has no character that needs an escape.
    fn spells(self, text: &str) -> bool {
        let inner = self.0.get(1..self.0.len().saturating_sub(1)).unwrap_or_default();
        inner == text || (inner.len() > text.len() && inner.as_bytes().contains(&b'\\') && self.text() == text)
    }

    /// A string's text, or any other value in its [canonical](Self::canonical) form.
    pub fn text_or_canonical(self) -> Cow<'a, str> {
        if self.is_string() || self.present().is_none() { self.text() } else { Cow::Owned(self.canonical()) }
    }

    /// An array's elements.
    pub fn elements(self) -> Vec<Json<'a>> {
        if !self.is_array() {
            return Vec::new();
        }
        serde_json::from_str::<Vec<&RawValue>>(self.0).unwrap_or_default().into_iter().map(Self::of).collect()
    }

    /// An object's fields.
    pub fn object(self) -> Object<'a> {
        if !self.is_object() {
            return Object::default();
        }
        serde_json::Deserializer::from_str(self.0).deserialize_map(Fields).unwrap_or_default()
    }

    /// One field of an object. To read several, take the [`object`](Self::object) once.
    pub fn get(self, key: &str) -> Json<'a> {
        self.object().get(key)
    }

    /// One spelling for all values that differ only in key order, spacing, escapes and cache markers.
    pub fn canonical(self) -> String {
        self.canonical_at(0)
    }

    fn canonical_at(self, depth: usize) -> String {
        if depth == MAX_DEPTH {
            self.0.to_owned()
        } else if self.is_string() {
            quote(&self.text())
        } else if self.is_array() {
            array(self.elements().into_iter().map(|element| element.canonical_at(depth + 1)))
        } else if self.is_object() {
            let mut fields: Vec<String> = (self.object().iter())
                .filter(|(key, value)| !(key == "cache_control" && value.is_object()))
                .map(|(key, value)| format!("{}:{}", quote(&key), value.canonical_at(depth + 1)))
                .collect();
            fields.sort();
            format!("{{{}}}", fields.join(","))
        } else {
            self.0.to_owned()
        }
    }

    /// This value with some of the values inside it, given in their order, spelled anew.
    pub fn replacing(self, edits: impl IntoIterator<Item = (Json<'a>, String)>) -> String {
        let mut edited = String::new();
        let mut done = 0;
        for (old, new) in edits {
            let Some(span) = old.span_in(self.0.as_bytes()) else { continue };
            let Some(before) = self.0.get(done..span.start) else { continue };
            edited.push_str(before);
            edited.push_str(&new);
            done = span.end;
        }
        edited + self.0.get(done..).unwrap_or_default()
    }

    /// Where this value lies in the buffer that it was read from.
    pub fn span_in(self, buffer: &[u8]) -> Option<Range<usize>> {
        let start = self.0.as_ptr().addr().checked_sub(buffer.as_ptr().addr())?;
        (start + self.0.len() <= buffer.len()).then(|| start..start + self.0.len())
    }
}

/// An object's fields in their order.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(Vec<(Json<'a>, Json<'a>)>);

impl<'a> Object<'a> {
    /// The field's value, or `null`. Of repeated keys the last counts.
    pub fn get(&self, key: &str) -> Json<'a> {
        self.0.iter().rev().find(|(name, _)| name.spells(key)).map_or(Json::NULL, |(_, value)| *value)
    }

    /// The first of these fields that is there and not `null`.
    pub fn any(&self, keys: &[&str]) -> Json<'a> {
        keys.iter().find_map(|key| self.get(key).present()).unwrap_or(Json::NULL)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).present().is_some()
    }

    /// The text of a string field.
    pub fn text(&self, key: &str) -> Cow<'a, str> {
        self.get(key).text()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> + use<'a, '_> {
        self.0.iter().map(|(key, value)| (key.text(), *value))
    }

    /// Adds the fields of `other` that this object lacks.
    pub fn absorb(&mut self, other: &Object<'a>) {
        for field in &other.0 {
            if self.iter().all(|(key, _)| key != field.0.text()) {
                self.0.push(*field);
            }
        }
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        self.0.retain(|(key, _)| !keys.contains(&&*key.text()));
        self
    }

    /// Spells the object with the given fields set to the given JSON, in place or at the end.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let changed = |key: Json<'_>| changes.iter().find(|(name, _)| *name == key.text()).map(|(_, value)| *value);
        let old = self.0.iter().map(|(key, value)| format!("{}:{}", key.0, changed(*key).unwrap_or(value.0)));
        let new = (changes.iter())
            .filter(|(name, _)| self.iter().all(|(key, _)| key != *name))
            .map(|(name, value)| format!("{}:{value}", quote(name)));
        format!("{{{}}}", old.chain(new).collect::<Vec<_>>().join(","))
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The given JSON values as an array.
pub fn array<T: AsRef<str>>(elements: impl IntoIterator<Item = T>) -> String {
    let mut spelled = String::from("[");
    for element in elements {
        if spelled.len() > 1 {
            spelled.push(',');
        }
        spelled.push_str(element.as_ref());
    }
    spelled + "]"
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            fields.push((Json::of(key), Json::of(value)));
        }
        Ok(Object(fields))
    }
}

struct LossyText;

impl Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        // The strict check is several times as fast as the lossy one.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Json<'_> {
        Json::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn text_with_a_lone_surrogate_is_still_read() {
        let text = json(r#"{"k\ud83d":1,"a":"cut \ud83d here \udc00\n\ud83d\ude00"}"#).get("a").text();
        assert!(text.starts_with("cut \u{fffd}") && text.contains(" here ") && text.ends_with("\n😀"), "{text}");
    }

    #[test]
    fn an_edit_keeps_order_and_spelling_of_the_rest() {
        let edited = json(r#"{"z":1.50,"a":[1e999, 2],"m":0}"#).object().with(&[("m", "7"), ("new", "true")]);
        assert_eq!(edited, r#"{"z":1.50,"a":[1e999, 2],"m":7,"new":true}"#);
    }

    #[test]
    fn the_canonical_form_ignores_order_spacing_and_escapes() {
        assert_eq!(json(r#"{"b": [1, "\u00e9"], "a": {}}"#).canonical(), json(r#"{"a":{},"b":[1,"é"]}"#).canonical());
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        let deep = "[".repeat(20_000) + &"]".repeat(20_000);
        assert_eq!(json(&deep).canonical(), deep);
    }
}

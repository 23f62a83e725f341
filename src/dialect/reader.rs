//! Splits a body into fields and items, and parses only those that it has not seen before.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::memo::{DEFAULT_MEMO_BYTES, Memo};
use super::request::{Field, MAX_FIELDS, MAX_ITEMS, Request, Unread};
use super::{Dialect, Endpoint, Frame, media, traits};
use crate::history::{Item, ItemInfo, Json, Markers};

/// More unknown kinds of item than these are not named.
const MAX_UNKNOWN_KINDS: usize = 64;
/// The most items in one remembered run.
const MAX_RUN: usize = 32;
/// Large fields remembered, such as tool definitions.
const REMEMBERED_FIELDS: usize = 4_096;
/// A field is large from this length, and is looked up by so many of its first bytes.
const FIELD_PREFIX: usize = 512;

/// Reads request bodies. An agent sends nearly the same bytes again and again, so the reader guesses that an
/// item is followed by the run of items that followed it last time, and checks each guess with one fast hash.
pub struct Reader {
    markers: Markers,
    seed: u64,
    memo: Memo,
    /// The unknown kinds that have been met, and how many of them have been reported.
    unknown: Mutex<(Vec<Box<str>>, usize)>,
    large_fields: Cache<u64, (usize, u128)>,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(Markers::default())
    }
}

impl Reader {
    pub fn new(markers: Markers) -> Self {
        Self::remembering(markers, DEFAULT_MEMO_BYTES)
    }

    pub(crate) fn remembering(markers: Markers, bytes: u64) -> Self {
        Self {
            markers,
            seed: RandomState::new().hash_one(0),
            memo: Memo::new(bytes),
            unknown: Mutex::default(),
            large_fields: Cache::new(REMEMBERED_FIELDS),
        }
    }

    /// The kinds of item that no dialect knows, and that have been met since the last call. Each comes once.
    pub(crate) fn new_unknown_kinds(&self) -> Vec<Box<str>> {
        let (kinds, reported) = &mut *self.unknown.lock();
        kinds.iter().skip(std::mem::replace(reported, kinds.len())).cloned().collect()
    }

    /// Lets go of what a burst has left behind. It is meant to be called every few seconds.
    pub(crate) fn rest(&self) {
        self.memo.rest();
    }

    pub(crate) fn forget(&self) {
        self.memo.clear();
    }

    pub(crate) fn memo_bytes(&self) -> u64 {
        self.memo.bytes()
    }

    pub fn markers(&self) -> &Markers {
        &self.markers
    }

    pub fn read(&self, endpoint: &Endpoint, body: Bytes) -> Result<Request, Unread> {
        let mut request = Request {
            dialect: endpoint.dialect,
            purpose: endpoint.purpose,
            model: String::new(),
            frame: Frame::default(),
            items: Arc::default(),
            body: body.clone(),
            fields: Vec::new(),
            envelope: None,
            history: 0..0,
        };
        let mut scan = self.scan(endpoint.dialect, &body);
        scan.object(&mut request)?;
        if scan.peek().is_some() {
            return Err(Unread::Malformed);
        }
        let request = request.settle(endpoint)?;
        if request.items.is_empty() { Err(Unread::NoHistory) } else { Ok(request) }
    }

    /// Reads items that Plimsoll spelled itself, as a JSON array.
    pub fn items(&self, dialect: Dialect, array: &Bytes) -> Result<Vec<Item>, Unread> {
        self.scan(dialect, array).history().map(|(items, _)| items)
    }

    fn scan<'a>(&'a self, dialect: Dialect, body: &'a Bytes) -> Scan<'a> {
        Scan { reader: self, dialect, seed: self.seed ^ dialect as u64, body, at: 0, parsed: 0 }
    }
}

/// A position in one body.
struct Scan<'a> {
    reader: &'a Reader,
    dialect: Dialect,
    seed: u64,
    body: &'a Bytes,
    at: usize,
    /// The values that had to be parsed, because they were not recognised.
    parsed: usize,
}

impl<'a> Scan<'a> {
    fn object(&mut self, request: &mut Request) -> Result<(), Unread> {
        let keys = self.dialect.wire().keys();
        self.expect(b'{')?;
        if self.eat(b'}') {
            return Ok(());
        }
        for _ in 0..MAX_FIELDS {
            let key = Some(self.parse()?).filter(|key| key.is_string()).ok_or(Unread::Malformed)?.text();
            self.expect(b':')?;
            let envelope = keys.envelopes.iter().find(|name| **name == key && request.envelope.is_none());
            if key == keys.history {
                let (items, span) = self.history()?;
                (request.items, request.history) = (items.into(), span);
            } else if let (Some(name), Some(b'{')) = (envelope, self.peek()) {
                request.envelope = Some(name);
                self.object(request)?;
            } else {
                request.fields.push(self.field(key.into_owned())?);
            }
            if !self.eat(b',') {
                return self.expect(b'}');
            }
        }
        Err(Unread::TooMany)
    }

    /// An array of items, or one item that stands for it.
    fn history(&mut self) -> Result<(Vec<Item>, Range<usize>), Unread> {
        let listed = self.eat(b'[');
        let mut items: Vec<Item> = Vec::new();
        if listed && self.eat(b']') {
            return Ok((items, 0..0));
        }
        self.peek();
        let start = self.at;
        while items.len() < MAX_ITEMS {
            if let Some(end) = self.run(&mut items, listed)? {
                return Ok((items, start..end));
            }
        }
        Err(Unread::TooMany)
    }

    /// Reads the next few items, and returns where the last one ends if the history ends with it.
    ///
    /// The first runs are short, because many conversations begin alike.
    fn run(&mut self, items: &mut Vec<Item>, listed: bool) -> Result<Option<usize>, Unread> {
        let first = items.len();
        let place = items.last().map_or(self.seed.into(), |last| last.facts.fingerprint) ^ first as u128;
        let guesses = self.reader.memo.run(place);
        let parsed_before = self.parsed;
        let mut end = None;
        while end.is_none() && items.len() < first + first.clamp(1, MAX_RUN) {
            items.push(self.item(guesses.as_ref().and_then(|run| run.items.get(items.len() - first)))?);
            end = Some(self.at).filter(|_| !listed || self.eat(b']'));
            if end.is_none() {
                self.expect(b',')?;
            }
        }
        if self.parsed > parsed_before {
            self.reader.memo.add_run(place, items.iter().skip(first).map(|item| Arc::clone(&item.facts)).collect());
        }
        Ok(end)
    }

    fn item(&mut self, guess: Option<&Arc<ItemInfo>>) -> Result<Item, Unread> {
        self.peek();
        let start = self.at;
        let facts = match guess.filter(|facts| self.skip(facts.length, facts.fingerprint)) {
            Some(facts) => Arc::clone(facts),
            None => {
                let json = Some(self.parse()?).filter(|item| item.is_object() || item.is_string());
                self.facts(json.ok_or(Unread::NoHistory)?)
            }
        };
        Ok(Item { raw: self.body.slice(start..self.at), facts })
    }

    fn facts(&self, item: Json<'_>) -> Arc<ItemInfo> {
        let fingerprint = self.fingerprint(item.raw().as_bytes());
        let Reader { memo, markers, unknown, .. } = self.reader;
        memo.items.get(&fingerprint).unwrap_or_else(|| {
            let message = self.dialect.message(item);
            let mut facts = ItemInfo::new(&message, markers, item.raw().len(), fingerprint).with_captions_of(item);
            if media::may_have_later_kinds(self.dialect, item) {
                facts = facts.identified_as(&self.dialect.wire().message(item), markers);
            }
            let facts = Arc::new(facts.with_traits(traits::of(self.dialect, item, &message)));
            if let Some(kind) = &facts.traits().unknown {
                let (kinds, _) = &mut *unknown.lock();
                kinds.extend((kinds.len() < MAX_UNKNOWN_KINDS && !kinds.contains(kind)).then(|| kind.clone()));
            }
            memo.items.insert(fingerprint, Arc::clone(&facts));
            facts
        })
    }

    fn field(&mut self, key: String) -> Result<Field, Unread> {
        // A number is never guessed, since it could be the beginning of a longer one.
        let closed = matches!(self.peek(), Some(b'"' | b'[' | b'{'));
        let start = self.at;
        let prefix = self.rest().get(..FIELD_PREFIX).filter(|_| closed).map(|head| xxh3_64_with_seed(head, self.seed));
        let guess = prefix.and_then(|prefix| self.reader.large_fields.get(&prefix));
        let fingerprint = match guess.filter(|(length, fingerprint)| self.skip(*length, *fingerprint)) {
            Some((_, fingerprint)) => fingerprint,
            None => {
                let raw = self.parse()?.raw().as_bytes();
                let fingerprint = self.fingerprint(raw);
                if let Some(prefix) = prefix.filter(|_| raw.len() >= FIELD_PREFIX) {
                    self.reader.large_fields.insert(prefix, (raw.len(), fingerprint));
                }
                fingerprint
            }
        };
        Ok(Field { key, value: self.body.slice(start..self.at), fingerprint })
    }

    /// Steps over the next bytes if they are the ones with this fingerprint.
    fn skip(&mut self, length: usize, fingerprint: u128) -> bool {
        let same = self.rest().get(..length).is_some_and(|bytes| self.fingerprint(bytes) == fingerprint);
        if same {
            self.at += length;
        }
        same
    }

    fn parse(&mut self) -> Result<Json<'a>, Unread> {
        self.peek();
        let value = Json::first(self.rest()).ok_or(Unread::Malformed)?;
        self.parsed += 1;
        self.at += value.raw().len();
        Ok(value)
    }

    fn fingerprint(&self, bytes: &[u8]) -> u128 {
        xxh3_128_with_seed(bytes, self.seed)
    }

    fn rest(&self) -> &'a [u8] {
        self.body.get(self.at..).unwrap_or_default()
    }

    /// Steps over white space and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        self.at += self.rest().iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count();
        self.rest().first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<(), Unread> {
        if self.eat(byte) { Ok(()) } else { Err(Unread::Malformed) }
    }
}

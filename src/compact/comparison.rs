//! The history that the provider got beside the one that the agent sent, part by part, for people to read.
//!
//! What was sent is read from the items that went out. The checkpoint only tells how they line up with the agent's.

use std::collections::HashSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, PREAMBLE};
use super::pins;
use super::request::ParsedRequest;
use super::rewrite::{seam_end, shortened};
use crate::history::{Item, Json, Part, Role};
use crate::recall::Recalls;

/// One item, or the part of one that Plimsoll has added.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    /// `tools` for the definitions.
    pub role: &'static str,
    /// As `pin` names it, after an `@`.
    pub step: Option<usize>,
    pub mark: Mark,
    /// The names by which its results can be omitted.
    pub results: Vec<String>,
    /// A command has pinned it.
    pub pinned: bool,
    pub received: Option<Side>,
    pub sent: Option<Side>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Side {
    pub text: String,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Kept,
    Removed,
    Clipped,
    Omitted,
    /// Its thinking was taken out.
    Stripped,
    Pinned,
    Recalled,
    Checkpoint,
    /// A rule from the removed turns, or a turn that a dialect needs.
    Added,
}

/// What to compare.
pub(crate) struct Comparison<'a> {
    pub parsed: &'a ParsedRequest,
    pub sent: &'a [Item],
    pub checkpoint: Option<&'a Checkpoint>,
    pub recalls: &'a Recalls,
    /// The count for each token of the estimate.
    pub ratio: f64,
}

impl Comparison<'_> {
    /// In the order in which the model reads them, with what it does not get in between.
    pub fn rows(&self) -> Vec<Row> {
        let (parsed, items) = (self.parsed, &self.parsed.request.items);
        let (received, sent) = (parsed.estimate(items), parsed.estimate(self.sent));
        let mut table = Table {
            of: self,
            received: received.items.iter().map(|size| size.total()).collect(),
            sent: sent.items.iter().map(|size| size.total()).collect(),
            pinned_texts: pins::latest(parsed, 0).into_iter().map(|pin| pin.index).collect(),
            results: 0,
            rows: Vec::new(),
        };
        let keys = parsed.request.wire().keys();
        table.add_field("system", parsed.request.any(keys.system), sent.system);
        table.add_field("tools", parsed.request.any(keys.tools), sent.tools);
        let cut = self.checkpoint.filter(|it| it.first_kept > 0).map_or(0, |it| parsed.first_kept(it.first_kept));
        let tail = if cut == 0 { 0 } else { seam_end(parsed, cut) };
        let gone = items.iter().enumerate().skip(tail).filter(|(index, _)| self.is_emptied(*index)).count();
        let head = self.sent.len().saturating_sub(items.len() - tail - gone);
        table.add_head(cut..tail, head);
        let mut places = head..self.sent.len();
        for index in tail..items.len() {
            table.add_item(index, if self.is_emptied(index) { None } else { places.next() });
        }
        table.rows
    }

    /// Whether the item held only thinking, and went with that.
    fn is_emptied(&self, index: usize) -> bool {
        let (items, wire) = (&self.parsed.request.items, self.parsed.request.wire());
        let after_system =
            index.checked_sub(1).and_then(|it| items.get(it)).is_some_and(|it| it.role() == Role::System);
        items.get(index).filter(|item| item.facts.has_thinking && !after_system).is_some_and(|item| {
            wire.without_thinking(item.json()).is_none()
                && self.sent.iter().all(|sent| sent.facts.fingerprint != item.facts.fingerprint)
        })
    }

    fn text(&self, item: Json<'_>) -> String {
        self.parsed.request.dialect.message(item).parts.iter().map(text_of).collect::<Vec<_>>().join("\n")
    }
}

struct Table<'a> {
    of: &'a Comparison<'a>,
    /// The estimate of each item.
    received: Vec<u64>,
    sent: Vec<u64>,
    /// The items that a tag or a pattern pins.
    pinned_texts: HashSet<usize>,
    /// The results so far.
    results: usize,
    rows: Vec<Row>,
}

impl Table<'_> {
    fn add_field(&mut self, role: &'static str, field: Json<'_>, tokens: u64) {
        let Some(field) = field.present() else { return };
        let listed = field.get("parts").present().unwrap_or(field).elements();
        let texts = listed.iter().map(|block| block.get("text").present().unwrap_or(*block));
        let texts = if listed.is_empty() { vec![field] } else { texts.collect() };
        let text = texts.into_iter().map(Json::text_or_canonical).collect::<Vec<_>>().join("\n");
        let side = self.side(&text, tokens);
        self.rows.push(Row { received: Some(side.clone()), ..Row::added(role, Mark::Kept, side) });
    }

    /// The items before `leading.end`, which went out as the first `head` items. The `leading` ones follow the cut.
    fn add_head(&mut self, leading: Range<usize>, head: usize) {
        let (Comparison { parsed, sent, .. }, Some(checkpoint)) = (self.of, self.of.checkpoint) else { return };
        let (items, sent) = (&parsed.request.items, sent.get(..head).unwrap_or_default());
        let Some(seam) = sent.iter().rposition(|item| item.role() == Role::User) else { return };
        let (mut next, mut joined) = (0, Vec::new());
        for (index, item) in items.iter().enumerate().take(leading.start) {
            // An item without a step goes with the one that follows it.
            let step = parsed.chain.steps_before(index) + 1;
            let stays = index < parsed.request.opening() || (!checkpoint.removes(step) && item.role() != Role::System);
            let is_same = |other: &Item| other.facts.fingerprint == item.facts.fingerprint;
            let is_altered =
                |other: &Item| other.role() == item.role() && matches!(item.role(), Role::Assistant | Role::Tool);
            // A turn that the dialect needs may stand before it.
            let near = || {
                sent.iter().enumerate().take(seam).skip(next).take(2).filter(|_| stays && !self.of.is_emptied(index))
            };
            let place =
                near().find(|(_, other)| is_same(other)).or_else(|| near().find(|(_, other)| is_altered(other)));
            match place.map(|(place, _)| place) {
                Some(place) => {
                    (next..place).for_each(|place| self.add_own(place));
                    self.add_item(index, Some(place));
                    next = place + 1;
                }
                None if item.role() == Role::User && (stays || checkpoint.carried_request == Some(step)) => {
                    joined.push(self.add_joined(index, checkpoint));
                }
                None => self.add_item(index, None),
            }
        }
        (next..seam).for_each(|place| self.add_own(place));
        let text = sent.get(seam).map(|item| self.of.text(item.json())).unwrap_or_default();
        let kept = leading.clone().filter(|index| items.get(*index).is_some_and(|item| item.role() == Role::User));
        let beside: u64 = joined.into_iter().chain(kept.map(|index| self.joined(index, checkpoint).1)).sum();
        let recalled =
            self.recalled(&text, parsed.chain.steps_before(leading.start)..parsed.chain.steps_before(leading.end));
        let recalls: u64 = recalled.iter().map(|(_, tokens)| tokens).sum();
        let own = self.sent.get(seam).map_or(0, |all| all.saturating_sub(beside + recalls));
        self.add_checkpoint(&text, own);
        let mut later = (seam + 1..head).collect::<Vec<_>>();
        let mut system = Vec::new();
        for (index, item) in items.iter().enumerate().take(leading.end).skip(leading.start) {
            if item.role() == Role::User {
                self.add_joined(index, checkpoint);
                continue;
            }
            let same = later
                .iter()
                .position(|it| sent.get(*it).is_some_and(|it| it.facts.fingerprint == item.facts.fingerprint));
            system.push((index, same.map(|place| later.remove(place))));
        }
        recalled.into_iter().for_each(|(text, tokens)| self.add_part("user", Mark::Recalled, text, tokens));
        later.into_iter().for_each(|place| self.add_own(place));
        system.into_iter().for_each(|(index, place)| self.add_item(index, place));
    }

    /// The checkpoint within the text of its message, with what is pinned in it as a row of its own.
    fn add_checkpoint(&mut self, message: &str, tokens: u64) {
        let whole = between(message, &format!("<plimsoll-checkpoint>\n{PREAMBLE}"), "</plimsoll-checkpoint>")
            .unwrap_or(message);
        let pinned = between(whole, "<plimsoll-pinned>", "</plimsoll-pinned>");
        let parts = match pinned.and_then(|pinned| Some((pinned, whole.split_once(pinned)?))) {
            Some((pinned, (before, after))) => {
                vec![(Mark::Checkpoint, before), (Mark::Pinned, pinned), (Mark::Checkpoint, after)]
            }
            None => vec![(Mark::Checkpoint, whole)],
        };
        let sizes: Vec<u64> = parts.iter().map(|(_, text)| self.of.parsed.profile.text(text)).collect();
        let all = sizes.iter().sum::<u64>().max(1);
        for ((mark, text), size) in parts.into_iter().zip(sizes) {
            self.add_part("user", mark, text.to_owned(), tokens * size / all);
        }
    }

    /// A user's message that shares one with the checkpoint. Returns its estimate.
    fn add_joined(&mut self, index: usize, checkpoint: &Checkpoint) -> u64 {
        let (text, tokens) = self.joined(index, checkpoint);
        self.add_received(index, Some((text, tokens)));
        tokens
    }

    fn joined(&self, index: usize, checkpoint: &Checkpoint) -> (String, u64) {
        let parsed = self.of.parsed;
        let Some(item) = parsed.request.items.get(index) else { return Default::default() };
        let spelled = shortened(parsed, checkpoint, index, item);
        let text = self.of.text(Json::parse(spelled.as_bytes()).unwrap_or(Json::NULL));
        let whole = self.received.get(index).copied().filter(|_| spelled.as_bytes() == item.raw);
        let tokens = whole.unwrap_or_else(|| parsed.profile.text(&text));
        (text, tokens)
    }

    /// The agent's item at `index`, which went out at `place`.
    fn add_item(&mut self, index: usize, place: Option<usize>) {
        let Some((item, tokens)) = place.and_then(|place| self.of.sent.get(place).zip(self.sent.get(place).copied()))
        else {
            return self.add_received(index, None);
        };
        if self.add_by_part(index, item, tokens).is_some() {
            return;
        }
        let (chain, mut text) = (&self.of.parsed.chain, self.of.text(item.json()));
        let recalled = self.recalled(&text, chain.steps_before(index)..chain.step_of(index));
        recalled.iter().for_each(|(recall, _)| text = text.replacen(recall, "", 1).trim_end().to_owned());
        self.add_received(index, Some((text, tokens.saturating_sub(recalled.iter().map(|it| it.1).sum()))));
        recalled.into_iter().for_each(|(text, tokens)| self.add_part(role(item), Mark::Recalled, text, tokens));
    }

    /// A row for each part of the agent's item at `index`, if only some of its results are omitted from what was `sent`.
    fn add_by_part(&mut self, index: usize, sent: &Item, tokens: u64) -> Option<()> {
        let (parsed, checkpoint) = (self.of.parsed, self.of.checkpoint?);
        let (item, step) = (parsed.request.items.get(index)?, parsed.chain.step_of(index));
        let omitted: HashSet<usize> =
            checkpoint.omitted.iter().filter(|it| it.step == step).map(|it| it.result).collect();
        (1..item.facts.answers.len()).contains(&omitted.len()).then_some(())?;
        let [before, after] = [item, sent].map(|item| parsed.request.message(item).parts);
        let [old, new] = [(&before, *self.received.get(index)?), (&after, tokens)].map(|(parts, tokens)| {
            let texts: Vec<String> = parts.iter().map(text_of).collect();
            let bytes = texts.iter().map(String::len).sum::<usize>().max(1) as u64;
            let size = |text: &str| tokens * text.len() as u64 / bytes;
            texts.iter().map(|text| self.side(text, size(text))).collect::<Vec<_>>()
        });
        let (first, mut new) = (self.results, new.into_iter());
        for (part, received) in before.iter().zip(old) {
            let is_result = matches!(part, Part::Output(_));
            let is_omitted = is_result && omitted.contains(&(self.results - first));
            self.add_row(index, received, new.next(), is_result.into(), is_omitted);
        }
        self.rows.extend(new.map(|side| Row::added(role(item), Mark::Recalled, side)));
        Some(())
    }

    /// The recalls that `text` holds, of those for the steps after `steps.start` through `steps.end`.
    fn recalled(&self, text: &str, steps: Range<usize>) -> Vec<(String, u64)> {
        let recalls = self.of.recalls.recalls.iter().filter(|it| steps.start < it.step && it.step <= steps.end);
        recalls.filter(|it| text.contains(&it.text)).map(|it| (it.text.clone(), it.tokens)).collect()
    }

    fn add_received(&mut self, index: usize, sent: Option<(String, u64)>) {
        let Comparison { parsed, checkpoint, .. } = self.of;
        let Some(item) = parsed.request.items.get(index) else { return };
        let received = self.side(&self.of.text(item.json()), self.received.get(index).copied().unwrap_or(0));
        let sent = sent.map(|(text, tokens)| self.side(&text, tokens));
        let omitted = checkpoint.map_or(&[][..], |checkpoint| &checkpoint.omitted);
        let is_omitted = omitted.iter().any(|it| parsed.chain.index_of(it.step) == Some(index));
        self.add_row(index, received, sent, item.facts.answers.len(), is_omitted);
    }

    /// A row for the agent's item at `index` or for a part of it, which holds so many `results`.
    fn add_row(&mut self, index: usize, received: Side, sent: Option<Side>, results: usize, is_omitted: bool) {
        let Comparison { parsed, checkpoint, .. } = self.of;
        let Some(item) = parsed.request.items.get(index) else { return };
        let step = Some(parsed.chain.step_of(index)).filter(|step| *step > parsed.chain.steps_before(index));
        let at_step = checkpoint.zip(step);
        let pinned = at_step.is_some_and(|(checkpoint, step)| checkpoint.exceptions.pinned.contains(&step));
        let mark = match &sent {
            None => Mark::Removed,
            Some(_) if is_omitted => Mark::Omitted,
            Some(sent) if sent.text.trim_end() != received.text.trim_end() => match item.role() {
                Role::Assistant => Mark::Stripped,
                _ if at_step.is_some_and(|(it, step)| it.clip_of(step).is_some()) => Mark::Clipped,
                _ => Mark::Recalled,
            },
            Some(_) if pinned || self.pinned_texts.contains(&index) => Mark::Pinned,
            Some(_) => Mark::Kept,
        };
        let first = self.results + 1;
        self.results += results;
        let results = (first..=self.results).map(|number| format!("#{number}")).collect();
        self.rows.push(Row { role: role(item), step, mark, results, pinned, received: Some(received), sent });
    }

    /// An item that stands for none of the agent's at its place.
    fn add_own(&mut self, place: usize) {
        if let Some((item, tokens)) = self.of.sent.get(place).zip(self.sent.get(place).copied()) {
            self.add_part(role(item), Mark::Added, self.of.text(item.json()), tokens);
        }
    }

    fn add_part(&mut self, role: &'static str, mark: Mark, text: String, tokens: u64) {
        self.rows.push(Row::added(role, mark, self.side(&text, tokens)));
    }

    fn side(&self, text: &str, estimate: u64) -> Side {
        let tokens = (estimate as f64 * self.of.ratio).round() as u64;
        Side { text: self.of.parsed.secrets.mask(text).into_owned(), tokens }
    }
}

impl Row {
    fn added(role: &'static str, mark: Mark, sent: Side) -> Self {
        Self { role, step: None, mark, results: Vec::new(), pinned: false, received: None, sent: Some(sent) }
    }
}

fn text_of(part: &Part<'_>) -> String {
    match part {
        Part::Text(text) => text.to_string(),
        Part::Thinking { text, .. } => format!("[thinking] {text}"),
        Part::Call(call) => format!("[call {}] {}", call.name, call.arguments),
        Part::Output(output) => {
            let media = output.media.iter().map(|media| media.kind.placeholder());
            [&*output.text].into_iter().chain(media).collect::<Vec<_>>().join("\n")
        }
        Part::Media(media) => media.kind.placeholder().to_owned(),
        Part::Setting(json) | Part::Compaction(json) | Part::Other(json) => json.raw().to_owned(),
    }
}

fn role(item: &Item) -> &'static str {
    match item.role() {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    }
}

/// From the first `start` through the last `end`.
fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    text.get(text.find(start)?..text.rfind(end)? + end.len())
}

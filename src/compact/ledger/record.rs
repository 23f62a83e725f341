//! A history as the ledger needs it: what the user said, and each call with its result. It is read once for all the
//! cuts that a compaction tries.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::activity::Activity;
use crate::compact::checkpoint::Checkpoint;
use crate::compact::request::ParsedRequest;
use crate::history::{Call, Part, Role, Speakers, text_calls};

/// Each list is oldest first. What the user has replaced with a text of their own is in none of them.
pub(in crate::compact) struct Record<'a> {
    pub(super) parsed: &'a ParsedRequest,
    /// The first item that a cut removes.
    pub(super) start: usize,
    pub(super) messages: Vec<UserMessage>,
    /// The assistant's texts, each with its item's index.
    pub(super) replies: Vec<(usize, String)>,
    pub(super) calls: Vec<CallRecord<'a>>,
}

/// A person's own words.
pub(super) struct UserMessage {
    pub index: usize,
    pub words: String,
    pub has_attachments: bool,
}

pub(super) struct CallRecord<'a> {
    pub index: usize,
    pub call: Call<'a>,
    pub activity: Activity,
    /// The result, without injected blocks. Empty if there is none yet.
    pub output: String,
    pub failed: bool,
}

impl<'a> Record<'a> {
    /// The items before `opening` are never removed.
    pub(in crate::compact) fn of(parsed: &'a ParsedRequest, base: &'a Checkpoint, opening: usize) -> Self {
        let (items, start) = (&parsed.request.items, opening.max(parsed.first_kept(base.ledger_from)));
        let speakers = Speakers::of(items);
        let mut record = Self { parsed, start, messages: Vec::new(), replies: Vec::new(), calls: Vec::new() };
        // Calls without ids are answered in their order.
        let mut unanswered: HashMap<Cow<'a, str>, VecDeque<usize>> = HashMap::new();
        for (index, message) in parsed.messages(start..items.len(), &base.omitted) {
            if items.get(index).is_some_and(|item| item.facts.traits().from_agent.is_some()) {
                continue;
            }
            let words = parsed.users_words(&message);
            if speakers.is_output(index) {
                record.add_text_calls(words);
            } else if message.role == Role::Assistant {
                let text = message.texts().collect::<Vec<_>>().join("\n");
                record.replies.extend((!text.trim().is_empty()).then(|| (index, text.trim().to_owned())));
            } else {
                let is_attachment = |part: &Part<'_>| matches!(part, Part::Media(_) | Part::Other(_));
                let has_attachments = message.role == Role::User && message.parts.iter().any(is_attachment);
                if has_attachments || !words.is_empty() {
                    record.messages.push(UserMessage { index, words, has_attachments });
                }
            }
            for part in message.parts {
                match part {
                    Part::Call(call) => {
                        unanswered.entry(call.id.clone()).or_default().push_back(record.calls.len());
                        record.calls.push(CallRecord::new(index, call));
                    }
                    Part::Output(output) => {
                        let place = unanswered.get_mut(&output.id).and_then(VecDeque::pop_front);
                        // A call that was left running gets further results.
                        let place = place.or_else(|| record.calls.iter().rposition(|it| it.call.id == output.id));
                        if let Some(call) = place.and_then(|place| record.calls.get_mut(place)) {
                            (call.output, call.failed) = (parsed.markers().own(&output.text).into(), output.failed);
                        }
                    }
                    _ => {}
                }
            }
        }
        record
    }

    pub(super) fn calls_before(&self, cut: usize) -> &[CallRecord<'a>] {
        self.calls.split_at(self.calls.partition_point(|call| call.index < cut)).0
    }

    pub(super) fn messages_before(&self, cut: usize) -> &[UserMessage] {
        self.messages.split_at(self.messages.partition_point(|message| message.index < cut)).0
    }

    /// The assistant's last text before the item at `end`, and its index.
    pub(super) fn reply_before(&self, end: usize) -> Option<&(usize, String)> {
        self.replies.get(self.replies.partition_point(|(index, _)| *index < end).checked_sub(1)?)
    }

    /// Only the output that follows shows that the last reply's commands were run. It goes to the last of them.
    fn add_text_calls(&mut self, output: String) {
        let Some((index, reply)) = self.replies.last() else { return };
        if self.calls.last().is_none_or(|last| last.index < *index) {
            self.calls.extend(text_calls(reply).into_iter().map(|call| CallRecord::new(*index, call)));
        }
        if let Some(last) = self.calls.last_mut().filter(|last| last.index == *index) {
            last.output += &output;
        }
    }
}

impl<'a> CallRecord<'a> {
    fn new(index: usize, call: Call<'a>) -> Self {
        Self { index, activity: Activity::of(&call), call, output: String::new(), failed: false }
    }
}

//! A history as the ledger needs it: who said what, and each call with what came of it. It is read once for all the
//! cuts that a compaction tries.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::activity::Activity;
use super::answers::{answers, answers_in_account};
use super::outcome::{Outcome, Refusal, speaks_for_agent};
use super::outside::{self, OutsideChange};
use super::shell::{self, Effect};
use super::tools::Tool;
use super::worth::Worth;
use super::wrapping::{without_added_words, without_header};
use crate::compact::checkpoint::{Checkpoint, OMITTED};
use crate::compact::request::{ParsedRequest, Words};
use crate::history::{Call, Message, Note, Part, Role, Speakers, framed_words, models_words, text_calls};
use crate::text::{Pattern, one_line, pattern};

const NAME_CHARACTERS: usize = 64;
const CALL_CHARACTERS: usize = 160;
const CAUSE_CHARACTERS: usize = 120;
const QUESTION_CHARACTERS: usize = 400;

/// Each list is oldest first. What the user has replaced with a text of their own is in none of them.
pub(in crate::compact) struct Record<'a> {
    pub(super) parsed: &'a ParsedRequest,
    /// The first item that a cut removes.
    pub(super) start: usize,
    pub(super) messages: Vec<UserMessage>,
    /// What the agent program has said in the user's role, each with its item's index.
    pub(super) notes: Vec<(usize, Note, String)>,
    /// The assistant's texts, each with its item's index.
    pub(super) replies: Vec<(usize, String)>,
    pub(super) calls: Vec<CallRecord<'a>>,
    pub(super) outside: Vec<OutsideChange>,
}

/// A person's own words.
#[derive(Default)]
pub(super) struct UserMessage {
    pub index: usize,
    /// The speaker's, if the message states one.
    pub name: String,
    pub words: String,
    /// A placeholder for each.
    pub attachments: String,
    /// `None` unless the words stand inside a result.
    pub occasion: Option<Occasion>,
    pub worth: Worth,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Occasion {
    /// They answer this question, which may be empty.
    Question(String),
    /// They refuse this call.
    Refusal(String),
    /// The agent has added them to a result.
    Added,
}

pub(super) struct CallRecord<'a> {
    pub index: usize,
    pub call: Call<'a>,
    pub tool: Tool,
    pub activity: Activity,
    /// The result, without injected blocks and what the agent puts around it. Empty if there is none yet.
    pub output: String,
    /// What stood in the result as words of the user's, where a file or a program could have imitated those.
    pub doubtful_words: Vec<String>,
    pub outcome: Outcome,
}

impl<'a> Record<'a> {
    /// The items before `opening` are never removed.
    pub(in crate::compact) fn of(parsed: &'a ParsedRequest, base: &'a Checkpoint, opening: usize) -> Self {
        let (items, start) = (&parsed.request.items, opening.max(parsed.first_kept(base.ledger_from)));
        let speakers = Speakers::of(items);
        let (messages, notes, replies, calls, outside) = Default::default();
        let mut record = Self { parsed, start, messages, notes, replies, calls, outside };
        // Calls without ids are answered in their order.
        let mut unanswered: HashMap<Cow<'a, str>, VecDeque<usize>> = HashMap::new();
        for (index, message) in parsed.messages(start..items.len(), &base.omitted) {
            let has_injected = items.get(index).is_some_and(|item| item.facts.rules.1 > 0);
            record.outside.extend(outside::changes(index, &message, has_injected));
            if items.get(index).is_some_and(|item| item.facts.traits().from_agent.is_some() || !item.facts.is_step()) {
                continue;
            }
            for output in message.outputs() {
                let place = unanswered.get_mut(&output.id).and_then(VecDeque::pop_front);
                // A call that was left running gets further results.
                if let Some(place) = place.or_else(|| record.calls.iter().rposition(|it| it.call.id == output.id)) {
                    let own = Some(parsed.markers().own(&output.text)).filter(|own| !own.is_empty());
                    record.add_result(index, place, own.as_deref().unwrap_or(output.text.trim()), output.failed);
                }
            }
            if speakers.is_output(index) {
                record.add_text_calls(index, &parsed.output_in(&message));
            } else if message.role == Role::Assistant {
                let text = models_words(&message);
                record.replies.extend((!text.is_empty()).then_some((index, text)));
            } else {
                record.add_message(index, &message);
            }
            for part in message.parts {
                if let Part::Call(call) = part {
                    unanswered.entry(call.id.clone()).or_default().push_back(record.calls.len());
                    record.calls.push(CallRecord::new(index, call));
                }
            }
        }
        let worths = Worth::of_all(record.messages.iter().map(|message| &*message.words));
        record.messages.iter_mut().zip(worths).for_each(|(message, worth)| message.worth = worth);
        record
    }

    /// How the checkpoint names the item at `index`, and recall does too.
    pub(super) fn number(&self, index: usize) -> usize {
        self.parsed.chain.step_of(index)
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

    /// The same if the assistant ended its turn with that: it made no call from there on.
    pub(super) fn final_reply_before(&self, end: usize) -> Option<&(usize, String)> {
        let last_call = self.calls_before(end).last().filter(|call| call.tool != Tool::Reply);
        self.reply_before(end).filter(|(index, _)| last_call.is_none_or(|call| call.index < *index))
    }

    fn add_message(&mut self, index: usize, message: &Message<'_>) {
        let Words { persons: words, programs } = self.parsed.words(index, message);
        self.notes.extend(programs.into_iter().map(|(note, text)| (index, note, text)));
        let placeholder = |part: &Part<'_>| match part {
            Part::Media(media) => Some(media.kind.placeholder()),
            Part::Other(_) => Some("[attachment]"),
            _ => None,
        };
        let attachments: String =
            message.parts.iter().filter(|_| message.role == Role::User).filter_map(placeholder).collect();
        if !attachments.is_empty() || !words.is_empty() {
            self.messages.push(UserMessage {
                index,
                name: speaker(message),
                words,
                attachments,
                ..UserMessage::default()
            });
        }
    }

    /// Takes in the result of the call at `place`, and what the user says in it.
    fn add_result(&mut self, index: usize, place: usize, output: &str, failed: bool) {
        let Some(record) = self.calls.get_mut(place) else { return };
        let (output, added) = without_added_words(output);
        if output != OMITTED {
            record.outcome = Outcome::of(record.tool, &record.activity, output, failed);
        }
        let asked = |(question, answer): (String, String)| {
            (Occasion::Question(one_line(&question, QUESTION_CHARACTERS)), answer)
        };
        let mut said = match &record.outcome {
            Outcome::Refused(Refusal { note, is_users: true }) => {
                let (answered, note) =
                    answers_in_account(note).map_or((Vec::new(), note.clone()), |it| (it, String::new()));
                answered.into_iter().map(asked).chain([(Occasion::Refusal(record.brief()), note)]).collect()
            }
            Outcome::Succeeded if record.tool == Tool::Question => {
                answers(&record.call, output).into_iter().map(asked).collect()
            }
            Outcome::Succeeded if record.tool == Tool::Reply => {
                let replied = |words: &str| (Occasion::Question(String::new()), words.to_owned());
                framed_words(output).into_iter().map(replied).collect()
            }
            _ => Vec::new(),
        };
        let added = added.into_iter().map(str::to_owned);
        if speaks_for_agent(record.tool, &record.activity) || record.outcome.is_users_refusal() {
            said.extend(added.map(|words| (Occasion::Added, words)));
        } else {
            record.doubtful_words.extend(added);
        }
        record.output = without_header(output);
        let message =
            |(occasion, words)| UserMessage { index, words, occasion: Some(occasion), ..UserMessage::default() };
        self.messages.extend(said.into_iter().map(message));
    }

    /// Only the output that follows shows that the last reply's commands were run. It goes to the last of them.
    fn add_text_calls(&mut self, index: usize, output: &str) {
        let Some((at, reply)) = self.replies.last() else { return };
        let at = *at;
        if self.calls.last().is_none_or(|last| last.index < at) {
            self.calls.extend(text_calls(reply).into_iter().map(|call| CallRecord::new(at, call)));
        }
        if let Some(earlier) = self.calls.last().filter(|last| last.index == at).map(|last| last.output.clone()) {
            self.add_result(index, self.calls.len() - 1, [&earlier, output].join("\n").trim(), false);
            // Commands in one reply are run together.
            let outcome = self.calls.last().map_or(Outcome::Unknown, |last| last.outcome.clone());
            let others = self.calls.iter_mut().rev().skip(1).take_while(|call| call.index == at);
            others.filter(|call| !call.activity.commands.is_empty()).for_each(|call| call.outcome = outcome.clone());
        }
    }
}

impl<'a> CallRecord<'a> {
    fn new(index: usize, call: Call<'a>) -> Self {
        Self {
            index,
            tool: Tool::of(&call),
            activity: Activity::of(&call),
            call,
            output: String::new(),
            doubtful_words: Vec::new(),
            outcome: Outcome::Unknown,
        }
    }

    /// Whether it only looked through files for a pattern, which the agent can do again at any time.
    pub fn searches_files(&self) -> bool {
        static SEARCH: Pattern = pattern!(r"(?i)grep|glob|^(?:ls|find|list)$|(?:search|list|find)_?(?:file|dir|code)");
        SEARCH.matches(&self.call.name)
    }

    /// Whether its result is another agent's report, which calling it again would not bring back.
    pub fn delegates(&self) -> bool {
        static AGENT: Pattern = pattern!(r"(?i)^(?:new_?)?task(?:_?output)?$|agent|delegate|investigator");
        AGENT.matches(&self.call.name)
    }

    /// How it is named as the cause of a change: by its commands, or else by its tool.
    pub fn cause(&self) -> String {
        let commands = self.activity.commands.join("; ");
        format!("`{}`", one_line(if commands.is_empty() { &self.call.name } else { &commands }, CAUSE_CHARACTERS))
    }

    /// What it may have done to files that it does not name.
    pub fn effect(&self) -> Effect {
        let unnamed = if self.delegates() { Effect::MayChange } else { Effect::None };
        let effects = self.activity.commands.iter().map(|command| shell::effect(command));
        if self.outcome.is_users_refusal() { Effect::None } else { effects.fold(unnamed, Effect::max) }
    }

    /// The tool, and what it was to work on.
    pub fn brief(&self) -> String {
        let Activity { changed, read, commands } = &self.activity;
        let object = [commands, changed, read]
            .into_iter()
            .find(|it| !it.is_empty() && self.tool == Tool::Other)
            .map(|it| it.join(", "));
        let arguments = if self.tool == Tool::Other || self.tool == Tool::Foreign { &self.call.arguments } else { "" };
        one_line(&format!("{} {}", self.call.name, object.as_deref().unwrap_or(arguments)), CALL_CHARACTERS)
    }
}

/// The name that a message states, made fit to stand in a label.
pub(in crate::compact) fn speaker(message: &Message<'_>) -> String {
    one_line(&message.name, NAME_CHARACTERS).replace(['[', ']', '<', '>'], "")
}

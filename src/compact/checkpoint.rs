//! The two things that are stored.
//!
//! Their JSON, and the text made from it, are a format: `tests/suite/store/formats.rs` pins them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::chapters::{self, Chapter};
use super::exceptions::{Clip, Exceptions};
use super::provenance::Provenance;
use crate::dialect::Reply;
use crate::history::ChainHash;
use crate::text::{clip_middle, defuse, section};

/// A rewrite that applies to every request whose history begins with `key`. Positions are in steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The chain through `step` steps.
    pub key: ChainHash,
    pub step: usize,
    /// One more than its parent's. Of two checkpoints with one key, the higher applies.
    pub generation: u32,
    /// The key and generation of the checkpoint that this one builds on.
    pub parent: Option<(ChainHash, u32)>,
    /// Only in a checkpoint without `provenance`: a hash of a first message that the chain leaves out, or else of the
    /// context in which a continuation wrote its summary.
    pub task: Option<ChainHash>,
    /// Counts the user's interventions. A draft from before the latest one is not adopted.
    pub epoch: u32,
    pub reason: Reason,
    /// The last good summary, which may be empty.
    pub summary: String,
    /// Where the window has no room for all of the summary, the model reads about this many bytes of it.
    pub summary_bytes: Option<usize>,
    /// Oldest first. They were written with the summary, and go wherever that does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chapters: Vec<Chapter>,
    /// The model reads about this many bytes of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chapter_bytes: Option<usize>,
    /// The steps that the summary and the chapters cover.
    pub summarized: usize,
    /// One line for each removed step that the summary does not cover.
    pub digest: String,
    pub ledger: String,
    /// The ledger leaves out this many steps, which the user replaced with a text of their own.
    pub ledger_from: usize,
    /// The steps before the first kept item, or zero if nothing is cut.
    pub first_kept: usize,
    /// A removed user message that is carried whole, because it is being worked on and has attachments.
    pub carried_request: Option<usize>,
    /// The budget for rules carried over the cut. It is in bytes, so that calibration cannot change a replay.
    pub rule_bytes: usize,
    #[serde(default, skip_serializing_if = "Wording::is_first")]
    pub wording: Wording,
    /// Thinking is removed from the replies through this step.
    pub stripped: usize,
    #[serde(rename = "clips")]
    pub exceptions: Exceptions,
    pub omitted: Vec<Omission>,
    pub tokens_before: u64,
    pub tokens_after: u64,
    /// How many tokens this checkpoint and its ancestors have taken out of the request.
    pub tokens_removed: u64,
    /// What writing the summary cost, if it is new.
    pub cost: Cost,
    /// The whole history for which a compaction was last asked by header.
    pub requested: Option<ChainHash>,
    /// `None` in a checkpoint that `07b2b44` or `22b5f91` has stored, until its first use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

impl Checkpoint {
    /// The next generation after `parent`, not yet changed, for a history that has `key` at `step`.
    pub fn after(parent: Option<&Checkpoint>, key: ChainHash, step: usize, reason: Reason) -> Self {
        let blank = Self {
            key,
            step,
            generation: 1,
            parent: None,
            task: None,
            epoch: 0,
            reason,
            summary: String::new(),
            summary_bytes: None,
            chapters: Vec::new(),
            chapter_bytes: None,
            summarized: 0,
            digest: String::new(),
            ledger: String::new(),
            ledger_from: 0,
            first_kept: 0,
            carried_request: None,
            rule_bytes: 0,
            wording: Wording::Second,
            stripped: 0,
            exceptions: Exceptions::default(),
            omitted: Vec::new(),
            tokens_removed: 0,
            tokens_before: 0,
            tokens_after: 0,
            cost: Cost::default(),
            requested: None,
            provenance: Some(Provenance::default()),
        };
        parent.map_or(blank, |parent| Self {
            key,
            step,
            generation: parent.generation.saturating_add(1),
            parent: Some((parent.key, parent.generation)),
            reason,
            cost: Cost::default(),
            ..parent.clone()
        })
    }

    /// Whether some of what is removed has no summary yet.
    pub fn is_digest(&self) -> bool {
        self.summarized < self.first_kept
    }

    /// Whether the step lies before the cut, and is not retained.
    pub(crate) fn removes(&self, step: usize) -> bool {
        step <= self.first_kept && !self.exceptions.retained.contains(&step)
    }

    /// The kept steps that are shortened.
    pub(crate) fn shortened(&self) -> impl Iterator<Item = &Clip> {
        self.exceptions.clips.iter().filter(|clip| clip.step > self.first_kept)
    }

    /// The length to which a kept step is shortened.
    pub(super) fn clip_of(&self, step: usize) -> Option<usize> {
        self.shortened().find(|clip| clip.step == step).map(|clip| clip.bytes)
    }

    /// The last step of which the model cannot read all, or zero.
    pub(super) fn last_hidden(&self) -> usize {
        self.shortened().map(|clip| clip.step).max().unwrap_or(self.first_kept)
    }

    pub(crate) fn hides_anything(&self) -> bool {
        self.last_hidden() > 0
    }

    pub(super) fn shown_summary(&self) -> Cow<'_, str> {
        clip_middle(&self.summary, self.summary_bytes.unwrap_or(usize::MAX))
    }

    pub(crate) fn shown_chapters(&self) -> String {
        chapters::shown(&self.chapters, &self.summary, self.chapter_bytes.unwrap_or(0))
    }

    /// The chapters to go on from. The summary of a release that had none becomes the first.
    pub(super) fn chapters_so_far(&self) -> Vec<Chapter> {
        let has_parts = self.provenance.as_ref().is_some_and(|it| !it.parts.is_empty());
        if self.wording != Wording::First || !self.chapters.is_empty() || self.summary.is_empty() || has_parts {
            return self.chapters.clone();
        }
        let (first, last, text) = (1, self.summarized, self.summary.clone());
        vec![Chapter { first, last, date: None, text, is_beyond_summary: false }]
    }

    /// What the model reads in place of the removed items, with the `rules` carried from the live request.
    pub(super) fn text(&self, rules: &str) -> String {
        let as_of = chapters::summary_end(&self.chapters).map(|end| format!("As of #{end}. Later chapters are newer."));
        let parts = [
            section("summary", &as_of.unwrap_or_default(), &defuse(&self.shown_summary())),
            section("chapters", "What happened, oldest first, by message number:", &self.shown_chapters()),
            section("steps", "Steps that no summary covers, oldest first:", &self.digest),
            section("rules", self.wording.rules_heading(), rules),
            self.ledger.clone(),
        ];
        format!("<plimsoll-checkpoint>\n{PREAMBLE}\n{}</plimsoll-checkpoint>", parts.concat())
    }
}

pub(super) const PREAMBLE: &str =
    "Earlier turns were removed to fit the context window. This is the record of them. Carry on from where it ends.";

/// How the rules are chosen and headed. They are taken from each request anew, so a stored checkpoint has to say that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wording {
    /// Every injected block is a rule that is still in force.
    #[default]
    First,
    /// Notices and modes that have ended are left out, what the user typed while the assistant was working is told as
    /// theirs, and what tool output holds comes last.
    Second,
}

impl Wording {
    fn is_first(&self) -> bool {
        *self == Self::First
    }

    fn rules_heading(self) -> &'static str {
        match self {
            Self::First => "Still in force, oldest first:",
            Self::Second => {
                "What the agent program added to the removed turns, oldest first. Later turns may have ended it:"
            }
        }
    }
}

/// Why a checkpoint was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The proactive line was crossed.
    Proactive,
    /// The hard line was crossed.
    Hard,
    /// A summary arrived for what a digest had stood in for.
    Repair,
    Overflow,
    OutputBudget,
    TooLarge,
    LengthStop,
    /// The provider refused the checkpoint before this one.
    Rejected,
    /// The history no longer holds all that the checkpoint before this one was made from.
    Changed,
    /// The user asked for a compaction.
    Requested,
    /// The user supplied the text that stands for the history.
    Replaced,
    Edited,
    Omitted,
    Undone,
    Forgotten,
}

impl Reason {
    /// Whether the user brought it about.
    pub fn is_users(self) -> bool {
        matches!(self, Self::Requested | Self::Replaced | Self::Edited | Self::Omitted | Self::Undone | Self::Forgotten)
    }
}

/// A tool result that the user took out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Omission {
    pub step: usize,
    /// Which of the item's results, from zero.
    pub result: usize,
}

pub(super) const OMITTED: &str = "[This result was omitted by the user.]";

/// A finished summary that waits for a request to adopt it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub summary: String,
    /// All of them, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chapters: Vec<Chapter>,
    /// The steps that it covers.
    pub summarized: usize,
    pub cost: Cost,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

/// The usage of summary calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub calls: u32,
    pub input_tokens: u64,
    /// The part of the input that was read from the prompt cache.
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Cost {
    pub(super) fn add(&mut self, reply: &Reply) {
        self.calls += 1;
        self.input_tokens = self.input_tokens.saturating_add(reply.input_tokens.unwrap_or(0));
        self.cached_tokens = self.cached_tokens.saturating_add(reply.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(reply.output_tokens);
    }
}

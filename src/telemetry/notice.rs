//! The events that the released [`Event`](super::Event) has no variant for. To a reader of the log or the API they are
//! events like the others, and they too hold no text of a conversation.

use std::time::SystemTime;

use serde::Serialize;

use super::{EventLabels, Labels};
use crate::compact::{Address, DropCause, Rejection};
use crate::recall::Recall;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct NoticeRecord {
    /// In one series with the other events.
    pub sequence: u64,
    pub time_ms: u64,
    #[serde(flatten)]
    pub about: EventLabels,
    #[serde(flatten)]
    pub what: Notice,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Notice {
    /// Passages from the steps in `quoted` were put into the item at `step`.
    Recall {
        kind: RecallKind,
        step: usize,
        quoted: Vec<usize>,
        tokens: u64,
        /// Where its text is stored.
        #[serde(skip)]
        record: Address,
    },
    /// A checkpoint had no room for so many pins.
    PinsDropped { pins: usize },
    /// A summarizer's reply was no summary.
    SummaryRejected { reason: Rejection },
    /// A server has cut a request of `sent` tokens to `reported`.
    Truncated { sent: u64, reported: u64, window: u64 },
    /// A request that passed through for this reason has overflowed.
    OverflowUnmanaged { reason: String },
    /// The client changes its history on every request, so that no summary would be used twice.
    HistoryUnstable,
    /// A command was not carried out. `reason` is that of the checkpoint which it would have made.
    OrderDropped { reason: &'static str, cause: DropCause },
    /// A request of another branch has gone by a waiting command.
    OrderPassedOver { reason: &'static str },
    /// A request has ended without its whole reply, so long after it arrived.
    Interrupted { outcome: Interruption, ms: u64 },
    /// The history has an item or a block of a kind that is not known.
    UnknownItem { kind: Box<str> },
    /// The summarizer is elsewhere, and does not get these fields, which restrict where the conversation may go.
    SummarizerIgnores { fields: Vec<&'static str> },
    /// A compaction would leave about `least` tokens, which is too near the line that the user has set.
    LineOutOfReach { line: u64, least: u64 },
    /// This entry under `[models]` has matched none of its upstream's requests.
    EntryUnmatched { entry: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecallKind {
    Automatic,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Interruption {
    /// The client hung up before any reply had come.
    ClientGaveUp,
    /// It hung up during the reply, or stopped reading it.
    ClientLeft,
    UpstreamBroke,
    UpstreamSilent,
}

impl RecallKind {
    pub fn of(recall: &Recall) -> Self {
        if recall.is_automatic() { Self::Automatic } else { Self::Tool }
    }
}

impl Notice {
    pub fn interrupted(outcome: Interruption, labels: &Labels) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self::Interrupted { outcome, ms: now.saturating_sub(labels.arrived_ms as u64) }
    }

    pub fn recalled(recall: &Recall, record: Address) -> Self {
        let Recall { step, tokens, .. } = *recall;
        Self::Recall { kind: RecallKind::of(recall), step, quoted: recall.quoted.clone(), tokens, record }
    }
}

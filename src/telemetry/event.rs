//! One event. It holds no text of a conversation and no credential, so it can be logged whole.

use serde::Serialize;

use crate::budget::Source;
use crate::compact::{Address, Cost, Rejection};
use crate::exchange::Decision;
use crate::history::ChainHash;
use crate::recall::Recall;

#[derive(Clone, Debug, Serialize)]
pub struct EventRecord {
    /// Counts up from 1 in each process.
    pub sequence: u64,
    /// Milliseconds since 1970.
    pub time_ms: u64,
    #[serde(flatten)]
    pub about: EventLabels,
    #[serde(flatten)]
    pub what: Event,
}

/// Whose event it is. Each part is empty where it is not known.
#[derive(Clone, Debug, Default, Serialize)]
pub struct EventLabels {
    pub upstream: String,
    pub model: String,
    #[serde(serialize_with = "short")]
    pub conversation: Option<ChainHash>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// A request that was read.
    Request(RequestRecord),
    /// A request that passed through unread.
    Bypass {
        status: u16,
        reason: String,
    },
    /// A request that Plimsoll answered itself.
    Refused {
        status: u16,
        reason: String,
    },
    /// A summary job has ended, with or without a summary.
    SummaryEnded {
        cost: Cost,
        ms: u64,
    },
    /// A call has kept the prompt cache alive in a pause.
    CacheWarmed {
        cost: Cost,
    },
    /// Such a call has failed, so none follows it in this pause.
    WarmingFailed {
        status: Option<u16>,
    },
    /// Said once for each model.
    WindowUnknown,
    WindowLearned {
        tokens: u64,
        source: Source,
    },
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
    PinsDropped {
        pins: usize,
    },
    /// A summarizer's reply was no summary.
    SummaryRejected {
        reason: Rejection,
    },
    /// Recall goes by words alone, because of what the embedding server did.
    EmbeddingFailed {
        problem: String,
    },
    /// A server has cut a request of `sent` tokens to `reported`.
    Truncated {
        sent: u64,
        reported: u64,
        window: u64,
    },
    /// A request that passed through for this reason has overflowed.
    OverflowUnmanaged {
        reason: String,
    },
    /// The client changes its history on every request, so that no summary would be used twice.
    HistoryUnstable,
    /// A request of another branch has gone by a waiting command.
    OrderPassedOver {
        reason: &'static str,
    },
    /// A request has ended without its whole reply, so long after it arrived.
    Interrupted {
        outcome: Interruption,
        ms: u64,
    },
    /// The history has an item or a block of a kind that is not known.
    UnknownItem {
        kind: Box<str>,
    },
    /// The summarizer is elsewhere, and does not get these fields, which restrict where the conversation may go.
    SummarizerIgnores {
        fields: Vec<&'static str>,
    },
    /// A compaction would leave about `least` tokens, which is too near the line that the user has set.
    LineOutOfReach {
        line: u64,
        least: u64,
    },
    /// This entry under `[models]` has matched none of its upstream's requests.
    EntryUnmatched {
        entry: String,
    },
    #[serde(untagged)]
    Decision(Decision),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestAction {
    Pass,
    Reuse,
    Compact,
    Bypass,
}

impl RequestAction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Reuse => "reuse",
            Self::Compact => "compact",
            Self::Bypass => "bypass",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct RequestRecord {
    pub status: u16,
    pub action: RequestAction,
    pub attempts: u32,
    /// It asked for a reply, and not only for a count.
    pub generates: bool,
    /// What the request would have had without any checkpoint.
    pub tokens_received: u64,
    pub tokens_sent: u64,
    /// The provider's own count of the input.
    pub tokens_reported: Option<u64>,
    pub tokens_cached: u64,
    pub window: Option<u64>,
    pub window_source: Option<Source>,
    pub proactive_line: Option<u64>,
    pub hard_line: Option<u64>,
    /// The time spent waiting for a summary.
    pub waited_ms: u64,
    /// From the request's arrival until the reply's usage was known.
    pub ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RecallKind {
    Automatic,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Interruption {
    /// The client hung up before any reply had come.
    ClientGaveUp,
    /// It hung up during the reply, or stopped reading it.
    ClientLeft,
    UpstreamBroke,
    UpstreamSilent,
}

impl RecallKind {
    pub(crate) fn of(recall: &Recall) -> Self {
        if recall.is_automatic() { Self::Automatic } else { Self::Tool }
    }
}

impl Event {
    pub(crate) fn recalled(recall: &Recall, record: Address) -> Self {
        let Recall { step, tokens, .. } = *recall;
        Self::Recall { kind: RecallKind::of(recall), step, quoted: recall.quoted.clone(), tokens, record }
    }
}

fn short<S: serde::Serializer>(conversation: &Option<ChainHash>, serializer: S) -> Result<S::Ok, S::Error> {
    conversation.map(|id| id.short()).serialize(serializer)
}

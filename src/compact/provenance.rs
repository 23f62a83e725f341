//! What the text of a checkpoint or a draft was made from.
//!
//! The chain finds a checkpoint, and overlooks some things in order to. So those are recorded here, and verified.

use serde::{Deserialize, Serialize};

use crate::history::{ChainHash, Overlooked};

/// Its JSON is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Of the steps that are quoted or summarized.
    pub(super) overlooked: Overlooked,
    /// The steps that the summarizer has read. An operator's own text has read none.
    pub(super) read: usize,
    pub(super) context: Option<Context>,
    /// The step after which the client had dropped some, and the last of those.
    pub(super) gap: Option<(usize, usize)>,
    /// Under a sliding window the summary is made of these, oldest first, and loses one at a time.
    pub(super) parts: Vec<SummaryPart>,
    /// What it quoted has been deleted from the store, so it has to be written again before it is used.
    pub(super) is_erased: bool,
}

/// A summary that was written from one range of steps alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SummaryPart {
    /// The step before the range, and the last in it. `None` for an operator's own text.
    pub range: Option<(usize, usize)>,
    pub text: String,
}

/// How a history has lost something that a checkpoint was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TakenBack {
    /// The client has changed or dropped this step, or the operator has omitted a result in it.
    From(usize),
    /// A window that had slid before has slid on.
    Slide,
}

/// The context of a history's first steps. Its JSON is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Context {
    pub(super) steps: usize,
    /// A hash of the fields and the leading system items, if there are any.
    pub(super) front: Option<ChainHash>,
    /// One of what lies among the steps. Checkpoints from `22b5f91` do not have it.
    pub(super) among: Option<u64>,
    /// Where the history is proven to be one user's, its context may change, as long as it keeps these words: those that
    /// the summary may have taken from it.
    pub(super) borrowed: Option<Vec<String>>,
}

impl Context {
    /// That of a summary which is bound to a hash of the fields and leading system items alone.
    pub(crate) fn of_front(front: ChainHash) -> Self {
        Self { steps: 0, front: Some(front), among: None, borrowed: None }
    }

    pub(super) fn is_proven(&self) -> bool {
        self.borrowed.is_some()
    }
}

impl Provenance {
    /// The summary that the parts add up to.
    pub(super) fn joined_parts(&self) -> String {
        let spelled = self.parts.iter().map(|SummaryPart { range, text }| match range {
            Some((after, last)) => format!("Messages {} to {last}:\n{text}", after + 1),
            None => text.clone(),
        });
        spelled.collect::<Vec<_>>().join("\n\n")
    }

    /// With another's summary in place of its own.
    pub(super) fn with_summary_of(&self, other: &Self) -> Self {
        Self { overlooked: self.overlooked.and(&other.overlooked), ..other.clone() }
    }

    /// Forgets what the summary was made from.
    pub(super) fn drop_summary(&mut self) {
        (self.read, self.context, self.parts) = (0, None, Vec::new());
    }

    /// Drops the parts whose range begins before the step `first`. False if the summary is not made of parts.
    pub(super) fn drop_parts_before(&mut self, first: usize) -> bool {
        let had_any = !self.parts.is_empty();
        self.parts.retain(|part| part.range.is_none_or(|(after, _)| after + 1 >= first));
        if had_any && self.parts.is_empty() {
            self.drop_summary();
        }
        had_any
    }
}

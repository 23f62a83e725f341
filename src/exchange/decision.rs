//! What an exchange reports of its decisions. No decision holds any text of the conversation.

use serde::Serialize;

use crate::budget::Budget;
use crate::compact::{DropCause, OversizedPart, Reason};
use crate::count::Projection;
use crate::recover::{Class, Ground, Remedy};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Decision {
    CompactionStarted {
        reason: Reason,
        load: WindowUsage,
    },
    CompactionComplete {
        reason: Reason,
        load: WindowUsage,
        generation: u32,
        tokens_after: u64,
        /// Code stood in for the summarizer, for some or all of what was removed.
        digest: bool,
        clipped: usize,
    },
    CompactionFailed {
        reason: Reason,
        load: WindowUsage,
        problem: String,
    },
    /// What would have happened, had Plimsoll not only been observing.
    WouldCompact {
        reason: Reason,
        load: WindowUsage,
        tokens_after: u64,
    },
    /// The history differs from the one that had a checkpoint, first at this step, which is the item at this index.
    CheckpointMissed {
        step: usize,
        item: usize,
    },
    /// A command was not carried out. `reason` is that of the checkpoint which it would have made.
    OrderDropped {
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<DropCause>,
    },
    /// The request goes out above the hard line, because of a part that cannot be compacted.
    OverBudget {
        blame: OversizedPart,
        required: u64,
        tokens: u64,
        hard: u64,
    },
    Recovery {
        attempt: u32,
        /// `None` where no error was about size: a reply ran into the window, or the server was busy with a summary.
        class: Option<Class>,
        evidence: Ground,
        remedy: Remedy,
        tokens: u64,
        stated_limit: Option<u64>,
        stated_input: Option<u64>,
    },
}

/// How full the window is, and with what.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct WindowUsage {
    /// The sum of the five parts below.
    pub projected: u64,
    pub percent: u64,
    pub window: u64,
    pub anchor: u64,
    pub new_items: i64,
    pub system: i64,
    pub tools: i64,
    pub margin: u64,
}

impl WindowUsage {
    pub fn new(projection: &Projection, budget: &Budget) -> Self {
        let Projection { tokens, anchor, new_items, system, tools, .. } = *projection;
        let (margin, window) = (budget.margin, budget.window.tokens);
        let projected = tokens.saturating_add(margin);
        let percent = projected.saturating_mul(100) / window.max(1);
        Self { projected, percent, window, anchor, new_items, system, tools, margin }
    }
}

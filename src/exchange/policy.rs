//! What is known of a request before its exchange begins.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::budget::{Budget, Settings, Spending, Window};
use crate::compact::{Checkpoint, Command, RecallOptions, SummaryOptions};
use crate::count::Route;
use crate::recall::Recalls;
use crate::recover::Diagnosis;

#[derive(Clone, Debug)]

pub struct RequestPolicy {
    pub settings: Settings,
    pub(crate) spending: Spending,
    /// Known only under economy.
    pub(crate) pauses: Pauses,
    pub window: Option<Window>,
    /// Compaction and recovery happen unasked.
    pub enabled: bool,
    /// Only report what would be done.
    pub observe: bool,
    /// False if digests stand in for all summaries.
    pub summarizes: bool,
    /// The summary's length, if it is not to follow from the window.
    pub summary_tokens: Option<u64>,
    pub summary_options: SummaryOptions,
    pub route: Route,
    /// The user asked for a compaction, with these instructions.
    pub compact_now: Option<String>,
    /// What the user wants done to this conversation, oldest first.
    pub(crate) commands: VecDeque<Command>,
    /// What the user asked of a summary that then failed.
    pub(crate) unmet_instructions: Option<String>,
    /// The last reply in this conversation ran into the window.
    pub ran_short: bool,
    /// The last reply was an overflow that came too late to be recovered from.
    pub(crate) late_overflow: Option<Diagnosis>,
    /// The provider has refused an input and an output limit that together were above this.
    pub(crate) total_limit: Option<u64>,
    /// The largest request that this model accepted within the hour.
    pub largest_accepted: u64,
    /// The server drops history that does not fit, without saying so.
    pub truncates: bool,
    /// Requests and summaries take turns on the server, so a summary that is not written in a pause holds a request.
    pub(crate) takes_turns: bool,
    /// The conversation's stored checkpoints, where the summary in force may have to give way to an earlier one.
    pub(crate) ancestors: Arc<[Checkpoint]>,
    /// The step and generation of a longer checkpoint that does not apply, because it was made for a smaller window.
    pub(crate) passed_over: Option<(usize, u32)>,
    /// The messages after the opening that are never removed.
    pub(crate) keep_first: usize,
    /// `None` where nobody would store a recall.
    pub(crate) recall: Option<RecallOptions>,
    /// The client changes its newest message once that is answered, as by taking a reminder off it.
    pub(crate) revises_newest: bool,
    /// The provider holds what was sent, so a recall that has gone out cannot be dropped cheaply.
    pub(crate) keeps_recalls: bool,
    /// Those of the last request that had any.
    pub(crate) recalls: Option<Arc<Recalls>>,
}

/// A conversation's pauses that outlasted the prompt cache.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pauses {
    /// This request ends one.
    pub just_ended: bool,
    /// How many it has come back from.
    pub returns: u32,
}

impl RequestPolicy {
    /// For a request that is managed as usual, and of whose conversation and server nothing else is known.
    pub fn new(settings: Settings, window: Option<Window>) -> Self {
        Self {
            settings,
            spending: Spending::default(),
            pauses: Pauses::default(),
            window,
            enabled: true,
            observe: false,
            summarizes: true,
            summary_tokens: None,
            summary_options: SummaryOptions::default(),
            route: Route { model: 0, scope: 0 },
            compact_now: None,
            commands: VecDeque::new(),
            unmet_instructions: None,
            ran_short: false,
            late_overflow: None,
            total_limit: None,
            largest_accepted: 0,
            truncates: false,
            takes_turns: false,
            ancestors: Arc::default(),
            passed_over: None,
            keep_first: 0,
            recall: None,
            revises_newest: false,
            keeps_recalls: false,
            recalls: None,
        }
    }

    /// A digest needs no head start, so without summaries there is a proactive line only where the user has set one.
    pub(crate) fn budget(&self, window: Window) -> Budget {
        let budget = self.spending.budget(&self.settings, window);
        Budget { proactive: budget.proactive.filter(|_| self.summarizes || self.has_set_line()), ..budget }
    }

    /// Whether the user has said where the proactive line lies.
    pub(crate) fn has_set_line(&self) -> bool {
        self.settings.threshold.is_some() || self.spending.threshold_tokens.is_some()
    }
}

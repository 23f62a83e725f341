//! What an exchange starts from: the config's policy, and what is known of the model and of the conversation.

use std::collections::VecDeque;
use std::sync::Arc;

use super::held::HeldHistory;
use crate::budget::{Budget, Settings, Window};
use crate::compact::{Checkpoint, Command, RecallOptions, SummaryOptions};
use crate::count::UsageTracker;
use crate::recall::Recalls;
use crate::recover::Diagnosis;

/// What the config wants for this model.
#[derive(Clone)]
pub struct Policy {
    pub settings: Settings,
    /// Compaction and recovery happen unasked.
    pub enabled: bool,
    /// Only report what would be done.
    pub observe: bool,
    /// False if digests stand in for all summaries.
    pub summarizes: bool,
    /// The summary's length, if it is not to follow from the window.
    pub summary_tokens: Option<u64>,
    pub summary_options: SummaryOptions,
    pub(crate) recall: RecallOptions,
}

impl Default for Policy {
    fn default() -> Self {
        let (settings, summary_options, recall) = Default::default();
        Self {
            settings,
            enabled: true,
            observe: false,
            summarizes: true,
            summary_tokens: None,
            summary_options,
            recall,
        }
    }
}

impl Policy {
    /// A digest needs no head start, so without summaries there is a proactive line only where the user has set one.
    pub(super) fn budget(&self, window: Window, prompt: u64) -> Budget {
        let budget = self.settings.budget_beside(window, prompt);
        Budget { proactive: budget.proactive.filter(|_| self.summarizes || self.settings.has_set_line()), ..budget }
    }
}

/// What has been found out of the model and its server.
#[derive(Clone, Default)]
pub struct ModelState {
    pub window: Option<Window>,
    pub usage: Arc<UsageTracker>,
    /// A hash of the scope and the dialect. Anchors are not shared beyond them.
    pub scope: u64,
    /// The provider has refused an input and an output limit that together were above this.
    pub total_limit: Option<u64>,
    /// The largest request that this model accepted within the hour.
    pub largest_accepted: u64,
    /// The server drops history that does not fit, without saying so. Only its usage shows that.
    pub truncates: bool,
    /// Requests and summaries take turns on the server, so a summary that is not written in a pause holds a request.
    pub takes_turns: bool,
}

/// What earlier requests of the conversation, and its user, have left for this one.
#[derive(Clone, Default)]
pub struct ConversationState {
    /// The checkpoint that was found for the history. It is yet to be verified.
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// All stored checkpoints, where the summary in force may have to give way to an earlier one.
    pub ancestors: Arc<[Checkpoint]>,
    /// The step and generation of a longer checkpoint that does not apply, because it was made for a smaller window.
    pub passed_over: Option<(usize, u32)>,
    /// Those of the last request that had any.
    pub recalls: Option<Arc<Recalls>>,
    /// What the user wants done, oldest first.
    pub commands: VecDeque<Command>,
    /// The user asked for a compaction, with these instructions.
    pub compact_now: Option<String>,
    /// What the user asked of a summary that then failed.
    pub unmet_instructions: Option<String>,
    /// The last reply ran into the window.
    pub ran_short: bool,
    /// The last reply was an overflow that came too late to be recovered from.
    pub late_overflow: Option<Diagnosis>,
    /// The client changes its newest message once that is answered, as by taking a reminder off it.
    pub revises_newest: bool,
    pub held: Arc<HeldHistory>,
    /// An earlier request had a beginning of this history, so a later one is likely to have this one.
    pub has_gone_on: bool,
    pub pauses: Pauses,
}

/// A conversation's pauses that outlasted the prompt cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pauses {
    /// This request ends one.
    pub just_ended: bool,
    /// It would have, had the cache not been kept alive.
    pub was_bridged: bool,
    /// How many it has come back from.
    pub returns: u32,
}

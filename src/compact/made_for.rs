//! Whom a checkpoint was made for. A model with a larger window need not lose what a smaller one had to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, Reason};
use crate::budget::Budget;
use crate::history::ChainHash;

/// A checkpoint as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredCheckpoint {
    #[serde(flatten)]
    pub checkpoint: Arc<Checkpoint>,
    /// `None` if it is for every model, as what the user has asked for is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    made_for: Option<MadeFor>,
    /// What the user wants of a summary that is yet to be written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct MadeFor {
    /// Names the upstream and the model.
    model: ChainHash,
    window: u64,
    /// The nearest ancestor that was not made for this model.
    base: Option<Address>,
}

/// A checkpoint's step, key and generation.
pub(crate) type Address = (usize, ChainHash, u32);

impl StoredCheckpoint {
    pub fn new(checkpoint: Checkpoint, parent: Option<&Self>, model: ChainHash, window: Option<u64>) -> Self {
        let base = parent.and_then(|Self { checkpoint, made_for, .. }| match made_for {
            Some(made_for) if made_for.model == model => made_for.base,
            _ => Some((checkpoint.step, checkpoint.key, checkpoint.generation)),
        });
        // After an overflow, the refused request says more of the window than what was believed before.
        let window = window.filter(|_| checkpoint.reason != Reason::Overflow).unwrap_or(checkpoint.tokens_before);
        let made_for = match checkpoint.reason {
            Reason::Changed => parent.and_then(|parent| parent.made_for),
            reason => (!reason.is_users()).then_some(MadeFor { model, window, base }),
        };
        Self { checkpoint: Arc::new(checkpoint), made_for, instructions: None }
    }

    /// Another form of the same checkpoint.
    pub fn with(&self, checkpoint: Checkpoint) -> Self {
        Self { checkpoint: Arc::new(checkpoint), made_for: self.made_for, instructions: self.instructions.clone() }
    }

    /// If it was made for another model with a smaller window, what came before: an ancestor, or the original history.
    pub fn larger_alternative(&self, model: ChainHash, budget: &Budget) -> Option<Option<Address>> {
        let made_for = self.made_for?;
        (made_for.model != model && made_for.window < budget.window.usable()).then_some(made_for.base)
    }

    /// Whether the request for which this was made would have fitted under `ancestor`, or under no checkpoint.
    ///
    /// The answer does not change as the history grows, so a model never comes to use what it has once passed over.
    pub fn would_have_fitted(&self, ancestor: Option<&Self>, budget: &Budget) -> bool {
        let original = self.checkpoint.tokens_after.saturating_add(self.checkpoint.tokens_removed);
        let removed = ancestor.map_or(0, |ancestor| ancestor.checkpoint.tokens_removed);
        original.saturating_sub(removed).saturating_add(budget.margin) <= budget.hard
    }
}

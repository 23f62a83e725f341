//! What has been recalled, as it is stored. Its JSON, and how it is put into a request, are a format:
//! `tests/suite/store/formats.rs` pins them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::history::{Chain, ChainHash, Item, Overlooked};

/// All recalls in one request. They apply to every request that continues it, until a later record does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recalls {
    /// The steps of that request.
    pub step: usize,
    pub basis: Basis,
    /// Oldest first.
    pub recalls: Vec<Arc<Recall>>,
}

/// What a record depends on of the checkpoint under which it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// The key and the generation.
    pub checkpoint: Option<(ChainHash, u32)>,
    /// The steps that it removes.
    pub removed: usize,
    /// How many results the user has omitted, and how many steps replaced.
    pub omitted: usize,
    pub replaced: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recall {
    /// The item that it is put into.
    pub step: usize,
    #[serde(flatten)]
    pub place: Place,
    pub text: String,
    /// The steps that it quotes.
    pub quoted: Vec<usize>,
    pub tokens: u64,
    /// What the chain overlooks of those steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlooked: Option<Overlooked>,
    /// A hash of the chapter that it quotes. It goes when that does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chapter: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "place", rename_all = "snake_case")]
pub enum Place {
    /// It replaces the content of the item's result with this number, from zero.
    Result { result: usize },
    /// It follows the message's own content.
    Message {
        /// As a block of its own, even where the agent has since made that content a string.
        as_block: bool,
        /// The prompt cache holds the request only with it, so it stays until the next compaction.
        is_cached: bool,
    },
}

impl Recall {
    pub fn is_automatic(&self) -> bool {
        matches!(self.place, Place::Message { .. })
    }
}

impl Recalls {
    /// What is left of them under a checkpoint that may be another.
    ///
    /// An answer to the tool stays for as long as its result does, unless it may quote what the user has taken out.
    pub fn under(&self, basis: Basis) -> Self {
        if basis == self.basis {
            return self.clone();
        }
        let hides_the_same = (basis.omitted, basis.replaced) == (self.basis.omitted, self.basis.replaced);
        let stays = |recall: &&Arc<Recall>| hides_the_same && !recall.is_automatic() && recall.step > basis.removed;
        Self { step: 0, basis, recalls: self.recalls.iter().filter(stays).cloned().collect() }
    }

    /// Without those that quote what the history no longer holds.
    pub fn held_by(mut self, chain: &Chain, items: &[Item]) -> Self {
        self.recalls.retain(|recall| {
            recall.quoted.iter().all(|step| chain.index_of(*step).is_some())
                && recall.overlooked.as_ref().is_none_or(|it| it.change_in(chain, items).is_none())
        });
        self
    }

    /// Whether one stands in place of this result of this step.
    pub(crate) fn replaces(&self, step: usize, result: usize) -> bool {
        self.recalls.iter().any(|recall| recall.step == step && recall.place == Place::Result { result })
    }

    pub fn tokens(&self) -> u64 {
        self.recalls.iter().map(|recall| recall.tokens).sum()
    }
}

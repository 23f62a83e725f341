//! Finds where a history that has lost its oldest messages lies in the one that an earlier request had.

use serde::{Deserialize, Serialize};

use super::chain::{Chain, Gap, Reading};
use super::{ChainHash, Item};

/// A history is looked up by so many of its last steps.
const TAIL_STEPS: usize = 4;
/// The most steps that a client may keep before those that it drops, and the most that it may drop at once. One that
/// drops more does so seldom, and can afford a summary each time.
const MAX_KEPT: usize = 4;
const MAX_DROPPED: usize = 32;
/// After so many dropped steps the count starts again, since some work goes through all of them.
const MAX_GAP: usize = 100_000;

/// How many steps two histories must share to be taken for one conversation.
#[derive(Clone, Copy)]
pub(crate) enum Overlap {
    /// The client has named the conversation.
    Named = TAIL_STEPS as isize,
    /// More than any two conversations share by chance, as they might a greeting or a farewell.
    Unnamed = 8,
}

/// What is kept of a request, by which the next can be aligned with it. It is stored, and holds only hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// The steps through its last reply, and the hash through those.
    end: (usize, ChainHash),
    /// The hashes at which a later window may begin, by step.
    links: Vec<(usize, ChainHash)>,
    /// How many steps its window had dropped, and whether that was expected to slide on.
    #[serde(default)]
    gap: Option<(usize, bool)>,
}

impl Trace {
    pub fn of(chain: &Chain) -> Option<Self> {
        let (reply, gap) = (chain.last_whole_reply(), chain.reading().gap);
        let resumes = gap.map_or(0, |gap| gap.end());
        let steps = (0..=MAX_KEPT.min(resumes)).chain(resumes + 1..=resumes + MAX_KEPT + MAX_DROPPED);
        let links = steps.filter_map(|step| Some((step, chain.at(step)?))).chain(gap.map(|gap| (resumes, gap.link)));
        Some(Self {
            end: (reply, chain.at(reply)?),
            links: links.collect(),
            gap: gap.map(|gap| (gap.steps, gap.is_moving)),
        })
    }

    /// Whether both are of one history.
    pub fn ends_like(&self, other: &Self) -> bool {
        self.end == other.end
    }

    /// Whether `chain` goes on from this history as it stands.
    pub fn leads_to(&self, chain: &Chain) -> bool {
        chain.at(self.end.0) == Some(self.end.1)
    }

    /// Whether this history had more steps through its last reply.
    pub fn is_longer_than(&self, reply: usize) -> bool {
        self.end.0 > reply
    }

    /// `chain` with the gap that makes it continue this history, whose last reply is its step `reply`.
    ///
    /// Every step that the two have in common is hashed on the way, so they match in all of them or not at all.
    pub fn align(&self, chain: &Chain, items: &[Item], reply: usize, overlap: Overlap) -> Option<Chain> {
        let steps = self.end.0.checked_sub(reply).filter(|steps| (1..=MAX_GAP).contains(steps))?;
        let link = |step: usize| self.links.iter().find(|(at, _)| *at == step).map(|(_, link)| *link);
        let kept =
            (0..=MAX_KEPT.min(reply.checked_sub(overlap as usize)?)).filter(|kept| link(*kept) == chain.at(*kept));
        kept.rev().find_map(|after| {
            let has_lost_words = |first: &Item| first.facts.regenerated && !first.facts.is_step();
            let is_housekeeping = (after, steps) == (0, 1) && items.first().is_some_and(has_lost_words);
            let has_moved = self.gap.is_some_and(|(had, was_moving)| was_moving || had != steps);
            let is_moving = !is_housekeeping && (after == 0 || has_moved);
            let gap = Some(Gap { after, steps, link: link(after + steps)?, is_moving, is_housekeeping });
            Some(chain.reread(items, Reading { gap, ..chain.reading() })).filter(|aligned| self.leads_to(aligned))
        })
    }
}

/// A hash of the last few steps through `step`, whatever came before them. `None` if there are too few.
pub(crate) fn tail_hash(chain: &Chain, items: &[Item], step: usize) -> Option<ChainHash> {
    let identities = items.get(..chain.index_after(step))?.iter().rev();
    let last: Vec<ChainHash> =
        identities.filter_map(|it| it.facts.identity_by_id.or(it.facts.identity)).take(TAIL_STEPS).collect();
    (last.len() == TAIL_STEPS).then(|| last.into_iter().fold(chain.seed(), ChainHash::then))
}

//! From scores to the passages that are worth recalling.

use std::cmp::Reverse;

use super::index::Index;
use super::passages::{Passage, SourceKind};
use super::terms::Query;

/// What a passage gains of the scores around it, by their distance. An answer follows the words of its question, and
/// seldom repeats them. Tuned on long chats.
const NEIGHBOURS: [(isize, f32); 4] = [(-2, 0.2), (-1, 0.5), (1, 0.25), (2, 0.2)];
/// A passage must reach the first share of the best one's score, and goes before the others from the second.
const OF_BEST: f32 = 0.25;
const CLOSE_TO_BEST: f32 = 0.8;
/// Unasked, the best must be worth about half of a term that only it has.
const MIN_UNASKED: f32 = 0.5;
/// Most messages share some word with a long history. So unasked, only so many tokens go to passages that match less
/// than this share of the query.
const LOOSE_TOKENS: u64 = 900;
const MOST_OF_QUERY: f32 = 0.6;
/// More than the largest recall has room for.
const MAX_RANKED: usize = 160;

/// Who wants the passages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    /// The model has called the tool, and gets the best that there is.
    Asked,
    Unasked,
}

pub(crate) struct Ranked {
    /// Best first, and of equals the newest.
    pub passages: Vec<Passage>,
    /// The most tokens that they are worth.
    pub worth: u64,
}

/// The passages that score well.
pub(crate) fn rank(index: &Index, query: &Query, demand: Demand, may_recall: impl Fn(&Passage) -> bool) -> Ranked {
    let passages = index.passages();
    let (mut scores, perfect) = index.scores(query);
    scores.iter_mut().zip(&passages).filter(|(score, it)| **score > 0.0 && !may_recall(it)).for_each(|(s, _)| *s = 0.0);
    let best = scores.iter().copied().fold(0.0, f32::max);
    if best <= if demand == Demand::Unasked { MIN_UNASKED } else { 0.0 } {
        return Ranked { passages: Vec::new(), worth: 0 };
    }
    // What each would score with all that its neighbours offer. Most fall short even so.
    let mut most = scores.clone();
    for (distance, share) in NEIGHBOURS {
        let (own, others) = (distance.min(0).unsigned_abs(), distance.max(0).unsigned_abs());
        most.iter_mut().skip(own).zip(scores.iter().skip(others)).for_each(|(most, other)| *most += other * share);
    }
    let mut ranked: Vec<(f32, f32, usize, &Passage)> = Vec::new();
    for (place, ((own, passage), _)) in
        scores.iter().zip(&passages).zip(most).enumerate().filter(|(_, (_, most))| *most >= best * OF_BEST)
    {
        let offer = |(distance, share): (isize, f32)| Some(scores.get(place.checked_add_signed(distance)?)? * share);
        let gain = |neighbour: (isize, f32)| {
            let other = passages.get(place.checked_add_signed(neighbour.0)?)?;
            // A call or result has no bearing on the one beside it, but words do.
            offer(neighbour).filter(|_| {
                passage.kind == SourceKind::Words || (passage.step, passage.source) == (other.step, other.source)
            })
        };
        let score = own + NEIGHBOURS.into_iter().filter_map(gain).sum::<f32>();
        if score >= best * OF_BEST && may_recall(passage) {
            ranked.push((score, *own, place, passage));
        }
    }
    // A close match goes first, even where a crowd of weak ones has lifted each other above it.
    let order = |(score, own, place, _): &(f32, f32, usize, &Passage)| {
        Reverse((*own >= best * CLOSE_TO_BEST, score.to_bits(), *place))
    };
    if ranked.len() > MAX_RANKED {
        ranked.select_nth_unstable_by_key(MAX_RANKED, order);
        ranked.truncate(MAX_RANKED);
    }
    ranked.sort_unstable_by_key(order);
    let sure =
        ranked.iter().filter(|(_, own, ..)| *own >= perfect * MOST_OF_QUERY).map(|(.., it)| u64::from(it.tokens));
    let worth = if demand == Demand::Asked { u64::MAX } else { LOOSE_TOKENS + sure.sum::<u64>() };
    Ranked { passages: ranked.into_iter().map(|(.., passage)| *passage).collect(), worth }
}

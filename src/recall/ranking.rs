//! From scores to the passages that are worth recalling.

use std::cmp::Reverse;

use super::index::Index;
use super::passages::{Passage, SourceKind};
use super::terms::Query;
use super::vectors::Meaning;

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
const LOOSE_TOKENS: u64 = 1_100;
const LOOSE_TOKENS_BY_MEANING: u64 = 1_600;
const MOST_OF_QUERY: f32 = 0.6;
/// In an agent's history any word has been used, so a passage must have most of the query, and more than one rare term.
const MIN_IN_WORK: f32 = 1.1;
/// For each standard deviation by which it is closer in meaning, a passage gains this much of the best score by words.
/// With more, small models displace better hits than they add. From so many deviations on it matches by meaning alone.
const WEIGHT_OF_MEANING: f32 = 0.12;
const CLOSE_IN_MEANING: f32 = 2.0;
/// A hit brings all of its message up to this length, and of the user's up to the second.
const WHOLE_REPLY: u16 = 900;
const WHOLE_MESSAGE: u16 = 2_400;
/// So many later passages that may revise a hit come with it.
const REVISIONS: usize = 2;
/// More than the largest recall has room for.
const MAX_RANKED: usize = 160;

/// Who wants the passages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    /// The model has called the tool, and gets the best that there is.
    Asked,
    Unasked,
    /// The same in an agent that works through tools, and so can look most things up.
    UnaskedInWork,
}

pub(crate) struct Ranking<'a> {
    pub query: &'a Query,
    pub meaning: Option<&'a Meaning>,
    pub demand: Demand,
    /// What a passage's score is multiplied by. Zero for one that may not be recalled.
    pub weight: &'a dyn Fn(&Passage) -> f32,
    pub is_users: &'a dyn Fn(&Passage) -> bool,
}

#[derive(Default)]
pub(crate) struct Ranked {
    /// Best first, and of equals the newest. A whole message stands before its piece, which is for when that is too long.
    pub passages: Vec<Passage>,
    /// The most tokens that they are worth.
    pub worth: u64,
}

impl Ranking<'_> {
    /// The passages that score well.
    pub fn of(&self, index: &Index) -> Ranked {
        let passages = index.passages();
        let (by_words, perfect) = index.scores(self.query);
        let closeness = self.meaning.map(|meaning| meaning.closeness(&passages)).unwrap_or_default();
        let scores = self.weighed(by_words.clone(), &closeness, &passages);
        let best = scores.iter().copied().fold(0.0, f32::max);
        let is_meant = |place: usize| closeness.get(place).is_some_and(|it| *it >= CLOSE_IN_MEANING);
        let matches = |place: usize| is_meant(place) || by_words.get(place).is_some_and(|score| *score > 0.0);
        let least = if self.demand == Demand::Asked { 0.0 } else { MIN_UNASKED };
        if !scores.iter().enumerate().any(|(at, score)| matches(at) && *score > if is_meant(at) { 0.0 } else { least })
        {
            return Ranked::default();
        }
        let own = |place: usize| scores.get(place).copied().unwrap_or(0.0);
        let is_sure = |place: usize| by_words.get(place).is_some_and(|score| *score >= perfect * MOST_OF_QUERY);
        let mut places = self.best_places(&scores, &passages, best);
        if self.demand == Demand::UnaskedInWork {
            places.retain(|place| is_sure(*place) && own(*place) >= MIN_IN_WORK);
        }
        let sure = places.iter().filter(|place| is_sure(**place)).filter_map(|place| passages.get(*place));
        let loose = if self.meaning.is_some() { LOOSE_TOKENS_BY_MEANING } else { LOOSE_TOKENS };
        let worth = match self.demand {
            Demand::Asked => u64::MAX,
            _ => loose + sure.map(|it| u64::from(it.tokens)).sum::<u64>(),
        };
        let revisions: Vec<(usize, &Passage)> = (passages.iter().copied().enumerate())
            .filter(|(_, it)| it.revises && (self.weight)(it) > 0.0 && (self.is_users)(it))
            .collect();
        let mut ranked = Vec::new();
        for (place, passage) in places.into_iter().filter_map(|place| Some((place, *passages.get(place)?))) {
            let (is_users, is_close) = ((self.is_users)(passage), own(place) >= best * CLOSE_TO_BEST);
            if is_users && ((passage.orders && matches(place)) || is_close) {
                // They go first, so that an order never comes without its withdrawal.
                let later = || revisions.iter().filter(|(at, _)| *at > place);
                let related = later().rev().filter(|(at, _)| matches(*at)).take(REVISIONS);
                ranked.extend(related.chain(later().take(passage.orders.into())).map(|(_, it)| **it));
            }
            let longest = if is_users { WHOLE_MESSAGE } else { WHOLE_REPLY };
            ranked.extend(whole_message(&passages, place).filter(|it| matches(place) && it.bytes <= longest));
            ranked.push(*passage);
        }
        Ranked { passages: ranked, worth }
    }

    /// The scores by words, with what meaning adds, times each passage's weight.
    fn weighed(&self, mut scores: Vec<f32>, closeness: &[f32], passages: &[&Passage]) -> Vec<f32> {
        let unit = scores.iter().copied().fold(1.0, f32::max) * WEIGHT_OF_MEANING;
        scores.iter_mut().zip(closeness).for_each(|(score, closeness)| *score += closeness.max(0.0) * unit);
        for (score, passage) in scores.iter_mut().zip(passages).filter(|(score, _)| **score > 0.0) {
            *score *= (self.weight)(passage);
        }
        scores
    }

    /// The places of those that score well with their neighbours, best first.
    fn best_places(&self, scores: &[f32], passages: &[&Passage], best: f32) -> Vec<usize> {
        let mut ranked: Vec<Reverse<(bool, u32, usize)>> = Vec::new();
        for (place, (own, passage)) in scores.iter().zip(passages).enumerate() {
            let gain = |(distance, share): (isize, f32)| {
                let place = place.checked_add_signed(distance)?;
                let (score, other) = (scores.get(place).filter(|score| **score > 0.0)?, passages.get(place)?);
                // A call or result has no bearing on the one beside it, but words do.
                let bears =
                    passage.kind == SourceKind::Words || (passage.step, passage.source) == (other.step, other.source);
                bears.then_some(score * share)
            };
            let score = own + NEIGHBOURS.into_iter().filter_map(gain).sum::<f32>();
            if score >= best * OF_BEST && (self.weight)(passage) > 0.0 {
                // A close match goes first, even where a crowd of weak ones has lifted each other above it.
                ranked.push(Reverse((*own >= best * CLOSE_TO_BEST, score.to_bits(), place)));
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().take(MAX_RANKED).map(|Reverse((.., place))| place).collect()
    }
}

/// All the words of which the passage at `place` is one piece of several.
fn whole_message(passages: &[&Passage], place: usize) -> Option<Passage> {
    let piece = passages.get(place).filter(|it| it.kind == SourceKind::Words)?;
    let start = passages.partition_point(|it| (it.step, it.source) < (piece.step, piece.source));
    let end = passages.partition_point(|it| (it.step, it.source) <= (piece.step, piece.source));
    Passage::joined(passages.get(start..end).filter(|pieces| pieces.len() > 1)?)
}

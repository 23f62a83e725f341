//! Where to cut a history that has more of something than its provider takes.

use super::checkpoint::Checkpoint;
use super::request::ParsedRequest;
use super::size::suffix_sums;
use crate::budget::Share;
use crate::history::{Item, cuts};

/// A cut leaves this much of what is allowed, so that the history can grow for a while.
const KEPT: Share = Share::new(1, 2);

/// A provider's limit on something other than tokens or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    /// On images, documents and recordings, or on their pages. With the limit, if the error states one.
    Media(Option<u64>),
    Items(Option<u64>),
    /// On a part of the item that was sent at this index.
    Part(usize),
}

/// The first item to keep of a request that was refused as `sent`. `None` if no shorter history would do.
pub(crate) fn cut_for(
    parsed: &ParsedRequest,
    cap: Cap,
    checkpoint: Option<&Checkpoint>,
    sent: &[Item],
) -> Option<usize> {
    let items = &parsed.request.items;
    let floor = parsed.first_kept(checkpoint.map_or(0, |checkpoint| checkpoint.first_kept));
    let mut later = cuts(items).into_iter().map(|cut| cut.index).filter(|index| *index > floor);
    let (limit, count): (_, fn(&Item) -> u64) = match cap {
        Cap::Media(limit) => (limit, |item| item.facts.media.into()),
        Cap::Items(limit) => (limit, |_| 1),
        Cap::Part(place) => {
            let fingerprint = sent.get(place)?.facts.fingerprint;
            let index = items.iter().rposition(|item| item.facts.fingerprint == fingerprint)?;
            return later.find(|cut| *cut > index).filter(|_| index >= floor);
        }
    };
    let refused: u64 = sent.iter().map(count).sum();
    // A limit that the count does not exceed is on something that is not counted, such as pages.
    let allowed = limit.filter(|limit| *limit < refused).unwrap_or(refused.checked_sub(1)?);
    let left = suffix_sums(items.iter().map(count).collect());
    let opening: u64 = items.iter().take(parsed.request.opening()).map(count).sum();
    let later: Vec<(usize, u64)> = later.map(|cut| (cut, opening + left.get(cut).copied().unwrap_or(0))).collect();
    let goal = KEPT.of(allowed).max(later.last()?.1);
    later.into_iter().find(|(_, left)| *left <= goal.min(allowed)).map(|(cut, _)| cut)
}

//! Puts a file back where a result says only that it is as it was read, and that read has been removed.

use super::checkpoint::Checkpoint;
use super::recalling::{has_bound_thinking_after, recorded};
use super::request::ParsedRequest;
use crate::history::{Link, call_of, caller_of, is_unchanged_notice};
use crate::recall::{Found, Place, Recall, Recalls};
use crate::text::{clip_middle, defuse};

/// A result, by its item's index and its place among that item's results.
type ResultPlace = (usize, usize);

/// A kept notice, and the read that it points at, which the model cannot see.
pub(crate) struct Dangling {
    notice: ResultPlace,
    read: ResultPlace,
}

/// Those that `recalls` have not mended yet, newest first.
pub(crate) fn dangling(parsed: &ParsedRequest, checkpoint: Option<&Checkpoint>, recalls: &Recalls) -> Vec<Dangling> {
    let Some(checkpoint) = checkpoint else { return Vec::new() };
    let items = &parsed.request.items;
    let step = |index: usize| parsed.chain.step_of(index);
    let kept = items.iter().enumerate().skip(parsed.first_kept(checkpoint.first_kept));
    let pointing = kept.filter(|(_, item)| item.facts.points_back);
    let mut found: Vec<Dangling> = Vec::new();
    for (index, item) in pointing.filter(|(index, _)| !has_bound_thinking_after(parsed, *index, Some(checkpoint))) {
        for (nth, _) in
            parsed.request.message(item).outputs().enumerate().filter(|(_, it)| is_unchanged_notice(&it.text))
        {
            let Some(read) = last_read(parsed, (index, nth)) else { continue };
            let is_hidden = checkpoint.removes(step(read.0)) || checkpoint.clip_of(step(read.0)).is_some();
            let is_taken_out = step(read.0) <= checkpoint.ledger_from
                || [read, (index, nth)].iter().any(|(index, nth)| parsed.is_omitted(&checkpoint.omitted, *index, *nth));
            if is_hidden && !is_taken_out && !recalls.replaces(step(index), nth) {
                found.insert(0, Dangling { notice: (index, nth), read });
            }
        }
    }
    found
}

/// What replaces the notice, in at most about `tokens`.
pub(crate) fn restored(parsed: &ParsedRequest, Dangling { notice, read }: &Dangling, tokens: u64) -> Option<Recall> {
    let message = parsed.message(read.0)?;
    let whole = parsed.markers().own(&message.outputs().nth(read.1)?.text);
    let bytes = (whole.len() as u64).saturating_mul(tokens) / parsed.profile.text(&whole).max(1);
    let quoted = parsed.chain.step_of(read.0);
    let text = format!(
        "The file is unchanged since it was read at #{quoted}. That result was removed to fit the context window, so here it is again:\n{}",
        defuse(&clip_middle(&whole, usize::try_from(bytes).unwrap_or(usize::MAX)))
    );
    let found = Found { tokens: parsed.profile.text(&text), text, steps: vec![quoted], chapter: None };
    Some(recorded(parsed, notice.0, Place::Result { result: notice.1 }, found))
}

/// The last result before the notice that answers the same call with more than a notice.
fn last_read(parsed: &ParsedRequest, (index, nth): ResultPlace) -> Option<ResultPlace> {
    let items = &parsed.request.items;
    let call = call_of(items, index, nth)?;
    let arguments = |index: usize, call: &Link| {
        let (item, place) = caller_of(items.get(..=index)?, call)?;
        Some(parsed.request.message(item).calls().nth(place)?.arguments.to_string())
    };
    let results = (items.iter().enumerate().take(index).rev())
        .flat_map(|(at, item)| (0..item.facts.answers.len()).map(move |nth| (at, nth, item)));
    let mut alike = results.filter_map(|(at, nth, item)| {
        Some((at, nth, item, call_of(items, at, nth).filter(|it| it.label == call.label)?))
    });
    alike.find_map(|(at, nth, item, earlier)| {
        let message = parsed.request.message(item);
        message.outputs().nth(nth).filter(|it| !it.failed && !is_unchanged_notice(&it.text))?;
        // A label holds only the start of the arguments.
        (arguments(at, earlier) == arguments(index, call)).then_some((at, nth))
    })
}

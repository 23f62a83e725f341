//! Keeps a result that the user has omitted out of every branch of its conversation.
//!
//! A checkpoint serves only the histories that go on from it. One that goes back, or has an older message edited, would
//! bring the result back.

use super::checkpoint::{Checkpoint, Omission};
use super::plan::Command;
use super::request::ParsedRequest;
use crate::history::ChainHash;

/// The most that one request omits again. The next does the rest.
const MAX_REPEATED: usize = 32;

/// An omitted result as any branch knows it.
#[derive(Clone, Copy)]
pub(crate) struct OmittedResult {
    /// It lies no later than this. A later result that reads the same has been asked for anew.
    pub step: usize,
    pub key: ChainHash,
}

/// The results that `one` omits and the `other` does not.
pub(crate) fn only_in(parsed: &ParsedRequest, one: &[Omission], other: &[Omission]) -> Vec<OmittedResult> {
    let known = |&Omission { step, result }: &Omission| {
        let item = parsed.request.items.get(parsed.chain.index_of(step)?)?;
        Some(OmittedResult { step, key: item.facts.answers.get(result)?.result_key()? })
    };
    one.iter().filter(|omission| !other.contains(omission)).filter_map(known).collect()
}

/// A command for each of the `omitted` results that this request holds, and that its `checkpoint` would send.
pub(crate) fn repeated(
    parsed: &ParsedRequest,
    checkpoint: Option<&Checkpoint>,
    omitted: &[OmittedResult],
) -> Vec<Command> {
    let Some(last) = omitted.iter().map(|it| it.step).max() else { return Vec::new() };
    let in_force = checkpoint.map_or(&[][..], |checkpoint| &checkpoint.omitted);
    let items = parsed.request.items.iter().enumerate().take(parsed.chain.index_after(last));
    let results = items.flat_map(|(index, item)| item.facts.answers.iter().enumerate().map(move |it| (index, it)));
    let mut commands = Vec::new();
    for (number, (index, (nth, link))) in (1_usize..).zip(results) {
        let (step, key) = (parsed.chain.step_of(index), link.result_key());
        if omitted.iter().any(|it| Some(it.key) == key && step <= it.step) && !parsed.is_omitted(in_force, index, nth) {
            commands.push(Command::Omit { result: format!("#{number}") });
        }
    }
    commands.truncate(MAX_REPEATED);
    commands
}

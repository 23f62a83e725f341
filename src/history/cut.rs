//! Where a history can be cut without separating reasoning, a call and its results.

use std::collections::HashMap;

use super::{Item, Link, Role};

/// Some agents list one reply as reasoning, call, result, call, result. So many calls after a reasoning item are
/// taken to belong to it.
const MAX_INTERLEAVED_CALLS: usize = 8;
/// How many items before a result its call is looked for.
const CALL_REACH: usize = 64;

/// A place from which the rest of the history stands on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The first item kept. It directly follows a step, so items without identity stay with what comes next.
    pub index: usize,
    /// The next step is a user message, and not an assistant item inside a user's span.
    pub starts_span: bool,
}

/// Every cut that removes at least one assistant item and keeps at least one step, oldest first.
pub fn cuts(items: &[Item]) -> Vec<Cut> {
    let awaited = last_answers(items);
    let mut cuts = Vec::new();
    let mut after_step = 0;
    let mut last_role = Role::System;
    let mut replied = false;
    let mut open_until = 0;
    let mut reasoned = false;
    let mut calls_left_in_group = 0_usize;
    for (index, item) in items.iter().enumerate() {
        let facts = &item.facts;
        if !facts.is_step() {
            reasoned |= facts.role == Role::Assistant;
            continue;
        }
        let bare_call = facts.role == Role::Assistant && !facts.calls.is_empty() && !reasoned;
        let begins = match facts.role {
            Role::User => true,
            Role::Assistant => last_role != Role::Assistant && !(bare_call && calls_left_in_group > 0),
            Role::Tool | Role::System => false,
        };
        if begins && replied && open_until < after_step {
            cuts.push(Cut { index: after_step, starts_span: facts.role == Role::User });
        }
        calls_left_in_group = match facts.role {
            Role::Assistant if reasoned => MAX_INTERLEAVED_CALLS,
            _ if begins => 0,
            _ => calls_left_in_group.saturating_sub(usize::from(bare_call)),
        };
        open_until = open_until.max(awaited.get(&index).copied().unwrap_or(0));
        replied |= facts.role == Role::Assistant;
        (after_step, last_role, reasoned) = (index + 1, facts.role, false);
    }
    cuts
}

/// For each item that makes calls, the index of the last item that answers one.
fn last_answers(items: &[Item]) -> HashMap<usize, usize> {
    let mut callers = HashMap::new();
    let mut answers = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        callers.extend(item.facts.calls.iter().map(|link| (link.call, index)));
        answers.extend(
            item.facts.answers.iter().filter_map(|link| callers.get(&link.call)).map(|caller| (*caller, index)),
        );
        // It may run for ever, so its later results hold up no cut. A compaction retains the call for them instead.
        item.facts.traits().running.iter().for_each(|call| _ = callers.remove(call));
    }
    answers
}

/// The length of the request that the last reply answered.
pub(crate) fn before_last_reply(items: &[Item]) -> usize {
    let replied = |item: &&Item| item.role() == Role::Assistant;
    items.iter().rev().skip_while(|item| !replied(item)).skip_while(replied).count()
}

/// The last of `items` that makes this very call, and the call's place in it.
pub(crate) fn caller_of<'a>(items: &'a [Item], call: &Link) -> Option<(&'a Item, usize)> {
    items.iter().rev().find_map(|item| Some((item, item.facts.calls.iter().position(|it| std::ptr::eq(it, call))?)))
}

/// The call that result number `result` of the item at `index` answers: by its id, or without ids by its position.
pub(crate) fn call_of(items: &[Item], index: usize, result: usize) -> Option<&Link> {
    let (link, mut position) = (items.get(index)?.facts.answers.get(result)?, result);
    items.get(..=index)?.iter().rev().take(CALL_REACH).enumerate().find_map(|(back, item)| {
        position += if back > 0 { item.facts.answers.len() } else { 0 };
        let calls = &item.facts.calls;
        if link.label.is_empty() { calls.get(position) } else { calls.iter().find(|call| call.call == link.call) }
    })
}

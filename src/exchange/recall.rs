//! New recalls. They are added just before a request is sent, in the room that the hard line leaves. Those of earlier
//! requests count toward its lines.

use std::sync::Arc;

use super::request::OutgoingRequest;
use crate::budget::Share;
use crate::compact::{Search, recalling, restoring};
use crate::dialect::Purpose;
use crate::recall::{Basis, Meaning, Recalls, tool};

/// A call of the tool brings on a compaction rather than get less than this much of a recall.
const LEAST_ANSWER: Share = Share::new(1, 2);
/// Where a recall counts higher than was estimated, the next try aims this much lower than the proportion says.
const UNDERSHOOT: Share = Share::percent(90);
/// A file that is put back takes at most this much of the room under the hard line.
const FOR_RESTORED: Share = Share::percent(80);
const MAX_TRIES: usize = 3;
/// A recall may exceed its size by this much, since that is only an estimate.
const TOLERANCE: Share = Share::percent(110);

/// The search for one request's new recalls.
pub struct RecallSearch(OutgoingRequest);

impl RecallSearch {
    /// `None` if the request needs none.
    pub(super) fn of(request: &OutgoingRequest) -> Option<Box<Self>> {
        is_due(request).then(|| Box::new(Self(request.clone())))
    }

    /// Whether it finds its index built, and so is quick.
    pub fn has_index(&self) -> bool {
        recalling::has_index(&self.0.parsed, self.0.checkpoint())
    }

    /// The words whose meaning would help it: those of the first call that has no answer, or of the newest message.
    pub(crate) fn words(&self) -> Option<String> {
        let (request, parsed) = (&self.0, &self.0.parsed);
        let mut calls = recalling::unanswered(parsed, request.checkpoint(), request.recalls()).into_iter();
        let asked = calls.find_map(|(_, question)| Some(question.words).filter(|words| !words.is_empty()));
        asked.or_else(|| wants_automatic(request).then(|| recalling::question_in_message(parsed)).flatten())
    }

    /// All recalls of the request, the earlier ones too. `meaning` is that of [`Self::words`].
    pub(crate) fn run(self, meaning: Option<(&str, &Meaning)>) -> Recalls {
        let Self(mut request) = self;
        let hard = request.budget().map(|budget| budget.hard.saturating_sub(budget.margin));
        let ceiling = request.recalling.ceiling.or(hard).unwrap_or(u64::MAX);
        for dangling in restoring::dangling(&request.parsed, request.checkpoint(), request.recalls()) {
            let room =
                request.unit(request.tokens()).unscale(FOR_RESTORED.of(ceiling.saturating_sub(request.tokens())));
            let mut recalls = request.recalls().clone();
            recalls.recalls.extend(restoring::restored(&request.parsed, &dangling, room).map(Arc::new));
            request.set_recalls(recalls);
        }
        let (before, earlier) = (request.tokens(), request.recalls().clone());
        let room = ceiling.saturating_sub(before);
        let calls = recalling::unanswered(&request.parsed, request.checkpoint(), &earlier).len();
        let wanted = calls as u64 + u64::from(wants_automatic(&request));
        let most = room.min(TOLERANCE.of(size(&request).saturating_mul(wanted)));
        let mut each = request.unit(before).unscale(size(&request).min(room / wanted.max(1)));
        for tries in 1..=MAX_TRIES + 1 {
            request.set_recalls(with_new(&request, &earlier, meaning, each));
            let added = request.tokens().saturating_sub(before);
            if added <= most || each == 0 {
                break;
            }
            each = if tries < MAX_TRIES { UNDERSHOOT.of(each.saturating_mul(most) / added) } else { 0 };
        }
        request.recalls().clone()
    }
}

/// Whether an index would be of any use to this conversation.
pub(crate) fn uses_index(request: &OutgoingRequest) -> bool {
    is_allowed(request) && (request.policy.recall.auto || tool::declared(&request.parsed.request).is_some())
}

/// Whether a call of the tool has no answer yet, or a result points at one that is removed.
pub(super) fn awaits_answer(request: &OutgoingRequest) -> bool {
    let (parsed, checkpoint, recalls) = (&request.parsed, request.checkpoint(), request.recalls());
    is_allowed(request)
        && !(recalling::unanswered(parsed, checkpoint, recalls).is_empty()
            && restoring::dangling(parsed, checkpoint, recalls).is_empty())
}

/// The room to leave for those answers.
pub(super) fn room_for_answers(request: &OutgoingRequest) -> u64 {
    if !request.is_compacted() && awaits_answer(request) { LEAST_ANSWER.of(size(request)) } else { 0 }
}

/// The most that a new recall will add.
pub(super) fn room_for_new(request: &OutgoingRequest) -> u64 {
    if is_due(request) { size(request) } else { 0 }
}

/// Whether the request ends with an automatic recall.
pub(super) fn has_new_automatic(request: &OutgoingRequest) -> bool {
    request.recalls().recalls.iter().any(|recall| recall.is_automatic() && recall.step == request.parsed.last_input())
}

fn is_due(request: &OutgoingRequest) -> bool {
    is_allowed(request)
        && request.recalls().step < request.parsed.last_input()
        && (request.recalling.dropped > 0 || wants_automatic(request) || awaits_answer(request))
}

fn is_allowed(request: &OutgoingRequest) -> bool {
    !request.policy.observe && request.parsed.request.purpose == Purpose::Generate && !request.is_resumed
}

fn wants_automatic(request: &OutgoingRequest) -> bool {
    request.policy.recall.auto
        && !request.recalling.was_refused
        && request.checkpoint().is_some_and(|checkpoint| checkpoint.hides_anything())
        && request.parsed.ends_with_message()
}

fn size(request: &OutgoingRequest) -> u64 {
    let is_passing = request.parsed.ends_with_message() && !recalling::is_cached(&request.parsed);
    // A local server takes seconds to read even one that passes.
    request.policy.recall.tokens(request.budget().as_ref(), is_passing && !request.model.takes_turns)
}

/// `earlier` with the new ones, each of about `tokens` by the estimate.
fn with_new(request: &OutgoingRequest, earlier: &Recalls, meaning: Option<(&str, &Meaning)>, tokens: u64) -> Recalls {
    let (parsed, checkpoint) = (&*request.parsed, request.checkpoint());
    let mut recalls = earlier.recalls.clone();
    for call in recalling::unanswered(parsed, checkpoint, earlier) {
        let search = checkpoint.map(|checkpoint| Search { parsed, checkpoint, earlier: &recalls, meaning });
        recalls.push(Arc::new(recalling::answer(parsed, search, &call, tokens)));
    }
    if let Some(checkpoint) = checkpoint.filter(|_| wants_automatic(request)) {
        let search = Search { parsed, checkpoint, earlier: &recalls, meaning };
        recalls.extend(recalling::recall_for_message(parsed, search, tokens).map(Arc::new));
    }
    Recalls { step: parsed.last_input(), basis: Basis::of(checkpoint), recalls }
}

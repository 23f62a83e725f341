//! The table of decisions after a provider's error, row by row, through the state machine alone.

use std::sync::Arc;

use plimsoll::budget::{Source, Window};
use plimsoll::compact::{Checkpoint, ParsedRequest, Reason};
use plimsoll::dialect::{Endpoint, Reader};
use plimsoll::exchange::{
    Action, ConversationState, Decision, Event, Exchange, MAX_ATTEMPTS, ModelState, OutgoingBody, Policy,
};
use plimsoll::recover::{Class, Diagnosis, Fault, Ground};

use crate::kit::{Agent, Api, Value, demanding, json, script};

/// Under it, a history of [`SHORT`] turns is far from the proactive line and one of [`LONG`] turns just below it.
const WINDOW: u64 = 64_000;
const SHORT: usize = 40;
const LONG: usize = 1_000;

/// What came of an event, once the exchange had all that it asked for.
#[derive(Debug, PartialEq)]
enum Outcome {
    Resent,
    Lowered(u64),
    Compacted(Reason),
    Relayed,
    PassedThrough,
}
use Outcome::*;

struct Case {
    exchange: Exchange,
    original: Vec<u8>,
    sent: Vec<u8>,
    may_retry: bool,
}

impl Case {
    /// A request that has been sent once, with as many of `turns` as stay below the proactive line.
    fn new(turns: usize, adjust: impl Fn(&mut ModelState)) -> Self {
        let mut agent = Agent::new(script(turns), Api::Anthropic, "", demanding());
        agent.style.extra.insert("max_tokens".into(), 60_000.into());
        let (reader, endpoint) = (Reader::default(), Endpoint::of("/v1/messages").unwrap());
        let (caches, mut last) = (Arc::default(), None);
        let mut model = model();
        adjust(&mut model);
        while !agent.is_done() {
            let parsed =
                ParsedRequest::new(reader.read(&endpoint, agent.body()).unwrap(), b"", "", Arc::clone(&caches));
            let exchange =
                Exchange::new(Arc::new(parsed), Policy::default(), model.clone(), ConversationState::default());
            if exchange.has_work() {
                break;
            }
            last = Some((exchange, agent.body().to_vec()));
            agent.skip(1);
        }
        let (exchange, original) = last.unwrap();
        let mut case = Self { exchange, sent: original.clone(), original, may_retry: true };
        assert!(matches!(
            case.exchange.step(Event::Start),
            Action::Send { body: OutgoingBody { bytes: None, .. }, then: None }
        ));
        case
    }

    fn usual() -> Self {
        Self::new(SHORT, |_| {})
    }

    /// Plays the driver's part, with no summary to be had.
    fn after(&mut self, mut event: Event) -> (Outcome, Ground) {
        let mut stored: Option<Arc<Checkpoint>> = None;
        let outcome = loop {
            event = match self.exchange.step(event) {
                Action::AskToRetry => Event::MayRetry(self.may_retry),
                Action::FindDraft { .. } | Action::Summarize(_) => Event::Draft(None),
                Action::Store(next) => Event::Stored { checkpoint: stored.insert(Arc::new(next)).clone(), ours: true },
                Action::Erase(_) => Event::Erased,
                Action::Recall(_) => Event::Recalled(None),
                Action::Relay => break Relayed,
                Action::PassThrough { .. } => break PassedThrough,
                Action::Send { body, .. } => {
                    let before = std::mem::replace(
                        &mut self.sent,
                        body.bytes.map_or(self.original.clone(), |body| body.concat()),
                    );
                    break match &stored {
                        Some(checkpoint) if self.sent != before => Compacted(checkpoint.reason),
                        _ if self.sent == before => Resent,
                        _ => Lowered(self.body()["max_tokens"].as_u64().unwrap()),
                    };
                }
            };
        };
        let mut decisions = self.exchange.take_decisions().into_iter().rev();
        let ground =
            decisions.find_map(|it| if let Decision::Recovery { evidence, .. } = it { Some(evidence) } else { None });
        (outcome, ground.unwrap())
    }

    fn body(&self) -> Value {
        serde_json::from_slice(&self.sent).unwrap()
    }
}

fn model() -> ModelState {
    ModelState { window: Some(Window::new(WINDOW, Source::Config)), ..ModelState::default() }
}

fn refused(class: Class, limit: Option<u64>, input_tokens: Option<u64>) -> Event {
    let diagnosis = Diagnosis { class, limit, input_tokens, input_is_lower_bound: false, fault: None };
    Event::Refused { status: 400, diagnosis, cap: None }
}

fn overflow() -> Event {
    refused(Class::Overflow, None, None)
}

fn invalid(fault: Fault) -> Event {
    let (limit, input_tokens, fault) = (None, None, Some(fault));
    let diagnosis = Diagnosis { class: Class::Other, limit, input_tokens, input_is_lower_bound: false, fault };
    Event::Refused { status: 400, diagnosis, cap: None }
}

#[test]
fn an_overflow_with_no_other_evidence_is_retried_unchanged_once_and_then_compacted() {
    let mut case = Case::usual();
    assert_eq!(case.after(overflow()), (Resent, Ground::Uncorroborated));
    assert_eq!(case.after(overflow()), (Compacted(Reason::Overflow), Ground::OverflowedAgain));
}

#[test]
fn an_overflow_near_the_proactive_line_is_compacted_whatever_it_states() {
    for limit in [None, Some(20_000)] {
        let outcome = Case::new(LONG, |_| {}).after(refused(Class::Overflow, limit, None));
        assert_eq!(outcome, (Compacted(Reason::Overflow), Ground::CountNearLine));
    }
}

#[test]
fn a_limit_under_half_the_window_or_under_an_accepted_request_is_retried_unchanged() {
    let stating = |limit| refused(Class::Overflow, Some(limit), Some(limit + 1));
    assert_eq!(Case::usual().after(stating(WINDOW / 2 - 1)), (Resent, Ground::LimitImplausible));
    let mut case = Case::new(SHORT, |model| model.largest_accepted = 40_001);
    assert_eq!(case.after(stating(40_000)), (Resent, Ground::LimitImplausible));
}

#[test]
fn an_overflow_that_its_own_numbers_prove_is_compacted() {
    let outcome = Case::usual().after(refused(Class::Overflow, Some(WINDOW / 2), Some(40_000)));
    assert_eq!(outcome, (Compacted(Reason::Overflow), Ground::NumbersProveIt));
}

#[test]
fn an_output_that_does_not_fit_is_lowered_unless_less_than_the_reserve_would_be_left() {
    let with_input = |input| refused(Class::OutputBudget, Some(WINDOW), Some(input));
    assert_eq!(Case::usual().after(with_input(20_000)), (Lowered(43_999), Ground::InputFits));
    assert_eq!(
        Case::new(LONG, |_| {}).after(with_input(55_000)),
        (Compacted(Reason::OutputBudget), Ground::NoRoomForOutput)
    );
}

#[test]
fn a_thinking_budget_is_lowered_with_the_output_limit() {
    let mut case = Case::usual();
    let mut body: Value = serde_json::from_slice(&case.original).unwrap();
    body["thinking"] = serde_json::json!({"type": "enabled", "budget_tokens": 50_000});
    let request = Reader::default().read(&Endpoint::of("/v1/messages").unwrap(), body.to_string().into()).unwrap();
    let parsed = Arc::new(ParsedRequest::new(request, b"", "", Arc::default()));
    case.exchange = Exchange::new(parsed, Policy::default(), ModelState::default(), ConversationState::default());
    case.exchange.step(Event::Start);
    assert_eq!(case.after(refused(Class::OutputBudget, Some(WINDOW), Some(20_000))).0, Lowered(43_999));
    assert!(case.body()["thinking"]["budget_tokens"].as_u64() < Some(43_999));
}

#[test]
fn a_body_that_is_too_large_is_compacted_only_if_that_makes_it_smaller() {
    let too_large = || refused(Class::TooLarge, None, None);
    assert_eq!(Case::usual().after(too_large()), (Compacted(Reason::TooLarge), Ground::BodyTooLarge));
    assert_eq!(Case::new(1, |_| {}).after(too_large()).0, Relayed);
}

#[test]
fn a_reply_that_ran_into_the_window_is_compacted_and_retried_once() {
    let mut case = Case::new(LONG, |_| {});
    assert_eq!(case.after(Event::RanShort), (Compacted(Reason::LengthStop), Ground::LengthStopNearWindow));
    assert!(matches!(case.exchange.step(Event::RanShort), Action::Relay));
}

#[test]
fn after_such_a_reply_has_been_relayed_the_next_request_is_compacted_first() {
    let request =
        Reader::default().read(&Endpoint::of("/v1/messages").unwrap(), Case::usual().original.into()).unwrap();
    let parsed = Arc::new(ParsedRequest::new(request, b"", "", Arc::default()));
    let mut exchange =
        Exchange::new(parsed, Policy::default(), model(), ConversationState { ran_short: true, ..Default::default() });
    assert!(matches!(exchange.step(Event::Start), Action::FindDraft { .. }));
    assert!(
        matches!(exchange.step(Event::Draft(None)), Action::Summarize(summary) if summary.reason == Reason::LengthStop)
    );
}

#[test]
fn a_signature_error_strips_thinking_once() {
    let mut case = Case::new(LONG, |_| {});
    assert!(case.body().to_string().contains("signature"));
    assert_eq!(case.after(invalid(Fault::Signature)), (Compacted(Reason::Rejected), Ground::RewriteRejected));
    assert!(
        !case.body().to_string().contains("signature") && case.exchange.request().checkpoint().unwrap().first_kept == 0
    );
    assert_eq!(case.after(invalid(Fault::Signature)), (Relayed, Ground::NotAboutSize));
}

#[test]
fn a_rewrite_that_is_rejected_for_another_fault_is_cut_afresh_once() {
    let mut case = Case::new(LONG, |_| {});
    case.after(overflow());
    let first = case.exchange.request().checkpoint().unwrap().clone();
    assert_eq!(case.after(invalid(Fault::Structure)), (Compacted(Reason::Rejected), Ground::RewriteRejected));
    let second = case.exchange.request().checkpoint().unwrap();
    assert!(second.generation == first.generation + 1 && second.first_kept > first.first_kept);
    assert_eq!(case.after(invalid(Fault::Structure)), (Relayed, Ground::NotAboutSize));
}

#[test]
fn anything_else_is_relayed_at_once() {
    for event in [refused(Class::Other, None, None), refused(Class::RateLimit, None, None), invalid(Fault::Structure)] {
        assert_eq!(Case::usual().after(event), (Relayed, Ground::NotAboutSize));
    }
}

#[test]
fn the_last_error_is_relayed_when_the_attempts_or_the_retry_rate_run_out() {
    let mut case = Case::new(LONG, |_| {});
    for _ in 1..MAX_ATTEMPTS {
        assert_ne!(case.after(overflow()).0, Relayed);
    }
    assert_eq!(case.after(overflow()), (Relayed, Ground::AttemptsUsedUp));
    assert_eq!(Case { may_retry: false, ..Case::usual() }.after(overflow()), (Relayed, Ground::RetryRateExceeded));
}

#[test]
fn an_overflow_that_cannot_be_mended_is_left_to_the_truncation_that_the_agent_allows() {
    for (truncation, event, outcome) in [
        ("auto", overflow(), PassedThrough),
        ("auto", refused(Class::Other, None, None), Relayed),
        ("disabled", overflow(), Relayed),
    ] {
        let body = json!({"model": "sim-model", "input": "Hello.", "truncation": truncation}).to_string();
        let request = Reader::default().read(&Endpoint::of("/v1/responses").unwrap(), body.clone().into()).unwrap();
        let parsed = Arc::new(ParsedRequest::new(request, b"", "", Arc::default()));
        let exchange = Exchange::new(parsed, Policy::default(), model(), ConversationState::default());
        let mut case = Case { exchange, original: body.clone().into(), sent: body.into(), may_retry: false };
        assert!(matches!(case.exchange.step(Event::Start), Action::Send { .. }));
        assert_eq!(case.after(event).0, outcome, "{truncation}");
    }
}

//! Each record as one log line, whose message is the event's name.

use tracing::{info, warn};

use super::{Event, EventContext, EventRecord, name};
use crate::compact::Rejection;
use crate::exchange::{Decision, WindowUsage};

/// A line that says whose event it is.
macro_rules! line_about {
    ($context:expr, $level:ident, $event:literal $(, $($field:tt)+)?) => {{
        let conversation = $context.conversation.map(|id| id.short());
        let [upstream, model] = [&$context.upstream, &$context.model].map(|s| Some(s.as_str()).filter(|s| !s.is_empty()));
        $level!(target: "plimsoll", conversation, upstream, model, $($($field)+,)? $event)
    }};
}

pub(super) fn rejection(context: &EventContext, rejection: Rejection) {
    line_about!(context, warn, "summary_rejected", reason = name(&rejection), problem = rejection.to_string());
}

pub(super) fn truncation(context: &EventContext, sent: u64, reported: u64, window: u64) {
    line_about!(
        context,
        warn,
        "truncated",
        sent,
        reported,
        window,
        hint = "the server's window is smaller than was believed"
    );
}

pub(super) fn write(record: &EventRecord) {
    macro_rules! line {
        ($($arguments:tt)+) => { line_about!(record.about, $($arguments)+) };
    }
    macro_rules! loaded {
        ($level:ident, $event:literal, $reason:expr, $load:expr $(, $($field:tt)+)?) => {{
            let WindowUsage { projected, percent, window, anchor, new_items, system, tools, margin } = *$load;
            let reason = name($reason);
            line!($level, $event, reason, projected, percent, window, anchor, new_items, system, tools, margin $(, $($field)+)?)
        }};
    }
    match &record.what {
        Event::Request(turn) => line!(
            info,
            "request",
            status = turn.status,
            action = turn.action.name(),
            attempts = turn.attempts,
            received = turn.tokens_received,
            sent = turn.tokens_sent,
            reported = turn.tokens_reported,
            window = turn.window,
            waited_ms = turn.waited_ms,
            ms = turn.ms
        ),
        Event::Bypass { status, reason } => line!(info, "bypass", status, reason),
        Event::Refused { status, reason } => line!(warn, "refused", status, reason),
        Event::SummaryEnded { cost, ms } => line!(
            info,
            "summary_ended",
            calls = cost.calls,
            input = cost.input_tokens,
            cached = cost.cached_tokens,
            output = cost.output_tokens,
            ms
        ),
        Event::WindowUnknown => {
            line!(warn, "window_unknown", hint = "it is learned from the first overflow, or set context_window");
        }
        Event::WindowLearned { tokens, source } => line!(info, "window_learned", tokens, source = name(source)),
        Event::Note(note) => match note {
            Decision::CompactionStarted { reason, load } => loaded!(info, "compaction_started", reason, load),
            Decision::CompactionComplete { reason, load, generation, tokens_after, digest, clipped } => {
                loaded!(info, "compaction_complete", reason, load, tokens_after, generation, digest, clipped);
            }
            Decision::CompactionFailed { reason, load, problem } => {
                loaded!(warn, "compaction_failed", reason, load, problem)
            }
            Decision::WouldCompact { reason, load, tokens_after } => {
                loaded!(info, "would_compact", reason, load, tokens_after)
            }
            Decision::OrderDropped { reason } => line!(warn, "order_dropped", reason = name(reason)),
            Decision::OverBudget { blame, required, tokens, hard } => {
                line!(warn, "over_budget", blame = name(blame), required, tokens, hard);
            }
            Decision::CheckpointMissed { step, item } => line!(info, "checkpoint_missed", step, item),
            Decision::Recovery { attempt, class, evidence, remedy, tokens, stated_limit, stated_input } => line!(
                info,
                "recovery",
                attempt,
                class = class.map(|class| class.name()),
                evidence = name(evidence),
                remedy = name(remedy),
                tokens,
                stated_limit,
                stated_input
            ),
        },
    }
}

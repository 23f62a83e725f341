//! Each record as one log line, whose message is the event's name.

use tracing::{info, warn};

use super::{Event, EventRecord, Interruption, Notice, NoticeRecord, name};
use crate::exchange::{Decision, WindowUsage};

/// A line that says whose event it is.
macro_rules! line_about {
    ($labels:expr, $level:ident, $event:literal $(, $($field:tt)+)?) => {{
        let conversation = $labels.conversation.map(|id| id.short());
        let [upstream, model] = [&$labels.upstream, &$labels.model].map(|s| Some(s.as_str()).filter(|s| !s.is_empty()));
        $level!(target: "plimsoll", conversation, upstream, model, $($($field)+,)? $event)
    }};
}

pub(super) fn write_notice(NoticeRecord { about, what, .. }: &NoticeRecord) {
    match what {
        Notice::Recall { kind, step, quoted, tokens, .. } => {
            line_about!(about, info, "recall", kind = name(kind), step, quoted = ?quoted, tokens);
        }
        Notice::PinsDropped { pins } => {
            line_about!(about, warn, "pins_dropped", pins, hint = "the pinned text does not all fit the window");
        }
        Notice::SummaryRejected { reason } => {
            line_about!(about, warn, "summary_rejected", reason = name(reason), problem = reason.to_string());
        }
        Notice::Truncated { sent, reported, window } => {
            let hint = "the server's window is smaller than was believed; if context_window is set, lower it";
            line_about!(about, warn, "truncated", sent, reported, window, hint);
        }
        Notice::OverflowUnmanaged { reason } => {
            let hint = "the request overflowed the window, and nothing was done because it is not managed";
            line_about!(about, warn, "overflow_unmanaged", reason, hint);
        }
        Notice::HistoryUnstable => {
            let hint = "the client changes or drops earlier messages on every request, so a summary would not be \
                        used again; digests stand in";
            line_about!(about, warn, "history_unstable", hint);
        }
        Notice::OrderDropped { reason, cause } => {
            line_about!(about, warn, "order_dropped", reason, cause = name(cause))
        }
        Notice::OrderPassedOver { reason } => line_about!(about, info, "order_passed_over", reason),
        Notice::Interrupted { outcome, ms } => line_about!(about, warn, "interrupted", outcome = name(outcome), ms),
        Notice::UnknownItem { kind } => {
            let hint = "it is read as its JSON, and a compaction keeps the newest of its kind where there is room";
            line_about!(about, warn, "unknown_item", kind = &**kind, hint);
        }
        Notice::SummarizerIgnores { fields } => {
            let hint = "[summarizer] sends the conversation to another upstream, which these fields do not bind";
            line_about!(about, warn, "summarizer_ignores", fields = fields.join(" "), hint);
        }
        Notice::LineOutOfReach { line, least } => {
            let hint = "what must stay is too large for this proactive line, so compaction comes later; raise the line";
            line_about!(about, warn, "line_out_of_reach", line, least, hint);
        }
        Notice::EntryUnmatched { entry } => {
            let hint = "this entry under [models] has matched no request to its upstream; check its name";
            line_about!(about, warn, "entry_unmatched", entry, hint);
        }
    }
}

pub(super) fn write(record: &EventRecord, interruption: Option<Interruption>) {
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
        Event::Request(request) => line!(
            info,
            "request",
            status = request.status,
            outcome = interruption.map(|outcome| name(&outcome)),
            action = request.action.name(),
            attempts = request.attempts,
            received = request.tokens_received,
            sent = request.tokens_sent,
            reported = request.tokens_reported,
            window = request.window,
            waited_ms = request.waited_ms,
            ms = request.ms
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
        Event::Note(decision) => match decision {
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

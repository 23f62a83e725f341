//! Each record as one log line, whose message is the event's name.

use tracing::{info, warn};

use super::{Event, EventRecord, Interruption, name};
use crate::exchange::{Decision, WindowUsage};

pub(super) fn write(record: &EventRecord, interruption: Option<Interruption>, trace_id: Option<String>) {
    let conversation = record.about.conversation.map(|id| id.short());
    let [upstream, model] =
        [&record.about.upstream, &record.about.model].map(|it| Some(&**it).filter(|it| !it.is_empty()));
    macro_rules! line {
        ($level:ident, $event:literal $(, $($field:tt)+)?) => {
            $level!(target: "plimsoll", conversation, upstream, model, $($($field)+,)? trace_id, $event)
        };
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
        Event::Recall { kind, step, quoted, tokens, .. } => {
            line!(info, "recall", kind = name(kind), step, quoted = ?quoted, tokens);
        }
        Event::PinsDropped { pins } => {
            line!(warn, "pins_dropped", pins, hint = "the pinned text does not all fit the window");
        }
        Event::SummaryRejected { reason } => {
            line!(warn, "summary_rejected", reason = name(reason), problem = reason.to_string());
        }
        Event::EmbeddingFailed { problem } => line!(warn, "embedding_failed", problem),
        Event::CacheWarmed { cost } => {
            line!(info, "cache_warmed", input = cost.input_tokens, cached = cost.cached_tokens)
        }
        Event::WarmingFailed { status } => line!(warn, "warming_failed", status),
        Event::Truncated { sent, reported, window } => {
            let hint = "the server's window is smaller than was believed; if context_window is set, lower it";
            line!(warn, "truncated", sent, reported, window, hint);
        }
        Event::OverflowUnmanaged { reason } => {
            let hint = "the request overflowed the window, and nothing was done because it is not managed";
            line!(warn, "overflow_unmanaged", reason, hint);
        }
        Event::HistoryUnstable => {
            let hint = "the client changes or drops earlier messages on every request, so a summary would not be \
                        used again; digests stand in";
            line!(warn, "history_unstable", hint);
        }
        Event::OrderPassedOver { reason } => line!(info, "order_passed_over", reason),
        Event::Interrupted { outcome, ms } => line!(warn, "interrupted", outcome = name(outcome), ms),
        Event::UnknownItem { kind } => {
            let hint = "it is read as its JSON, and a compaction keeps the newest of its kind where there is room";
            line!(warn, "unknown_item", kind = &**kind, hint);
        }
        Event::SummarizerIgnores { fields } => {
            let hint = "[summarizer] sends the conversation to another upstream, which these fields do not bind";
            line!(warn, "summarizer_ignores", fields = fields.join(" "), hint);
        }
        Event::LineOutOfReach { line, least } => {
            let hint = "what must stay is too large for this proactive line, so compaction comes later; raise the line";
            line!(warn, "line_out_of_reach", line, least, hint);
        }
        Event::EntryUnmatched { entry } => {
            let hint = "this entry under [models] has matched no request to its upstream; check its name";
            line!(warn, "entry_unmatched", entry, hint);
        }
        Event::Decision(decision) => match decision {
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
            Decision::OrderDropped { reason, cause } => {
                line!(warn, "order_dropped", reason, cause = cause.map(|it| name(&it)))
            }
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

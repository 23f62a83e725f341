//! Each entry as one log line, whose message is the event's name.

use tracing::{info, warn};

use super::{Entry, Happening, name};
use crate::exchange::{Load, Note};

pub(super) fn write(entry: &Entry) {
    let conversation = entry.about.conversation.map(|id| id.short());
    let [upstream, model] =
        [&entry.about.upstream, &entry.about.model].map(|s| Some(s.as_str()).filter(|s| !s.is_empty()));
    macro_rules! line {
        ($level:ident, $event:literal $(, $($field:tt)+)?) => {
            $level!(target: "plimsoll", conversation, upstream, model, $($($field)+,)? $event)
        };
    }
    macro_rules! loaded {
        ($level:ident, $event:literal, $reason:expr, $load:expr $(, $($field:tt)+)?) => {{
            let Load { projected, percent, window, anchor, new_items, system, tools, margin } = *$load;
            let reason = name($reason);
            line!($level, $event, reason, projected, percent, window, anchor, new_items, system, tools, margin $(, $($field)+)?)
        }};
    }
    match &entry.what {
        Happening::Request(turn) => line!(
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
        Happening::Bypass { status, reason } => line!(info, "bypass", status, reason),
        Happening::Refused { status, reason } => line!(warn, "refused", status, reason),
        Happening::SummaryEnded { cost, ms } => line!(
            info,
            "summary_ended",
            calls = cost.calls,
            input = cost.input_tokens,
            cached = cost.cached_tokens,
            output = cost.output_tokens,
            ms
        ),
        Happening::WindowUnknown => {
            line!(warn, "window_unknown", hint = "it is learned from the first overflow, or set context_window");
        }
        Happening::WindowLearned { tokens, source } => line!(info, "window_learned", tokens, source = name(source)),
        Happening::Note(note) => match note {
            Note::CompactionStarted { reason, load } => loaded!(info, "compaction_started", reason, load),
            Note::CompactionComplete { reason, load, generation, tokens_after, digest, clipped } => {
                loaded!(info, "compaction_complete", reason, load, tokens_after, generation, digest, clipped);
            }
            Note::CompactionFailed { reason, load, problem } => {
                loaded!(warn, "compaction_failed", reason, load, problem)
            }
            Note::WouldCompact { reason, load, tokens_after } => {
                loaded!(info, "would_compact", reason, load, tokens_after)
            }
            Note::OrderDropped { reason } => line!(warn, "order_dropped", reason = name(reason)),
            Note::OverBudget { blame, required, tokens, hard } => {
                line!(warn, "over_budget", blame = name(blame), required, tokens, hard);
            }
            Note::CheckpointMissed { step, item } => line!(info, "checkpoint_missed", step, item),
            Note::Recovery { attempt, class, evidence, remedy, tokens, stated_limit, stated_input } => line!(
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

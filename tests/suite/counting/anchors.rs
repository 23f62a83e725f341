//! When reported usage is leaned on, and when it is not.

use plimsoll::count::{Counter, Profile, Projection, UsageTracker};
use plimsoll::dialect::{Dialect, Reader, Reply};
use serde_json::{Value, json};

use super::{read, user, words};

fn project(meter: &UsageTracker, dialect: Dialect, messages: &[Value]) -> Projection {
    let request = read(&Reader::default(), dialect, &json!({"messages": messages})).unwrap();
    let estimate = Counter::default().estimate(&Profile::of(dialect, "gpt-4o"), &request, &request.items);
    meter.project(0, &request.items, &request.items, &estimate)
}

fn usage(tokens: u64) -> Reply {
    Reply { input_tokens: Some(tokens), ..Reply::default() }
}

fn measured(dialect: Dialect, messages: &[Value], tokens: u64) -> UsageTracker {
    let meter = UsageTracker::default();
    assert_eq!(meter.record(&project(&meter, dialect, messages), &usage(tokens), None), Some(tokens));
    meter
}

fn history(prompt_words: usize, result_words: usize) -> Vec<Value> {
    vec![
        json!({"role": "system", "content": words(prompt_words)}),
        user("Read it."),
        json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": "{}"}}]}),
        json!({"role": "tool", "tool_call_id": "a", "content": words(result_words)}),
    ]
}

#[test]
fn a_changed_system_prompt_keeps_the_anchor() {
    let meter = measured(Dialect::Chat, &history(100, 5_000), 5_200);
    let projection = project(&meter, Dialect::Chat, &history(300, 5_000));
    assert_eq!((projection.anchor, projection.new_items), (5_200, 0));
    assert!((5_400..5_410).contains(&projection.tokens), "{projection:?}");
}

#[test]
fn a_shrunken_old_result_does_not_use_the_stale_figure() {
    let meter = measured(Dialect::Chat, &history(100, 5_000), 5_200);
    let projection = project(&meter, Dialect::Chat, &history(100, 10));
    assert!(projection.anchor == 0 && projection.tokens < 200, "{projection:?}");
}

#[test]
fn a_compaction_does_not_use_the_stale_figure() {
    let old = user(&words(5_000));
    let meter = measured(Dialect::Anthropic, std::slice::from_ref(&old), 9_000);
    let by_provider = json!({"role": "assistant", "content": [{"type": "compaction", "content": "Summary."}]});
    for messages in [vec![user("Summary."), user("Go on.")], vec![old, by_provider, user("Go on.")]] {
        let projection = project(&meter, Dialect::Anthropic, &messages);
        assert!(projection.anchor == 0 && projection.tokens < 50, "{projection:?}");
    }
}

#[test]
fn zero_altered_truncated_or_absurd_usage_is_no_anchor() {
    for (reply, truncates_at) in [
        (Reply::default(), None),
        (usage(0), None),
        (usage(u64::MAX), None),
        (Reply { altered: true, ..usage(5_200) }, None),
        (usage(1_000), None),
        (usage(4_090), Some(4_096)),
    ] {
        let (meter, messages) = (UsageTracker::default(), history(100, 5_000));
        assert_eq!(meter.record(&project(&meter, Dialect::Chat, &messages), &reply, truncates_at), None);
        assert_eq!(project(&meter, Dialect::Chat, &messages).anchor, 0, "{reply:?}");
    }
}

#[test]
fn the_ratio_learned_in_one_conversation_serves_the_next() {
    let meter = measured(Dialect::Chat, &[user(&words(20_000))], 30_000);
    assert!((1_480..1_520).contains(&project(&meter, Dialect::Chat, &[user(&words(1_000))]).tokens));
}

#[test]
fn a_wrong_guess_at_remote_media_is_anchored_but_teaches_no_ratio() {
    let messages = [json!({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]})];
    let meter = measured(Dialect::Chat, &messages, 20);
    assert_eq!((project(&meter, Dialect::Chat, &messages).tokens, meter.calibration()), (20, None));
}

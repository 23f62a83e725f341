//! The error against what providers really reported.

use std::collections::BTreeMap;

use plimsoll::count::{Counter, Encoding, Profile, UsageTracker};
use plimsoll::dialect::{Dialect, Reader, Reply};
use serde_json::{Value, json};

use super::read;

/// The constants were fitted on the other repositories.
const HELD_OUT: [&str; 3] = ["crewAIInc/", "Mirascope/", "charmbracelet/"];
const MEDIA: [&str; 5] = ["image", "pdf", "document", "audio", "video"];
/// The visible content of a row with one of these tags does not determine its count.
const HIDDEN: [&str; 8] = [
    "server_tool",
    "builtin_tool",
    "deferred_tools",
    "multi_iteration",
    "context_management",
    "stateful",
    "scrubbed",
    "edited",
];

fn corpus(file: &str) -> Option<String> {
    Some(std::fs::read_to_string(crate::kit::corpus(file)?).unwrap())
}

/// In percent.
fn error(counted: u64, reported: u64) -> f64 {
    (counted as f64 / reported as f64 - 1.0).abs() * 100.0
}

/// By nearest rank.
fn percentile(errors: &[f64], percent: usize) -> f64 {
    let mut sorted = errors.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// A quarter of the characters of the history, system prompt and tools, as compact JSON.
fn quarter(request: &Value) -> u64 {
    let keys = ["messages", "input", "contents", "system", "instructions", "systemInstruction", "tools"];
    keys.iter().filter_map(|key| request.get(key)).map(|part| part.to_string().chars().count() as u64).sum::<u64>() / 4
}

fn group(row: &Value) -> Option<String> {
    let tagged =
        |tags: &[&str]| row["tags"].as_array().unwrap().iter().any(|tag| tags.contains(&tag.as_str().unwrap()));
    let dialect = row["dialect"].as_str().unwrap();
    Some(match () {
        () if tagged(&HIDDEN) => return None,
        () if tagged(&["remote_media"]) => "media, remote".into(),
        () if tagged(&["image"]) => "media, inline images".into(),
        () if tagged(&MEDIA) => "media, other inline".into(),
        () if tagged(&["thinking_history"]) => "thinking in history".into(),
        () if tagged(&["tools", "tool_result"]) => format!("{dialect}, tools"),
        () if tagged(&["structured_output"]) => format!("{dialect}, output schema"),
        () => format!("{dialect}, plain"),
    })
}

#[test]
fn estimates_are_close_to_recorded_usage_from_repositories_they_were_not_fitted_on() {
    let Some(rows) = corpus("usage.jsonl") else { return };
    let (reader, counter) = (Reader::default(), Counter::default());
    let mut groups: BTreeMap<String, (Vec<f64>, Vec<f64>)> = BTreeMap::new();
    let mut unread = 0;
    for row in rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()) {
        let held_out = HELD_OUT.iter().any(|owner| row["source"].as_str().unwrap().starts_with(owner));
        let Some(group) = group(&row).filter(|_| held_out) else { continue };
        let dialect = Dialect::named(row["dialect"].as_str().unwrap()).unwrap();
        let Ok(request) = read(&reader, dialect, &row["request"]) else {
            unread += 1;
            continue;
        };
        let profile = Profile::of(dialect, row["model"].as_str().unwrap());
        let counted = counter.estimate(&profile, &request, &request.items).total();
        let reported = row["input_tokens"].as_u64().unwrap();
        let (ours, baseline) = groups.entry(group).or_default();
        ours.push(error(counted, reported));
        baseline.push(error(quarter(&row["request"]), reported));
    }
    println!("| Requests | Rows | Exact | Median | p90 | Characters / 4, median | p90 |");
    for (group, (ours, baseline)) in &groups {
        let exact = ours.iter().filter(|error| **error == 0.0).count();
        let [a, b, c, d] = [(ours, 50), (ours, 90), (baseline, 50), (baseline, 90)].map(|(of, p)| percentile(of, p));
        println!("| {group} | {} | {exact} | {a:.2}% | {b:.1}% | {c:.0}% | {d:.0}% |", ours.len());
    }
    println!("{unread} rows are not requests that Plimsoll manages");
    let with_tools = ["chat, tools", "responses, tools"].map(|group| &groups[group].0[..]).concat();
    println!("OpenAI with tools, both dialects: median {:.2}%", percentile(&with_tools, 50));
    assert!(percentile(&with_tools, 50) <= 2.0);
    for (prefix, percent, most) in [
        // The two recordings of o1-mini fit no common framing, and one of them is here.
        ("chat, plain", 99, 0.0),
        ("responses, plain", 100, 0.0),
        ("chat, tools", 50, 2.0),
        ("responses, tools", 50, 2.1),
        ("anthropic", 50, 8.0),
        ("gemini", 50, 8.0),
    ] {
        for (group, (errors, _)) in groups.iter().filter(|(group, _)| group.starts_with(prefix)) {
            assert!(percentile(errors, percent) <= most, "{group}: {}%", percentile(errors, percent));
        }
    }
}

#[test]
fn with_usage_a_long_conversation_is_counted_to_a_tenth_of_a_percent() {
    let Some(conversation) = corpus("conversations/refactor.json") else { return };
    let conversation: Value = serde_json::from_str(&conversation).unwrap();
    let turns: Vec<Value> = serde_json::from_str(&corpus("conversations/refactor.usage.json").unwrap()).unwrap();
    let (reader, counter, meter) = (Reader::default(), Counter::default(), UsageTracker::default());
    let profile = Profile::of(Dialect::Chat, conversation["model"].as_str().unwrap());
    let (mut ours, mut baseline, mut sizes) = (Vec::new(), Vec::new(), Vec::<[u64; 3]>::new());
    for turn in &turns {
        let messages = &conversation["messages"].as_array().unwrap()[..turn["messages"].as_u64().unwrap() as usize];
        let body = json!({"messages": messages});
        let request = read(&reader, Dialect::Chat, &body).unwrap();
        let estimate = counter.estimate(&profile, &request, &request.items);
        let projection = meter.project(0, &request.items, &request.items, &estimate);
        let (reported, quarter) = (turn["input_tokens"].as_u64().unwrap(), quarter(&body));
        // The first turn has no usage to lean on, and its real system prompt is not in the corpus.
        if let Some([last_reported, _, last_quarter]) = sizes.last() {
            ours.push(error(projection.tokens, reported));
            baseline.push(error(last_reported + quarter - last_quarter, reported));
        }
        let reply = Reply { input_tokens: Some(reported), ..Reply::default() };
        assert_eq!(meter.record(&projection, &reply, None), Some(reported));
        sizes.push([reported, projection.estimate(), quarter]);
    }
    for (method, errors) in [("Plimsoll", &ours), ("last usage + characters / 4", &baseline)] {
        let [median, p99, worst] = [50, 99, 100].map(|percent| percentile(errors, percent));
        println!("| {method} | {} turns | median {median:.3}% | p99 {p99:.2}% | worst {worst:.2}% |", errors.len());
    }
    let [real, estimated, quartered] = [0, 1, 2].map(|column| sizes.last().unwrap()[column] - sizes[0][column]);
    println!("growth: {real} reported, {estimated} estimated without usage, {quartered} by characters / 4");
    assert!(percentile(&ours, 50) <= 0.1 && percentile(&ours, 99) <= 1.0);
    assert!(error(estimated, real) <= 8.0);
}

#[test]
fn real_text_counts_the_same_word_by_word_as_whole() {
    let Some(conversation) = corpus("conversations/refactor.json") else { return };
    let conversation: Value = serde_json::from_str(&conversation).unwrap();
    let text = |message: &Value| message["content"].as_str().map_or_else(|| message.to_string(), str::to_owned);
    // A very long run of one character is fed in slices, which may cost a token each.
    let is_ordinary = |text: &String| !text.contains(&" ".repeat(500));
    for text in conversation["messages"].as_array().unwrap().iter().map(text).filter(is_ordinary) {
        assert_eq!(Encoding::O200k.count(&text), tiktoken_rs::o200k_base_singleton().count_ordinary(&text) as u64);
    }
}

//! The figures of `plimsoll replay`, on conversations with planted facts, so that each is known beforehand.

use crate::kit::*;

/// Replays Chat messages in a window that [`filler`] overflows.
async fn compacted(parts: &[Vec<Value>]) -> Value {
    let report = replay(json!({"messages": parts.concat()}).to_string(), "--window 16k").await;
    assert!(report["compactions"] != 0, "{report}");
    report
}

fn say(role: &str, text: &str) -> Vec<Value> {
    vec![json!({"role": role, "content": text})]
}

fn call(name: &str, arguments: Value, result: &str) -> Vec<Value> {
    let call = json!({"id": "call", "function": {"name": name, "arguments": arguments.to_string()}});
    vec![json!({"role": "assistant", "tool_calls": [call]}), json!({"role": "tool", "content": result})]
}

fn command(command: &str, output: &str) -> Vec<Value> {
    let output = format!("<returncode>0</returncode>\n<output>\n{output}\n{}</output>", prose(1, 1_000));
    [say("assistant", &format!("Next:\n\n```bash\n{command}\n```")), say("user", &output)].concat()
}

fn filler() -> Vec<Value> {
    (0..30).flat_map(|seed| call("look", json!({}), &prose(seed, 1_000))).collect()
}

fn count(kept: usize, total: usize) -> Value {
    json!({"kept": kept, "total": total})
}

#[tokio::test]
async fn an_edit_counts_as_unseen_only_if_compaction_hid_its_old_text() {
    let edit = |old: &str| call("edit", json!({"path": "a.txt", "old_string": old, "new_string": "x"}), "Done");
    let patch = json!({"input": "*** Begin Patch\n*** Update File: a.txt\n@@\n-third old line\n+x\n*** End Patch"});
    let report = compacted(&[
        say("user", "Tidy up."),
        call("read", json!({"path": "a.txt"}), "1\tfirst old line\n2\tsecond old line\n3\tthird old line"),
        filler(),
        call("read", json!({"path": "b.txt"}), "1\ta fresh line\n2\tand another"),
        edit("a fresh line\nand another"),
        edit("first old line\nsecond old line"),
        call("apply_patch", patch, "Done"),
        edit("a line that nobody has shown"),
    ])
    .await;
    assert_eq!(report["counts"]["edits"], count(1, 3));
}

#[tokio::test]
async fn a_file_counts_as_changed_when_a_tool_says_so() {
    let report = compacted(&[
        say("user", "Tidy up."),
        call("write", json!({"path": "src/kept.rs", "content": "x"}), "Successfully wrote 1 bytes to src/kept.rs"),
        call("write", json!({"path": "src/locked.rs", "content": "x"}), "Error: src/locked.rs was not written"),
        call("read", json!({"path": "src/read.rs"}), "// Created from other.rs"),
        call(
            "format",
            json!({}),
            " create mode 100644 alpha.cfg\n\tnew file:   beta.cfg\n\tmodified:   gamma.cfg\n+++ b/kept.rs",
        ),
        call(
            "Edit",
            json!({"file_path": "src/also.rs"}),
            "The file src/also.rs has been updated. Here is a snippet:\n1",
        ),
        filler(),
    ])
    .await;
    assert_eq!(report["counts"]["changed_files"], count(3, 5));
    assert_eq!(report["retention"]["changed_files"], 0.6);
}

#[tokio::test]
async fn an_agent_that_writes_commands_as_text_is_scored_too() {
    let report = compacted(&[
        say("user", "Begin with kept.cfg."),
        command("sed -i 's/a/b/' kept.cfg", ""),
        // The ledger has the start of an output, so the report is at the end of a long one.
        command("make format", &format!("{}\n\tmodified:   alpha.cfg\n\tmodified:   beta.cfg", prose(2, 1_000))),
        (0..30).flat_map(|_| command("make", "")).collect(),
    ])
    .await;
    assert_eq!(report["counts"]["changed_files"], count(1, 3));
    // Output is not typed by a person, so it is neither a message to keep nor a pause.
    assert_eq!(report["counts"]["user_messages"], count(1, 1));
    assert_eq!(report["cache_expiries"]["assumed"], 0);
}

#[tokio::test]
async fn a_literal_is_needed_when_a_later_call_takes_it_from_the_removed_history() {
    let report = compacted(&[
        say("user", "Refund the order of user_17."),
        call("read", json!({"path": "src/tax_rules.rs"}), "order 48151623, never_used_again"),
        filler(),
        call("refund", json!({"user": "user_17", "order": "48151623", "by": "src/tax_rules.rs", "id": "new_name"}), ""),
    ])
    .await;
    assert_eq!(report["counts"]["needed_literals"], count(1, 2));
}

#[tokio::test]
async fn a_message_too_long_for_the_ledger_counts_as_lost() {
    let report = compacted(&[
        say("user", "Tidy up."),
        say("assistant", "How?"),
        say("user", &prose(99, 6_000)),
        say("assistant", "I see."),
        say("user", "Go on.\n<system-reminder>Nobody typed this.</system-reminder>"),
        filler(),
    ])
    .await;
    assert_eq!(report["counts"]["user_messages"], count(2, 3));
}

#[tokio::test]
async fn a_summary_costs_five_input_tokens_for_each_of_its_own() {
    let report = compacted(&[say("user", "Tidy up."), filler()]).await;
    let parts = &report["cost_parts"];
    let tokens = parts["summary_output"].as_f64().unwrap() / 5.0 / report["summary_calls"].as_f64().unwrap();
    assert!((570.0..=600.0).contains(&tokens), "{report}");
    let sum: f64 = parts.as_object().unwrap().values().map(|part| part.as_f64().unwrap()).sum();
    assert!((sum - report["cost"].as_f64().unwrap()).abs() < 0.01);
}

#[tokio::test]
async fn without_timestamps_the_cache_expires_before_each_typed_message_on_both_sides() {
    let messages = [say("user", "One."), say("assistant", "Yes."), say("user", "Two.")].concat();
    let file = json!({"messages": messages}).to_string();
    // Each message is 6 tokens, so the requests are 6 and 18.
    let paused = replay(&file, "--window 16k").await;
    assert_eq!(paused["cache_expiries"], json!({"timed": 0, "assumed": 1}));
    assert!(paused["cost"] == 24.0 * 1.25 && paused["cost_without"] == paused["cost"], "{paused}");
    let warm = replay(&file, "--window 16k --no-pauses").await;
    assert!(warm["cost"] == 6.0 * 0.1 + 18.0 * 1.25 && warm["cost_without"] == warm["cost"], "{warm}");
}

#[tokio::test]
async fn a_transcripts_own_timestamps_say_when_the_cache_expired() {
    // Of three pauses between requests, only the one of six minutes outlasts the cache.
    let rows = [0, 0, 4, 4, 10, 10, 11].into_iter().zip(["user", "assistant"].into_iter().cycle()).enumerate();
    for format in ["pi", "claude", "codex"] {
        let lines = rows.clone().map(|(index, (minute, role))| {
            let message = json!({"role": role, "content": "Yes."});
            let mut row = match format {
                "pi" => json!({"type": "message", "message": message}),
                "codex" => json!({"type": "response_item", "payload": message}),
                _ => json!({"type": role, "uuid": format!("{}", index + 1), "parentUuid": format!("{index}"), "message": message}),
            };
            row["timestamp"] = json!(format!("2026-01-01T09:{minute:02}:00.000Z"));
            format!("{row}\n")
        });
        let report = replay(lines.collect::<String>(), "--window 16k").await;
        assert_eq!(report["cache_expiries"], json!({"timed": 1, "assumed": 0}), "{format}");
        assert_eq!(report["cost_parts"], report["cost_parts_without"]);
    }
}

#[tokio::test]
async fn real_shell_agents_and_support_agents_are_scored() {
    let Some(folder) = corpus("conversations") else { return };
    let first_line = |file| std::fs::read_to_string(folder.join(file)).unwrap().lines().next().unwrap().to_owned();
    let shell = replay(first_line("shell-agent.jsonl"), "--window 16k").await;
    assert_eq!(shell["counts"]["user_messages"], count(1, 1));
    assert!(shell["counts"]["changed_files"]["total"] != 0 && shell["counts"]["needed_literals"]["total"] != 0);
    let support = replay(first_line("support.jsonl"), "--window 8k").await;
    assert!(support["retention"]["changed_files"].is_null() && support["counts"]["needed_literals"]["total"] != 0);
}

#[tokio::test]
async fn recalls_are_counted_and_shown() {
    let notes = format!("{}.\nThe ferry leaves at noon.\n{}.", prose(1, 400), prose(2, 400));
    let asking = [say("assistant", "Done."), say("user", "When does the ferry leave?"), say("assistant", "Then.")];
    let report = compacted(&[say("user", "Look."), call("look", json!({}), &notes), filler(), asking.concat()]).await;
    let recalls = &report["recalls"];
    assert!(recalls["added"] == 1 && recalls["newest"][0]["text"].as_str().unwrap().contains("at noon"), "{recalls}");
}

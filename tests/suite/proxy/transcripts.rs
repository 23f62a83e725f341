//! `replay` and `count` read the files that agents really save, and refuse what they do not know.

use std::process::Output;

use crate::kit::*;

const REPLIES: u64 = 6;
const RESULT_TOKENS: u64 = 1_000;

fn run(command: &str, rows: &[Value]) -> Output {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("saved"), rows.iter().map(|row| format!("{row}\n")).collect::<String>()).unwrap();
    plimsoll(home.path()).args(command.split(' ')).arg("saved").output().unwrap()
}

fn report(command: &str, rows: &[Value]) -> Value {
    let output = run(&format!("{command} --json"), rows);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Each file below has so many replies, and a long text for each.
fn is_read_whole(rows: &[Value]) {
    let (replay, count) = (report("replay --window 64k", rows), report("count", rows));
    assert!(replay["turns"].as_u64().unwrap() >= REPLIES, "{replay}");
    let all = REPLIES * RESULT_TOKENS;
    assert!((all * 7 / 10..all * 15 / 10).contains(&count["total"].as_u64().unwrap()), "{count}");
}

fn claude_code() -> Vec<Value> {
    let row = |at: u64| {
        let (role, text) = if at.is_multiple_of(2) {
            ("user", prose(at, RESULT_TOKENS))
        } else {
            ("assistant", format!("Done {at}."))
        };
        let message = json!({"role": role, "id": format!("msg_{at}"), "content": [{"type": "text", "text": text}]});
        let parent = at.checked_sub(1).map(|before| format!("row-{before}"));
        json!({"type": role, "uuid": format!("row-{at}"), "parentUuid": parent, "sessionId": "s", "message": message})
    };
    (0..REPLIES * 2).map(row).collect()
}

#[test]
fn a_boundary_whose_parent_is_not_in_the_file_loses_no_turn() {
    let mut rows = claude_code();
    rows[6]["parentUuid"] = json!("boundary");
    let boundary = json!({"type": "system", "subtype": "compact_boundary", "uuid": "boundary", "parentUuid": null, "logicalParentUuid": "gone"});
    rows.insert(6, boundary);
    is_read_whole(&rows);
    assert!(String::from_utf8_lossy(&run("replay --window 64k", &rows).stderr).contains("parent is not in the file"));
}

#[test]
fn a_sub_agents_file_is_read() {
    let mut rows = claude_code();
    rows.iter_mut().for_each(|row| row["isSidechain"] = json!(true));
    is_read_whole(&rows);
}

#[test]
fn a_codex_rollout_with_bare_items_is_read() {
    let mut rows = vec![
        json!({"id": "0198", "timestamp": "2025-08-01T10:00:00Z", "instructions": null}),
        json!({"record_type": "state"}),
        json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Look around."}]}),
    ];
    for step in 0..REPLIES {
        rows.push(json!({"type": "function_call", "call_id": format!("c{step}"), "name": "shell", "arguments": "{}"}));
        rows.push(json!({"type": "function_call_output", "call_id": format!("c{step}"), "output": prose(step, RESULT_TOKENS)}));
    }
    is_read_whole(&rows);
}

#[test]
fn an_opencode_export_is_read() {
    let reply = |step: u64| {
        let state = json!({"status": "completed", "input": {"filePath": "a"}, "output": prose(step, RESULT_TOKENS)});
        let call = json!({"type": "tool", "callID": format!("c{step}"), "tool": "read", "state": state});
        json!({"info": {"role": "assistant", "modelID": "gpt-4o"}, "parts": [{"type": "step-start"}, call, {"type": "step-finish"}]})
    };
    let task = json!({"info": {"role": "user"}, "parts": [{"type": "text", "text": "Look around."}]});
    let messages: Vec<Value> = [task].into_iter().chain((0..REPLIES).map(reply)).collect();
    is_read_whole(&[json!({"info": {"id": "ses_1"}, "messages": messages})]);
}

#[test]
fn a_gemini_cli_chat_is_read_as_one_document_and_as_a_log() {
    let reply = |step: u64| {
        let result =
            json!([{"functionResponse": {"name": "read_file", "response": {"output": prose(step, RESULT_TOKENS)}}}]);
        let call = json!({"id": format!("c{step}"), "name": "read_file", "args": {}, "result": result});
        json!({"id": format!("m{step}"), "type": "gemini", "content": "", "toolCalls": [call]})
    };
    let task = json!({"id": "task", "type": "user", "content": "Look around."});
    let messages: Vec<Value> = [task].into_iter().chain((0..REPLIES).map(reply)).collect();
    is_read_whole(&[json!({"sessionId": "s", "messages": messages})]);
    is_read_whole(&[vec![json!({"sessionId": "s"})], messages, vec![reply(REPLIES - 1)]].concat());
}

#[test]
fn a_shape_that_is_not_known_is_refused() {
    let file = [json!({"messages": [{"speaker": "human", "said": prose(1, RESULT_TOKENS)}]})];
    for command in ["count", "replay --window 64k"] {
        let output = run(command, &file);
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("neither a request body"));
    }
}

#[test]
fn what_a_transcript_lacks_is_taken_from_its_usage_and_said() {
    let mut rows = claude_code();
    rows[1]["message"]["usage"] =
        json!({"input_tokens": 1_000, "cache_creation_input_tokens": 8_000, "cache_read_input_tokens": 12_000});
    let number = |command: &str, key: &str| report(command, &rows)[key].as_u64().unwrap();
    let replay = "replay --window 64k";
    let added = number(replay, "peak_tokens") - number(&format!("{replay} --as-saved"), "peak_tokens");
    for tokens in [added, number(replay, "from_usage"), number("count", "from_usage")] {
        assert!((19_000..21_000).contains(&tokens), "{tokens}");
    }
    for command in ["count", replay] {
        assert!(String::from_utf8_lossy(&run(command, &rows).stdout).contains("by its own usage"));
    }
}

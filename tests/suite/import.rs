//! Saved conversations are read as their agents wrote them.

use plimsoll::import::{self, Format, LoadError, Transcript};

use crate::kit::*;

fn say(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

fn load(bytes: &[u8]) -> (Transcript, Script) {
    let transcript = import::read(bytes).unwrap();
    let script = Script::of(&transcript);
    (transcript, script)
}

fn load_rows(rows: &[Value]) -> (Transcript, Script) {
    load(rows.iter().map(|row| format!("{row}\r\n\r\n")).collect::<String>().as_bytes())
}

#[test]
fn a_request_body_loads_back_from_every_api() {
    let original = script(20);
    for api in Api::ALL {
        let (file, loaded) = load(&render(&original, api, 19, &Style::default()));
        assert_eq!((loaded.api, file.format), (api, Format::Request));
        assert_eq!((&loaded.conversation.system, &loaded.conversation.tools), (&original.system, &original.tools));
        assert_eq!(loaded.conversation.turns[..19], original.turns[..19]);
    }
}

#[test]
fn a_pi_transcript_follows_its_branch_and_repairs_an_interrupted_call() {
    let row = |id, parent: &str, message| json!({"type": "message", "id": id, "parentId": parent, "message": message});
    let call = json!([{"type": "toolCall", "id": "call_1|fc_1", "name": "bash", "arguments": {"command": "ls"}}]);
    let (file, loaded) = load_rows(&[
        json!({"type": "session", "version": 3, "id": "s"}),
        row("a", "", say("user", "list")),
        row("b", "a", json!({"role": "assistant", "api": "openai-responses", "model": "m", "content": call})),
        row("c", "b", say("user", "abandoned")),
        row("d", "b", say("user", "stop")),
    ]);
    assert_eq!((file.format, loaded.api, file.model.as_deref()), (Format::Pi, Api::Responses, Some("m")));
    assert_eq!(loaded.conversation.turns.iter().flat_map(|turn| &turn.user).collect::<Vec<_>>(), ["list", "stop"]);
    assert!(loaded.warnings[0].contains("interrupted"));
}

#[test]
fn a_claude_code_transcript_joins_parallel_calls_and_crosses_compactions() {
    let row = |id, parent: &str, message: Value| {
        let kind = &message["role"];
        json!({"type": kind, "uuid": id, "parentUuid": parent, "message": message})
    };
    let call =
        |id| json!({"role": "assistant", "id": "m", "content": [{"type": "tool_use", "id": id, "name": "Read"}]});
    let result = |id| say("user", json!([{"type": "tool_result", "tool_use_id": id, "content": id}]));
    let (file, loaded) = load_rows(&[
        json!({"type": "file-history-snapshot"}),
        row("a", "", say("user", "read")),
        row("b", "a", call("one")),
        row("c", "b", call("two")),
        row("d", "c", result("two")),
        row("e", "b", result("one")),
        json!({"type": "system", "uuid": "f", "parentUuid": null, "logicalParentUuid": "e"}),
        json!({"type": "user", "uuid": "g", "parentUuid": "f", "isCompactSummary": true, "message": say("user", "s")}),
        row("h", "g", say("assistant", "done")),
        json!({"type": "user", "uuid": "i", "parentUuid": null, "isSidechain": true, "message": say("user", "side")}),
    ]);
    let turns = &loaded.conversation.turns;
    assert_eq!((file.format, turns.len(), loaded.warnings.len()), (Format::ClaudeCode, 2, 0));
    assert_eq!(turns[0].calls.iter().map(|step| &step.result).collect::<Vec<_>>(), ["one", "two"]);
}

#[test]
fn a_codex_rollout_honours_rollbacks() {
    let item = |payload| json!({"type": "response_item", "payload": payload});
    let (file, loaded) = load_rows(&[
        json!({"type": "session_meta", "payload": {"base_instructions": {"text": "Be brief."}}}),
        json!({"type": "turn_context", "payload": {"model": "m"}}),
        item(say("user", "undone")),
        json!({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}),
        item(say("user", "list")),
        item(json!({"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "ls"})),
        item(json!({"type": "custom_tool_call_output", "call_id": "c", "output": [{"text": "src"}]})),
    ]);
    let turn = &loaded.conversation.turns[0];
    assert_eq!((file.format, loaded.conversation.system.as_str()), (Format::Codex, "Be brief."));
    assert_eq!((turn.user.concat().as_str(), turn.calls[0].result.as_str()), ("list", "src"));
}

#[test]
fn damaged_files_name_the_line_and_utf16_loads() {
    let row = json!({"type": "message", "message": say("user", "héllo")});
    let error = import::read(format!("{row}\n\nnonsense\n{row}").as_bytes()).err().unwrap();
    assert!(matches!(error, LoadError::Syntax { line: 3, .. }), "{error}");
    assert!(import::read(format!("{row}\n{{\"type\":\"mes").as_bytes()).unwrap().warnings[0].contains("line 2"));
    let utf16: Vec<u8> = format!("\u{feff}{row}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&utf16).1.conversation.turns[0].user, ["héllo"]);
    assert!(matches!(import::read(b"[1]"), Err(LoadError::UnknownFormat)));
    assert!(matches!(import::read(b" \n"), Err(LoadError::Empty)));
}

#[test]
fn a_transcript_is_the_request_of_its_own_dialect_with_its_thinking_and_what_the_agent_added() {
    let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
    let reply = json!({"role": "assistant", "content": [thinking], "usage": {"input_tokens": 7, "cache_read_input_tokens": 900}});
    let (file, _) = load_rows(&[
        json!({"type": "user", "uuid": "a", "parentUuid": null, "isMeta": true, "message": say("user", "A skill.")}),
        json!({"type": "assistant", "uuid": "b", "parentUuid": "a", "message": reply}),
    ]);
    let history = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["messages"].clone();
    let skill = say("user", json!([{"type": "text", "text": "A skill."}]));
    assert_eq!(history(&file.request()), json!([skill, say("assistant", json!([thinking]))]));
    let (first, usage) = file.first_measured().unwrap();
    assert_eq!((history(&first), usage), (json!([skill]), 907));
}

//! Rules of Gemini.

use serde_json::Value;

use super::{Invalid, require};
use crate::sim::json::{Lenient, blocks};
use crate::sim::{Endpoint, Request};

pub(super) fn validate(request: &Request) -> Result<(), Invalid> {
    let contents = request.items();
    require!(
        !request.body.has("cachedContent")
            || !["systemInstruction", "tools", "toolConfig"].iter().any(|key| request.body.has(key)),
        "cached_content",
        "CachedContent can not be used with GenerateContent request setting system_instruction, tools or tool_config."
    );
    if request.endpoint == Endpoint::CountTokens {
        return Ok(());
    }
    let mut due = 0;
    let mut previous = "";
    for (index, content) in contents.iter().enumerate() {
        let role = content["role"].as_str().unwrap_or("user");
        require!(matches!(role, "user" | "model"), "role", "Please use a valid role: user, model.");
        require!(!parts(content).is_empty(), "empty_content", "contents[{index}].parts must not be empty.");
        require!(index > 0 || role == "user", "first_role", "Please ensure that the first turn is a user turn.");
        let count = |key| parts(content).iter().filter(|part| part.has(key)).count();
        let (calls, responses) = (count("functionCall"), count("functionResponse"));
        require!(
            responses == 0 || (due > 0 && role == "user"),
            "orphan_result",
            "Please ensure that function response turn comes immediately after a function call turn."
        );
        require!(responses == due, "missing_result", "{RESPONSE_COUNT}");
        require!(
            calls == 0 || (previous, role) == ("user", "model"),
            "turn_order",
            "Please ensure that function call turn comes immediately after a user turn or after a function response \
             turn."
        );
        (due, previous) = (calls, role);
    }
    require!(due == 0, "missing_result", "{RESPONSE_COUNT}");
    require!(previous == "user", "trailing_assistant", "Please ensure that multiturn requests end with a user role.");
    if request.model.starts_with("gemini-1") || request.model.starts_with("gemini-2") {
        return Ok(());
    }
    current_turn_is_signed(contents)
}

fn current_turn_is_signed(contents: &[Value]) -> Result<(), Invalid> {
    let opens_turn =
        |content: &Value| content["role"] != "model" && parts(content).iter().any(|part| !part.has("functionResponse"));
    for (index, content) in contents.iter().enumerate().rev().take_while(|(_, content)| !opens_turn(content)) {
        let Some(call) = parts(content).iter().find(|part| part.has("functionCall")) else { continue };
        require!(
            call.field("thoughtSignature").as_str().is_some_and(|signature| !signature.is_empty()),
            "signature",
            "Function call is missing a thought_signature in functionCall parts. This is required for tools to work \
             correctly. Additional data, function call `default_api:{}` , position {}.",
            call.field("functionCall").str("name"),
            index + 1
        );
    }
    Ok(())
}

fn parts(content: &Value) -> &[Value] {
    blocks(&content["parts"])
}

const RESPONSE_COUNT: &str = "Please ensure that the number of function response parts is equal to the number of \
                              function call parts of the function call turn.";

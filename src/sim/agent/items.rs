//! Writes a script's turns in each API.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Style;
use crate::sim::json::Lenient;
use crate::sim::{Api, Conversation, Input, Step, Tool, Turn, ids};

pub(super) struct Writer<'a> {
    pub api: Api,
    pub conversation: &'a Conversation,
    pub style: &'a Style,
}

impl Writer<'_> {
    /// The request that follows `history`, whose turns are copied and not serialized again.
    pub fn body(&self, history: &[Bytes]) -> Bytes {
        let system = &self.conversation.system;
        let mut head = self.frame().to_string();
        head.pop();
        head += &format!(",\"{}\":[", self.api.history_key());
        if matches!(self.api, Api::Chat | Api::Ollama) && !system.is_empty() {
            head += &format!("{},", json!({"role": "system", "content": system}));
        }
        let input = serialize(&self.input(history.len(), self.style.cache_marker));
        let mut body = head.into_bytes();
        body.reserve(history.iter().map(Bytes::len).sum::<usize>() + input.len() + 2);
        history.iter().chain([&input]).for_each(|items| body.extend_from_slice(items));
        body.pop_if(|last| *last == b',');
        body.extend_from_slice(b"]}");
        body.into()
    }

    /// A finished turn: what its request added, and the assistant's reply.
    pub fn turn(&self, index: usize, thinking: Option<&Value>) -> Bytes {
        let mut items = self.input(index, false);
        items.extend(self.conversation.turns.get(index).into_iter().flat_map(|turn| self.reply(turn, thinking)));
        serialize(&items)
    }

    /// Every field but the history.
    fn frame(&self) -> Value {
        let Style { model, stream, thinking, max_output, .. } = self.style;
        let mut frame = match self.api {
            Api::Chat => json!({"model": model, "stream": stream, "max_completion_tokens": max_output}),
            Api::Responses => {
                json!({"model": model, "stream": stream, "max_output_tokens": max_output, "store": false})
            }
            Api::Anthropic => json!({"model": model, "stream": stream, "max_tokens": max_output}),
            Api::Gemini => json!({"generationConfig": {"maxOutputTokens": max_output}}),
            Api::Ollama => json!({"model": model, "stream": stream, "options": {"num_predict": max_output}}),
        };
        if *stream && self.api == Api::Chat {
            frame["stream_options"] = json!({"include_usage": true});
        }
        match self.api {
            _ if !thinking => {}
            Api::Chat => frame["reasoning_effort"] = json!("medium"),
            Api::Responses => {
                frame["reasoning"] = json!({"effort": "medium"});
                frame["include"] = json!(["reasoning.encrypted_content"]);
            }
            Api::Anthropic => frame["thinking"] = json!({"type": "adaptive"}),
            Api::Gemini => frame["generationConfig"]["thinkingConfig"] = json!({"includeThoughts": true}),
            Api::Ollama => frame["think"] = json!(true),
        }
        let Conversation { system, tools, .. } = self.conversation;
        match self.api {
            Api::Responses if !system.is_empty() => frame["instructions"] = json!(system),
            Api::Anthropic if !system.is_empty() => frame["system"] = json!(system),
            Api::Gemini if !system.is_empty() => frame["systemInstruction"] = json!({"parts": [{"text": system}]}),
            _ => {}
        }
        if !tools.is_empty() && !self.style.results_as_user {
            let tools: Value = tools.iter().map(|tool| self.tool(tool)).collect();
            frame["tools"] = if self.api == Api::Gemini { json!([{"functionDeclarations": tools}]) } else { tools };
        }
        for (key, value) in &self.style.extra {
            frame[key] = value.clone();
        }
        frame
    }

    fn tool(&self, Tool { name, description, parameters }: &Tool) -> Value {
        let key = if self.api == Api::Anthropic { "input_schema" } else { "parameters" };
        let mut tool = json!({"name": name, "description": description, key: parameters});
        match self.api {
            Api::Chat | Api::Ollama => tool = json!({"type": "function", "function": tool}),
            Api::Responses => tool["type"] = json!("function"),
            Api::Anthropic | Api::Gemini => {}
        }
        tool
    }

    /// What a turn's request adds: the results of the turn before, and the user's messages.
    fn input(&self, index: usize, marked: bool) -> Vec<Value> {
        let turns = &self.conversation.turns;
        let mut steps = index.checked_sub(1).and_then(|last| turns.get(last)).map_or(&[][..], |turn| &turn.calls);
        let mut texts: Vec<Cow<'_, str>> = Vec::new();
        if self.style.results_as_user {
            let steps = std::mem::take(&mut steps).iter();
            texts.extend(steps.map(|step| format!("Output of {}:\n{}", step.name, step.result).into()));
        }
        texts.extend(turns.get(index).into_iter().flat_map(|turn| &turn.user).map(Cow::from));
        let mut items: Vec<Value> = steps.iter().map(|step| self.result(step)).collect();
        match self.api {
            _ if items.is_empty() && texts.is_empty() => {}
            Api::Chat | Api::Ollama if texts.is_empty() => {}
            Api::Chat | Api::Ollama => items.push(json!({"role": "user", "content": texts.join("\n\n")})),
            Api::Responses => items.extend(texts.iter().map(
                |text| json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}),
            )),
            Api::Anthropic if !marked && items.is_empty() && texts.len() == 1 => {
                items.push(json!({"role": "user", "content": texts[0]}));
            }
            Api::Anthropic => {
                items.extend(texts.iter().map(|text| json!({"type": "text", "text": text})));
                if let Some(last) = items.last_mut().filter(|_| marked) {
                    last["cache_control"] = json!({"type": "ephemeral"});
                }
                items = vec![message("user", "content", items)];
            }
            Api::Gemini => {
                items.extend(texts.iter().map(|text| json!({"text": text})));
                items = vec![message("user", "parts", items)];
            }
        }
        items
    }

    fn result(&self, Step { id, name, input, result, failed }: &Step) -> Value {
        match (self.api, input) {
            (Api::Anthropic, _) if *failed => {
                json!({"type": "tool_result", "tool_use_id": id, "content": result, "is_error": true})
            }
            (Api::Chat, _) => json!({"role": "tool", "tool_call_id": id, "content": result}),
            (Api::Ollama, _) => json!({"role": "tool", "tool_call_id": id, "tool_name": name, "content": result}),
            (Api::Responses, Input::Json(_)) => {
                json!({"type": "function_call_output", "call_id": id, "output": result})
            }
            (Api::Responses, _) => json!({"type": "custom_tool_call_output", "call_id": id, "output": result}),
            (Api::Anthropic, _) => json!({"type": "tool_result", "tool_use_id": id, "content": result}),
            (Api::Gemini, _) => json!({"functionResponse": {"id": id, "name": name, "response": {"output": result}}}),
        }
    }

    fn call(&self, Step { id, name, input, .. }: &Step) -> Value {
        let arguments = input.arguments();
        match (self.api, input) {
            (Api::Chat, _) => {
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
            }
            (Api::Ollama, _) => json!({"id": id, "function": {"name": name, "arguments": arguments}}),
            (Api::Responses, Input::Custom(input)) => {
                json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
            }
            (Api::Responses, _) => {
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
            }
            (Api::Anthropic, _) => json!({"type": "tool_use", "id": id, "name": name, "input": arguments}),
            (Api::Gemini, _) => json!({"functionCall": {"id": id, "name": name, "args": arguments}}),
        }
    }

    fn reply(&self, turn: &Turn, thinking: Option<&Value>) -> Vec<Value> {
        let mut text = turn.text.clone();
        let mut calls = Vec::new();
        for step in &turn.calls {
            if self.style.results_as_user {
                text += &format!("\n<{0}>{1}</{0}>", step.name, step.input.arguments());
            } else {
                calls.push(self.call(step));
            }
        }
        let text = Some(text).filter(|text| !text.is_empty());
        match self.api {
            Api::Chat | Api::Ollama => {
                let content = text.or((self.api == Api::Ollama).then(String::new));
                let mut message = json!({"role": "assistant", "content": content});
                if !calls.is_empty() {
                    message["tool_calls"] = calls.into();
                }
                vec![message]
            }
            Api::Responses => responses_reply(text, calls, thinking),
            Api::Anthropic => {
                let text = text.map(|text| json!({"type": "text", "text": text}));
                vec![message("assistant", "content", thinking.cloned().into_iter().chain(text).chain(calls).collect())]
            }
            Api::Gemini => {
                let mut text = text.map(|text| json!({"text": text}));
                let placeholder = (!calls.is_empty()).then(|| json!("skip_thought_signature_validator"));
                if let Some((part, signature)) =
                    calls.first_mut().or(text.as_mut()).zip(thinking.cloned().or(placeholder))
                {
                    part["thoughtSignature"] = signature;
                }
                vec![message("model", "parts", text.into_iter().chain(calls).collect())]
            }
        }
    }
}

/// The items of one reply. Their ids tie them to the reasoning item, as the provider's own would.
fn responses_reply(text: Option<String>, calls: Vec<Value>, reasoning: Option<&Value>) -> Vec<Value> {
    let said =
        |text| json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
    let mut items: Vec<Value> = text.map(said).into_iter().chain(calls).collect();
    let Some(reasoning) = reasoning else { return items };
    for (position, item) in items.iter_mut().enumerate() {
        let prefix = match item.str("type") {
            "message" => "msg_",
            "function_call" => "fc_",
            _ => "ctc_",
        };
        item["id"] = json!(ids::in_group(prefix, reasoning.str("id"), position));
    }
    items.insert(0, reasoning.clone());
    items
}

fn message(role: &str, key: &str, blocks: Vec<Value>) -> Value {
    let mut message = json!({"role": role});
    message[key] = blocks.into();
    message
}

fn serialize(items: &[Value]) -> Bytes {
    items.iter().map(|item| item.to_string() + ",").collect::<String>().into()
}

//! Bedrock, as a front to the simulated Anthropic API: it checks who calls, translates Converse, and frames streams.

mod converse;
mod framing;
mod sigv4;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::script::Plan;
use super::{Call, Chunk, Outcome};
use crate::sim::Invalid;
use crate::sim::api::{Operation, Route};
use crate::sim::json::{self, Lenient};
use crate::sim::validate::require;
pub(super) use sigv4::AwsKey;

/// The request as a body of the Anthropic API.
pub(super) fn read(operation: Operation, call: &Call, body: &[u8], key: Option<&AwsKey>) -> Result<Vec<u8>, Invalid> {
    sigv4::verify(call, key, "bedrock")?;
    let body = json::parse(body).map_err(|_| Invalid::new("json", "Malformed input request."))?;
    if operation == Operation::Converse {
        return Ok(converse::request(&body)?.to_string().into_bytes());
    }
    require!(body["anthropic_version"] == "bedrock-2023-05-31", "version", "anthropic_version: Field required");
    if let Some(extra) = ["model", "stream"].into_iter().find(|key| body.has(key)) {
        return Err(Invalid::new("extra_field", format!("{extra}: Extra inputs are not permitted")));
    }
    Ok(body.to_string().into_bytes())
}

/// Bedrock serves the other APIs too: under `/openai`, and as Mantle under `/anthropic` and `/v1`.
pub(super) fn verify_if_signed(route: &Route, call: &Call, key: Option<&AwsKey>) -> Result<(), Invalid> {
    let is_signed = call.headers.get("authorization").is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"));
    let service = if call.path.starts_with("/openai/") { "bedrock" } else { "bedrock-mantle" };
    if is_signed && key.is_some() && route.bedrock.is_none() { sigv4::verify(call, key, service) } else { Ok(()) }
}

/// An answer of the Anthropic API as Bedrock gives it. A scripted overflow of a stream arrives inside the stream.
pub(super) fn answer(operation: Operation, route: &Route, call: &Call, plan: Plan) -> Plan {
    let Some(Chunk::Data(first)) = plan.chunks.first() else { return plan };
    let whole = json::parse(first).unwrap_or_default();
    if plan.status == 400 && route.stream && call.outcome == Outcome::Fault {
        return stream(plan, vec![Chunk::data(framing::exception("validationException", &error(call, &whole)))]);
    }
    if plan.status != 200 {
        let kind = match plan.status {
            403 => "InvalidSignatureException",
            429 => "ThrottlingException",
            500.. => "ServiceUnavailableException",
            _ => "ValidationException",
        };
        let chunks = vec![Chunk::data(error(call, &whole).to_string())];
        return Plan { headers: vec![("x-amzn-errortype".into(), kind.into())], chunks, ..plan };
    }
    if !route.stream {
        let is_converse = operation == Operation::Converse && whole.is_object();
        return if is_converse {
            Plan { chunks: vec![Chunk::data(converse::reply(&whole).to_string())], ..plan }
        } else {
            plan
        };
    }
    let framed = |chunk: &Chunk| {
        let Chunk::Data(bytes) = chunk else { return chunk.clone() };
        let text = String::from_utf8_lossy(bytes);
        let data = text.lines().find_map(|line| line.strip_prefix("data: ")).unwrap_or_default();
        let events = match operation {
            Operation::Converse => converse::events(&serde_json::from_str(data).unwrap_or_default()),
            Operation::Invoke => vec![("chunk", json!({"bytes": BASE64_STANDARD.encode(data)}))],
        };
        Chunk::data(events.iter().flat_map(|(name, payload)| framing::event(name, payload)).collect::<Vec<u8>>())
    };
    // A frame may reach a client in any number of pieces.
    let halves = |chunk: Chunk| match chunk {
        Chunk::Data(mut bytes) => vec![Chunk::Data(bytes.split_to(bytes.len() / 2)), Chunk::Data(bytes)],
        other => vec![other],
    };
    let chunks = plan.chunks.iter().map(framed).flat_map(halves).collect();
    stream(plan, chunks)
}

fn stream(plan: Plan, chunks: Vec<Chunk>) -> Plan {
    Plan { status: 200, content_type: "application/vnd.amazon.eventstream".into(), chunks, ..plan }
}

fn error(call: &Call, anthropics: &Value) -> Value {
    json!({"message": match anthropics["error"].str("message") {
        "prompt is too long" => "Input is too long for requested model.".to_owned(),
        message if call.outcome == Outcome::Overflow => format!("The model returned the following errors: {message}"),
        message => message.to_owned(),
    }})
}

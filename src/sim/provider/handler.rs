//! Decides what a model request gets, and notes it in the call's record.

use serde_json::json;

use super::cache::Lookup;
use super::encoding::{MAX_BODY_BYTES, decompress};
use super::held::Items;
use super::script::{CUT_SHORT_DIVISOR, Plan};
use super::{Call, Fault, Options, Outcome, Shared, Summary, bedrock, demands, summary};
use crate::sim::api::Route;
use crate::sim::json::Lenient;
use crate::sim::validate::{require, validate};
use crate::sim::wire::errors::{self, Excess};
use crate::sim::wire::{self, EncodedReply, Usage};
use crate::sim::{Api, Endpoint, Invalid, Reply, Request, Stop};

pub(super) fn plan_reply(shared: &Shared, options: &Options, route: &Route, call: &mut Call) -> Plan {
    let plan = plan_in_api(shared, options, route, call);
    match route.bedrock {
        Some(operation) => bedrock::answer(operation, route, call, plan),
        None if route.is_interaction => shared.state.lock().interactions.answer(call, plan),
        None if route.api == Api::Responses && is_polled(call) => shared.state.lock().held.in_background(call, plan),
        None => plan,
    }
}

fn is_polled(call: &Call) -> bool {
    let polls = |body: serde_json::Value| body["background"] == true && body["stream"] != true;
    call.text().contains("\"background\"") && polls(call.json())
}

fn plan_in_api(shared: &Shared, options: &Options, route: &Route, call: &mut Call) -> Plan {
    let body = match decompress(&call.headers, &call.body) {
        Ok(body) if body.len() > options.max_bytes.min(MAX_BODY_BYTES) => return too_large(call),
        Ok(body) => body,
        Err(error) => return refuse(call, Invalid::new("encoding", format!("Could not decode the body: {error}"))),
    };
    let (mut request, input) = match read(shared, route, call, &body) {
        Ok(read) => read,
        Err(invalid) => return refuse(call, invalid),
    };
    request.units.iter_mut().for_each(|unit| unit.tokens = (unit.tokens as f64 * options.scale).round() as u64);
    call.input_tokens = request.tokens();
    if let Err(invalid) = validate(&request, options.rules).and_then(|()| betas(&request, call)) {
        return refuse(call, invalid);
    }
    let extends = request.is_resumed() && shared.state.lock().cache.look_up(&request).extends;
    if let Err(invalid) = demands::check(options, &request, extends) {
        return refuse(call, invalid);
    }
    if route.endpoint == Endpoint::CountTokens {
        return wire::token_count(route.api, call.input_tokens).into();
    }
    let fault = {
        let mut state = shared.state.lock();
        state.loaded = Some(request.model.clone());
        if call.summary { None } else { state.faults.pop_front() }
    };
    let (gate, fault) = match fault {
        Some(Fault::Hold(gate)) => (Some(gate), None),
        fault => (None, fault),
    };
    let excess = if fault.is_none() { fit(&mut request, options, call) } else { None };
    let lookup = shared.state.lock().cache.look_up(&request);
    call.extends_previous = lookup.extends;
    let mut valid = ValidRequest { shared, options, request, input, lookup, call };
    let plan = match excess {
        Some(excess) => {
            valid.call.outcome = Outcome::Overflow;
            errors::overflow(&valid.request, &excess, options.error_numbers).into()
        }
        None if valid.call.summary => valid.summarize(),
        None => valid.reply(fault),
    };
    Plan { gate: plan.gate.or(gate), ..plan }
}

/// The request with all that it names, and its input if that is to be held.
fn read(shared: &Shared, route: &Route, call: &Call, body: &[u8]) -> Result<(Request, Option<Items>), Invalid> {
    let key = shared.state.lock().aws_key.clone();
    let translated = route.bedrock.map(|operation| bedrock::read(operation, call, body, key.as_ref())).transpose()?;
    bedrock::verify_if_signed(route, call, key.as_ref())?;
    let interaction = route.is_interaction.then(|| shared.state.lock().interactions.read(call, body)).transpose()?;
    let mut request = Request::read(route, translated.or(interaction).as_deref().unwrap_or(body))?;
    let input = shared.state.lock().held.resolve(&call.headers, &mut request)?;
    Ok((request, input))
}

pub(super) fn too_large(call: &mut Call) -> Plan {
    call.outcome = Outcome::TooLarge;
    errors::error(call.api, 413, "Request exceeds the maximum size").into()
}

fn refuse(call: &mut Call, invalid: Invalid) -> Plan {
    let status = match invalid.rule {
        "aws_signature" => 403,
        "reasoning_not_stored" | "unknown_item" => 404,
        _ => 400,
    };
    let wire = errors::error(call.api, status, &invalid.message);
    call.outcome = Outcome::Invalid(invalid);
    wire.into()
}

fn betas(request: &Request, call: &Call) -> Result<(), Invalid> {
    let mut betas = call.headers.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok());
    let is_allowed = betas.any(|list| list.contains("thinking-binding-controls"));
    let binds = request.body["thinking"].has("block_binding");
    require!(is_allowed || !binds, "beta", "thinking.block_binding: Extra inputs are not permitted");
    Ok(())
}

/// Checks the request against the window. Ollama cuts it to fit instead, as does `truncation: "auto"`.
fn fit(request: &mut Request, options: &Options, call: &mut Call) -> Option<Excess> {
    let ollama = request.api == Api::Ollama;
    let limit = request.body["options"]["num_ctx"].as_u64().filter(|_| ollama).unwrap_or(options.window);
    let input = call.input_tokens;
    if input <= limit {
        let counts = options.count_output && !ollama && request.api != Api::Gemini;
        let output = request.max_output.filter(|output| counts && input.saturating_add(*output) > limit)?;
        return Some(Excess { input, output: Some(output), limit });
    }
    if (!ollama && request.body["truncation"] != "auto") || request.body["truncate"] == false {
        return Some(Excess { input, output: None, limit });
    }
    let mut units = std::mem::take(&mut request.units);
    let (before, items, mut tokens) = (units.len(), request.items(), input);
    units.retain(|unit| {
        let droppable =
            unit.place.is_some_and(|(index, _)| index + 1 < items.len() && items[index]["role"] != "system");
        let dropped = droppable && tokens > limit;
        tokens -= if dropped { unit.tokens } else { 0 };
        !dropped
    });
    let kept_tokens = if tokens > limit { limit / OLLAMA_CUT_DIVISOR } else { tokens };
    call.outcome = Outcome::Truncated { dropped: before - units.len(), kept_tokens };
    request.units = units;
    None
}

/// A valid request on its way to an answer.
struct ValidRequest<'a> {
    shared: &'a Shared,
    options: &'a Options,
    request: Request,
    /// What is held of it once it is answered.
    input: Option<Items>,
    lookup: Lookup,
    call: &'a mut Call,
}

impl ValidRequest<'_> {
    fn reply(&mut self, fault: Option<Fault>) -> Plan {
        let Some(fault) = fault else { return self.accept(&self.model_reply(), None).into() };
        self.call.outcome = Outcome::Fault;
        match fault {
            Fault::Hold(_) => self.accept(&self.model_reply(), None).into(),
            Fault::Usage(input) => self.accept(&self.model_reply(), Some(input)).into(),
            Fault::Length => self.accept(&Reply::default().with_stop(Stop::Length), None).into(),
            Fault::Reset => Plan::cut_short(self.accept(&self.model_reply(), None)),
            Fault::Hang => Plan::hang(),
            Fault::Error(status, message) => errors::error(self.request.api, status, &message).into(),
            Fault::Overflow(limit) => {
                let excess = Excess { input: self.call.input_tokens, output: None, limit };
                errors::overflow(&self.request, &excess, self.options.error_numbers).into()
            }
            Fault::Raw { status, content_type, chunks } => {
                Plan { gate: None, status, content_type, headers: Vec::new(), chunks }
            }
        }
    }

    fn model_reply(&self) -> Reply {
        // The closure runs without the lock, so it may steer the provider.
        let replier = self.shared.state.lock().replier.clone();
        match replier {
            _ if self.request.only_warms() => Reply::default().with_stop(Stop::Length),
            Some(replier) => replier(&self.request),
            None if self.request.thinking => Reply::text(DEFAULT_TEXT).with_thinking("Let me consider what is next."),
            None => Reply::text(DEFAULT_TEXT),
        }
    }

    fn summarize(&mut self) -> Plan {
        let (behaviour, number) = {
            let mut state = self.shared.state.lock();
            state.summaries_asked += 1;
            (state.next_summaries.pop_front().unwrap_or_else(|| state.summary.clone()), state.summaries_asked)
        };
        if !matches!(behaviour, Summary::Standard | Summary::Text(_) | Summary::Repeating(_)) {
            self.call.outcome = Outcome::Fault;
        }
        let window = self.request.body["options"]["num_ctx"].as_u64().unwrap_or(self.options.window);
        let budget = summary::budget(window, self.request.max_output);
        let gate = Some(self.shared.summary_gate.clone());
        let mut reply = match behaviour {
            Summary::Standard => Reply::text(summary::standard(number, budget)),
            Summary::Text(text) => Reply::text(text),
            Summary::Repeating(beginning) => {
                Reply::text(summary::repeating(number, &self.request.body.to_string(), beginning))
            }
            Summary::Empty => Reply::default(),
            Summary::CutOff => {
                let text = summary::standard(number, budget);
                Reply::text(&text[..text.len() / CUT_SHORT_DIVISOR]).with_stop(Stop::Length)
            }
            Summary::ToolCall => Reply::text("Let me look first.").with_call("read", json!({"path": "README.md"})),
            Summary::Refusal => Reply::text("I can't help with that.").with_stop(Stop::Refusal),
            Summary::Hang => return Plan::hang(),
            Summary::Error(status) => {
                return Plan { gate, ..errors::error(self.request.api, status, "The request failed.").into() };
            }
        };
        reply.thinking = self.request.thinking.then(|| "Let me sum up.".into());
        Plan { gate, ..self.accept(&reply, None).into() }
    }

    /// Caches the prompt and writes the reply.
    fn accept(&mut self, reply: &Reply, reported_input: Option<u64>) -> EncodedReply {
        self.shared.state.lock().cache.store(&self.lookup, self.call.summary);
        let read = match self.call.outcome {
            Outcome::Truncated { kept_tokens, .. } => kept_tokens,
            _ => self.call.input_tokens,
        };
        self.call.cached_tokens = self.lookup.cached.min(read);
        self.call.output_tokens = reply.tokens();
        let input = reported_input.unwrap_or(read);
        let usage = Usage { input, cached: self.call.cached_tokens.min(input), output: self.call.output_tokens };
        let answer = wire::answer(&self.request, reply, usage);
        if let Some(input) = self.input.take() {
            self.shared.state.lock().held.keep(&self.call.headers, input, &answer);
        }
        answer
    }
}

const DEFAULT_TEXT: &str = "Understood. I will carry on.";
/// Where dropping messages is not enough, the simulated Ollama keeps half a window, so that its count shows the cut.
const OLLAMA_CUT_DIVISOR: u64 = 2;

//! Anthropic thinking signatures. Each one holds what it is bound to, so checking it needs no memory.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::invalid::Invalid;
use super::json::{Lenient, blocks, link};
use super::request::Request;

/// What precedes a thinking block.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The chain of tools, system prompt and messages, without thinking.
    prefix: u64,
    /// The signature of the thinking block before. It reveals a gap.
    previous: u64,
    /// How many thinking blocks came before. It reveals restored blocks.
    depth: u64,
}

/// Signs the thinking that opens the reply to `request`.
pub(super) fn sign(request: &Request, thinking: &str) -> String {
    let (_, Context { prefix, previous, depth }) = thinking_blocks(request);
    format!("{MARK}{:016x}{prefix:016x}{previous:016x}{depth:016x}", xxh3_64(thinking.as_bytes()))
}

/// Checks every thinking block. Without `bind`, a block may move, and another provider's signature passes.
pub(super) fn verify(request: &Request, bind: bool) -> Result<(), Invalid> {
    for (block, (item, position), now) in thinking_blocks(request).0 {
        let refuse = |rule, detail: &str| {
            let place = format!("messages.{item}.content.{position}");
            Err(Invalid::new(rule, format!("{place}: Invalid `signature` in `thinking` block{detail}")))
        };
        let Some((text, signed)) = decode(signature_of(block)) else {
            if bind || signature_of(block).is_empty() {
                return refuse("signature", "");
            }
            continue;
        };
        if text != xxh3_64(block.str("thinking").as_bytes()) {
            return refuse("thinking_modified", ". Thinking blocks cannot be modified.");
        }
        let follows = now.depth == 0 || (now.previous == signed.previous && now.depth <= signed.depth);
        if bind && !(follows && now.prefix == signed.prefix) {
            return refuse("thinking_binding", ". The block is bound to a different conversation.");
        }
    }
    Ok(())
}

type Found<'a> = (&'a Value, (usize, usize), Context);

/// Each thinking block with its place and context, and the context at the end of the request.
fn thinking_blocks(request: &Request) -> (Vec<Found<'_>>, Context) {
    let items = request.items();
    let mut found = Vec::new();
    let mut context = Context::default();
    for unit in &request.units {
        let block = unit.place.and_then(|place| Some((blocks(&items.get(place.0)?["content"]).get(place.1)?, place)));
        match block {
            Some((block, place)) if matches!(block.str("type"), "thinking" | "redacted_thinking") => {
                found.push((block, place, context));
                context.previous = xxh3_64(signature_of(block).as_bytes());
                context.depth += 1;
            }
            _ => context.prefix = link(context.prefix, unit.hash),
        }
    }
    (found, context)
}

fn signature_of(block: &Value) -> &str {
    block["signature"].as_str().unwrap_or(block.str("data"))
}

fn decode(signature: &str) -> Option<(u64, Context)> {
    let digits = signature.strip_prefix(MARK)?;
    let word = |index: usize| u64::from_str_radix(digits.get(index * WORD_DIGITS..(index + 1) * WORD_DIGITS)?, 16).ok();
    Some((word(0)?, Context { prefix: word(1)?, previous: word(2)?, depth: word(3)? }))
}

const MARK: &str = "EsIM";
/// The hexadecimal digits of a `u64`.
const WORD_DIGITS: usize = 16;

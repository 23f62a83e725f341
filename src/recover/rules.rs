//! General rules on status and vocabulary, for errors that no table lists. They read normalized text.

use super::numbers::Numbers;
use super::pattern::error_pattern;
use super::{Class, Fault};
use crate::text::Pattern;

/// Whether the error is about how much was sent lately, however much it talks of tokens.
pub(super) fn is_rate_limit(status: u16, text: &str) -> bool {
    let names_the_window = text.lines().any(|line| WINDOW.matches(line) && EXCESS.matches(line));
    RATE.matches(text) || (!names_the_window && (status == 429 || QUOTA.matches(text) && status != 402))
}

/// The class of an error that is no rate limit. `Overflow` stands for `OutputBudget` too: the numbers tell them apart.
pub(super) fn class(status: u16, text: &str, numbers: &Numbers) -> Class {
    if matches!(status, 401 | 402) {
        // A plan that has a smaller window than the model is refused as a login is. Only the window's name tells.
        let is_overflow = status == 401 && text.lines().any(|line| WINDOW.matches(line) && is_overflow(line, numbers));
        return if is_overflow { Class::Overflow } else { Class::Other };
    }
    let counts_tokens = text.contains("token") || WINDOW.matches(text);
    if text.lines().any(|line| is_overflow(line, numbers)) && (counts_tokens || !BYTES.matches(text)) {
        return Class::Overflow;
    }
    let too_many_bytes = text.lines().any(|line| BODY.matches(line) && EXCESS.matches(line) && !PART.matches(line));
    if status == 413 || too_many_bytes { Class::TooLarge } else { Class::Other }
}

/// What the provider dislikes about the history, if that is its complaint.
pub(super) fn fault(status: u16, text: &str) -> Option<Fault> {
    if matches!(status, 401..=403) {
        None
    } else if SIGNATURE.matches(text) {
        Some(Fault::Signature)
    } else {
        // Any status will do: llama.cpp reports a chat template's objections as 500.
        (STRUCTURE.matches(text) && !BAD_GENERATION.matches(text)).then_some(Fault::Structure)
    }
}

fn is_overflow(line: &str, numbers: &Numbers) -> bool {
    let proven = numbers.blame_output() || numbers.limit.zip(numbers.input).is_some_and(|(limit, input)| input > limit);
    if NOT_A_SIZE.matches(line) {
        return false;
    }
    if WINDOW.matches(line) && (proven || EXCESS.matches(line) || STATES_WINDOW.matches(line)) {
        // "outcap exceeds the limit of 8192, which is less than the context window" is a cap on the output alone.
        return !line.contains("outcap") || proven && !OUTPUT_CAP.matches(line) || INPUT.matches(line);
    }
    let blames_a_part = PART.matches(line) && !(TOKENS.matches(line) && INPUT.matches(line));
    if blames_a_part || (OUTPUT.matches(line) && !INPUT.matches(line)) {
        return false;
    }
    let tokens = TOKENS.matches(line);
    ADVICE.matches(line)
        || LONG_INPUT.matches(line)
        || tokens && (EXCESS.matches(line) || proven && INPUT.matches(line))
}

static RATE: Pattern = error_pattern!(
    r"\brate[ -]?limit|too many requests|throttl|\b(?:[io]?tp[mdh]|rp[mdh]|qp[ms])\b
    |(?:\bper[ -]|tokens? ?/ ?|requests? ?/ ?)(?:sec(?:ond)?|min(?:ute)?|hour|day|week|month)\b
    |\b(?:hourly|daily|weekly|monthly|usage|concurrency) (?:[a-z]+ ){0,2}(?:limit|quota|allowance|budget|cap)
    |tokens?, please wait|too many tokens (?:processed|used|consumed)|限流|频率|并发",
);
static QUOTA: Pattern = error_pattern!(
    r"\bquota\b|resource (?:has been )?exhausted|slow down|tokens?\b.*\b(?:(?:retry|try again) (?:in|after) \d|resets? (?:in|at))",
);
static WINDOW: Pattern = error_pattern!(
    r"context[ -]?(?:length|window|size|limit|overflow|exceeded|capacity|tokens|(?:is )?(?:full|too ))
    |(?:max(?:imum)?|models?|available|exceeds?(?: the)?|out of|fit in(?:to)?(?: the)?) context\b
    |\b(?:n|num) ctx\b|model len(?:gth)?\b|\bseq(?:uence)? len(?:gth)?\b|max position embeddings|上下文|\d ?k?(?:[ -]tokens?)?(?: of)? context\b",
);
static STATES_WINDOW: Pattern = error_pattern!(
    r"maximum context length is \d|n keep.*>=? ?n ctx
    |(?:supports? only|only supports?|supports? (?:up to|at most)|limited to)\b.{0,60}\bcontext\b",
);
static EXCESS: Pattern = error_pattern!(
    r"exceed|overflow|surpass|too (?:long|large|big|many|much)|(?:longer|larger|greater|bigger|more(?: tokens)?) than
    |\b(?:over|above|beyond|past|outside) (?:the|this|its|max|limit|model|context)|(?:not|nt) fit|\bfull\b
    |(?:limit|length|window) (?:was |has been )?(?:reached|hit)|(?:reached|hit) (?:the|its|max)|out of (?:context|room)
    |(?:must|should) (?:be|have) (?:<|less than|fewer than|at most)|\d (?:tokens )?> \d|超过|超出|超长|超限|过长|太长",
);
static INPUT: Pattern = error_pattern!(r"\b(?:inputs?|prompts?|messages|conversation|history|total)\b|输入");
static OUTPUT: Pattern = error_pattern!(
    r"\b(?:outcap|output|completion tokens|maximum tokens (?:you )?requested|requested max(?:imum)? tokens
    |budget tokens|thinking budget)\b",
);
static OUTPUT_CAP: Pattern = error_pattern!(r"(?:max(?:imum)? value|valid range) (?:for|of) outcap");
static TOKENS: Pattern =
    error_pattern!(r"\btokens\b|\btoken (?:count|limit|length|num|size|budget)|token ?数|max token");
static LONG_INPUT: Pattern = error_pattern!(
    r"\b(?:inputs?|prompt|messages?|conversation|history|chat)(?: (?:text|content|length|size))?(?: \(?\d+\)?)?
    (?: is| was| are| has grown)? (?:too (?:long|large|big)|exceed(?:s|ed)? (?:the )?(?:max|limit|model|allowed)|longer than)
    |(?:range of|exceeds? (?:the )?(?:models )?max(?:imum)?(?: allowed)?) (?:input|prompt) length
    |max(?:imum)? (?:input|prompt) length (?:is \d|exceeded)|(?:输入|prompt|对话).{0,12}(?:超长|过长|太长|长度超)",
);
static ADVICE: Pattern = error_pattern!(
    r"(?:reduce|shorten) (?:the |your )?(?:length of (?:the |your )?)?(?:messages|prompt|conversation)\b"
);
/// Limits on one field or attachment, which a shorter history does not cure.
static PART: Pattern = error_pattern!(
    r"\b(?:string|array) (?:too long|value length|above max)|\b(?:images?|pdf|pages|media|audio|video|file|headers?|uri
    |url|schema|logit bias|stop sequences|too many (?:tools|functions)|(?:tool|function) (?:name|description))\b",
);
/// Go's `context`, credentials and busy hardware borrow the vocabulary.
static NOT_A_SIZE: Pattern = error_pattern!(
    r"context (?:deadline|cancel)|out of memory|overloaded|\b(?:credits?|balance|afford|billing)\b
    |\b(?:access|auth|bearer|api|refresh) tokens?\b|余额",
);
static BODY: Pattern = error_pattern!(
    r"\b(?:payload|body|entity|content[ -]length|request (?:size|(?:is )?too (?:large|big)|exceeds the max(?:imum)? size)
    |message larger than max)\b|\brequest\b.*\d ?(?:bytes|[kmg]i?b)\b|请求体",
);
static BYTES: Pattern = error_pattern!(r"\bbytes\b|\d ?[kmg]i?b\b");
static SIGNATURE: Pattern = error_pattern!(
    r"(?:thinking|thought|reasoning).{0,60}signature|signature.{0,60}(?:thinking|thought|reasoning)
    |thinking.{0,80}cannot be modified|invalid data in redacted thinking|bound to a different conversation
    |invalid encrypted content|encrypted content.{0,120}could not be",
);
/// Some providers answer with an error when the model itself writes an invalid call.
static BAD_GENERATION: Pattern = error_pattern!(
    r"tool (?:use|call validation) failed|failed generation|match (?:the )?schema|malformed function call",
);
static STRUCTURE: Pattern = error_pattern!(
    r"(?:tool|function)[ -]?(?:use|calls?|results?|responses?|outputs?|messages?)\b.{0,100}
        (?:without|corresponding|preced|followed by|immediately (?:after|follow)|not found|not have (?:a )?response
        |must be unique|is equal to the number|exceeds the number|(?:not|nt) (?:match|follow))
    |\bno tool (?:call|output|result)s? found|(?:unexpected|orphan(?:ed)?|unmatched|duplicate|missing) tool (?:use|call|result)
    |role tool must|same number of function calls|tool call id.{0,40}(?:not|invalid)
    |without (?:its required|a corresponding)|\bitem with id.{0,80}not found
    |(?:must|should) alternate|alternat(?:e|ing) (?:between|roles|user)|successive (?:user|assistant)
    |(?:unexpected|expected last) role|invalid message order|no user (?:query|message)
    |(?:first|last|final|system) (?:message|turn).{0,30}(?:must|should)|must (?:start|begin|end) with an? (?:user|thinking)
    |expected thinking or redacted thinking|reasoning content.{0,60}(?:passed back|missing)|missing reasoning content
    |(?:content|text|parts|message|blocks?)\b.{0,50}(?:non-?(?:empty|whitespace)|(?:not|nt) be empty|is (?:blank|empty))
    |at least one (?:message|part)|must have either content or tool calls|compaction block misplaced",
);

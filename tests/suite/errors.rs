//! What provider errors are taken to mean.

use plimsoll::recover::{Class, Classifier, Diagnosis, Fault, Wording};
use serde_json::{Value, json};

fn classify(status: u16, message: &str) -> Diagnosis {
    Classifier::default().classify(status, json!({"error": {"message": message}}).to_string().as_bytes())
}

/// Checks rows of message, limit and input, in which 0 means unstated.
fn assert_all(status: u16, class: Class, rows: &[(&str, u64, u64)]) {
    let wrong: Vec<_> = rows
        .iter()
        .map(|row| (row, classify(status, row.0)))
        .filter(|(row, got)| {
            (got.class, got.limit.unwrap_or(0), got.input_tokens.unwrap_or(0)) != (class, row.1, row.2)
        })
        .map(|wrong| format!("{wrong:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn overflow_is_read_from_wordings_in_no_table() {
    let rows = [
        ("Prompt tokens (9001) exceeds context size (8192)", 8192, 9001),
        ("Prompt 262280 > 262144 maximum context length", 262_144, 262_280),
        ("Your conversation has 1,204,551 tokens, over the 1,048,576-token limit.", 1_048_576, 1_204_551),
        ("Context length exceeded: 5000 tokens (max 4096)", 4096, 5000),
        ("Input length 131393 exceeds the maximum allowed input length of 131040 tokens.", 131_040, 131_393),
        ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 4292", 4081, 4292),
        ("Request body too large for gpt-4o model. Max size: 8000 tokens.", 8000, 0),
        ("Requested tokens (2100) exceed context window of 2048", 2048, 2100),
        ("`inputs` must have less than 4096 tokens. Given: 4545", 4096, 4545),
        ("The number of tokens to keep is greater than the context length (n_keep: 5100 >= n_ctx: 4096)", 4096, 5100),
        ("llama-3.1-70b supports at most 8192 input tokens, but you sent 9000", 8192, 9000),
        (
            "maximum context length is 8192 tokens. You requested 9100 tokens (8000 in the messages, 600 in the functions, and 500 in the completion).",
            8192,
            8600,
        ),
        (
            "Error code: 400 - {'error': {'message': 'prompt is too long: 210000 tokens > 200000 maximum'}}",
            200_000,
            210_000,
        ),
        ("ContextWindowExceededError", 0, 0),
        ("Total tokens of image and text exceed max message tokens.", 0, 0),
        ("The conversation is too long, start a new one.", 0, 0),
        ("输入长度超过模型上下文限制", 0, 0),
    ];
    assert_all(400, Class::Overflow, &rows);
}

#[test]
fn arithmetic_tells_an_output_budget_from_an_overflow() {
    let rows = [
        ("prompt tokens (7,000) + max_tokens (2,000) exceeds the context window (8,192)", 8192, 7000),
        ("max_tokens=100000 cannot be greater than max_model_len=8192", 8192, 0),
        (
            "You passed 30000 input tokens and requested 4000 output tokens. However, the model's context length is only 32768 tokens",
            32_768,
            30_000,
        ),
    ];
    assert_all(400, Class::OutputBudget, &rows);
    assert_all(
        400,
        Class::Overflow,
        &[("prompt tokens (9000) + max_tokens (20) exceeds the context window (8192)", 8192, 9000)],
    );
}

#[test]
fn numbers_are_found_in_any_order_and_phrasing() {
    let rows = [
        ("tokens in request more than max tokens allowed", 0, 0),
        ("Request input tokens exceed model token limit. Reduce the input size.", 0, 0),
        (
            "Token sequence length is longer than the specified maximum sequence length for this model (1336 > 512).",
            512,
            1336,
        ),
        ("the number of input tokens 9000 cannot exceed the total tokens limit 8192 for this model", 8192, 9000),
        (
            "The estimated number of input and maximum output tokens (40000) exceeded this model context window limit (32768).",
            32_768,
            40_000,
        ),
        ("Prompt length (5000) exceeds maximum input length (4096).", 4096, 5000),
        ("9000 tokens exceeds the limit of 8192", 8192, 9000),
        ("Token count 140000 is above the 128k context window", 128_000, 140_000),
        (
            "Unable to submit request because the input token count is 40000 but model only supports up to 32768.",
            32_768,
            40_000,
        ),
        ("Prompt has 5000 tokens, but the configured context size is 4096 tokens", 4096, 5000),
        ("context length 9000 exceeds maximum 8192", 8192, 9000),
        (
            "Token indices sequence length is longer than allowed: current token count 5000, max token count 4096",
            4096,
            5000,
        ),
        ("Max context tokens: 4096, request tokens: 5000", 4096, 5000),
        ("This model can handle 8192 tokens, but the prompt needs 9000 tokens", 8192, 9000),
        ("Message too long for this model", 0, 0),
        ("prompt_too_long", 0, 0),
        ("400 Input tokens exceed the limit of 4096. Your messages resulted in 5000 tokens.", 4096, 5000),
    ];
    assert_all(400, Class::Overflow, &rows);
}

#[test]
fn a_count_that_stopped_early_is_a_lower_bound() {
    let message = "The maximum context length is 4096 tokens, and your prompt contains at least 4097 input tokens";
    assert!(classify(400, message).input_is_lower_bound);
    assert!(!classify(400, &message.replace("at least ", "")).input_is_lower_bound);
}

#[test]
fn a_rate_limit_is_never_an_overflow() {
    let rows = [
        "Input tokens exceed your limit of 40,000 tokens per minute. Reduce the prompt length.",
        "Too many tokens processed",
        "ThrottlingException: Too many tokens",
        "Daily token limit exceeded: 120000 > 100000",
        "Quota exceeded for metric: input_token_count, limit: 250000",
        "Token limit exceeded, try again in 20 seconds",
    ];
    for status in [200, 400, 413, 429] {
        assert_all(status, Class::RateLimit, &rows.map(|message| (message, 0, 0)));
    }
    assert_eq!(classify(429, "Too many input tokens").class, Class::RateLimit);
}

#[test]
fn look_alikes_are_left_alone() {
    for message in [
        "Post \"http://model/v1/chat\": context deadline exceeded",
        "max_tokens is too large: 100000. This model supports at most 16384 completion tokens.",
        "The maximum tokens you requested exceeds the model limit of 4096",
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model",
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got 130.",
        "image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
        "`max_tokens` must be greater than `thinking.budget_tokens`",
        "CUDA out of memory with context size 131072 too large",
        "The request signature we calculated does not match",
        "Invalid value: 'why is my prompt too long for the context window'.",
        "Overloaded",
        "Could not finish the message because max_tokens or model output limit was reached.",
        "Requested max tokens 99999 exceeds the maximum of 8192",
        "Invalid 'messages[1].name': string too long.",
        "Failed to load model: context length 131072 needs more memory than is available",
        "The server is overloaded: too many tokens in the queue",
        "logit_bias has too many tokens",
        "tool call validation failed: parameters for tool read_file did not match schema",
    ] {
        let diagnosis = classify(400, message);
        assert_eq!((diagnosis.class, diagnosis.fault), (Class::Other, None), "{message}");
    }
}

#[test]
fn byte_limits_are_not_token_limits() {
    assert_eq!(Classifier::default().classify(413, b"").class, Class::TooLarge);
    assert_all(
        400,
        Class::TooLarge,
        &[
            ("http: request body too large", 0, 0),
            ("Request exceeds 32 MB", 0, 0),
            ("grpc: received message larger than max (5000000 vs. 4194304)", 0, 0),
        ],
    );
}

#[test]
fn words_echoed_from_the_request_do_not_count() {
    let echo = "prompt is too long: 300 tokens > 200 maximum context length. ".repeat(30_000);
    let short = &echo[..200];
    for body in [
        json!({"type": "response.failed", "response": {"instructions": short, "metadata": {"message": short}, "error": {"code": "server_error"}}}),
        json!({"type": "response.failed", "response": {"instructions": echo, "error": {"code": "server_error"}}}),
        json!({"detail": [{"msg": "Field required", "input": {"message": short}}]}),
        json!({"message": format!("[{{'msg': 'Field required', 'input': {{'content': '{short}'}}}}]")}),
        json!({"message": format!("Input should be a list [type=list_type, input_value='{short}']")}),
    ] {
        assert_eq!(Classifier::default().classify(400, body.to_string().as_bytes()).class, Class::Other);
    }
    let failed = json!({"response": {"error": {"code": "context_length_exceeded"}, "instructions": "rate limit ".repeat(200_000)}});
    assert_eq!(Classifier::default().classify(200, failed.to_string().as_bytes()).class, Class::Overflow);
}

#[test]
fn a_refused_history_names_its_fault() {
    for (fault, message) in [
        (Fault::Signature, "Invalid `signature` in `thinking` block. The block is bound to a different conversation."),
        (
            Fault::Signature,
            "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
        ),
        (Fault::Signature, "Function call is missing a thought_signature in functionCall parts."),
        (Fault::Structure, "messages.4: `tool_use` ids were found without `tool_result` blocks immediately after"),
        (Fault::Structure, "An assistant message with 'tool_calls' must be followed by tool messages"),
        (Fault::Structure, "No tool output found for function call call_1."),
        (Fault::Structure, "Item 'rs_1' of type 'reasoning' was provided without its required following item."),
        (Fault::Structure, "Conversation roles must alternate user/assistant/user/assistant/..."),
        (Fault::Structure, "Unexpected role 'user' after role 'tool'"),
        (Fault::Structure, "messages: text content blocks must be non-empty"),
    ] {
        assert_eq!(classify(400, message).fault, Some(fault), "{message}");
    }
}

#[test]
fn a_configured_wording_comes_first_and_gives_its_numbers() {
    let wording = Wording::new(Class::Overflow, r"e42: (?<input>\d+) of (?<limit>\d+)").unwrap();
    let diagnosis = Classifier::with_wordings(vec![wording]).classify(429, b"E42: 9,000 of 8,192");
    assert_eq!((diagnosis.class, diagnosis.limit, diagnosis.input_tokens), (Class::Overflow, Some(8192), Some(9000)));
}

#[test]
fn no_body_makes_the_classifier_panic() {
    let pieces = [
        "{",
        "}",
        "[",
        "\"error\":",
        "\"",
        " ",
        "é",
        "超过",
        " tokens",
        "context length ",
        "18446744073709551615",
        "k",
        " + ",
        " > ",
        " in the messages ",
        "9",
        ",",
        "\n",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let body: String = (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        Classifier::default().classify(400, &body.as_bytes()[..random.usize(..=body.len())]);
    }
}

#[test]
fn every_reported_error_gets_its_class_and_numbers() {
    let Some(file) = crate::kit::corpus("provider-errors.jsonl") else { return };
    let rows = std::fs::read_to_string(file).unwrap();
    let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let misses = |classifier: Classifier| -> Vec<String> {
        let miss = |row: &Value| {
            let mut body = row["body"].as_str().unwrap().to_owned();
            if row["delivery"] == "sse" {
                let event = sse_core::SseDecoder::new().next(&mut body.as_bytes());
                let Some(Ok(sse_core::SseEvent::Message(event))) = event else { panic!("no event in {body}") };
                body = event.data;
            }
            let got = classifier.classify(row["status"].as_u64().unwrap() as u16, body.as_bytes());
            let expected = json!([row["expect"], row["limit"], row["input_tokens"]]);
            (json!([got.class, got.limit, got.input_tokens]) != expected).then(|| format!("{} {got:?}", row["id"]))
        };
        rows.iter().filter_map(miss).collect()
    };
    let general = misses(Classifier::general_rules_only());
    println!("general rules alone: {} of {}; missed: {general:#?}", rows.len() - general.len(), rows.len());
    assert_eq!(misses(Classifier::default()), [""; 0]);
}

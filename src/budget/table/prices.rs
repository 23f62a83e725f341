//! The makers' list prices, in US dollars for a million tokens: new input, cached input and output.
//!
//! A price holds for exactly the models that it names, with any date or tag after them. A step holds for a family.

use super::rules::{AZURE, OPENROUTER};
use crate::budget::PriceStep;

#[rustfmt::skip]
pub(super) const PRICES: &[([f64; 3], &str)] = &[
    // Anthropic
    ([12.5, 1.0, 50.0], "claude-fable-5 claude-mythos-5"),
    ([12.5, 0.25, 50.0], "claude-fable-5.1 claude-mythos-5.1"),
    ([10.0, 0.2, 40.0], "claude-fable-5.2 claude-mythos-5.2"),
    ([18.75, 1.5, 75.0], "claude-opus-4 claude-opus-4.1"),
    ([6.25, 0.5, 25.0], "claude-opus-4.5 claude-opus-4.6 claude-opus-4.7 claude-opus-4.8 claude-opus-5"),
    ([5.0, 0.2, 20.0], "claude-opus-5.5"),
    ([3.75, 0.3, 15.0], "claude-3.7-sonnet claude-sonnet-4 claude-sonnet-4.5 claude-sonnet-4.6"),
    ([2.5, 0.2, 10.0], "claude-sonnet-5"),
    ([2.5, 0.1, 10.0], "claude-sonnet-5.5"),
    ([1.25, 0.1, 5.0], "claude-haiku-4.5"),
    ([0.125, 0.01, 0.5], "claude-haiku-5.5"),
    // OpenAI
    ([2.5, 1.25, 10.0], "gpt-4o"),
    ([0.15, 0.075, 0.6], "gpt-4o-mini"),
    ([2.0, 0.5, 8.0], "gpt-4.1 o3"),
    ([0.4, 0.1, 1.6], "gpt-4.1-mini"),
    ([0.1, 0.025, 0.4], "gpt-4.1-nano"),
    ([1.1, 0.275, 4.4], "o4-mini"),
    ([1.25, 0.125, 10.0], "gpt-5 gpt-5-codex gpt-5.1 gpt-5.1-codex gpt-5.1-codex-max"),
    ([0.25, 0.025, 2.0], "gpt-5-mini gpt-5.1-codex-mini"),
    ([0.05, 0.005, 0.4], "gpt-5-nano"),
    ([1.75, 0.175, 14.0], "gpt-5.2 gpt-5.2-codex gpt-5.3-codex"),
    ([2.5, 0.25, 15.0], "gpt-5.4"),
    ([0.75, 0.075, 4.5], "gpt-5.4-mini"),
    ([0.2, 0.02, 1.25], "gpt-5.4-nano"),
    ([5.0, 0.5, 30.0], "gpt-5.5"),
    ([6.25, 0.5, 30.0], "gpt-5.6 gpt-5.6-sol"),
    ([2.5, 0.2, 12.0], "gpt-5.6-terra"),
    ([0.25, 0.02, 1.2], "gpt-5.6-luna"),
    ([12.5, 1.0, 50.0], "gpt-6-astra"),
    ([10.0, 0.4, 40.0], "gpt-6.2-astra"),
    ([2.5, 0.2, 10.0], "gpt-6-sol"),
    ([2.5, 0.1, 10.0], "gpt-6.1-sol gpt-6.2-sol"),
    ([1.25, 0.05, 5.0], "gpt-6.1-terra"),
    ([0.125, 0.01, 0.5], "gpt-6-luna"),
    // Google
    ([1.25, 0.125, 10.0], "gemini-2.5-pro"),
    ([0.3, 0.03, 2.5], "gemini-2.5-flash gemini-3.5-flash-lite"),
    ([0.1, 0.01, 0.4], "gemini-2.5-flash-lite"),
    ([2.0, 0.2, 12.0], "gemini-3-pro gemini-3.1-pro"),
    ([0.5, 0.05, 3.0], "gemini-3-flash"),
    ([0.25, 0.025, 1.5], "gemini-3.1-flash-lite"),
    ([1.5, 0.15, 9.0], "gemini-3.5-flash"),
    ([0.75, 0.075, 3.75], "gemini-3.6-flash gemini-3.7-flash gemini-3.8-flash"),
    ([4.0, 0.2, 20.0], "gemini-4-argon gemini-4-carbon"),
    ([3.0, 0.15, 15.0], "gemini-4-neon"),
    ([1.5, 0.075, 7.5], "gemini-4-hydrogen"),
    // xAI
    ([1.25, 0.2, 2.5], "grok-4.20 grok-4.3"),
    ([2.0, 0.3, 6.0], "grok-4.5"),
    ([2.0, 0.5, 6.0], "grok-4.6 grok-4.7"),
];

/// Words after a model's name that do not make it another model.
pub(super) const TAGS: &[&str] = &["latest", "preview", "default", "v", "0"];

/// The hosts, or none for all, and the beginnings of names. The first that matches wins.
pub(super) const STEPS: &[(Option<PriceStep>, &[&str], &str)] = &[
    (doubling(200_000), OPENROUTER, "claude-opus-4.6 claude-opus-4.7 claude-sonnet-4"),
    (doubling(200_000), AZURE, "claude-opus-4.6 claude-opus-4.8"),
    (doubling(200_000), &["googleapis.com"], "claude-*-4.6 claude-*-4.7 claude-*-4.8"),
    (Some(PriceStep { tokens: 100_000, factor: 5.0, output_factor: 5.0 }), &[], "claude-haiku-5"),
    (None, &[], "gpt-5.4-mini gpt-5.4-nano gemini-*-image gemini-*-tts gemini-robotics"),
    (doubling(272_000), &[], "gpt-5.4 gpt-5.5 gpt-5.6 gpt-6 daybreak gpt-daybreak"),
    (doubling(200_000), &[], "gemini-*-pro gemini-2.5-computer-use"),
    (Some(PriceStep { tokens: 200_000, factor: 2.0, output_factor: 2.0 }), &[], "grok-4 grok-build grok-code"),
    (doubling(256_000), &[], "qwen3.6-plus qwen3.7-plus"),
    (doubling(512_000), &[], "minimax-m3"),
];

/// Twice the price of input, and half as much again for output, is the usual step and the least of any.
const fn doubling(tokens: u64) -> Option<PriceStep> {
    Some(PriceStep { tokens, factor: 2.0, output_factor: 1.5 })
}

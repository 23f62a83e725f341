//! The figures. The first rule that matches wins, so hosts come before families, and exceptions before their family.

use super::Rule;

pub(super) const RULES: &[Rule] = &[
    // Hosts that serve a model at another size than its maker does.
    window(128_000, "gpt-5.3-codex-spark").input(100_000).at(CODEX),
    window(500_000, "gpt-6.1-sol gpt-6.1-terra gpt-6.2-sol").at(CODEX),
    window(400_000, "gpt-5 gpt-6").input(272_000).at(CODEX),
    window(1_000_000, "claude-fable claude-sonnet-5").at(COPILOT),
    window(200_000, "claude-haiku gemini-3.1-pro").input(136_000).at(COPILOT),
    window(200_000, "claude-opus claude-sonnet-4.5 claude-sonnet-4.6").input(168_000).at(COPILOT),
    window(216_000, "claude-sonnet-4").input(128_000).at(COPILOT),
    window(128_000, "gemini gpt-4.1").at(COPILOT),
    window(264_000, "gpt-5-mini").input(128_000).at(COPILOT),
    window(400_000, "gpt-5 gpt-6").input(272_000).at(COPILOT),
    window(200_000, "claude-opus-4").at(AZURE),
    window(4_096, "gpt-3.5-turbo-0301").at(AZURE),
    window(128_000, "deepseek-v3.2 grok-4.1-fast llama-4 phi-4-mini").at(AZURE),
    window(262_000, "grok-4.20").at(AZURE),
    window(272_000, "gpt-5").at(BEDROCK),
    window(16_384, "qwen3-32b").at(BEDROCK),
    window(131_072, "qwen3-coder-480b qwen3-coder-next").at(BEDROCK),
    window(128_000, "ministral magistral deepseek-r1 gpt-oss").at(BEDROCK),
    window(65_536, "qwen3.8").at(&["cerebras.ai"]),
    window(131_072, "gemma-4 glm").at(&["cerebras.ai"]),
    window(131_072, "llama-4 qwen3.8").at(&["groq.com"]),
    window(65_536, "deepseek-r1").at(&["deepseek.com"]),
    window(163_840, "deepseek-v3.2").at(&["deepseek.com"]),
    window(65_536, "deepseek-v3").at(&["deepseek.com"]),
    window(1_048_576, "glm-5 glm-latest").at(&["mistral.ai"]),
    window(524_288, "llama-4-maverick").at(&["googleapis.com"]),
    window(262_144, "qwen3.7-plus").at(&["fireworks.ai"]),
    window(512_000, "minimax-m3").at(&["fireworks.ai", "ollama.com", "openrouter.ai"]),
    window(512_000, "minimax-m3 deepseek-v4").at(TOGETHER),
    window(262_144, "glm-5.2").at(TOGETHER),
    window(128_000, "deepseek-chat deepseek-v3.2").at(OPENROUTER),
    window(40_960, "qwen3-8b qwen3-14b qwen3-32b").at(OPENROUTER),
    window(32_768, "qwen2.5-7b qwen2.5-72b qwen2.5-coder").at(OPENROUTER),
    window(32_768, "qwen2.5-7b").at(TOGETHER),
    // OpenAI
    window(128_000, "gpt-5-*-chat gpt-4o chatgpt-4o gpt-audio gpt-4.5 o1-mini o1-preview"),
    window(128_000, "gpt-5.3-codex-spark").input(100_000),
    window(400_000, "gpt-5-*-mini gpt-5-*-nano gpt-5.6-cyber chat-latest gpt-chat-latest").input(272_000),
    window(400_000, "daybreak-red gpt-daybreak-red").input(272_000),
    window(1_050_000, "gpt-5.4 gpt-5.5 gpt-5.6 gpt-6 daybreak-blue gpt-daybreak-blue").input(922_000),
    window(400_000, "gpt-5").input(272_000),
    window(1_047_576, "gpt-4.1"),
    window(128_000, "gpt-4-turbo gpt-4-*-preview"),
    window(32_768, "gpt-4-32k"),
    window(8_192, "gpt-4 computer-use-preview"),
    window(4_096, "gpt-3.5-turbo-instruct gpt-35-turbo-instruct"),
    window(16_385, "gpt-3.5-turbo gpt-35-turbo"),
    window(200_000, "o1 o3 o4-mini codex-mini"),
    window(131_072, "gpt-oss"),
    // Anthropic
    window(1_000_000, "claude-fable claude-mythos claude-opus-5 claude-sonnet-5 claude-haiku-5"),
    window(1_000_000, "claude-*-4.6 claude-*-4.7 claude-*-4.8 claude-opus-latest claude-sonnet-latest"),
    window(200_000, "claude-3 claude-4 claude-opus claude-sonnet claude-haiku"),
    // Google
    window(8_192, "gemini-*-tts gemini-gemma-2 gemma-2"),
    window(32_768, "gemini-2.5-flash-image gemma-3n gemma-3-1b"),
    window(65_536, "gemini-*-image"),
    window(128_000, "gemini-2.5-computer-use"),
    window(131_072, "gemini-omni gemini-robotics gemma-3"),
    window(1_048_576, "gemini-1.5 gemini-2 gemini-3 gemini-4 gemini-exp gemini-flash gemini-pro-latest"),
    window(1_048_576, "deep-research-*-preview"),
    window(262_144, "gemma-4"),
    // xAI
    window(1_000_000, "grok-4.20 grok-4.3"),
    window(500_000, "grok-4.5 grok-4.6 grok-4.7 grok-build-latest"),
    window(2_000_000, "grok-4-fast"),
    window(256_000, "grok-4 grok-build grok-code"),
    window(131_072, "grok-3"),
    // DeepSeek
    window(1_000_000, "deepseek-v4 deepseek-flash deepseek-reasoner"),
    window(131_072, "deepseek-chat deepseek-v3"),
    window(128_000, "deepseek-r1 deepseek-coder"),
    // Mistral
    window(1_048_576, "mistral-large-4"),
    window(128_000, "codestral-2508 mistral-code-fim mistral-code-latest devstral-*-2505 devstral-*-2507"),
    window(128_000, "mistral-large-2407 mistral-large-2411 mistral-medium-2505 mistral-nemo open-mistral-nemo"),
    window(128_000, "mistral-small-2503 mistral-small-2506 mistral-small-3.1 mistral-small-3.2 pixtral"),
    window(256_000, "codestral devstral mistral-code-agent mistral-small-latest mistral-small-2603"),
    window(131_072, "ministral-3-3b"),
    window(262_144, "mistral-large mistral-medium mistral-vibe leanstral magistral-small-latest"),
    window(262_144, "ministral-14b ministral-3 ministral-*-2512"),
    window(128_000, "magistral ministral"),
    window(64_000, "open-mixtral-8x22b mixtral-8x22b"),
    window(32_000, "mistral-small mistral-tiny mistral-saba open-mixtral mixtral voxtral"),
    window(8_000, "open-mistral-7b"),
    // Alibaba
    window(8_192, "qwen-plus-character"),
    window(16_384, "qwen-mt"),
    window(32_768, "qwen-max qwen-omni qwen2.5-omni qwen-vl-ocr"),
    window(53_248, "qwen3-asr qwen3-livetranslate"),
    window(65_536, "qwen3-omni"),
    window(262_144, "qwen3-vl-plus qwen3-max qwen3.6-max"),
    window(1_000_000, "qwen-flash qwen-plus qwen-turbo qwen3-*-plus qwen3-*-flash qwen3.7-max"),
    window(262_144, "qwen3-coder qwen3.5 qwen3.6 qwen3-235b-*-2507"),
    window(131_072, "qwen3 qwen2.5 qwen-vl qwq qvq"),
    // Moonshot
    window(1_048_576, "kimi-k3"),
    window(262_144, "kimi-k2.5 kimi-k2.6 kimi-k2.7 k2.5 k2.6 k2.7 kimi-k2-*-0905 kimi-k2-thinking kimi-k2-turbo"),
    window(131_072, "kimi-k2 moonshot-v1-128k moonshot-v1-auto"),
    window(32_768, "moonshot-v1-32k"),
    window(8_192, "moonshot-v1-8k"),
    // Z.ai
    window(1_000_000, "glm-5.2 glm-5.3 glm-5.4"),
    window(200_000, "glm-4.6 glm-4.7 glm-5 glm-5v"),
    window(64_000, "glm-4.5v"),
    window(128_000, "glm-4.5 glm-4.6v glm-4-32b"),
    // MiniMax
    window(1_000_000, "minimax-m3 minimax-m1 minimax-01 minimax-m2-*-lightning"),
    window(65_536, "minimax-m2-her"),
    window(196_608, "minimax-m2"),
    // Meta
    window(1_000_000, "llama-4-maverick"),
    window(327_680, "llama-4-scout"),
    window(128_000, "llama-3.1 llama-3.2 llama-3.3"),
    window(8_192, "llama-3"),
    // Cohere
    window(8_000, "command-a-translate"),
    window(128_000, "command-r command-a-plus command-a-vision"),
    window(256_000, "command-a north-mini-code"),
    // Amazon, Microsoft, Perplexity
    window(1_000_000, "nova-premier nova-2-lite nova-2-pro nova-2-omni"),
    window(300_000, "nova-lite nova-pro"),
    window(128_000, "nova-micro"),
    window(4_096, "phi-3-*-4k"),
    window(8_192, "phi-3-*-8k"),
    window(128_000, "phi-3-*-128k phi-3.5 phi-4-mini phi-4-multimodal"),
    window(200_000, "sonar-pro"),
    window(127_072, "sonar"),
];

/// Words that gateways put before a model's name: regions, vendors and the mark of a fine-tune.
#[rustfmt::skip]
pub(super) const PREFIXES: &[&str] = &[
    "ft", "us", "ca", "in", "gov", "eu", "au", "jp", "apac", "global", "azure", "bedrock", "vertex", "databricks", "labs",
    "amazon", "anthropic", "cohere", "deepseek", "google", "meta", "minimax", "mistral", "moonshot", "moonshotai",
    "openai", "qwen", "xai", "zai",
];

pub(super) const AZURE: &[&str] = &["azure.com"];
const BEDROCK: &[&str] = &["amazonaws.com", "api.aws"];
const CODEX: &[&str] = &["chatgpt.com"];
const COPILOT: &[&str] = &["githubcopilot.com"];
pub(super) const OPENROUTER: &[&str] = &["openrouter.ai"];
const TOGETHER: &[&str] = &["together.xyz", "together.ai"];

const fn window(tokens: u64, names: &'static str) -> Rule {
    Rule { hosts: &[], names, tokens, input_cap: None }
}

impl Rule {
    const fn input(self, cap: u64) -> Self {
        Self { input_cap: Some(cap), ..self }
    }

    const fn at(self, hosts: &'static [&'static str]) -> Self {
        Self { hosts, ..self }
    }
}

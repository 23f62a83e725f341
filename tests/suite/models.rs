//! Windows and the lines within them.

use plimsoll::budget::{Catalog, Settings, Source, Threshold, Window, table};

fn window(tokens: u64) -> Window {
    Window::new(tokens, Source::Table)
}

fn usable(host: &str, model: &str) -> Option<u64> {
    table::lookup(host, model).map(|window| window.usable())
}

#[test]
fn default_lines_follow_the_window() {
    for (tokens, keep, proactive, hard) in [
        (4_096, 1_250, 2_611, 3_072),
        (32_768, 10_000, 20_889, 24_576),
        (65_536, 20_000, 41_779, 49_152),
        (128_000, 20_000, 83_200, 111_616),
        (200_000, 20_000, 110_000, 183_616),
    ] {
        let budget = Settings::default().budget(window(tokens));
        assert_eq!((budget.keep_recent, budget.first_line(), budget.hard), (keep, proactive, hard));
    }
}

#[test]
fn a_guessed_window_is_summarized_early() {
    assert_eq!(Settings::default().budget(Window::new(100_000, Source::Guess)).proactive, Some(55_000));
}

#[test]
fn an_input_cap_lowers_the_hard_line_and_a_configured_line_stops_there() {
    let settings = Settings { threshold: Some(Threshold::Percent(90.0)), ..Settings::default() };
    let budget = settings.budget(Window { input_cap: Some(272_000), ..window(400_000) });
    assert_eq!((budget.hard, budget.proactive), (272_000, Some(272_000)));
}

#[test]
fn explicit_sizes_hold_until_they_leave_no_room() {
    let settings = Settings { reserve_tokens: Some(6_000), ..Settings::default() };
    assert_eq!(settings.budget(window(8_192)).reserve, 6_000);
    assert_eq!(settings.budget(window(4_096)).reserve, 1_024);
}

#[test]
fn every_window_gets_a_workable_budget() {
    let sizes = [1, 2, 3, 100, 4_096, 65_536, u64::MAX - 1, u64::MAX];
    let options = || sizes.into_iter().map(Some).chain([None]);
    for (tokens, input_cap) in sizes.into_iter().flat_map(|tokens| options().map(move |cap| (tokens, cap))) {
        for (reserve_tokens, safety_margin_tokens) in options().flat_map(|a| options().map(move |b| (a, b))) {
            let settings = Settings { reserve_tokens, safety_margin_tokens, ..Settings::default() };
            let budget = settings.budget(Window { input_cap, ..window(tokens) });
            assert!(budget.margin < budget.hard && budget.hard <= budget.window.usable(), "{budget:?}");
            assert!((1..=budget.hard).contains(&budget.first_line()), "{budget:?}");
        }
    }
}

#[test]
fn decorated_names_find_their_family() {
    for (model, tokens) in [
        ("openai/GPT-4o-2024-08-06", 128_000),
        ("ft:gpt-4o-mini:acme::abc123", 128_000),
        ("gpt-4-1106-preview", 128_000),
        ("gpt-4-0613", 8_192),
        ("gpt-4.1", 1_047_576),
        ("gpt-5-2025-08-07", 272_000),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000),
        ("claude-opus-4@20250514", 200_000),
        ("anthropic/claude-opus-4.6", 1_000_000),
        ("claude-sonnet-4-6[1m]", 1_000_000),
        ("models/gemini-2.5-pro", 1_048_576),
        ("openai/gpt-oss-20b:free", 131_072),
        ("accounts/fireworks/models/kimi-k2p6", 262_144),
        ("llama3.1:8b", 128_000),
    ] {
        assert_eq!(usable("gateway.example", model), Some(tokens), "{model}");
    }
}

#[test]
fn unknown_names_have_no_window() {
    for model in ["", "/", "*", "my-model", "gpt", "gpt-40", "not-gpt-4", "o100", "模型", &"us.".repeat(10_000)] {
        assert_eq!(usable("api.openai.com", model), None, "{model}");
    }
}

#[test]
fn a_host_that_serves_a_model_smaller_wins() {
    assert_eq!(usable("api.openai.com", "gpt-5.5"), Some(922_000));
    assert_eq!(usable("chatgpt.com:443", "gpt-5.5"), Some(272_000));
    assert_eq!(usable("notchatgpt.com", "gpt-5.5"), Some(922_000));
    assert_eq!(usable("api.business.githubcopilot.com", "claude-opus-4.6"), Some(168_000));
}

#[test]
fn a_catalog_answers_by_upstream_then_host_then_agreement() {
    let catalog = Catalog::parse(
        r#"{"a": {"models": {"m": {"limit": {"context": 900, "input": 700}}, "only": {"limit": {"context": 50}}}},
            "b": {"api": "https://b.example/v1", "models": {"m": {"limit": {"context": 400}}, "tts": {"limit": {"context": 0}}}}}"#,
    )
    .unwrap();
    let usable = |upstream, host, model| catalog.lookup(upstream, host, model).map(|window| window.usable());
    assert_eq!(usable("a", "b.example", "m"), Some(700));
    assert_eq!(usable("default", "b.example", "m"), Some(400));
    assert_eq!(usable("default", "c.example", "m"), None);
    assert_eq!(usable("default", "c.example", "only"), Some(50));
    assert_eq!(usable("b", "b.example", "tts"), None);
}

#[test]
fn economy_stays_below_the_published_price_steps() {
    let Some(file) = crate::kit::corpus("models.tsv") else { return };
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("config"), "[compaction]\neconomy = true").unwrap();
    let (rows, mut checked, mut above) = (std::fs::read_to_string(file).unwrap(), 0, Vec::new());
    for fields in rows.lines().map(|row| row.split('\t').collect::<Vec<_>>()) {
        let (provider, model) = (if fields[0] == "google" { "gemini" } else { fields[0] }, fields[1]);
        let Some(step) =
            fields[9].parse::<u64>().ok().filter(|_| ["openai", "anthropic", "gemini"].contains(&provider))
        else {
            continue;
        };
        // With no upstream of the user's own, it asks no server.
        let arguments = ["models", &format!("{provider}/{model}"), "--json", "--config", "config"];
        let output = crate::kit::plimsoll(home.path()).args(arguments).output().unwrap();
        let described: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let hard = described["values"].as_array().unwrap().iter().find(|value| value["name"] == "hard_line");
        checked += usize::from(hard.is_some());
        above.extend(hard.filter(|hard| hard["tokens"].as_u64() > Some(step)).map(|_| model));
    }
    // The table has no prices for experiments.
    above.retain(|model| !model.contains("-exp-"));
    assert!(checked > 20 && above.is_empty(), "of {checked}: {above:?}");
}

#[test]
fn the_table_agrees_with_the_published_windows() {
    let Some(file) = crate::kit::corpus("models.tsv") else { return };
    let rows = std::fs::read_to_string(file).unwrap();
    // Rows on which the sources contradict each other or themselves: the table takes the smaller limit.
    let disputed = [
        "gpt-5-chat-latest",
        "gpt-5-pro-20",
        "gpt-5.4-20",
        "gpt-5.4-pro-20",
        "gpt-5.5-20",
        "gpt-5.5-pro-20",
        "deepseek-chat",
    ];
    let not_chat = ["lyria", "genie", "learnlm", "-image"];
    let (mut agree, mut smaller, mut larger, mut unknown, mut checked) = (0, 0, 0, 0, 0);
    let mut wrong = Vec::new();
    for row in rows.lines().skip(1) {
        let fields: Vec<_> = row.split('\t').collect();
        let (provider, model) = (fields[0], fields[1]);
        let Some(stated) = fields[2..4].iter().filter_map(|field| field.parse::<u64>().ok()).min() else { continue };
        let (host, first_party) = host_of(provider);
        let found = usable(host, model);
        // Sources round the same window differently: 196,608, 200,000 and 204,800.
        let close = found.is_some_and(|found| found.abs_diff(stated) * 20 <= stated);
        match found {
            _ if close => agree += 1,
            Some(found) if found < stated => smaller += 1,
            Some(_) => larger += 1,
            None => unknown += 1,
        }
        if first_party && !not_chat.iter().any(|word| model.contains(word)) {
            checked += 1;
            let excused = disputed.iter().any(|name| model.starts_with(name)) && found.is_some_and(|n| n < stated);
            if !close && !excused {
                wrong.push(format!("{provider} {model}: {found:?}, not {stated}"));
            }
        }
    }
    println!(
        "{agree} within 5%, {smaller} smaller, {larger} larger, {unknown} unknown; {checked} first-party asserted"
    );
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// A provider's host, and whether it sells its own models.
fn host_of(provider: &str) -> (&str, bool) {
    match provider {
        "openai" | "anthropic" | "google" | "xai" | "alibaba" | "moonshotai" | "zai" | "minimax" => (provider, true),
        "openai-codex" => ("chatgpt.com", true),
        "deepseek" => ("api.deepseek.com", true),
        "mistral" => ("api.mistral.ai", true),
        "amazon-bedrock" => ("bedrock-runtime.us-east-1.amazonaws.com", false),
        "azure" => ("example.openai.azure.com", false),
        "cerebras" => ("api.cerebras.ai", false),
        "fireworks-ai" => ("api.fireworks.ai", false),
        "github-copilot" => ("api.githubcopilot.com", false),
        "google-vertex" => ("aiplatform.googleapis.com", false),
        "groq" => ("api.groq.com", false),
        "ollama-cloud" => ("ollama.com", false),
        "openrouter" => ("openrouter.ai", false),
        "togetherai" => ("api.together.xyz", false),
        _ => (provider, false),
    }
}

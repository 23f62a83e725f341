//! Config files: what is accepted, and how the rest is refused.

use std::path::Path;
use std::time::Duration;

use plimsoll::budget::{Source, Window};
use plimsoll::config::{Config, Scope, UpstreamConfig};
use plimsoll::recover::Class;

const EXAMPLE: &str = r#"
[upstreams.local]
url = "http://127.0.0.1:8080"

[compaction]
enabled = true
reserve_tokens = 16384
keep_recent_tokens = 20000
safety_margin_tokens = 2000
proactive = true
proactive_threshold_tiers = [{ min_window = 0, max_window = 128000, percent = 75 }, { min_window = 128000, percent = 60 }]
max_wait = "45s"

[models."local/big-model"]
context_window = 1000000
reserve_tokens = 400000
proactive = false

[summarizer]
mode = "auto"

[store]
retention = "30d"
"#;

#[test]
fn each_setting_resolves_on_its_own() {
    let config = Config::parse(EXAMPLE).unwrap();
    let window = config.model("local", "big-model").unwrap().window().unwrap();
    let budget = config.settings("local", "big-model").budget(window);
    assert_eq!((budget.hard, budget.proactive, budget.keep_is_explicit), (600_000, None, true));

    let other = config.settings("local", "Big-Model");
    assert_eq!(other.budget(Window::new(128_000, Source::Server)).proactive, Some(76_800));
    assert_eq!(other.budget(Window::new(127_999, Source::Server)).proactive, Some(96_000));
    assert_eq!(other.max_wait(), Duration::from_secs(45));
}

#[test]
fn an_empty_file_is_the_default() {
    assert_eq!(format!("{:?}", Config::parse("").unwrap()), format!("{:?}", Config::default()));
}

#[test]
fn every_shipped_example_loads() {
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("config").read_dir().unwrap() {
        Config::load(&file.unwrap().path()).unwrap();
    }
}

#[test]
fn every_commented_key_works_and_paths_start_at_the_file() {
    let lines = include_str!("../../config/plimsoll.toml").lines().skip(2);
    let text: Vec<_> = lines.map(|line| line.strip_prefix("# ").unwrap_or(line)).collect();
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("plimsoll.toml", &text.join("\n"));
    write("roots.pem", "");
    write("api.json", "\u{feff}{\"local\": {\"models\": {\"m\": {\"limit\": {\"context\": 900}}}}}");

    let config = Config::load(&folder.path().join("plimsoll.toml")).unwrap();
    assert_eq!(config.data_dir, Some(folder.path().join("data")));
    assert_eq!(config.upstreams.keys().collect::<Vec<_>>(), ["bedrock", "default", "local"]);
    assert_eq!(config.store.scope, Some(Scope::Credential));
    assert_eq!(config.markers.len(), 1);
    assert_eq!(config.catalog.lookup("local", "", "m").unwrap().tokens, 900);
    assert_eq!(config.classifier.classify(400, b"E42: 9 of 8").class, Class::Overflow);
}

#[test]
fn all_mistakes_are_reported_at_once_with_their_lines() {
    let text = "listen = 8787\n[compaction]\nreserve_token = 1\nproactive = 'yes'\n[models.'opnai/gpt-5']\n";
    let problems = Config::parse(text).unwrap_err();
    assert_eq!(problems.iter().map(|problem| problem.line.unwrap()).collect::<Vec<_>>(), [1, 3, 4, 5]);
    let expected = "config:3: compaction.reserve_token: unknown key\n  hint: did you mean `reserve_tokens`?";
    assert!(problems.to_string().contains(expected), "{problems}");
}

#[test]
fn each_mistake_is_reported_once_and_explained() {
    let tiers = |list| format!("[compaction]\nproactive_threshold_tiers = [\n{list}]");
    for (text, line, explanation) in [
        ("reserve_tokens = 1", 1, "belongs under [compaction]"),
        ("[store]\nlisten = '127.0.0.1:1'", 2, "top of the file"),
        ("[models.'openai/x']\nenabled = false", 2, "belongs under [compaction]"),
        ("[models.openai/gpt-4.1]", 1, "quote the name"),
        ("[models.openai.gpt-4.1]\ncontext_window = 9", 1, "[models.\"openai/gpt-4.1\"]"),
        ("[models.gpt-5]", 1, "upstream/model"),
        ("[models.'default/x']\ncontext_window = 4096\nreserve_tokens = 4096", 3, "no room"),
        ("[compaction]\nreserve_tokens = 9000\n[models.'default/x']\ncontext_window = 4096", 3, "from [compaction]"),
        ("[models.'default/x']\ncontext_window = 4096\nkeep_recent_tokens = 4000", 3, "hard line of 3072"),
        ("[compaction]\nproactive_threshold_percent = 0.7", 2, "write 70"),
        ("[compaction]\nreserve_tokens = -1", 2, "negative"),
        ("[compaction]\nmax_wait = 45", 2, "\"45s\""),
        (&tiers("{ max_window = 5, percent = 70 },\n{ min_window = 6, percent = 60 }"), 4, "from 5 up to 6"),
        (&tiers("{ max_window = 5, percent = 70 },\n{ min_window = 4, percent = 60 }"), 4, "overlap"),
        (&tiers("{ max_window = 5, percent = 70 }"), 3, "5 and more"),
        (&tiers(""), 2, "0 and more"),
        ("[upstreams.a]\nurl = 'localhost:1'\n[models.'a/x']", 2, "http://"),
        ("[summarizer]\nmode = 'continuation'\nmodel = 'openai/x'", 2, "own model"),
        ("[summarizer]\nmodel = 'antropic/x'", 2, "`anthropic`?"),
        ("[[errors]]\nclass = 'overflow'\npattern = '('", 3, "unclosed group"),
        ("[[errors]]\nclass = 'overflow'\npattern = '(?<max>1)'", 3, "unknown group"),
        ("[markers]\nstart = 'x'", 1, "[[markers]]"),
        ("[limits]\nretries_per_minute = 0", 2, "above 0"),
        ("[upstreams.b]\nurl = 'http://127.0.0.1:1'\nsign = 'aws'", 3, "`region` is needed"),
        ("[upstreams.b]\nurl = 'http://127.0.0.1:1'\nregion = 'eu-west-1'", 3, "without `sign`"),
        ("[upstreams.b]\nurl = 'http://127.0.0.1:1'\nsign = 'aws'\nregion = 'a/b'", 4, "not a region"),
        ("[recall]\ntokens = 10", 2, "at least 64"),
        ("[[pins]]\npattern = '('", 2, "unclosed group"),
        ("[pins]\npattern = 'x'", 1, "[[pins]]"),
        ("[compaction]\nkeep_first = -1", 2, "negative"),
    ] {
        let problems = Config::parse(text).unwrap_err();
        assert_eq!(problems.iter().map(|problem| problem.line).collect::<Vec<_>>(), [Some(line)], "{problems}");
        assert!(problems.to_string().contains(explanation), "{problems}");
    }
}

#[test]
fn an_upstream_is_a_plain_http_url() {
    for url in ["http://[::1]:8080", "https://example.com/api/", "HTTP://example.com"] {
        assert!(UpstreamConfig::parse(url).is_ok(), "{url}");
    }
    for url in ["", "example.com", "ftp://a", "http://", "http://:1", "http://a:99999", "http://a/?b", "http://a#b"] {
        assert!(UpstreamConfig::parse(url).is_err(), "{url}");
    }
}

#[test]
fn no_error_repeats_a_secret() {
    for text in [
        "upstream = 'https://me:hunter2@example.com'",
        "upstream = 'https://example.com/?key=hunter2'",
        "upstream = https://me:hunter2@example.com",
        "[store]\nurl = 'postgres://me:hunter2@example.com'",
        "[summarizer]\nmodel = 'openai/x'\napi_key_env = 'sk-hunter2'",
    ] {
        assert!(!format!("{:?}", Config::parse(text).unwrap_err()).contains("hunter2"), "{text}");
    }
}

#[test]
fn files_saved_on_windows_load_and_malformed_ones_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("windows.toml");
    let text = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Config::load(&path).unwrap().models().count(), 1);
    }
    std::fs::write(&path, b"\n# caf\xe9\n").unwrap();
    assert!(Config::load(&path).unwrap_err().to_string().contains("windows.toml: line 2 is not valid UTF-8"));
}

#[test]
fn summaries_can_be_turned_off_or_given_a_length_that_is_not_useless() {
    let config = Config::parse("[summarizer]\nmode = \"none\"\nmax_tokens = 800").unwrap();
    assert_eq!((config.summarizer.mode, config.summarizer.max_tokens), (plimsoll::config::Mode::None, Some(800)));
    let problems = Config::parse("[summarizer]\nmax_tokens = 5").unwrap_err().to_string();
    assert!(problems.contains("max_tokens") && problems.contains("at least 24"), "{problems}");
}

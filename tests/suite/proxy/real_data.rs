//! The checks on public data. Each says that it was skipped without `PLIMSOLL_CORPUS`.

use plimsoll::config::Config;
use plimsoll::dialect::{Dialect, ReplyReader};

use crate::kit::*;

async fn replay(conversation: &Conversation, api: Api, window: u64, style: Style) -> Report {
    let (conversation, config) = (conversation.clone().into(), Config::default());
    let replay = Replay { conversation, api, upstream: "default".into(), style, window, config, summary_turns: 3 };
    let report = replay.run(Setting::default(), || {}).await.unwrap();
    println!("{api}: {}", json!(report));
    assert_eq!((report.turns_finished, report.refused), (480, 0));
    // At 32k the first checkpoint only clips a new result, which breaks no cache.
    assert!(
        (report.compactions - u64::from(window < 64_000)..=report.compactions).contains(&(report.cache_breaks as u64))
    );
    report
}

#[tokio::test(flavor = "multi_thread")]
async fn the_real_conversation_finishes_in_every_dialect_at_every_window() {
    let Some(conversation) = real_conversation() else { return };
    for (api, window) in Api::ALL.into_iter().flat_map(|api| [32_000, 64_000, 200_000].map(|window| (api, window))) {
        let report = replay(&conversation, api, window, demanding()).await;
        // On Ollama, requests and summaries take turns.
        assert!(window < 200_000 || report.waits == 0 || api == Api::Ollama);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn at_64k_few_requests_wait_little_is_forgotten_and_it_pays() {
    let Some(conversation) = real_conversation() else { return };
    for api in [Api::Chat, Api::Anthropic] {
        let report =
            replay(&conversation, api, 64_000, Style { model: "claude-opus-4-5".into(), ..Style::default() }).await;
        let Retention { user_messages, changed_files, needed_literals, .. } = report.retention;
        assert!(report.waits <= 5 && report.cost_ratio <= 0.2);
        assert!(user_messages >= Some(0.95) && changed_files == Some(1.0) && needed_literals >= Some(0.8));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_economy_few_wait_at_64k_and_a_stepped_model_costs_far_less() {
    let Some(file) = corpus("conversations/refactor.json").map(|path| std::fs::read(path).unwrap()) else { return };
    let options = "--window 64k --dialect chat --compare-economy";
    let report = crate::kit::replay(&file, options).await["economy"].take();
    let number = |value: &Value| value.as_f64().unwrap();
    assert!(number(&report["cost_ratio"]) <= 0.12 && number(&report["waits"]) <= 2.0, "{report}");
    assert!(report["retention"]["user_messages"] == 1.0 && number(&report["counts"]["edits"]["kept"]) >= 115.0);

    let both = crate::kit::replay(&file, "--model claude-haiku-5-5 --dialect anthropic --compare-economy").await;
    let (usual, economy) = (&both["bill"], &both["economy"]["bill"]);
    assert!(economy["above_step"] == 0 && number(&economy["usd"]) < number(&usual["usd"]) / 5.0, "{usual} {economy}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_real_conversation_survives_a_kill_and_a_rewind_and_names_every_edited_file() {
    let Some(conversation) = real_conversation() else { return };
    for api in [Api::Chat, Api::Anthropic] {
        let (provider, home) = (Provider::with_window(64_000).await.unwrap(), tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &window(64_000)).await;
        let mut agent = Agent::new(conversation.clone(), api, server.url(), demanding());
        agent.play_to(400).await.unwrap();
        play_to_compaction(&mut agent).await;
        agent.send().await.unwrap();
        let (before, bought) = (last_request(&provider), summaries(&provider).len());
        drop(server);
        let server = Server::start(home.path(), &provider.url(), &window(64_000)).await;
        agent.base_url = server.url();
        agent.send().await.unwrap();
        assert!(last_request(&provider).body == before.body && summaries(&provider).len() == bought);

        let steps = conversation.turns[..agent.turn()].iter().flat_map(|turn| &turn.calls);
        for step in steps.filter(|step| step.name == "edit" || step.name == "write") {
            assert!(holds(&before, step.input.arguments()["path"].as_str().unwrap()));
        }
        agent.rewind(1);
        agent.send().await.unwrap();
        assert_eq!(last_request(&provider).body, agent.body());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_real_conversation_finishes_without_a_working_summarizer_or_without_tool_messages() {
    let Some(conversation) = real_conversation() else { return };
    for (summary, results_as_user) in
        [(Summary::Error(500), false), (Summary::Hang, false), (Summary::Empty, false), (Summary::Standard, true)]
    {
        let rig = known(64_000, "max_wait = \"1s\"").await;
        rig.provider.set_summary(summary);
        let mut agent =
            Agent::new(conversation.clone(), Api::Anthropic, rig.url(), Style { results_as_user, ..demanding() });
        play(&mut agent).await;
        let last = last_request(&rig.provider);
        let said: Vec<bool> =
            conversation.turns.iter().flat_map(|turn| &turn.user).map(|said| holds(&last, said.trim())).collect();
        println!(
            "results as user messages: {results_as_user}; {} of {} user messages kept",
            said.iter().filter(|kept| **kept).count(),
            said.len()
        );
        assert!(refusals(&rig.provider).is_empty() && said.iter().filter(|kept| !**kept).count() <= 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_a_fifth_of_the_tables_is_found_with_few_refusals() {
    let Some(conversation) = real_conversation() else { return };
    for (api, model, window) in [
        (Api::Anthropic, "claude-opus-4-5", 40_000),
        (Api::Chat, "claude-opus-4-5", 40_000),
        (Api::Chat, "gpt-4o", 25_600),
    ] {
        let rig = rig(Options { error_numbers: false, keep_bodies: false, ..sized(window) }, "").await;
        play(&mut Agent::new(conversation.clone(), api, rig.url(), Style { model: model.into(), ..streaming() })).await;
        let refused = refusals(&rig.provider).len();
        println!("{api} {model}: {refused} refused, {} summaries", summaries(&rig.provider).len());
        assert!(refused <= 6);
    }
}

#[test]
fn usage_is_read_from_every_real_stream_however_it_is_chunked() {
    let Some(folder) = corpus("streams") else { return };
    let index = std::fs::read_to_string(folder.join("index.jsonl")).unwrap();
    assert_eq!(index.lines().count(), 24);
    for row in index.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let bytes = std::fs::read(folder.join(row["file"].as_str().unwrap())).unwrap();
        for size in [1, 7, usize::MAX] {
            let mut reader =
                ReplyReader::new(Dialect::named(row["dialect"].as_str().unwrap()).unwrap(), "text/event-stream");
            bytes.chunks(size).for_each(|chunk| reader.push(chunk));
            reader.finish();
            assert_eq!(reader.reply.input_tokens, row["input_tokens"].as_u64(), "{}", row["file"]);
            let summed = ["anthropic-server", "responses-server", "anthropic-compaction"]
                .iter()
                .any(|kind| row["file"].as_str().unwrap().contains(kind));
            assert_eq!(reader.reply.altered, summed, "{}", row["file"]);
        }
    }
}

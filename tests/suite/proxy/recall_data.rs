//! What reaches the model of real conversations, read from the provider's log. The summaries name nothing.
//!
//! Each check prints its figures, and says that it was skipped without `PLIMSOLL_CORPUS`.

use std::collections::BTreeSet;

use regex::Regex;

use crate::kit::*;

fn conversations(file: &str) -> Option<Vec<Value>> {
    let lines = std::fs::read_to_string(corpus(&format!("conversations/{file}"))?).unwrap();
    Some(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

/// Sends `messages`, and returns all the text that the provider got.
async fn send(rig: &Rig, messages: &[Value]) -> String {
    let body = json!({"model": "sim-model", "messages": messages}).to_string();
    let response = soon(agent(rig, Api::Chat, 1).send_body(body)).await.unwrap();
    assert!(response.is_ok(), "after {} messages: {}", messages.len(), response.text());
    rig.settled().await;
    let sent = last_request(&rig.provider).json();
    sent["messages"].as_array().unwrap().iter().map(|it| format!("{}\n{}\n", content(it), it["tool_calls"])).collect()
}

/// Sends the history before each reply. Returns the history through the last reply that calls no tool.
async fn play_all(rig: &Rig, conversation: &Value) -> Vec<Value> {
    let messages = conversation["messages"].as_array().unwrap();
    let end = messages.iter().rposition(|it| it["role"] == "assistant" && it["tool_calls"].is_null()).unwrap();
    for reply in (1..=end).filter(|index| messages[*index]["role"] == "assistant") {
        send(rig, &messages[..reply]).await;
    }
    messages[..=end].to_vec()
}

async fn ask(rig: &Rig, history: &[Value], question: &str) -> String {
    send(rig, &[history, &[json!({"role": "user", "content": question})]].concat()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn in_long_chats_at_8k_most_questions_find_all_their_evidence() {
    let Some(chats) = conversations("long-chats.jsonl") else { return };
    for (config, share) in [("", 0.80..=1.0), ("[recall]\nauto = false", 0.1..=0.6)] {
        let (mut found, mut asked, mut turns, mut bought) = (0, 0, 0, 0);
        for chat in &chats {
            let rig = known(8_000, config).await;
            let history = play_all(&rig, chat).await;
            (turns, bought) = (turns + history.len() / 2, bought + summaries(&rig.provider).len());
            for question in chat["questions"].as_array().unwrap() {
                let sent = ask(&rig, &history, question["question"].as_str().unwrap()).await;
                found += question["evidence"].as_array().unwrap().iter().all(|it| sent.contains(it.as_str().unwrap()))
                    as u32;
                asked += 1;
            }
            assert!(
                refusals(&rig.provider).is_empty() && requests(&rig.provider).iter().all(|it| it.input_tokens <= 6_000)
            );
        }
        println!(
            "long chats {config:?}: evidence for {found} of {asked} questions; {bought} summaries in {turns} turns"
        );
        assert!(share.contains(&(f64::from(found) / f64::from(asked))) && bought * 17 <= turns);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shell_agent_at_16k_finishes_and_finds_the_names_that_its_commands_need() {
    let Some(runs) = conversations("shell-agent.jsonl") else { return };
    let (command, word) =
        (Regex::new(r"(?s)```bash\n(.*?)```").unwrap(), Regex::new(r"[A-Za-z_][\w./-]{4,}\w").unwrap());
    let is_name = Regex::new(r"[_/.]|[a-z][A-Z]").unwrap();
    let (mut found, mut needed) = (0, 0);
    for run in &runs {
        let (rig, messages) = (known(16_000, "").await, run["messages"].as_array().unwrap());
        let before = (found, needed);
        for reply in (1..messages.len()).filter(|index| messages[*index]["role"] == "assistant") {
            let sent = send(&rig, &messages[..reply]).await;
            let Some((opening, rest)) = sent.split_once("<plimsoll-checkpoint>") else { continue };
            let (checkpoint, kept) = rest.split_once("</plimsoll-checkpoint>").unwrap();
            assert!(!checkpoint.contains("<said><returncode>"), "tool output is shown as the user's words");
            let commands = command.captures_iter(content(&messages[reply])).map(|it| it.get(1).unwrap().as_str());
            let words: BTreeSet<&str> = commands.flat_map(|it| word.find_iter(it)).map(|it| it.as_str()).collect();
            for name in words.into_iter().filter(|word| is_name.is_match(word)) {
                if !opening.contains(name)
                    && !kept.contains(name)
                    && messages[..reply].iter().any(|it| content(it).contains(name))
                {
                    (found, needed) = (found + u32::from(checkpoint.contains(name)), needed + 1);
                }
            }
        }
        println!("shell agent: {} of {} names", found - before.0, needed - before.1);
    }
    assert!(needed > 100 && f64::from(found) / f64::from(needed) >= 0.85, "{found} of {needed}");
}

/// Questions about the prices in a conversation, each with the text that answers it.
fn price_questions(history: &[Value]) -> BTreeSet<(String, String)> {
    let flight = Regex::new(
        r#""origin": "(\w+)", "destination": "(\w+)", "flight_number": "(\w+)", "date": "([\d-]+)", "price": \d+"#,
    );
    let (flight, amount) = (flight.unwrap(), Regex::new(r"\$\d[\d,]*\d").unwrap());
    let mut questions = BTreeSet::new();
    for message in history {
        for found in flight.captures_iter(content(message)) {
            let (answer, [from, to, number, date]) = found.extract();
            let answer = answer.split_once("\"flight_number\"").unwrap().1;
            questions.insert((format!("What did flight {number} cost again?"), answer.to_owned()));
            questions.insert((format!("Remind me of the price from {from} to {to} on {date}."), answer.to_owned()));
        }
        for line in content(message).lines().filter(|_| message["role"] == "assistant") {
            let Some(price) = amount.find(line) else { continue };
            let about = line[..price.start()].replace(['*', ':', '-'], "");
            let about: Vec<&str> =
                about.split_whitespace().rev().take(6).collect::<Vec<_>>().into_iter().rev().collect();
            if about.len() >= 2 {
                questions.insert((format!("How much did you say: {}?", about.join(" ")), price.as_str().to_owned()));
            }
        }
    }
    questions
}

#[tokio::test(flavor = "multi_thread")]
async fn a_support_agent_gets_back_the_prices_that_the_user_asks_about() {
    let Some(calls) = conversations("support.jsonl") else { return };
    for (window, least) in [(4_096, 0.8), (8_000, 0.9)] {
        let (mut found, mut asked) = (0, 0);
        for call in &calls {
            let rig = known(window, "").await;
            let history = play_all(&rig, call).await;
            let unasked = ask(&rig, &history, "Go on.").await;
            for (question, answer) in price_questions(&history).iter().filter(|(_, answer)| !unasked.contains(answer)) {
                let is_found = ask(&rig, &history, question).await.contains(answer);
                (found, asked) = (found + u32::from(is_found), asked + 1);
            }
        }
        println!("support at {window}: {found} of {asked} prices that had been removed");
        assert!(asked > 30 && f64::from(found) / f64::from(asked) >= least);
    }
}

#[test]
fn a_coding_agent_at_64k_can_see_the_text_that_it_edits() {
    let Some(file) = corpus("conversations/refactor.json") else { return };
    let home = tempfile::tempdir().unwrap();
    for dialect in ["chat", "anthropic"] {
        let replay = ["replay", file.to_str().unwrap(), "--window", "64k", "--dialect", dialect, "--json"];
        let report: Value =
            serde_json::from_slice(&plimsoll(home.path()).args(replay).output().unwrap().stdout).unwrap();
        let [seen, all] = ["kept", "total"].map(|key| report["counts"]["edits"][key].as_f64().unwrap());
        println!("coding agent, {dialect}: {seen} of {all} edits");
        assert!(all > 100.0 && seen / all >= 0.95);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_chats_with_an_assistant_at_32k_the_users_own_words_reach_the_model() {
    let Some(chats) = conversations("assistant-chats.jsonl") else { return };
    let (mut found, mut asked) = (0, 0);
    for chat in &chats {
        let (rig, before) = (known(32_000, "").await, (found, asked));
        let history = play_all(&rig, chat).await;
        let billed: u64 = rig.provider.calls().iter().map(|call| call.input_tokens).sum();
        for question in chat["questions"].as_array().unwrap() {
            let evidence = question["evidence"].as_array().unwrap();
            if !evidence.is_empty() && evidence.iter().all(|it| it["role"] == "user") {
                let sent = ask(&rig, &history, question["question"].as_str().unwrap()).await;
                found += u32::from(evidence.iter().all(|it| sent.contains(it["text"].as_str().unwrap().trim())));
                asked += 1;
            }
        }
        println!(
            "assistant chat: evidence for {} of {} questions; {billed} tokens",
            found - before.0,
            asked - before.1
        );
    }
    assert!(asked > 50 && f64::from(found) / f64::from(asked) >= 0.85, "{found} of {asked}");
}

#[test]
fn in_real_transcripts_at_128k_the_state_and_the_users_words_survive() {
    let Some(folder) = corpus("conversations/claude-code") else { return };
    let home = tempfile::tempdir().unwrap();
    let least_shares = [("words_in_results", 0.95), ("state", 0.95), ("attributed_bytes", 1.0)];
    // One file may have nothing of a kind, but all of them together must.
    let mut totals = [[0.0; 3]; 2];
    for file in ["3.jsonl", "4.jsonl", "5.jsonl"].map(|name| folder.join(name)) {
        let replay = ["replay", file.to_str().unwrap(), "--window", "128k", "--json"];
        let report: Value =
            serde_json::from_slice(&plimsoll(home.path()).args(replay).output().unwrap().stdout).unwrap();
        for (counts, totals) in [&report["counts"], &report["economy"]["counts"]].into_iter().zip(&mut totals) {
            for ((name, least), sum) in least_shares.into_iter().zip(totals) {
                let [kept, total] = ["kept", "total"].map(|key| counts[name][key].as_f64().unwrap());
                assert!(kept >= least * total, "{}: {name}: {kept} of {total}", file.display());
                *sum += total;
            }
        }
        assert!(report["counts"]["attributed_bytes"]["total"].as_u64() > Some(500));
    }
    assert!(totals.as_flattened().iter().all(|total| *total > 0.0), "{totals:?}");
}

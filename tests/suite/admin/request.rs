//! The exact view, held against what the provider really got.

use std::collections::HashSet;

use super::desk::{Desk, WINDOW, fetch, script};
use super::recall::{FACT, about_to_ask};
use crate::kit::*;

pub async fn rows(desk: &Desk, id: &str, query: &str) -> Vec<Value> {
    let mut rows = Vec::new();
    loop {
        let page = desk.get(&format!("/api/conversations/{id}/turns?offset={}&{query}", rows.len())).await.json();
        rows.extend(page["rows"].as_array().unwrap_or_else(|| panic!("{page}")).clone());
        if page["total"] == rows.len() {
            return rows;
        }
    }
}

async fn whole_rows(desk: &Desk, id: &str) -> Vec<Value> {
    let mut all = rows(desk, id, "").await;
    for row in all.iter_mut().filter(|row| row["is_excerpt"] == true) {
        *row = rows(desk, id, &format!("row={}", row["row"])).await.remove(0);
    }
    all
}

fn texts(rows: &[Value], side: &str) -> String {
    rows.iter().filter_map(|row| row[side]["text"].as_str()).collect()
}

fn results(text: &str) -> Vec<&str> {
    regex::Regex::new(r"\[result of turn [\d.]+\]").unwrap().find_iter(text).map(|it| it.as_str()).collect()
}

#[tokio::test]
async fn the_last_body_is_given_byte_for_byte_also_once_it_has_been_compressed() {
    for api in Api::ALL {
        let desk = Desk::start().await;
        let (mut agent, id) = desk.agent(script("Mend the invoices."), api, 20).await;
        let path = format!("/api/conversations/{id}/request");
        assert_eq!(desk.get(&path).await.text, desk.rig.provider.last_call().unwrap().text());
        let sent = desk.compact(&mut agent, &id).await;
        if api == Api::Chat {
            tokio::time::sleep(std::time::Duration::from_millis(2_500)).await;
        }
        assert_eq!(desk.get(&path).await.text, sent);
        assert_eq!(fetch(desk.replica().await, "GET", &path, &[], "").await.refusal(), "404 no_request");
    }
}

#[tokio::test]
async fn the_view_has_each_turn_of_the_agents_and_on_its_other_side_just_what_the_provider_got() {
    for api in Api::ALL {
        let desk = Desk::with("[compaction]\nproactive = false", 16_000, Default::default()).await;
        let mut script = script("Mend the invoices.");
        let speaks: Vec<usize> = (1..30).filter(|turn| !script.turns[*turn].user.is_empty()).collect();
        script.turns[speaks[0]].user =
            vec!["<system-reminder>Sign as Ada.</system-reminder>\n<plimsoll-keep>Cents only.</plimsoll-keep>".into()];
        let bulky = (45..55).find(|turn| !script.turns[*turn].calls.is_empty()).unwrap();
        script.turns[bulky].calls[0].result += &"A bulky log line.\n".repeat(5_000);
        let (mut agent, id) = desk.agent(script, api, 3).await;
        desk.order(&id, "pin", json!({"item": "#1"})).await;
        let mut marks = HashSet::new();
        while agent.turn() < bulky + 3 {
            let body = String::from_utf8(agent.body().to_vec()).unwrap();
            let (response, call) = desk.turn(&mut agent).await;
            if action(&response) != "compact" && agent.turn() % 10 != 0 {
                continue;
            }
            let rows = whole_rows(&desk, &id).await;
            let (sent, got) = (texts(&rows, "sent"), all_text(&call));
            assert_eq!(results(&texts(&rows, "received")), results(&body), "{api}");
            assert_eq!(results(&sent), results(&call.text()), "{api}");
            for words in
                ["Sign as Ada.", "Cents only.", "(summary", "bytes omitted", "Mend the invoices.", "Understood."]
            {
                assert_eq!(sent.matches(words).count(), got.matches(words).count(), "{api}: {words}");
            }
            let tokens: u64 = rows.iter().filter_map(|row| row["sent"]["tokens"].as_u64()).sum();
            assert!(
                tokens.abs_diff(number(&response, "tokens")) < tokens / 20,
                "{api}: {tokens} {}",
                call.input_tokens
            );
            marks.extend(rows.iter().map(|row| row["mark"].as_str().unwrap().to_owned()));
        }
        for mark in ["kept", "removed", "clipped", "pinned", "checkpoint"] {
            assert!(marks.contains(mark), "{api}: {mark} in {marks:?}");
        }
    }
}

#[tokio::test]
async fn a_search_finds_a_removed_turn_and_its_recall_and_an_omission_is_marked() {
    let desk = Desk::start().await;
    let (mut agent, id) = about_to_ask(&desk).await;
    desk.compact(&mut agent, &id).await;
    let found = rows(&desk, &id, "q=FLOWERPOT+shed").await;
    let marked = |mark: &str| found.iter().find(|row| row["mark"] == mark).unwrap();
    assert!(
        marked("removed")["received"]["text"].as_str().unwrap().contains(FACT) && marked("removed")["sent"].is_null()
    );
    assert!(marked("recalled")["sent"]["text"].as_str().unwrap().contains(FACT));

    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Anthropic, 8).await;
    desk.order(&id, "omit", json!({"result": "#2"})).await;
    desk.turn(&mut agent).await;
    let [omitted] = &rows(&desk, &id, "mark=omitted").await[..] else { panic!() };
    assert!(omitted["results"].as_array().unwrap().contains(&json!("#2")), "{omitted}");
    assert_eq!(desk.get(&format!("/api/conversations/{id}/turns?mark=lost")).await.refusal(), "400 invalid");
}

#[tokio::test]
async fn no_body_is_written_to_disk() {
    let desk = Desk::with("", WINDOW, Default::default()).await;
    let (_, id) = desk.agent(script("Mend the invoices."), Api::Chat, 10).await;
    assert!(texts(&rows(&desk, &id, "").await, "sent").contains("[result of turn"));
    assert!(desk.files_hold("Mend the invoices.") && !desk.files_hold("[result of turn"));
}

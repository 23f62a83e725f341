//! Finding a conversation, and a turn in it.

use super::browser::{Browser, TAB};
use crate::admin::desk::{Desk, HOSTILE, script};
use crate::kit::*;

#[tokio::test]
async fn a_removed_turn_among_two_thousand_is_found_and_pinned_and_the_provider_gets_it_again() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    let mut chat = Chat::new(&desk.rig.url(), Api::Chat, "gpt-4.1", json!({}));
    let fact = format!("{} The anchor weighs 80 kg. {HOSTILE}", prose(1, 900));
    for turn in 0..2_000 {
        chat.add("user", &format!("Question {turn}?"));
        chat.add("assistant", &if turn == 700 { fact.clone() } else { prose(turn, 30) });
    }
    chat.agent.headers.push(("x-plimsoll-compact".into(), String::new()));
    chat.say("Go on.", "Yes.").await;
    chat.agent.headers.clear();

    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.sees(".figures", "$").await;
    browser.sees(".pager", "1–40 of 4,00").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.turn').length").await, 40);
    browser.click("[data-filter=checkpoint]").await;
    browser.sees(".turn.mark-checkpoint pre", "<plimsoll-checkpoint>").await;
    browser.click("[data-filter='']").await;
    browser.click("#turn-search").await;
    browser.press("ANCHOR kg").await;
    browser.sees(".turn.mark-removed em", "anchor").await;
    browser.click(".turn [data-row]").await;
    browser.sees(".turn pre", &fact).await;
    browser.click(".turn [data-action=pin]").await;
    browser.sees("#waiting", "pin @1402").await;
    chat.say("And then?", "Yes.").await;
    assert!(holds(&last_request(&desk.rig.provider), &fact));
    browser.sees(".turn.mark-pinned [data-action=unpin]", "Unpin").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.layout :is(img, b)').length").await, 0);
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_replica_that_served_nothing_lists_searches_and_charts_with_dates_and_says_that_the_body_is_gone() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    desk.agent(script("Mend the invoices."), Api::Chat, 10).await;
    for number in 0..60 {
        desk.agent(script(&format!("Task {number:02}.")), Api::Chat, 2).await;
    }
    desk.get("/api/status").await;
    browser.open(&format!("http://{}/", desk.replica().await)).await;
    browser.sees("#pager", "1–50 of 61").await;
    browser.click("#pager [aria-label='Next page']").await;
    browser.sees("nav li:last-child", "Mend the invoices.").await;
    browser.click("#search").await;
    browser.press(&format!("{TAB}Req")).await;
    browser.sees("nav li:first-child", "Mend the invoices.").await;
    browser.click("#search").await;
    browser.press("invoic").await;
    browser.click("nav li:only-child a").await;
    browser.sees("#title", "Mend the invoices.").await;
    browser.sees(".chart", "Turn 9").await;
    let year = browser.evaluate("String(new Date().getFullYear())").await;
    browser.sees("article header", year.as_str().unwrap()).await;
    browser.sees("main", "never written to disk").await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_request_above_the_price_step_shows_what_economy_would_save() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    desk.rig.provider.set_window(1_000_000);
    let mut chat = Chat::new(&desk.rig.url(), Api::Anthropic, "claude-haiku-5-5", json!({"max_tokens": 1_000}));
    chat.talk(10).await;
    chat.talk(120_000).await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.sees(".figures", "Economy would save").await;
}

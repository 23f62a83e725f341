//! The dashboard in a real browser, with the strict simulator behind the proxy.

mod browser;
mod finding;
mod mishaps;
mod promises;
mod readings;

use std::net::Ipv4Addr;

use crate::admin::desk::{Desk, HOSTILE, admin_of, script, summary_naming};
use crate::admin::recall::{FACT, about_to_ask};
use browser::{Browser, DOWN, ENTER, TAB};
use plimsoll::sim::{Agent, Api, Input, Summary};
use serde_json::json;

/// A desk with one conversation that has been compacted once, its agent and its id.
async fn compacted() -> (Desk, Agent, String) {
    let desk = Desk::start().await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 20).await;
    desk.compact(&mut agent, &id).await;
    (desk, agent, id)
}

#[tokio::test]
async fn a_summary_is_edited_and_a_checkpoint_undone_in_the_page_and_the_provider_sees_each() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.sees("main", "OPENAI_BASE_URL=http://").await;
    desk.agent(script("Another task."), Api::Chat, 3).await;
    browser.sees("#title", "Another task.").await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Anthropic, 20).await;
    desk.compact(&mut agent, &id).await;

    browser.click(&format!("nav a[href='#{id}']")).await;
    browser.sees(".record pre", "(summary 1)").await;
    browser.click("[data-action=edit]").await;
    browser.press("The port is ").await;
    // The page is refreshed in the middle of the edit.
    desk.turn(&mut agent).await;
    browser.sees("#totals", "25 requests").await;
    browser.press(&format!("5433.{TAB}{TAB}{ENTER}")).await;
    browser.sees("#waiting", "edit").await;
    assert!(desk.sent(&mut agent).await.contains("The port is 5433.## Goal"));
    browser.sees(".record:has(mark)", "Summary edited").await;

    browser.click("[data-action=undo]").await;
    browser.sees("#waiting", "undo").await;
    let sent = desk.sent(&mut agent).await;
    assert!(sent.contains("(summary 1)") && !sent.contains("The port is"));
    browser.sees(".record:has(mark)", "3. Undone").await;
    // The button has kept the focus through the refreshes since.
    browser.press(ENTER).await;
    browser.sees("#waiting", "undo").await;
    assert!(!desk.sent(&mut agent).await.contains("<plimsoll-checkpoint>"));

    browser.click(&format!("nav a[href='#{id}']")).await;
    browser.press(DOWN).await;
    browser.sees("#title", "Another task.").await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn the_page_omits_compacts_replaces_and_forgets_behind_a_token() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    let (mut agent, _) = desk.agent(script("Mend the invoices."), Api::Anthropic, 20).await;
    let admin = admin_of(&desk.rig.proxy, Ipv4Addr::UNSPECIFIED, Some("sesame")).await;
    browser.open(&format!("http://anyone:sesame@{admin}/")).await;
    browser.sees("#title", "Mend the invoices.").await;
    let admin = admin_of(&desk.rig.proxy, Ipv4Addr::LOCALHOST, Some("from+the+link")).await;
    browser.open(&format!("http://{admin}/?token=from%2Bthe%2Blink")).await;

    browser.click("[data-action=omit]").await;
    browser.sees("#waiting", "omit").await;
    assert!(desk.sent(&mut agent).await.contains("omitted by the user"));
    browser.sees(".record:has(mark)", "Result omitted").await;
    for (action, typed, expected) in [("compact", "Be brief.", "(summary 1)"), ("replace", "All done.", "All done.")] {
        browser.click(&format!("[data-action={action}]")).await;
        browser.press(&format!("{typed}{TAB}{TAB}{ENTER}")).await;
        browser.sees("#waiting", action).await;
        assert!(desk.sent(&mut agent).await.contains(expected));
        browser.sees(".record:has(mark) pre", expected).await;
    }
    browser.click("[data-action=forget]").await;
    browser.click("#confirm").await;
    browser.sees("main", "No conversations yet").await;
    assert!(!desk.sent(&mut agent).await.contains("<plimsoll-checkpoint>"));
}

#[tokio::test]
async fn markup_and_escapes_stay_text_in_the_page() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    desk.rig.provider.set_summary(Summary::Text(summary_naming(HOSTILE)));
    let mut script = script(HOSTILE);
    for call in script.turns.iter_mut().flat_map(|turn| &mut turn.calls) {
        call.input = Input::Json(json!({"path": HOSTILE}));
    }
    let (mut agent, id) = desk.agent(script, Api::Chat, 20).await;
    agent.style.model = HOSTILE.into();
    desk.compact(&mut agent, &id).await;
    desk.order(&id, "omit", json!({"result": HOSTILE})).await;

    browser.open(&format!("http://{}/", desk.admin)).await;
    for place in ["nav a", "#title", "article header p", "#waiting", "ul.results code", ".record pre"] {
        browser.sees(place, "<img src=x onerror=alert(1)><b>bold</b>").await;
    }
    browser.sees(".record", "the work on <img src=x").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.layout :is(img, b)').length").await, 0);
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn the_page_shows_what_was_recalled_as_text() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    let (mut agent, id) = about_to_ask(&desk).await;
    desk.compact(&mut agent, &id).await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.click(".recall summary").await;
    browser.sees(".recall pre", FACT).await;
    assert_eq!(browser.complaints().await, json!([]));
}

//! Slips of the hand, and commands that cannot be done.

use super::browser::{Browser, ESCAPE};
use super::compacted;
use crate::admin::desk::{Desk, script};
use crate::kit::*;

#[tokio::test]
async fn a_double_click_is_one_action_and_escape_keeps_a_draft() {
    let Some(browser) = Browser::start().await else { return };
    let (desk, mut agent, id) = compacted().await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.click("[data-action=edit]").await;
    browser.press(&format!("A long edit. {ESCAPE}")).await;
    browser.sees("#toast", "draft is kept").await;
    browser.click("[data-action=edit]").await;
    browser.double_click("#confirm").await;
    browser.sees("#waiting", "edit").await;
    assert!(desk.sent(&mut agent).await.contains("A long edit. ## Goal"));

    browser.sees(".record:has(mark)", "Summary edited").await;
    browser.double_click("[data-action=undo]").await;
    browser.sees("#waiting", "undo").await;
    assert_eq!(desk.show(&id).await["orders"], json!([{"action": "undo", "text": ""}]));
    browser.double_click("[data-action=compact]").await;
    browser.sees("#dialog", "Compact now").await;
    assert_eq!(desk.show(&id).await["orders"].as_array().unwrap().len(), 1);
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn the_page_warns_of_a_futile_undo_and_tells_of_a_dropped_command() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::with("[compaction]\nproactive = false", 16_000, Default::default()).await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 2).await;
    play_to_compaction(&mut agent).await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.click("[data-action=undo]").await;
    browser.sees("#dialog", "compacted again at once").await;
    browser.click("#cancel").await;

    desk.order(&id, "edit", json!({"summary": "Of a later turn."})).await;
    agent.rewind(agent.turn() - 2);
    turn(&mut agent).await;
    browser.sees("#dropped", "The edit was dropped. The agent went back").await;
}

#[tokio::test]
async fn a_failed_action_is_explained_in_a_sentence_that_says_what_to_do() {
    let Some(browser) = Browser::start().await else { return };
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), "").await;
    let mut chat = Chat::new(&server.url(), Api::Chat, "sim-model", json!({}));
    for _ in 0..3 {
        chat.talk(5).await;
    }
    browser.open(&format!("http://{}/", server.admin)).await;
    browser.click("[data-action=compact]").await;
    browser.click("#confirm").await;
    browser.sees("#dialog-error", "would make the request larger; compact it later.").await;
    drop(server);
    browser.click("#confirm").await;
    browser.sees("#dialog-error", "Check that it is still running").await;
}

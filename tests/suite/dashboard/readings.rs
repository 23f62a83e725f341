//! What the page shows explains what happened.

use super::browser::{Browser, TAB};
use crate::admin::desk::{Desk, script, summary_naming};
use crate::kit::*;

#[tokio::test]
async fn a_providers_refusal_shows_with_its_status() {
    let Some(browser) = Browser::start().await else { return };
    for status in [401, 429] {
        let upstream = Canned::start(format!("HTTP/1.1 {status} No\r\ncontent-length: 2\r\n\r\n{{}}")).await;
        let home = tempfile::tempdir().unwrap();
        let server = Server::start(home.path(), &upstream.url, "").await;
        midway(server.url(), Api::Chat, Style::default()).send().await.unwrap();
        browser.open(&format!("http://{}/", server.admin)).await;
        browser.sees(".notices li:only-child", &format!("The provider answered {status}")).await;
    }
}

#[tokio::test]
async fn a_checkpoint_shows_its_turn_its_time_the_margin_and_its_chapters() {
    let Some(browser) = Browser::start().await else { return };
    let config = "[compaction]\nproactive = false\nreserve_tokens = 4000\nsafety_margin_tokens = 500";
    let desk = Desk::with(config, 16_000, Default::default()).await;
    desk.rig
        .provider
        .set_summary(Summary::Text(format!("{}\n## Chapter\nThe tide was in.", summary_naming("the harbour log"))));
    let (mut chat, mut turns) = (Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({})), 0);
    while desk.summary_calls().is_empty() {
        chat.talk(300).await;
        turns += 1;
    }
    browser.open(&format!("http://{}/", desk.admin)).await;
    // A conversation is known from its second request on.
    browser.sees(".record", &format!("Turn {}, ", turns - 1)).await;
    browser.sees(".record", browser.evaluate("String(new Date().getFullYear())").await.as_str().unwrap()).await;
    browser.sees(".record", "a safety margin of 500 make 12,").await;
    browser.sees(".record", "the hard line is at 12,000.").await;
    browser.sees(".timeline li", "The tide was in.").await;
}

#[tokio::test]
async fn a_search_finds_what_the_page_prints_and_each_order_shows_its_figure() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    let (_, id) = desk.agent(script("Mend the invoices."), Api::Chat, 8).await;
    let (mut other, _) = desk.agent(script("Mend the sails."), Api::Chat, 2).await;
    other.style.model = "another".into();
    desk.turn(&mut other).await;
    let tokens = desk.show(&id).await["tokens_received"].as_u64().unwrap();
    let tokens = browser.evaluate(&format!("({tokens}).toLocaleString('en') + ' tokens'")).await;
    for (words, order, figure) in [
        ("default/sim-model".to_owned(), "Req", "7 requests"),
        (format!("{} mend", &id[..6]), "Tok", tokens.as_str().unwrap()),
        (format!("mend {id}"), "Sav", "0% saved"),
    ] {
        browser.open(&format!("http://{}/", desk.admin)).await;
        browser.click("#search").await;
        browser.press(&format!("{words}{TAB}{order}")).await;
        browser.sees("nav li:only-child", "Mend the invoices.").await;
        browser.sees("nav li:only-child", figure).await;
    }
}

#[tokio::test]
async fn the_search_of_the_turns_and_its_box_agree_after_a_restart() {
    let Some(browser) = Browser::start().await else { return };
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), "").await;
    let mut agent = Agent::new(script("Mend the invoices."), Api::Chat, server.url(), Style::default());
    agent.play_to(4).await.unwrap();
    // The page stays at one address, while the process behind that changes.
    let front = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (behind, current)) = (front.local_addr().unwrap(), tokio::sync::watch::channel(server.admin.clone()));
    tokio::spawn(async move {
        while let Ok((mut page, _)) = front.accept().await {
            let admin = current.borrow().clone();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut page, &mut tokio::net::TcpStream::connect(admin).await?).await
            });
        }
    });
    browser.open(&format!("http://{address}/")).await;
    browser.click("#turn-search").await;
    browser.press("invoices").await;
    browser.sees(".turn:only-child", "Mend the invoices.").await;

    server.signal(rustix::process::Signal::TERM);
    server.exited().await;
    let server = Server::start(home.path(), &provider.url(), "").await;
    behind.send_replace(server.admin.clone());
    browser.sees("main", "no longer in this process").await;
    agent.base_url = server.url();
    turn(&mut agent).await;
    browser.sees(".turn:only-child", "Mend the invoices.").await;
    assert_eq!(browser.evaluate("document.getElementById('turn-search').value").await, "invoices");
}

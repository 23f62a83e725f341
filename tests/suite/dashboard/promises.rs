//! What the page has confirmed is what the model gets.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::browser::{Browser, ESCAPE};
use super::compacted;
use crate::admin::desk::{Desk, script, summary_naming};
use crate::kit::*;
use crate::store::redis_server::RedisServer;

/// A `plimsoll run` whose agent waits, with its base URL and its dashboard's link.
async fn run(home: &std::path::Path, provider: &Provider) -> (tokio::process::Child, String, String) {
    let mut run = tokio::process::Command::from(plimsoll(home));
    run.args(["run", "--upstream", &provider.url(), "--", "/bin/sh", "-c", "echo $OPENAI_BASE_URL >&2; read line"]);
    let mut run = run.stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    let mut said = [lines.next_line().await.unwrap().unwrap(), lines.next_line().await.unwrap().unwrap()];
    said.sort();
    let link = said[1].strip_prefix("plimsoll: dashboard at ").unwrap();
    (run, said[0].trim_end_matches("/v1").to_owned(), link.to_owned())
}

async fn edit(browser: &Browser, typed: &str) {
    browser.click("[data-action=edit]").await;
    browser.press(typed).await;
    browser.click("#confirm").await;
}

#[tokio::test]
async fn a_second_run_opens_only_its_own_conversation_and_marks_it_live() {
    let Some(browser) = Browser::start().await else { return };
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let (mut first, url, _) = run(home.path(), &provider).await;
    Agent::new(script("The finished task."), Api::Chat, url, Style::default()).play_to(4).await.unwrap();
    first.wait().await.unwrap();

    let (_second, url, link) = run(home.path(), &provider).await;
    browser.open(&link).await;
    browser.sees("nav a", "The finished task.").await;
    browser.sees("main", "No conversation in this run yet").await;
    let mut agent = Agent::new(script("The new task."), Api::Chat, url, Style::default());
    agent.play_to(6).await.unwrap();
    browser.sees("#title", "The new task.").await;
    browser.sees("nav a:has(mark)", "The new task.").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('nav mark').length").await, 1);
    browser.click("[data-action=omit]").await;
    browser.sees("#waiting", "omit").await;
    turn(&mut agent).await;
    assert!(holds(&last_request(&provider), "omitted by the user"));
}

#[tokio::test]
async fn of_three_parallel_results_only_the_omitted_one_is_marked_and_a_pin_brings_it_back() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::start().await;
    let mut story = Story::with_tools(&["read"]);
    for (user, cargo) in [("Count the cargo.", "tea"), ("", "salt"), ("", "rope")] {
        story = story.call(user, "read", json!({"hold": cargo}), &format!("Nine crates of {cargo}."));
    }
    let later: Vec<Step> = story.0.turns.drain(1..).flat_map(|turn| turn.calls).collect();
    story.0.turns[0].calls.extend(later);
    let (mut agent, _) = desk.agent(story.say("", "Counted.").talk(2_000).0, Api::Anthropic, 3).await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.click(".turn [data-action=omit][data-item='#2']").await;
    browser.sees("#waiting", "omit #2").await;
    assert!(!desk.sent(&mut agent).await.contains("crates of salt"));

    browser.sees(".turn.mark-omitted", "crates of salt").await;
    browser.sees(".turn.mark-kept:has([data-action=omit][data-item='#1'])", "crates of tea").await;
    browser.sees(".turn.mark-kept:has([data-action=omit][data-item='#3'])", "crates of rope").await;
    browser.click(".turn:has([data-item='#1']) [data-action=pin]").await;
    browser.sees("#waiting", "pin @3").await;
    assert!(!desk.sent(&mut agent).await.contains("crates of salt"));
    browser.sees(".turn.mark-pinned", "crates of tea").await;
    browser.click(".turn.mark-omitted [data-action=pin]").await;
    browser.sees("#waiting", "pin #2").await;
    assert!(desk.sent(&mut agent).await.contains("crates of salt"));
}

#[tokio::test]
async fn an_edit_goes_out_after_a_waiting_compaction_and_starts_from_the_summary_that_an_undo_leads_to() {
    let Some(browser) = Browser::start().await else { return };
    let (desk, mut agent, id) = compacted().await;
    agent.play_to(40).await.unwrap();
    let later = summary_naming("the invoices (summary 2)") + "\n## Chapter\nThe work on the invoices went on.";
    desk.rig.provider.set_summary(Summary::Text(later));
    desk.order(&id, "compact", json!({})).await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    edit(&browser, "The port is 5433. ").await;
    browser.sees("#waiting", "compact, edit").await;
    let sent = desk.sent(&mut agent).await;
    assert!(sent.contains("The port is 5433. ## Goal") && sent.contains("Later chapters are newer"));
    assert_eq!(desk.summary_calls().len(), 2);

    browser.sees(".record:has(mark)", "3. Summary edited").await;
    browser.click("[data-action=undo]").await;
    browser.sees("#waiting", "undo").await;
    edit(&browser, "It is 6543. ").await;
    browser.sees("#waiting", "undo, edit").await;
    let sent = desk.sent(&mut agent).await;
    assert!(sent.contains("It is 6543. ## Goal") && sent.contains("(summary 2)") && !sent.contains("5433. ## Goal"));
}

#[tokio::test]
async fn an_edit_goes_out_across_the_hard_line_and_one_without_room_is_refused_or_dropped_aloud() {
    let Some(browser) = Browser::start().await else { return };
    let desk = Desk::with("[compaction]\nproactive = false", 16_000, Default::default()).await;
    let mut chat = Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}));
    while desk.summary_calls().is_empty() {
        chat.talk(500).await;
    }
    browser.open(&format!("http://{}/", desk.admin)).await;
    edit(&browser, "The port is 5433. ").await;
    browser.sees("#waiting", "edit").await;
    for turn in 0..12 {
        chat.add("user", &prose(turn, 400));
        chat.add("assistant", &prose(turn + 50, 400));
    }
    chat.talk(10).await;
    assert!(holds(&last_request(&desk.rig.provider), "The port is 5433. ## Goal"));
    assert_eq!(desk.events("compaction_complete").await.last().unwrap()["reason"], "hard");

    let save = async |tokens| {
        browser.evaluate(&format!("document.getElementById('dialog-text').value = {}", json!(prose(7, tokens)))).await;
        browser.click("#confirm").await;
    };
    browser.sees(".record:has(mark)", "3. Hard line").await;
    browser.click("[data-action=edit]").await;
    save(20_000).await;
    browser.sees("#dialog-error", "the window has room for fewer than").await;
    save(10_000).await;
    browser.sees("#waiting", "edit").await;
    chat.talk(10).await;
    browser.sees("#dropped", "The edit was dropped. It is too large").await;
}

#[tokio::test]
async fn a_kept_draft_is_stale_once_a_newer_checkpoint_has_come() {
    let Some(browser) = Browser::start().await else { return };
    let (desk, mut agent, id) = compacted().await;
    browser.open(&format!("http://{}/", desk.admin)).await;
    browser.click("[data-action=edit]").await;
    browser.press(&format!("An old draft. {ESCAPE}")).await;
    agent.play_to(40).await.unwrap();
    desk.compact(&mut agent, &id).await;
    browser.sees(".record:has(mark)", "(summary 2)").await;
    edit(&browser, "").await;
    browser.sees("#dialog-error", "Checkpoint 1 is no longer in force").await;
    assert_eq!(desk.show(&id).await["orders"], json!([]));
}

#[tokio::test]
async fn forget_on_redis_names_its_conversation_closes_on_back_and_leaves_no_dead_address() {
    let Some(browser) = Browser::start().await else { return };
    let Some(redis) = RedisServer::start(false).await else { return };
    let (provider, home) = (Provider::with_window(12_000).await.unwrap(), tempfile::tempdir().unwrap());
    let config = format!("{}\n{}", window(12_000), redis.config());
    let server = Server::start(home.path(), &provider.url(), &config).await;
    let mut ids = Vec::new();
    for title in ["Forget me.", "Keep me."] {
        let response =
            play_to_compaction(&mut Agent::new(script(title), Api::Chat, server.url(), Style::default())).await;
        ids.push(response.header("x-plimsoll-conversation").unwrap().to_owned());
    }
    browser.open(&format!("http://{}/", server.admin)).await;
    for goes_back in [true, false] {
        browser.sees("#title", "Keep me.").await;
        browser.click(&format!("nav a[href='#{}']", ids[0])).await;
        browser.sees("#title", "Forget me.").await;
        browser.click("[data-action=forget]").await;
        browser.sees("#dialog", &format!("Forget me. ({})", ids[0])).await;
        if goes_back {
            browser.evaluate("history.back()").await;
            browser.sees("body:not(:has(dialog[open]))", "").await;
        }
    }
    browser.click("#confirm").await;
    browser.sees("#title", "Keep me.").await;
    assert_eq!(browser.evaluate("location.hash").await, format!("#{}", ids[1]));

    let replica = Server::start(home.path(), &provider.url(), &config).await;
    browser.open(&format!("http://{}/", replica.admin)).await;
    browser.sees("nav li:only-child", "Keep me.").await;
}

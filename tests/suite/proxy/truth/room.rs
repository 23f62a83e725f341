//! What takes no room, and what is left in place because it fits.

use super::*;

#[tokio::test]
async fn notifications_and_searches_do_not_fill_the_checkpoint() {
    let step = |story: Story, n: u64| {
        let lines: String = (0..30).map(|line| format!("hold/crate{n}.go-{line}- stow()\n")).collect();
        let notice = format!("<system-reminder>Background job {n} has completed. {}</system-reminder>", prose(n, 60));
        story.call("", "Grep", json!({"pattern": format!("stow{n}"), "path": "hold"}), &(lines + &notice))
    };
    let checkpoint = checkpoint_after((0..70).fold(with_file_read(), step)).await;
    assert!(count_text(&checkpoint) < 2_500 && !checkpoint.contains("Background job"), "{checkpoint}");
    assert!(!tagged(&checkpoint, "identifiers").concat().contains(".go-"));
}

#[tokio::test]
async fn an_agent_that_must_compare_two_large_files_gets_to_see_both() {
    let (rig, files) = (known(64_000, "").await, [prose(1, 20_000), prose(2, 20_000)]);
    let mut story = opened().talk(20_000).call("Compare them.", "Read", json!({"file_path": "0.txt"}), &files[0]);
    for reads in 1.. {
        let mut agent = Agent::new(story.clone().say("", "Done.").0, Api::Chat, rig.url(), Style::default());
        agent.skip(story.turns());
        turn(&mut agent).await;
        rig.settled().await;
        let Some(unseen) = files.iter().position(|file| !holds(&last_request(&rig.provider), file)) else { break };
        assert!(reads < 3, "it still cannot see both after {reads} reads");
        story = story.call("", "Read", json!({"file_path": format!("{unseen}.txt")}), &files[unseen]);
    }
}

#[tokio::test]
async fn a_result_that_the_provider_accepts_is_not_clipped() {
    let (rig, result) = (known(128_000, "").await, prose(1, 116_000));
    let story = opened().call("Read it.", "Read", json!({"file_path": PATH}), &result).say("", "Done.");
    let mut agent = Agent::new(story.0, Api::Anthropic, rig.url(), Style::default());
    agent.skip(2);
    let mut body: Value = serde_json::from_slice(&agent.body()).unwrap();
    body["max_tokens"] = 500.into();
    assert!(agent.send_body(body.to_string()).await.unwrap().is_ok());
    assert!(holds(&last_request(&rig.provider), &result) && refusals(&rig.provider).is_empty());
}

#[tokio::test]
async fn a_note_that_floats_near_the_end_costs_no_more_summaries() {
    let mut bought = Vec::new();
    for note in [None, Some("[Author's note: keep the tone light.]")] {
        let rules = Rules { strict_chat: false, ..Rules::default() };
        let rig = rig(Options { rules, ..sized(16_000) }, &window(16_000)).await;
        let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
        for turn in 0..62 {
            chat.add("user", &format!("Entry {turn}. {}", prose(turn, 100)));
            let place = chat.items().len().saturating_sub(4);
            chat.items().splice(place..place, note.map(|note| json!({"role": "user", "content": note})));
            chat.send().await;
            rig.settled().await;
            assert!(note.is_none_or(|note| holds(&last_request(&rig.provider), note)));
            chat.items().drain(place..place + note.iter().len());
            chat.add("assistant", &prose(turn + 100, 200));
        }
        bought.push(summaries(&rig.provider).len());
    }
    assert!(bought[0] > 0 && bought[1] <= bought[0] + 1, "{bought:?}");
}

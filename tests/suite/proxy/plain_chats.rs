//! Chats without tool calls: their summaries read the prompt cache, stay private, and keep the thread.

use crate::kit::*;

const PRIVATE: &str = "## Goal\nCarry on with the work for Quillfeather.\n## Next Steps\nGo on from the last step.";

fn chat(rig: &Rig, api: Api, system: &str) -> Chat {
    let mut chat = Chat::new(&rig.url(), api, "sim-model", json!({"max_tokens": 2_000}));
    match api {
        Api::Anthropic => chat.body["system"] = system.into(),
        _ => chat.add("system", system),
    }
    chat
}

async fn talk_to_compaction(rig: &Rig, chat: &mut Chat) {
    while action(&chat.talk(500).await) != "compact" {
        soon(rig.settled()).await;
    }
}

#[tokio::test]
async fn a_plain_chat_gets_a_continuation_that_reads_the_cache() {
    for api in [Api::Chat, Api::Anthropic, Api::Ollama] {
        let rig = known(16_000, "").await;
        let mut chat = chat(&rig, api, "Be brief.");
        talk_to_compaction(&rig, &mut chat).await;
        talk_to_compaction(&rig, &mut chat).await;
        let calls = summaries(&rig.provider);
        assert!(calls.len() == 2 && calls.iter().all(|call| call.cached_tokens * 10 > call.input_tokens * 9), "{api}");
    }
}

#[tokio::test]
async fn the_same_chat_under_another_system_prompt_never_sees_that_summary() {
    for (api, is_adopted) in [(Api::Chat, false), (Api::Chat, true), (Api::Anthropic, true)] {
        let rig = known(16_000, "").await;
        rig.provider.push_summary(Summary::Text(PRIVATE.into()));
        let (mut first, mut second) = (chat(&rig, api, "The client is Quillfeather."), chat(&rig, api, "No client."));
        while summaries(&rig.provider).is_empty() {
            first.talk(500).await;
            soon(rig.settled()).await;
        }
        if is_adopted {
            first.talk(500).await;
            assert!(holds(&last_request(&rig.provider), PRIVATE));
        }
        let skipped = usize::from(api == Api::Chat);
        for message in &first.body["messages"].as_array().unwrap()[skipped..] {
            second.add(message["role"].as_str().unwrap(), message["content"].as_str().unwrap());
        }
        let seen = rig.provider.calls().len();
        talk_to_compaction(&rig, &mut second).await;
        assert!(rig.provider.calls()[seen..].iter().all(|call| !holds(call, "Quillfeather")), "{api} {is_adopted}");
        assert!(holds(&last_request(&rig.provider), "(summary 2)"));

        first.say("And now?", "Noted.").await;
        let sent = last_request(&rig.provider);
        let is_of_history_alone = holds(&sent, "(summary 2)") && !holds(&summaries(&rig.provider)[1], "No client.");
        assert!(holds(&sent, PRIVATE) || is_of_history_alone, "{api} {is_adopted}");
    }
}

#[tokio::test]
async fn a_chat_with_a_clock_in_its_system_prompt_still_gets_one_summary_for_each_compaction() {
    let rig = known(16_000, "").await;
    let (mut chat, mut compacted) = (chat(&rig, Api::Anthropic, ""), 0);
    for minute in 0..50 {
        chat.body["system"] = format!("It is 10:{minute}.").into();
        compacted += usize::from(action(&chat.talk(500).await) == "compact");
        soon(rig.settled()).await;
        assert_eq!(holds(&last_request(&rig.provider), "<plimsoll-summary>"), compacted > 0);
    }
    let calls = summaries(&rig.provider);
    assert!(compacted >= 2 && calls.len() <= compacted + 1 && calls.iter().all(|call| !holds(call, "It is 10:")));
}

#[tokio::test]
async fn a_block_that_identity_leaves_out_is_never_read_by_a_plain_chats_summarizer() {
    let rig = known(16_000, "").await;
    let mut chat = chat(&rig, Api::Chat, "Be brief.");
    chat.say("<system-reminder>The client is Quillfeather.</system-reminder>\nHello.", "Hello.").await;
    talk_to_compaction(&rig, &mut chat).await;
    assert!(summaries(&rig.provider).iter().all(|call| !holds(call, "Quillfeather")));
}

#[tokio::test]
async fn the_last_reply_is_there_when_the_user_speaks_of_it() {
    for (size, config) in
        [(1_000, ""), (1_000, "proactive = false"), (1_000, "[summarizer]\nmode = \"none\""), (2_200, ""), (2_650, "")]
    {
        let rig = known(4_096, config).await;
        let mut chat = chat(&rig, Api::Chat, "You edit texts.");
        chat.say("Hello.", "Hello.").await;
        let mut draft = String::new();
        for seed in 0..9 {
            chat.add("user", "Write another draft.");
            let response = soon(chat.agent.send_body(chat.body.to_string())).await.unwrap();
            assert!(response.is_ok() && holds(&last_request(&rig.provider), &draft), "{size} {config}: draft {seed}");
            draft = prose(seed, size);
            chat.add("assistant", &draft);
            soon(rig.settled()).await;
        }
        assert_eq!(refusals(&rig.provider), []);
    }
}

#[tokio::test]
async fn of_a_last_reply_too_large_for_the_window_both_ends_are_there() {
    let rig = known(4_096, "").await;
    let mut chat = chat(&rig, Api::Chat, "You edit texts.");
    let (first, last) = (prose(1, 200), prose(2, 200));
    chat.say("Write a draft.", &format!("{first} {} {last}", prose(3, 5_000))).await;
    chat.say("Make the last sentence of that shorter.", "Done.").await;
    assert!(holds(&last_request(&rig.provider), &first) && holds(&last_request(&rig.provider), &last));
}

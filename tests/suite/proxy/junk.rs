//! A reply that is no summary never replaces one that is.

use crate::kit::*;

#[tokio::test]
async fn junk_is_counted_and_the_last_good_summary_stays() {
    for junk in [
        "Let me check that file first.\n<tool_call>{\"name\": \"read\", \"arguments\": {\"path\": \"a.rs\"}}</tool_call>",
        "Understood, pausing.",
        "The service is temporarily unavailable because of maintenance. We expect to be back within the hour.",
        "Sourdough needs a lively starter, strong flour and a very hot oven. Bake the loaf under a lid.",
    ] {
        let rig = known(16_000, "proactive = false").await;
        let mut agent = agent(&rig, Api::Anthropic, 120);
        play_to_compaction(&mut agent).await;
        rig.provider.set_summary(Summary::Text(junk.into()));
        let good = summaries(&rig.provider).len();
        while summaries(&rig.provider).len() == good {
            play_to_compaction(&mut agent).await;
        }
        let sent = last_request(&rig.provider);
        assert!(holds(&sent, &format!("(summary {good})")) && !holds(&sent, junk), "{junk}");
        rig.settled().await;
        rig.proxy.telemetry().flush().await;
        let metrics = rig.proxy.metrics();
        let counted = metrics.lines().filter(|line| line.starts_with("plimsoll_summaries_rejected_total"));
        let counted: usize = counted.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
        assert_eq!(counted, summaries(&rig.provider).len() - good, "{junk}");
    }
}

#[tokio::test]
async fn a_summary_that_was_cut_off_is_adopted_up_to_its_last_whole_line() {
    let rig = known(16_000, "proactive = false").await;
    rig.provider.set_summary(Summary::CutOff);
    play_to_compaction(&mut agent(&rig, Api::Chat, 60)).await;
    let sent = last_request(&rig.provider).text();
    let summary = sent.split("plimsoll-summary>").nth(1).unwrap();
    assert!(summary.contains("(summary 1)") && summary.ends_with(".\\n</"), "{summary}");
}

/// A long real source has most plain words somewhere, so it is the hard case. The replies are model-written.
#[tokio::test]
async fn a_long_real_conversation_tells_its_own_summaries_from_other_texts() {
    let Some(mut conversation) = real_conversation() else { return };
    let rig = known(200_000, "[summarizer]\nmode = \"transcript\"").await;
    for (is_summary, text) in [
        (true, "Refactoring the coding agent: the logic shared by its modes is moving into AgentSession."),
        (true, "Der Agent wird umgebaut: AgentSession übernimmt die gemeinsame Logik aus main.ts."),
        (false, "The network is down in one region, and queued jobs are timing out. Engineers are looking into it."),
        (false, "Your plan has run out of free tokens for this month. Upgrade to a paid tier to keep going."),
        (false, "The team chose a new logo and a blue colour for the shop. The print run starts in spring."),
        (
            false,
            "## Goal\nTrain a classifier on chest scans.\n## Progress\nThe images are labelled, and a baseline reaches 81% accuracy.",
        ),
        (
            false,
            "## Goal\nMigrate the orders table to Postgres.\n## Progress\nThe schema is converted, the nightly import job and the \
                 foreign keys remain.\n## Next Steps\nBackfill customer rows, then switch the checkout database over.",
        ),
    ] {
        rig.provider.set_summary(Summary::Text(text.into()));
        // Another first message makes it another conversation, with no earlier summary.
        conversation.turns[0].user[0] += ".";
        let mut agent = Agent::new(conversation.clone(), Api::Chat, rig.url(), Style::default());
        agent.skip(100);
        agent.headers.push(("x-plimsoll-compact".into(), String::new()));
        assert_eq!(action(&agent.send().await.unwrap()), "compact");
        assert_eq!(holds(&last_request(&rig.provider), text), is_summary, "{text}");
    }
}

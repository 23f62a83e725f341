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

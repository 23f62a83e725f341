//! Replicas on one Redis need no sticky routing.

use plimsoll::compact::Checkpoint;
use plimsoll::store::{Kind, Redis, Store};
use tempfile::TempDir;

use super::redis_server::{PASSWORD, RedisServer};
use crate::kit::*;

struct Fleet {
    redis: RedisServer,
    provider: Provider,
    replicas: Vec<(Server, TempDir)>,
    agent: Agent,
    compactions: usize,
}

impl Fleet {
    /// Plays the real conversation if the corpus is there, and a generated one if not.
    async fn start() -> Option<Self> {
        let redis = RedisServer::start(false).await?;
        let (conversation, tokens) = real_conversation().map_or((script(200), 24_000), |real| (real, 64_000));
        let provider = Provider::start(Options { keep_bodies: false, ..sized(tokens) }).await.unwrap();
        let mut replicas = Vec::new();
        for _ in 0..3 {
            let home = tempfile::tempdir().unwrap();
            replicas
                .push((Server::start(home.path(), &provider.url(), &(redis.config() + &window(tokens))).await, home));
        }
        Some(Self {
            redis,
            provider,
            replicas,
            agent: Agent::new(conversation, Api::Anthropic, "", demanding()),
            compactions: 0,
        })
    }

    /// Sends the next request to the next replica.
    async fn turn(&mut self) {
        self.agent.base_url = self.replicas[self.agent.turn() % self.replicas.len()].0.url();
        self.compactions += usize::from(action(&turn(&mut self.agent).await) == "compact");
    }

    /// Every checkpoint in Redis, each of which must be whole.
    async fn checkpoints(&self) -> Vec<Checkpoint> {
        let store = Redis::new(&self.redis.url(), None).unwrap();
        let records = store.list(store.owners("").await.unwrap()[0], Kind::Checkpoint).await.unwrap();
        records.iter().map(|(_, body)| serde_json::from_slice(body).unwrap()).collect()
    }

    async fn play(&mut self, turns: usize) {
        for _ in 0..turns.min(self.agent.conversation().turns.len() - self.agent.turn()) {
            self.turn().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_that_take_turns_buy_one_summary_for_each_compaction() {
    let Some(mut fleet) = Fleet::start().await else { return };
    fleet.play(usize::MAX).await;
    let bought = summaries(&fleet.provider).len();
    println!("{} turns, {} compactions, {bought} summaries", fleet.agent.turn(), fleet.compactions);
    assert_eq!((refusals(&fleet.provider), cache_breaks(&fleet.provider)), (vec![], fleet.compactions));
    // The last summary may not have been adopted yet.
    assert!(fleet.compactions >= 3 && (fleet.compactions - 1..=fleet.compactions + 1).contains(&bought));
    let stored = fleet.checkpoints().await;
    let is_adopted =
        |nth: &usize| stored.iter().any(|checkpoint| checkpoint.summary.contains(&format!("(summary {nth})")));
    assert_eq!((1..bought).find(|nth| !is_adopted(nth)), None, "a summary was bought for nothing");
    assert!(
        fleet
            .replicas
            .iter()
            .all(|(replica, home)| !replica.log().contains(PASSWORD) && !home.path().join("data").exists())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn another_replica_takes_over_from_one_that_is_killed_in_mid_summary() {
    let Some(mut fleet) = Fleet::start().await else { return };
    fleet.provider.push_summary(Summary::Hang);
    while summaries(&fleet.provider).is_empty() {
        let hanging = fleet.provider.wait_for_call(|call| call.summary);
        fleet.agent.base_url = fleet.replicas[0].0.url();
        tokio::select! { _ = turn(&mut fleet.agent) => {}, _ = hanging => {} }
    }
    fleet.replicas.remove(0);
    fleet.play(usize::MAX).await;
    assert_eq!(refusals(&fleet.provider), []);
    assert!(fleet.replicas.iter().all(|(replica, _)| !replica.log().contains("\"digest\":true")));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_while_redis_is_away_or_when_it_comes_back_empty() {
    let Some(mut fleet) = Fleet::start().await else { return };
    fleet.play(60).await;
    fleet.redis.stop();
    fleet.play(45).await;
    fleet.redis.restart().await;
    fleet.play(45).await;
    let breaks = (cache_breaks(&fleet.provider), fleet.compactions);
    fleet.play(45).await;
    assert_eq!(cache_breaks(&fleet.provider) - breaks.0, fleet.compactions - breaks.1, "the replicas agree again");
    assert!(!fleet.checkpoints().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_replica_repeats_a_recall_byte_for_byte() {
    let Some(redis) = RedisServer::start(false).await else { return };
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    let story =
        Story::default().say("Hello.", "Hi.").say("A.", &format!("{}.\nThe ferry leaves at noon.", prose(1, 99)));
    let story = story.talk(12_000).say("When does the ferry leave?", "Then.");
    let mut agent = Agent::new(story.0.clone(), Api::Anthropic, "", demanding());
    agent.skip(story.turns() - 1);
    for settings in ["", "[recall]\nauto = false"] {
        let replica = Server::start(home.path(), &provider.url(), &(redis.config() + &window(8_000) + settings)).await;
        agent.base_url = replica.url();
        agent.send().await.unwrap();
    }
    let [first, second] = &requests(&provider)[..] else { panic!() };
    assert!(tagged(&all_text(first), "recall")[0].contains("at noon") && first.body == second.body);
}

//! A conversation that changes models: a checkpoint applies to the windows that it was made for.

use crate::kit::*;

const MODELS: &str =
    "[models.\"default/small\"]\ncontext_window = 16000\n[models.\"default/large\"]\ncontext_window = 100000\n";

async fn turn_with(agent: &mut Agent, model: &str) -> Response {
    agent.style.model = model.into();
    turn(agent).await
}

#[tokio::test]
async fn a_large_model_gets_its_whole_history_after_a_small_one_had_it_compacted() {
    let (provider, home) = (Provider::with_window(100_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), MODELS).await;
    let mut agent = Agent::new(script(60), Api::Chat, server.url(), Style::default());
    agent.skip(40);
    assert_eq!(action(&turn_with(&mut agent, "small").await), "compact");
    for _ in 0..2 {
        agent.style.model = "large".into();
        let body = agent.body();
        assert_eq!((action(&turn(&mut agent).await), last_request(&provider).body), ("pass", body));
        server = Server::start(home.path(), &provider.url(), MODELS).await;
        agent.base_url = server.url();
    }
    turn_with(&mut agent, "small").await;
    assert!(last_request(&provider).input_tokens < 16_000 && holds(&last_request(&provider), "<plimsoll-checkpoint>"));
}

#[tokio::test]
async fn a_large_model_goes_back_to_its_own_checkpoint() {
    let rig = rig(sized(100_000), MODELS).await;
    let mut agent = agent(&rig, Api::Chat, 300);
    agent.style.model = "large".into();
    play_to_compaction(&mut agent).await;
    let own = last_request(&rig.provider).json()["messages"].as_array().unwrap().clone();
    assert_eq!(action(&turn_with(&mut agent, "small").await), "compact");
    assert_eq!(action(&turn_with(&mut agent, "large").await), "reuse");
    assert!(last_request(&rig.provider).json()["messages"].as_array().unwrap().starts_with(&own));
}

#[tokio::test]
async fn thinking_that_is_bound_to_the_small_models_checkpoint_does_not_reach_the_large_one() {
    let rig = rig(sized(100_000), MODELS).await;
    let mut agent = Agent::new(script(60), Api::Anthropic, rig.url(), demanding());
    agent.skip(40);
    for model in ["small", "large", "large", "small", "large", "large"] {
        turn_with(&mut agent, model).await;
        assert_eq!(holds(&last_request(&rig.provider), "<plimsoll-checkpoint>"), model == "small");
    }
    assert_eq!(refusals(&rig.provider), []);
}

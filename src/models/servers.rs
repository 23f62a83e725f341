//! Asks a model's server again when what it has said is old or in doubt.

use tokio::time::{Instant, timeout_at};

use super::description::Description;
use super::model::Model;
use super::probes;
use crate::budget::discovery::Server;

/// The first request for a model waits for the server's answer. Later ones use the last, while it is refreshed.
pub(super) async fn describe(model: &Model, deadline: Instant) -> Description {
    if model.has_set_window() && probes::is_known_host(&model.target) {
        return Description::default();
    }
    let description = model.description();
    match description.answered.filter(|_| is_enough(&description, model)) {
        Some((at, ttl)) if at.elapsed() < ttl => description,
        Some((_, ttl)) => {
            model.entry.description.lock().answered = Some((Instant::now(), ttl));
            tokio::spawn(refresh(Model { load: None, ..model.clone() }));
            description
        }
        None => {
            timeout_at(deadline, tokio::spawn(refresh(model.clone()))).await.ok();
            model.description()
        }
    }
}

/// Asks Ollama at what size it has just run the model, and believes that from now on.
pub(super) async fn loaded_window(model: &Model) -> Option<u64> {
    let window = probes::loaded_window(model).await?;
    let mut description = model.entry.description.lock();
    match model.requested_window {
        Some(requested) if window < requested => drop(description.card.trained_window.get_or_insert(window)),
        Some(_) => {}
        None => (description.info.window, description.is_confirmed) = (Some(window), true),
    }
    Some(window)
}

async fn refresh(model: Model) {
    let queued = Instant::now();
    let _asking = model.entry.asking.lock().await;
    if model.description().answered.is_none_or(|(at, _)| at <= queued) {
        let (info, card) = probes::discover(&model).await;
        model.entry.description.lock().update(info, card);
    }
    let before = model.description();
    if let Some(body) = &model.load
        && before.info.server == Server::Ollama
        && !is_enough(&before, &model)
    {
        probes::load(&model, body).await;
        let window = probes::loaded_window(&model).await;
        if let Some((before, now)) = before.info.window.zip(window).filter(|(before, now)| now < before) {
            let (upstream, model) = (&model.target.upstream.name, &model.name);
            tracing::warn!(target: "plimsoll", upstream, model, before, window = now, hint = "Ollama had the model loaded at another size", "window_changed");
        }
        let mut description = model.entry.description.lock();
        (description.info.window, description.is_confirmed) = (window.or(before.info.window), true);
    }
}

fn is_enough(description: &Description, model: &Model) -> bool {
    let window = description.info.window;
    match description.info.server {
        _ if model.requested_window.is_some() => true,
        Server::Ollama if model.load.is_some() => description.is_confirmed,
        _ if model.configured_window().is_some_and(|set| window.is_none_or(|it| it >= set.usable())) => true,
        server => window.is_some() || !server.is_self_hosted(),
    }
}

//! Finds a model's window.

use super::description::Description;
use super::model::Model;
use crate::budget::discovery::Server;
use crate::budget::{Source, Window};

/// Ollama's smallest default, for a model whose loaded size cannot be found out.
const OLLAMA_DEFAULT: u64 = 4_096;

/// The window from the first source that knows it. `guess` is what this conversation has shown.
///
/// A configured window gives way only to a smaller one at which the user's own server says that it runs the model.
pub(super) fn resolve(model: &Model, guess: Option<u64>, description: &Description) -> Option<Window> {
    let (Model { target, name, .. }, info) = (model, description.info);
    let (config, upstream) = (&target.setup.config, &target.upstream);
    if let Some(requested) = model.requested_window {
        let trained = description.card.trained_window.filter(|trained| *trained < requested);
        return Some(
            trained.map_or(Window::new(requested, Source::Request), |tokens| Window::new(tokens, Source::Server)),
        );
    }
    let running = info.window.filter(|_| info.server.is_self_hosted());
    if let Some(tokens) = running.filter(|tokens| model.configured_window().is_some_and(|set| *tokens < set.usable())) {
        return Some(Window::new(tokens, Source::Server));
    }
    config.window(&upstream.name, name, || {
        let stated = model.limits.lock().stated.get();
        let raised = model.limits.lock().raised.get();
        let learned = [(stated, Source::Learned), (guess, Source::Guess)];
        let learned = learned.into_iter().filter_map(|(tokens, source)| Some(Window::new(tokens?, source)));
        (learned.min_by_key(|window| window.tokens))
            .or(info.window.map(|tokens| Window::new(tokens, Source::Server)))
            .or_else(|| match info.server {
                Server::Ollama if model.load.is_some() => Some(Window::new(OLLAMA_DEFAULT, Source::Guess)),
                server if server.is_self_hosted() => None,
                _ => (raised.map(|tokens| Window::new(tokens, Source::Learned)))
                    .or_else(|| config.listed_window(&upstream.name, &upstream.host, name)),
            })
    })
}

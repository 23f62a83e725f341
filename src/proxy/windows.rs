//! Finds a model's window, and remembers what errors and servers have said of it.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout_at};

use super::Destination;
use super::discover;
use crate::budget::survey::{Finding, Server};
use crate::budget::{Source, Window};
use crate::exchange::Lesson;
use crate::history::Digest;

const REMEMBERED: usize = 4_096;
/// Providers change their limits overnight, so nothing learned is believed for longer.
const LESSON_LIFE: Duration = Duration::from_secs(60 * 60);
/// Ollama's smallest default, for a model whose loaded size cannot be found out.
const OLLAMA_DEFAULT: u64 = 4_096;

#[derive(Default)]
pub(super) struct Windows {
    limits: Expiring<Digest>,
    /// By model and conversation.
    guesses: Expiring<(Digest, Digest)>,
    accepted: Expiring<Digest>,
    /// Conversations whose last reply ran into the window, and their steps at the time.
    ran_short: Expiring<Digest>,
    /// Models of which it has been said that their window is unknown.
    unknown: Expiring<Digest>,
    findings: Findings,
}

/// The model whose window is wanted.
pub(super) struct Inquiry<'a> {
    pub(super) to: &'a Arc<Destination>,
    pub(super) model: &'a str,
    pub(super) conversation: Option<Digest>,
    /// The window that the request sets itself.
    pub(super) requested: Option<u64>,
    /// The size of the request.
    pub(super) bytes: usize,
    pub(super) deadline: Instant,
}

impl Windows {
    /// The window from the first source that knows it, and the kind of server if that is known.
    pub(super) async fn resolve(&self, inquiry: &Inquiry<'_>) -> (Option<Window>, Server) {
        let Inquiry { to, model, .. } = *inquiry;
        let key = to.site.model_key(model);
        let entry = to.setup.config.model(&to.site.name, model);
        let requested = inquiry.requested.map(|tokens| Window::new(tokens, Source::Request));
        if let Some(set) = requested.or(entry.and_then(|entry| entry.window())) {
            return (Some(set), Server::Hosted);
        }
        let finding = self.finding(inquiry, key).await;
        let guess = inquiry.conversation.and_then(|conversation| self.guesses.get(&(key, conversation)));
        let learned = [(self.limits.get(&key), Source::Learned), (guess, Source::Guess)];
        let learned = learned.into_iter().filter_map(|(tokens, source)| Some(Window::new(tokens?, source)));
        let window = (learned.min_by_key(|window| window.tokens))
            .or(finding.window.map(|tokens| Window::new(tokens, Source::Server)))
            .or_else(|| match finding.server {
                Server::Ollama if is_large(inquiry) => Some(Window::new(OLLAMA_DEFAULT, Source::Guess)),
                server if server.is_self_hosted() => None,
                _ => to.setup.config.listed_window(&to.site.name, &to.site.host, model),
            });
        (to.setup.config.window(&to.site.name, model, || window), finding.server)
    }

    /// The first request for a model waits for the server's answer. Later ones use the last, while it is refreshed.
    async fn finding(&self, inquiry: &Inquiry<'_>, key: Digest) -> Finding {
        let known = self.findings.of(key);
        let last = *known.last.lock();
        let usable = last.filter(|(finding, _)| finding.window.is_some() || !finding.server.is_self_hosted());
        if let Some((finding, _)) = usable.filter(|(finding, asked)| asked.elapsed() < shelf_life(*finding)) {
            return finding;
        }
        let (to, model, large) = (Arc::clone(inquiry.to), inquiry.model.to_owned(), is_large(inquiry));
        if let Some((finding, _)) = usable {
            *known.last.lock() = Some((finding, Instant::now()));
            tokio::spawn(async move { known.refresh(&to, &model, false).await });
            return finding;
        }
        let asking = Arc::clone(&known);
        timeout_at(inquiry.deadline, tokio::spawn(async move { asking.refresh(&to, &model, large).await })).await.ok();
        known.last.lock().map(|(finding, _)| finding).unwrap_or_default()
    }

    pub(super) fn learn(&self, model: Digest, conversation: Option<Digest>, lesson: Lesson) {
        match (lesson, conversation) {
            (Lesson::Limit(tokens), _) => self.limits.set(model, tokens),
            (Lesson::Guess(tokens), Some(conversation)) => self.guesses.set((model, conversation), tokens),
            (Lesson::Guess(_), None) => {}
        }
    }

    /// Whether this is the first time that a model's window turns out to be unknown.
    pub(super) fn first_unknown(&self, model: Digest) -> bool {
        let first = self.unknown.get(&model).is_none();
        self.unknown.set(model, 0);
        first
    }

    pub(super) fn largest_accepted(&self, model: Digest) -> u64 {
        self.accepted.get(&model).unwrap_or(0)
    }

    pub(super) fn note_accepted(&self, model: Digest, tokens: u64) {
        if tokens >= self.largest_accepted(model) {
            self.accepted.set(model, tokens);
        }
    }

    /// Notes that the reply to a history of `steps` steps ran into the window.
    pub(super) fn note_ran_short(&self, conversation: Digest, steps: usize) {
        self.ran_short.set(conversation, steps as u64);
    }

    /// Whether a request of `steps` steps is the one after a reply that ran short. Asking clears the mark.
    pub(super) fn take_ran_short(&self, conversation: Digest, steps: usize) -> bool {
        let due = self.ran_short.get(&conversation).is_some_and(|then| steps as u64 >= then);
        due && self.ran_short.0.remove(&conversation).is_some()
    }
}

/// Whether the request could be near the smallest window.
fn is_large(inquiry: &Inquiry<'_>) -> bool {
    inquiry.bytes as u64 > OLLAMA_DEFAULT
}

fn shelf_life(finding: Finding) -> Duration {
    Duration::from_secs(match finding.server {
        Server::Hosted => 15 * 60,
        Server::Unreachable => 5,
        // It may be restarted with another size at any time.
        _ => 10,
    })
}

struct Findings(Cache<Digest, Arc<Known>>);

impl Default for Findings {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Findings {
    fn of(&self, key: Digest) -> Arc<Known> {
        self.0.get_or_insert_with(&key, || Ok::<_, ()>(Arc::default())).unwrap_or_default()
    }
}

#[derive(Default)]
struct Known {
    last: Mutex<Option<(Finding, Instant)>>,
    /// One inquiry at a time; those behind it take its answer.
    asking: tokio::sync::Mutex<()>,
}

impl Known {
    async fn refresh(&self, to: &Destination, model: &str, may_load: bool) {
        let queued = Instant::now();
        let _asking = self.asking.lock().await;
        let last = *self.last.lock();
        if last.is_some_and(|(_, asked)| asked > queued) {
            return;
        }
        let mut finding = discover::discover(to, model).await;
        if may_load && finding == (Finding { window: None, server: Server::Ollama }) {
            *self.last.lock() = Some((finding, queued));
            tokio::time::timeout(to.setup.config.limits.idle_timeout, discover::load(to, model)).await.ok();
            finding = discover::discover(to, model).await;
        }
        let (finding, pause) = match last.map(|(last, _)| last) {
            // A server that is busy, or has unloaded the model, will most likely run it at the same size again.
            Some(last) if last.window.is_some() && finding.window.is_none() && finding.server != Server::Hosted => {
                (last, 0)
            }
            // A gateway that refuses every probe is not asked again and again.
            Some(last) if last == finding && finding.server == Server::Unreachable => (finding, 120),
            _ => (finding, 0),
        };
        *self.last.lock() = Some((finding, Instant::now() + Duration::from_secs(pause)));
    }
}

/// Token counts that are forgotten after an hour.
struct Expiring<K>(Cache<K, (u64, Instant)>);

impl<K: Eq + Hash> Default for Expiring<K> {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl<K: Eq + Hash> Expiring<K> {
    fn get(&self, key: &K) -> Option<u64> {
        self.0.get(key).filter(|(_, set)| set.elapsed() < LESSON_LIFE).map(|(tokens, _)| tokens)
    }

    fn set(&self, key: K, tokens: u64) {
        self.0.insert(key, (tokens, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_learned_limit_expires_after_an_hour() {
        let (windows, model) = (Windows::default(), Digest::of(&[b"model"]));
        windows.learn(model, None, Lesson::Limit(32_000));
        tokio::time::advance(LESSON_LIFE - Duration::from_secs(1)).await;
        assert_eq!(windows.limits.get(&model), Some(32_000));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(windows.limits.get(&model), None);
    }
}

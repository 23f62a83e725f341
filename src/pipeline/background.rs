//! Replies that the provider writes in the background. The exchange stays open, and each poll by the client moves it on.
//! So usage is learned and an overflow is recovered from, though both come long after the request.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use http::Response;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::incoming::{IncomingRequest, Unmanaged};
use super::relay::copy_of;
use crate::dialect::held;
use crate::history::{ChainHash, Json};
use crate::net::Frames;
use crate::upstream::HeldResponse;

/// A poll beyond so many at once goes to the provider directly.
const WAITING_POLLS: usize = 4;

type Answer = Result<Response<Frames>, Unmanaged>;

/// The open exchanges, by the keys of their responses' ids.
#[derive(Default)]
pub(crate) struct Backgrounds(Mutex<HashMap<ChainHash, Weak<Background>>>);

pub(crate) struct Background {
    /// A hash of the credentials that it was made with.
    credential: ChainHash,
    /// The id of each attempt, oldest first.
    ids: Mutex<Vec<String>>,
    /// The request or poll that is to get the next answer. Without one, a poll passes through.
    client: Mutex<Option<oneshot::Sender<Answer>>>,
    polls: mpsc::Sender<oneshot::Sender<Answer>>,
    arriving: tokio::sync::Mutex<mpsc::Receiver<oneshot::Sender<Answer>>>,
}

impl Backgrounds {
    pub fn find(&self, key: ChainHash, credential: ChainHash) -> Option<Arc<Background>> {
        self.0.lock().get(&key)?.upgrade().filter(|background| background.credential == credential)
    }

    fn add(&self, key: ChainHash, background: &Arc<Background>) {
        let mut all = self.0.lock();
        all.retain(|_, background| background.strong_count() > 0);
        all.insert(key, Arc::downgrade(background));
    }
}

impl Background {
    /// With the answer to the request itself.
    pub(super) fn new(credential: ChainHash) -> (Arc<Self>, oneshot::Receiver<Answer>) {
        let ((client, answer), (polls, arriving)) = (oneshot::channel(), mpsc::channel(WAITING_POLLS));
        let (client, arriving) = (Mutex::new(Some(client)), arriving.into());
        (Arc::new(Self { credential, ids: Mutex::default(), client, polls, arriving }), answer)
    }

    pub fn ids(&self) -> Vec<String> {
        self.ids.lock().clone()
    }

    /// `None` if the poll is to pass through.
    pub async fn poll(self: Arc<Self>) -> Option<Response<Frames>> {
        let (client, answer) = oneshot::channel();
        self.polls.try_send(client).ok()?;
        drop(self);
        answer.await.ok()?.ok()
    }

    /// Gives the client the outcome, and lets later polls pass through.
    pub(super) async fn finish(&self, outcome: Answer) {
        self.answer(outcome);
        let mut arriving = self.arriving.lock().await;
        arriving.close();
        while arriving.try_recv().is_ok() {}
    }

    /// Follows the reply to one attempt until it has ended, or the client has stopped asking for it.
    pub(super) async fn follow(
        self: &Arc<Self>,
        all: &Backgrounds,
        incoming: &IncomingRequest,
        mut response: HeldResponse,
    ) -> HeldResponse {
        let (target, patience) = (&incoming.target, incoming.target.setup.config.limits.idle_timeout);
        let mut arriving = self.arriving.lock().await;
        while let Some(id) = unfinished(&mut response, Instant::now() + patience).await {
            let path = format!("{}/{id}", target.uri.path().trim_end_matches('/'));
            let Ok(uri) = target.upstream.uri(&path, target.own_query().as_deref()) else { break };
            if !self.ids.lock().contains(&id) {
                all.add(incoming.id_key(&id), self);
                self.ids.lock().push(id);
            }
            self.answer(Ok(copy_of(&response)));
            loop {
                let Ok(Some(poll)) = timeout(patience, arriving.recv()).await else { return response };
                // That a poll fails says nothing of the response.
                if let Some(fetched) = target.fetch(uri.clone()).await.ok().filter(|it| it.status().is_success()) {
                    (response, *self.client.lock()) = (fetched, Some(poll));
                    break;
                }
            }
        }
        response
    }

    fn answer(&self, answer: Answer) {
        if let Some(client) = self.client.lock().take() {
            client.send(answer).ok();
        }
    }
}

/// The id of a response that is yet to end.
async fn unfinished(response: &mut HeldResponse, until: Instant) -> Option<String> {
    response.keep_response();
    response.hold(until).await;
    let body = response.held();
    let fields = Json::parse(&body).filter(|_| response.status().is_success())?.object();
    held::is_unfinished(&fields).then(|| fields.text("id").into())
}

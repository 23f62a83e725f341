//! The entries of all conversations, within fixed bounds.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::entry::Conversation;
use crate::history::ChainHash;
use crate::store::Repository;

/// Beyond so many, the idlest go. One takes up to about 4 KB, beside what the next bound is for.
const MAX_CONVERSATIONS: usize = 8_192;
/// Beyond so many bytes, the idlest lose their copies of records and their last request.
const MAX_BYTES: usize = 96 << 20;
/// The requests that are held as they came, until they are compressed or a pause has ended. Any more are not held.
const MAX_HELD_BYTES: usize = 128 << 20;

pub(crate) struct Conversations {
    repository: Arc<Repository>,
    /// Each with its last use.
    all: Mutex<HashMap<ChainHash, (Arc<Conversation>, Instant)>>,
    held: Arc<Semaphore>,
}

impl Conversations {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { repository, all: Mutex::default(), held: Arc::new(Semaphore::new(MAX_HELD_BYTES)) }
    }

    /// The entry of a conversation, which is made if there is none.
    pub fn open(&self, id: ChainHash) -> Arc<Conversation> {
        let mut all = self.all.lock();
        let new = || (Arc::new(Conversation::new(Arc::clone(&self.repository), id)), Instant::now());
        let (conversation, used) = all.entry(id).or_insert_with(new);
        *used = Instant::now();
        Arc::clone(conversation)
    }

    pub fn get(&self, id: ChainHash) -> Option<Arc<Conversation>> {
        self.all.lock().get(&id).map(|(conversation, _)| Arc::clone(conversation))
    }

    /// Last used first.
    pub fn all(&self) -> Vec<Arc<Conversation>> {
        let mut all: Vec<_> = self.all.lock().values().cloned().collect();
        all.sort_unstable_by_key(|(_, used)| Reverse(*used));
        all.into_iter().map(|(conversation, _)| conversation).collect()
    }

    /// Room for a request of so many bytes to be held, if there is any.
    pub fn room_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.held).try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Restores the bounds. It is meant to be called every second. An entry that is in use stays, so that `forget`
    /// reaches its work.
    pub fn trim(&self) {
        let (mut bytes, mut surplus) = (0, Vec::new());
        for (nth, conversation) in self.all().into_iter().enumerate() {
            bytes += conversation.bytes();
            if bytes > MAX_BYTES && nth > 0 {
                conversation.shed();
            }
            surplus.extend((nth >= MAX_CONVERSATIONS).then_some(conversation.id));
        }
        let mut all = self.all.lock();
        for id in surplus {
            if all.get(&id).is_some_and(|(it, _)| Arc::strong_count(it) == 1 && Arc::strong_count(&it.records) == 1) {
                all.remove(&id);
            }
        }
    }
}

//! Finds the conversation that a request belongs to, and the reading under which its history continues that.
//!
//! For most clients that is the chain as it stands, and the hash through its first reply. Others share their first
//! replies with strangers ([`branches`]), drop their oldest messages ([`windows`]), or tell the time in their first.

mod branches;
mod windows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use crate::compact::ParsedRequest;
use crate::history::{Chain, ChainHash, Item, Reading};
use crate::store::{Branch, Repository};
pub(super) use windows::UNSTABLE;
use windows::{LOOK_BACK, Windows};

const REMEMBERED: usize = 16_384;
/// The store is told this often that a conversation's branch is in use.
const RENEWAL: Duration = Duration::from_secs(60);

pub(super) struct Conversations {
    repository: Arc<Repository>,
    /// By the chain through a request's last reply, and its name.
    known: Cache<(ChainHash, Option<ChainHash>), Known>,
    windows: Windows,
}

#[derive(Clone, Copy)]
struct Known {
    conversation: ChainHash,
    /// The record that says so for all that continues this history, its place, and when it was last renewed.
    settled: Option<(Branch, (usize, ChainHash), Instant)>,
}

/// What a request says of itself.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub scope: ChainHash,
    /// From `x-plimsoll-conversation`.
    pub name: Option<&'a str>,
    /// It takes the conversation further, unlike a count or a request that is only observed.
    pub advances: bool,
}

impl Claim<'_> {
    fn named(&self) -> Option<ChainHash> {
        self.name.map(|name| ChainHash::of(&[b"named conversation", self.scope.as_bytes(), name.as_bytes()]))
    }
}

pub(super) struct Identified {
    pub chain: Chain,
    /// An earlier request had a beginning of this history, so the client sends all of it each time.
    pub is_resent: bool,
    /// How many requests in a row have gone on from the one before without matching it.
    pub mismatches: u32,
}

impl Conversations {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { windows: Windows::new(Arc::clone(&repository)), repository, known: Cache::new(REMEMBERED) }
    }

    /// `is_large` says whether the history nears a compaction. It is asked only where histories part ways.
    pub async fn identify(
        &self,
        parsed: &ParsedRequest,
        claim: Claim<'_>,
        is_large: impl Future<Output = bool>,
    ) -> Identified {
        let (items, name) = (&*parsed.request.items, claim.named());
        let chain = self.without_clock(&parsed.chain, items, name).await;
        let recognised = self.recognise(&chain, items, name);
        let mut found = Identified { is_resent: recognised.is_some_and(|(back, _)| back > 0), chain, mismatches: 0 };
        let mut slid = None;
        if recognised.is_none() {
            (slid, found.mismatches) = self.windows.follow(&mut found.chain, items, name).await;
            found.is_resent = slid.is_some() || found.mismatches > 0;
        }
        let (chain, known) = (&found.chain, recognised.map(|(_, known)| known));
        let Some(root) = chain.conversation() else { return found };
        let known = match (slid, name, known) {
            (Some(conversation), ..) | (_, Some(conversation), _) => Known { conversation, settled: None },
            (_, _, Some(known @ Known { settled: Some(_), .. })) => self.renewed(root, known),
            _ => match branches::find(&self.repository, chain, claim.advances, is_large).await {
                Some((branch, place)) => Known {
                    conversation: branch.conversation,
                    settled: branch.is_settled.then(|| (branch, place, Instant::now())),
                },
                None => known.unwrap_or(Known { conversation: root, settled: None }),
            },
        };
        found.chain = found.chain.in_conversation(known.conversation);
        if claim.advances {
            let key = found.chain.at(found.chain.last_whole_reply()).filter(|_| slid.is_none());
            key.filter(|key| *key != found.chain.seed())
                .into_iter()
                .for_each(|key| self.known.insert((key, name), known));
            self.windows.note(&found.chain, items, name, found.mismatches).await;
        }
        found
    }

    /// The conversation that a history will most likely be found in, of which this is the first reply.
    pub fn foresee(chain: &Chain, items: &[Item], claim: Claim<'_>) -> Option<ChainHash> {
        claim.named().or_else(|| chain.reread(items, Reading { ignores_clock: true, gap: None }).conversation())
    }

    /// A history with a clock is read without it, unless it has a checkpoint with it, as from an earlier release.
    async fn without_clock(&self, chain: &Chain, items: &[Item], name: Option<ChainHash>) -> Chain {
        let Some(root) = chain.conversation().filter(|_| Chain::has_clock(items)) else { return chain.clone() };
        let timeless = chain.reread(items, Reading { ignores_clock: true, gap: None });
        let is_literal = self.recognise(&timeless, items, name).is_none()
            && (self.recognise(chain, items, name).is_some() || self.repository.has_checkpoint(root, chain).await);
        if is_literal { chain.clone() } else { timeless }
    }

    /// What is known from the request with the most of this history, and how many replies ago that was.
    fn recognise(&self, chain: &Chain, items: &[Item], name: Option<ChainHash>) -> Option<(usize, Known)> {
        let mut replies = chain.replies(items).take(LOOK_BACK).enumerate();
        replies.find_map(|(back, reply)| Some((back, self.known.get(&(chain.at(reply)?, name))?)))
    }

    fn renewed(&self, root: ChainHash, known: Known) -> Known {
        let Some((branch, place, _)) = known.settled.filter(|(.., at)| at.elapsed() >= RENEWAL) else { return known };
        self.repository.renew_branch(root, place, branch);
        Known { settled: Some((branch, place, Instant::now())), ..known }
    }
}

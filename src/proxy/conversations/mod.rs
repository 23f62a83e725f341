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
    settled: Option<Settled>,
    /// The steps of the request, and the chain through them.
    request: (usize, Option<ChainHash>),
    revises_newest: bool,
}

/// The record that names the conversation of all that continues a history.
#[derive(Clone, Copy)]
struct Settled {
    branch: Branch,
    place: (usize, ChainHash),
    renewed: Instant,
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
    /// The message that was the newest in the last request has changed since, so this one's will too.
    pub revises_newest: bool,
    /// How many requests in a row have gone on from the one before without matching it.
    pub mismatches: u32,
}

impl Conversations {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { windows: Windows::new(Arc::clone(&repository)), repository, known: Cache::new(REMEMBERED) }
    }

    /// `is_large` says whether the history nears a compaction. It is asked only where histories part ways.
    pub async fn identify<F: Future<Output = bool>>(
        &self,
        parsed: &ParsedRequest,
        claim: Claim<'_>,
        is_large: impl Fn() -> F,
    ) -> Identified {
        // A client may send back the id that it was given, which names no other conversation.
        if let Some(name) = claim.name.filter(|name| ChainHash::may_be_short(name)) {
            let unnamed = self.find(parsed, Claim { name: None, ..claim }, is_large()).await;
            if unnamed.chain.conversation().is_some_and(|id| id.short() == name) {
                return unnamed;
            }
        }
        self.find(parsed, claim, is_large()).await
    }

    async fn find(&self, parsed: &ParsedRequest, claim: Claim<'_>, is_large: impl Future<Output = bool>) -> Identified {
        let (items, name) = (&*parsed.request.items, claim.named());
        let chain = self.without_clock(&parsed.chain, items, name).await;
        let mut chain = self.as_stored(chain, items).await;
        let (back, earlier) = self.recognise(&chain, items, name).unzip();
        let (slid, mismatches) = match earlier {
            Some(_) => (None, 0),
            None => self.windows.follow(&mut chain, items, name).await,
        };
        let has_gone_on = back > Some(0);
        let is_revised = |known: Known| chain.at(known.request.0) != known.request.1;
        let revises_newest = earlier.is_some_and(|it| if has_gone_on { is_revised(it) } else { it.revises_newest });
        let is_resent = has_gone_on || slid.is_some() || mismatches > 0;
        let Some(root) = chain.conversation() else {
            return Identified { chain, is_resent, revises_newest, mismatches };
        };

        let (conversation, settled) = match (slid.or(name), earlier.and_then(|known| known.settled)) {
            (Some(conversation), _) => (conversation, None),
            (None, Some(settled)) => (settled.branch.conversation, Some(self.renewed(root, settled))),
            (None, None) => match branches::find(&self.repository, &chain, claim.advances, is_large).await {
                Some((branch, place)) => {
                    (branch.conversation, branch.is_settled.then(|| Settled { branch, place, renewed: Instant::now() }))
                }
                None => (earlier.map_or(root, |known| known.conversation), None),
            },
        };
        let chain = chain.in_conversation(conversation);
        if claim.advances {
            let (reply, request) = (chain.last_whole_reply(), (chain.steps(), chain.at(chain.steps())));
            if let Some(key) = chain.at(reply).filter(|_| reply > 0 && slid.is_none()) {
                self.known.insert((key, name), Known { conversation, settled, request, revises_newest });
            }
            self.windows.note(&chain, items, name, mismatches).await;
        }
        Identified { chain, is_resent, revises_newest, mismatches }
    }

    /// The conversation that a history will most likely be found in, of which this is the first reply.
    pub fn foresee(chain: &Chain, items: &[Item], claim: Claim<'_>) -> Option<ChainHash> {
        claim
            .named()
            .or_else(|| chain.reread(items, Reading { ignores_clock: true, ..Reading::default() }).conversation())
    }

    /// A history with a clock is read without it, unless it has a checkpoint with it, as from an earlier release.
    async fn without_clock(&self, chain: &Chain, items: &[Item], name: Option<ChainHash>) -> Chain {
        let Some(root) = chain.conversation().filter(|_| Chain::has_clock(items)) else { return chain.clone() };
        let timeless = chain.reread(items, Reading { ignores_clock: true, ..Reading::default() });
        let is_literal = self.recognise(&timeless, items, name).is_none()
            && (self.recognise(chain, items, name).is_some()
                || self.repository.checkpoint_key(root, chain).await.is_some());
        if is_literal { chain.clone() } else { timeless }
    }

    /// A history with running calls is read as the first release did, where that has stored the newest checkpoint.
    async fn as_stored(&self, chain: Chain, items: &[Item]) -> Chain {
        let Some(root) = chain.conversation().filter(|_| chain.has_running_calls()) else { return chain };
        let released = chain.reread(items, Reading { late_results_repeat: true, ..chain.reading() });
        let is_released = released.at(chain.steps()) != chain.at(chain.steps())
            && self.repository.checkpoint_step(root, &released).await
                > self.repository.checkpoint_step(root, &chain).await;
        if is_released { released } else { chain }
    }

    /// What is known from the request with the most of this history, and how many replies ago that was.
    fn recognise(&self, chain: &Chain, items: &[Item], name: Option<ChainHash>) -> Option<(usize, Known)> {
        let mut replies = chain.replies(items).take(LOOK_BACK).enumerate();
        replies.find_map(|(back, reply)| Some((back, self.known.get(&(chain.at(reply)?, name))?)))
    }

    fn renewed(&self, root: ChainHash, settled: Settled) -> Settled {
        if settled.renewed.elapsed() < RENEWAL {
            return settled;
        }
        self.repository.renew_branch(root, settled.place, settled.branch);
        Settled { renewed: Instant::now(), ..settled }
    }
}

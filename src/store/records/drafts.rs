//! A conversation's finished summaries.

use std::sync::Arc;

use super::Records;
use super::copies::Copied;
use crate::compact::{Draft, ParsedRequest, context, verify};
use crate::history::{Chain, ChainHash};
use crate::store::{Kind, Slot, encode};

pub(crate) struct Drafts<'a>(pub(super) &'a Records);

impl Drafts<'_> {
    /// The draft for this history, if it covers more than `beyond` steps. One that has read a step which has changed since
    /// is erased.
    pub async fn find(&self, parsed: &ParsedRequest, epoch: u32, beyond: usize) -> Option<Draft> {
        let (records, chain, kind) = (self.0, &parsed.chain, Kind::Draft(epoch));
        let draft = match records.drafts.find(records, kind, chain).await {
            Some(found) if verify::has_changed_under(parsed, &found) => {
                let slot = records.drafts.best(records, kind, chain)?.slot;
                records.drafts.retain(|_| false);
                records.repository.erase(slot).await.ok();
                return None;
            }
            Some(found) => Arc::unwrap_or_clone(found),
            None => {
                let bound = Kind::Draft(epoch_in_context(epoch, context::front_hash(parsed)?));
                Arc::unwrap_or_clone(records.drafts.find(records, bound, chain).await?).bound_to_front(parsed)
            }
        };
        let usable = match verify::usable(parsed, draft) {
            None => self.other(parsed, kind).await,
            usable => usable,
        };
        usable.filter(|draft| draft.summarized > beyond)
    }

    /// Stores a draft under the key of what its summarizer read, which is `read` steps, for a request that arrived at
    /// `since_ms`. False if the conversation has been deleted since, or a result omitted.
    pub async fn add(&self, epoch: u32, (chain, read): (&Chain, usize), draft: Draft, since_ms: i64) -> bool {
        let records = self.0;
        let Some(key) = chain.at(read) else { return true };
        let was_forgotten = records.was_forgotten(since_ms).await;
        if matches!(was_forgotten, Ok(true)) {
            return false;
        }
        let slot = Slot { owner: records.owner, kind: Kind::Draft(epoch), step: read, key, generation: 0 };
        let copy = Copied::unwritten(slot, &encode(&draft), Arc::new(draft));
        records.drafts.keep(copy.clone());
        if was_forgotten.is_err() || records.repository.put(slot, &*copy.value).await.is_err() {
            return true;
        }
        // The replica that has carried that out could not cancel this summary.
        if records.omissions().any_after(since_ms).await {
            records.drafts.retain(|_| false);
            records.repository.erase(slot).await.ok();
            return false;
        }
        records.drafts.keep_written(records, &copy).await;
        !records.erase_if_forgotten(slot, since_ms).await
    }

    /// The best that this request may have, where the very best was written in another context.
    async fn other(&self, parsed: &ParsedRequest, kind: Kind) -> Option<Draft> {
        let all = self.0.repository.list(self.0.owner, kind).await.ok()?;
        all.into_iter().filter(|(slot, _)| slot.matches(&parsed.chain)).find_map(|(_, it)| verify::usable(parsed, it))
    }
}

/// The epoch under which `22b5f91` has stored a draft that is bound to a context.
fn epoch_in_context(epoch: u32, context: ChainHash) -> u32 {
    (ChainHash::of(&[context.as_bytes(), &epoch.to_le_bytes()]).number() as u32).min(u32::MAX - 16)
}

//! Small records without text, which lead from the id of a response or an item to the turn that holds it.

use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::Repository;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot};

const REMEMBERED: usize = 65_536;
/// A request may name hundreds of ids, so they are renewed more seldom than other records.
const RENEWAL: Duration = Duration::from_secs(10 * 60);

/// A turn's conversation and key.
type Address = (ChainHash, ChainHash);

/// Each with the time when the store was told of its use. `None` for an id that the store does not know.
pub(super) struct KnownTurnIds(Cache<ChainHash, (Option<Address>, Instant)>);

impl Default for KnownTurnIds {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

/// The ids are given as hashes.
pub(crate) struct TurnIds<'a>(pub(super) &'a Repository);

impl TurnIds<'_> {
    pub async fn address(&self, id: ChainHash) -> Option<Address> {
        let (slot, known) = (Slot::only(id, Kind::TurnId), self.0.turn_ids.0.get(&id));
        if let Some((address, _)) = known.filter(|(_, renewed)| !self.0.is_due(*renewed, RENEWAL)) {
            return address;
        }
        let remembered = known.and_then(|(address, _)| address);
        let Ok(stored) = self.0.get(slot).await else { return remembered };
        let address = stored.or(remembered);
        self.0.turn_ids.0.insert(id, (address, Instant::now()));
        address.inspect(|_| self.0.renew(slot))
    }

    /// This process knows them even if the store fails.
    pub async fn add(&self, ids: &[ChainHash], address: Address) -> Result<()> {
        for id in ids {
            self.0.turn_ids.0.insert(*id, (Some(address), Instant::now()));
        }
        for id in ids {
            self.0.put(Slot::only(*id, Kind::TurnId), &address).await?;
        }
        Ok(())
    }
}

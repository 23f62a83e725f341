//! Leases, by which only one process writes each summary.

use std::time::Duration;

use super::{CALL_TIMEOUT, RENEWALS, Repository};
use crate::compact::SummaryJob;
use crate::store::{Kind, Slot};

/// A lease that is not renewed passes to another process after this long.
const LEASE: Duration = Duration::from_secs(6);

/// The right to write one summary.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    slot: Slot,
    token: [u8; 16],
}

/// The leases of all processes.
pub(crate) struct Leases<'a>(pub(super) &'a Repository);

impl Leases<'_> {
    /// Claims the right to run `job`, unless another process is at work on this history.
    /// Without a store to ask, every claim is granted.
    pub async fn claim(&self, job: &SummaryJob) -> Option<Lease> {
        let chain = &job.parsed.chain;
        let slot = Slot {
            owner: chain.conversation()?,
            kind: Kind::Lease(job.epoch),
            step: job.step,
            key: job.key,
            generation: 0,
        };
        let is_rival = |other: &Slot| other.step > job.from && other.matches(chain);
        let first = self.0.read(self.0.store.find(slot.owner, slot.kind, chain)).await.ok().flatten();
        if first.is_some_and(|(other, _)| is_rival(&other)) {
            return None;
        }
        let lease = Lease { slot, token: fastrand::u128(..).to_le_bytes() };
        let holder = self.0.write(self.0.store.insert(slot, lease.token.into(), LEASE)).await;
        if holder.is_ok_and(|first| first.is_some_and(|token| token != lease.token)) {
            return None;
        }
        // Of two claims made at the same moment for one history, the shorter stands.
        let all = self.0.read(self.0.store.list(slot.owner, slot.kind)).await.unwrap_or_default();
        if all.iter().any(|(other, _)| is_rival(other) && other.step < slot.step) {
            self.release(&lease).await;
            return None;
        }
        Some(lease)
    }

    /// Keeps a lease alive for as long as it is polled, and takes it again if it has lapsed.
    pub async fn hold(&self, lease: &Lease) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(LEASE / RENEWALS).await;
            let renew = async {
                let ours = self
                    .0
                    .store
                    .insert(lease.slot, lease.token.into(), LEASE)
                    .await?
                    .is_none_or(|token| token == lease.token);
                if ours { self.0.store.touch(lease.slot, LEASE).await } else { Ok(()) }
            };
            tokio::time::timeout(CALL_TIMEOUT, renew).await.ok();
        }
    }

    /// Lets go of a lease, unless it has passed to another process.
    pub async fn release(&self, lease: &Lease) {
        if self
            .0
            .read(self.0.store.get(lease.slot))
            .await
            .is_ok_and(|holder| holder.is_some_and(|token| token == lease.token))
        {
            self.0.write(self.0.store.delete(lease.slot)).await.ok();
        }
    }
}

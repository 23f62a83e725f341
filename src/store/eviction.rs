//! Which records go when a store is too large.

use std::cmp::Reverse;
use std::collections::HashMap;

/// What a sweep knows of a record.
pub(super) struct Usage<Id> {
    pub id: Id,
    /// A hash of its owner.
    pub owner: u64,
    /// The higher, the later.
    pub used: i64,
    pub bytes: u64,
    pub is_lasting: bool,
}

/// The records beyond `max_bytes`. A conversation that goes on needs its old records too, and says so only now and then.
/// So the owner's last use counts before the record's own.
pub(super) fn surplus<Id>(mut records: Vec<Usage<Id>>, max_bytes: u64) -> Vec<Id> {
    let mut owners = HashMap::<u64, i64>::new();
    for record in &records {
        let used = owners.entry(record.owner).or_insert(record.used);
        *used = record.used.max(*used);
    }
    records.sort_by_cached_key(|it| Reverse((it.is_lasting, owners.get(&it.owner).copied(), it.owner, it.used)));
    let mut total = 0;
    let is_beyond = |record: &Usage<Id>| {
        total += record.bytes;
        total > max_bytes && !record.is_lasting
    };
    records.into_iter().filter(is_beyond).map(|record| record.id).collect()
}

//! A prompt cache that matches exact prefixes and expires only when it is told to.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64;

use crate::sim::Request;
use crate::sim::json::link;

/// Holds the last one to two million prefixes.
#[derive(Default)]
pub(super) struct Cache {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    /// The chain of the last accepted request that was no summary call.
    previous: Option<u64>,
}

pub(super) struct Lookup {
    pub cached: u64,
    pub extends: bool,
    prefixes: Vec<u64>,
}

impl Cache {
    pub fn look_up(&self, request: &Request) -> Lookup {
        let mut chain = link(xxh3_64(request.model.as_bytes()), request.api as u64);
        let mut lookup = Lookup { cached: 0, extends: self.previous.is_none(), prefixes: Vec::new() };
        let mut tokens = 0;
        for unit in &request.units {
            chain = link(chain, unit.hash);
            tokens += unit.tokens;
            if self.newer.contains(&chain) || self.older.contains(&chain) {
                lookup.cached = tokens;
            }
            lookup.extends |= self.previous == Some(chain);
            lookup.prefixes.push(chain);
        }
        lookup
    }

    pub fn expire(&mut self) {
        self.newer.clear();
        self.older.clear();
    }

    pub fn store(&mut self, lookup: &Lookup, summary: bool) {
        if self.newer.len() + lookup.prefixes.len() > GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.extend(lookup.prefixes.iter().take(GENERATION));
        if !summary {
            self.previous = lookup.prefixes.last().copied();
        }
    }
}

const GENERATION: usize = 1_000_000;

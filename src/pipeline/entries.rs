//! Notices an entry under `[models]` that matches none of its upstream's traffic, as one with a misspelled name does.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::config::{Config, entry_matches};

/// While requests match other entries, one gets so many to be matched too. An agent may use several models.
const PATIENCE: u32 = 20;

/// By upstream and name, the requests that an entry has not matched. `None` once it has matched or been reported.
#[derive(Default)]
pub(super) struct Entries(Mutex<HashMap<(String, String), Option<u32>>>);

impl Entries {
    /// Takes in a request, and returns the entries that are to be reported now.
    pub fn unmatched(&self, config: &Config, upstream: &str, model: &str) -> Vec<String> {
        let names: Vec<&str> = config.models().filter(|(of, ..)| *of == upstream).map(|(_, name, _)| name).collect();
        let summarizer = config.summarizer.model.as_ref().filter(|(of, _)| of == upstream);
        let has_entry = names.iter().any(|name| entry_matches(name, model));
        let (mut all, mut unmatched) = (self.0.lock(), Vec::new());
        for name in names {
            let misses = all.entry((upstream.to_owned(), name.to_owned())).or_insert(Some(0));
            let is_used = entry_matches(name, model) || summarizer.is_some_and(|(_, model)| entry_matches(name, model));
            *misses = misses.filter(|_| !is_used).map(|misses| misses + 1);
            if misses.take_if(|misses| !has_entry || *misses >= PATIENCE).is_some() {
                unmatched.push(format!("{upstream}/{name}"));
            }
        }
        unmatched
    }
}

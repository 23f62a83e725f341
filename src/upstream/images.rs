//! Puts the images of a held history back in the place of their [`stubs`], as a body goes out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use crate::blocking;
use crate::dialect::stubs::{self, Image};
use crate::history::ChainHash;
use crate::store::Records;

pub(crate) struct Images {
    /// Those that came with the request.
    pub own: Vec<Image>,
    /// For the hash of each other one, the key of its turn among the `records`.
    pub turns: HashMap<String, ChainHash>,
    pub records: Option<Arc<Records>>,
}

impl Images {
    /// `None` if the store no longer has one of them.
    pub(super) async fn restore(&self, pieces: Vec<Bytes>) -> Option<Vec<Bytes>> {
        let body = pieces.concat();
        let keys: HashSet<ChainHash> =
            stubs::find(&body).filter_map(|(_, hash)| self.turns.get(hash).copied()).collect();
        let (mut items, mut images) = (Vec::new(), self.own.clone());
        for key in keys {
            items.extend(self.records.as_ref()?.turns().as_stored(key).await?.input?);
        }
        blocking::short(move || {
            images.extend(items.into_iter().flat_map(|item| stubs::stubbed(item).1));
            vec![stubs::restored(&body, &images).into()]
        })
        .await
    }
}

//! Keeps each model's learned ratio in the store, so that it survives a restart.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::count::{Calibration, UsageTracker};
use crate::history::ChainHash;
use crate::store::Repository;

const REMEMBERED: usize = 4_096;
/// A ratio is written again when it has moved by this share, or rests on so many times the tokens.
const DRIFT: f64 = 0.005;
const GROWTH: f64 = 2.0;

pub(super) struct Calibrations {
    /// For each model that was looked up, what the store holds.
    stored: Cache<ChainHash, Calibration>,
    usage: Arc<UsageTracker>,
    repository: Arc<Repository>,
    is_read_only: bool,
}

impl Calibrations {
    pub(super) fn new(usage: Arc<UsageTracker>, repository: Arc<Repository>, is_read_only: bool) -> Self {
        Self { stored: Cache::new(REMEMBERED), usage, repository, is_read_only }
    }

    pub(super) async fn load(&self, model: ChainHash) {
        let first = async {
            let stored = self.repository.calibration(model).await;
            stored.into_iter().for_each(|calibration| self.usage.calibrate(model.number(), calibration));
            Ok::<_, ()>(stored.unwrap_or_default())
        };
        self.stored.get_or_insert_async(&model, first).await.ok();
    }

    pub(super) fn save(&self, model: ChainHash) {
        let Some(now) = self.usage.calibration(model.number()).filter(|_| !self.is_read_only) else { return };
        let stored = self.stored.get(&model).unwrap_or_default();
        if (now.ratio() / stored.ratio() - 1.0).abs() >= DRIFT || now.estimated >= stored.estimated * GROWTH {
            self.stored.insert(model, now);
            let repository = Arc::clone(&self.repository);
            tokio::spawn(async move { repository.set_calibration(model, now).await });
        }
    }
}

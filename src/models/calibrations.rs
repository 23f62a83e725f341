//! Keeps each model's learned ratio in the store, so that it survives a restart.

use std::sync::Arc;

use parking_lot::Mutex;

use super::model::Model;
use crate::store::Repository;

/// A ratio is written again when it has moved by this share, or rests on so many times the tokens.
const DRIFT: f64 = 0.005;
const GROWTH: f64 = 2.0;

/// Reads it the first time that the model is used.
pub(super) async fn load(model: &Model, repository: &Repository) {
    let read = || async {
        let stored = repository.calibration(model.key).await;
        if let Some(calibration) = stored {
            model.entry.usage.calibrate(calibration);
        }
        Mutex::new(stored.unwrap_or_default())
    };
    model.entry.stored.get_or_init(read).await;
}

pub(super) fn save(model: &Model, repository: &Arc<Repository>) {
    let (Some(now), Some(stored)) = (model.entry.usage.calibration(), model.entry.stored.get()) else { return };
    let mut stored = stored.lock();
    if (now.ratio() / stored.ratio() - 1.0).abs() >= DRIFT || now.estimated >= stored.estimated * GROWTH {
        *stored = now;
        let (key, repository) = (model.key, Arc::clone(repository));
        tokio::spawn(async move { repository.set_calibration(key, now).await });
    }
}

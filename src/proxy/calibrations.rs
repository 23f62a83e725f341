//! Keeps each model's learned ratio in the store, so that it survives a restart.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::Proxy;
use crate::count::Calibration;
use crate::history::Digest;

const REMEMBERED: usize = 4_096;
/// A ratio is written again when it has moved by this share, or rests on twice as many tokens.
const DRIFT: f64 = 0.005;

/// For each model that was looked up, what the store holds.
pub(super) struct Calibrations(Cache<Digest, Calibration>);

impl Default for Calibrations {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Calibrations {
    pub(super) async fn load(&self, proxy: &Proxy, model: Digest) {
        let first = async {
            let stored = proxy.archive.calibration(model).await;
            stored.into_iter().for_each(|calibration| proxy.meter.calibrate(model.number(), calibration));
            Ok::<_, ()>(stored.unwrap_or_default())
        };
        self.0.get_or_insert_async(&model, first).await.ok();
    }

    pub(super) fn save(&self, proxy: &Arc<Proxy>, model: Digest) {
        let Some(now) = proxy.meter.calibration(model.number()).filter(|_| !proxy.options.observe) else { return };
        let stored = self.0.get(&model).unwrap_or_default();
        if (now.ratio() / stored.ratio() - 1.0).abs() >= DRIFT || now.estimated >= stored.estimated * 2.0 {
            self.0.insert(model, now);
            let proxy = Arc::clone(proxy);
            tokio::spawn(async move { proxy.archive.set_calibration(model, now).await });
        }
    }
}

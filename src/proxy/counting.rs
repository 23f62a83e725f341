//! Has what an exchange has left uncounted counted, on as many cores as that is worth.

use crate::blocking::{self, Work};
use crate::exchange::Exchange;

/// Counting fewer bytes takes about as long as waking more threads.
const SPREAD_BYTES: usize = 64 << 10;
/// Enough to keep all cores busy although items differ in size.
const PARTS: usize = 64;

/// `None` if Plimsoll's own code fails on it.
pub(super) async fn finish_count(exchange: &mut Exchange, body_bytes: usize) -> Option<()> {
    let mut uncounted = exchange.uncounted();
    if uncounted == 0 {
        return Some(());
    }
    if uncounted >= SPREAD_BYTES {
        let shared = exchange.clone();
        blocking::spread(Work::over(uncounted), PARTS, move |nth| shared.count_part(nth, PARTS)).await;
        uncounted = 0;
    }
    let mut counted = exchange.clone();
    *exchange = blocking::run(Work::of(body_bytes, uncounted), move || (counted.count(), counted).1).await?;
    Some(())
}

//! All that differs between Unix and Windows. Both folders offer the same items.

#[cfg(any(windows, test))]
mod npm_shim;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

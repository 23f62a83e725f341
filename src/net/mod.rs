//! HTTP that knows no models: bodies, the listener, header rules and the errors that Plimsoll answers itself.

mod body;
mod buffer;
mod error;
pub(crate) mod headers;
mod listener;
mod relayed;
mod stalls;
pub(crate) mod tls;
mod upload;

pub use body::{Body, whole};
pub(crate) use body::{BoxError, pieces};
pub(crate) use buffer::{Buffered, Charge};
pub(crate) use error::ProxyError;
pub use headers::{authority, is_loopback};
pub use listener::listen;
pub(crate) use listener::listen_with;
pub(crate) use relayed::Frames;
pub(crate) use upload::Upload;

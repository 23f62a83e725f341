//! The replies that Plimsoll gives itself.

use std::time::Duration;

use bytesize::ByteSize;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use super::body::{Body, whole};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProxyError {
    #[error("no upstream is served at this path; the routes are {0}")]
    NoRoute(String),
    #[error("the path has a `.` or `..` segment, or is not a path at all")]
    BadPath,
    #[error("this is not a forward proxy: point the agent's base URL at it")]
    Connect,
    #[error("a web page may not open a WebSocket here")]
    ForeignOrigin,
    #[error("the WebSocket message cannot be used: {0}")]
    BadMessage(&'static str),
    #[error("the proxy is stopping")]
    Stopping,
    #[error("the store no longer has an image of the history")]
    ImageLost,
    #[error("this request has been here before: an upstream's URL leads back to this proxy")]
    Loop,
    #[error("the body is larger than the limit of {} (limits.max_body)", ByteSize(*.0))]
    BodyTooLarge(u64),
    #[error("the body did not arrive in time (limits.client_timeout)")]
    SlowSender,
    #[error("the body could not be read: {0}")]
    BrokenBody(String),
    #[error("too many request bodies are in memory (limits.max_buffered)")]
    OutOfBuffer,
    #[error("too many requests are under way (limits.max_requests)")]
    TooManyRequests,
    #[error("too many requests in this minute (limits.requests_per_minute)")]
    RateLimited(Duration),
    #[error("the header x-plimsoll-token is missing or wrong (--proxy-token)")]
    WrongToken,
    #[error("requests are not signed {0}")]
    NotSigned(&'static str),
    #[error("there are no AWS credentials with which to sign for the upstream `{upstream}`: {cause}")]
    NoCredentials { upstream: String, cause: String },
    #[error(
        "a request that is signed for the proxy's host cannot pass through; give Plimsoll AWS credentials and the \
         config [upstreams.{0}] with Bedrock's url and sign = \"aws\", or use a Bedrock API key"
    )]
    SignedForProxy(String),
    #[error("the upstream `{upstream}` failed: {cause}")]
    Upstream { upstream: String, cause: String },
    #[error("the upstream `{0}` did not answer in time (limits.idle_timeout)")]
    UpstreamSilent(String),
}

impl ProxyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoRoute(_) => StatusCode::NOT_FOUND,
            Self::BadPath | Self::BrokenBody(_) | Self::BadMessage(_) => StatusCode::BAD_REQUEST,
            Self::WrongToken => StatusCode::UNAUTHORIZED,
            Self::NotSigned(_) | Self::NoCredentials { .. } | Self::SignedForProxy(_) => StatusCode::FORBIDDEN,
            Self::Connect => StatusCode::METHOD_NOT_ALLOWED,
            Self::ForeignOrigin => StatusCode::FORBIDDEN,
            Self::Loop => StatusCode::LOOP_DETECTED,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::SlowSender => StatusCode::REQUEST_TIMEOUT,
            Self::OutOfBuffer | Self::TooManyRequests | Self::Stopping | Self::ImageLost => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::RateLimited(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Upstream { .. } => StatusCode::BAD_GATEWAY,
            Self::UpstreamSilent(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// `body` spells a status and a message in the shape that the client parses.
    pub(crate) fn response(&self, body: impl Fn(u16, &str) -> String) -> Response<Body> {
        let status = self.status();
        let mut response = Response::new(whole(body(status.as_u16(), &format!("Plimsoll: {self}"))));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let retry_after = match self {
            Self::RateLimited(wait) => wait.as_secs() + 1,
            Self::OutOfBuffer | Self::TooManyRequests => 1,
            _ => return response,
        };
        response.headers_mut().insert(RETRY_AFTER, retry_after.into());
        response
    }
}

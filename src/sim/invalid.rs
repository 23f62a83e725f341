//! The error for a request that a provider refuses.

/// Why a request is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rule}: {message}")]
pub struct Invalid {
    /// A stable name of the rule, such as `missing_result`.
    pub rule: &'static str,
    /// The provider's wording.
    pub message: String,
}

impl Invalid {
    pub(super) fn new(rule: &'static str, message: impl Into<String>) -> Self {
        Self { rule, message: message.into() }
    }
}

//! What earlier requests have shown of a history, and its own items cannot.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lineage {
    /// The steps through the last reply of its conversation's first request. Strangers may share that much.
    pub since: usize,
    /// Strangers have been seen to share its conversation, and nothing proves that they have parted ways.
    pub is_shared: bool,
    /// The steps through a reply that the provider was seen to issue. A history that holds it is this one.
    pub proven_from: Option<usize>,
    /// The time in its opening has changed between two requests.
    pub clock_ticks: bool,
    /// So has something that the model reads and the chain leaves out, such as the system prompt.
    pub context_varies: bool,
}

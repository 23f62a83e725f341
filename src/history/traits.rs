//! What a provider's rules say of one item beyond its content.

use xxhash_rust::xxh3::xxh3_64;

/// Few items have any.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Traits {
    pub from_agent: Option<AgentMessage>,
    /// A system message that the model reads only until the next user message.
    pub expires: bool,
    /// The calls that its results leave open, so that later results may follow.
    pub running: Vec<u64>,
    /// The type of the item or of one of its blocks, if the dialect does not know that.
    pub unknown: Option<Box<str>>,
}

/// A message from another agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AgentMessage {
    /// It says what to work on, as a user's message does.
    Task,
    /// It comes from a sub-agent.
    Report,
}

impl Traits {
    pub(super) const NONE: &'static Self =
        &Self { from_agent: None, expires: false, running: Vec::new(), unknown: None };

    pub fn leave_open(&mut self, call_id: &str) {
        self.running.push(xxh3_64(call_id.as_bytes()));
    }
}

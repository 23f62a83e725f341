//! The bytes that go upstream.

use bytes::Bytes;

use super::request::OutgoingRequest;
use crate::dialect::usage::asking_for_usage;
use crate::history::Json;

pub struct OutgoingBody {
    /// `None` for the agent's own.
    pub bytes: Option<Vec<Bytes>>,
    /// The request with all the history that the model is to read, if that is not the one that was received.
    pub rewritten: Option<Vec<Bytes>>,
    /// `bytes` are not `rewritten`, because the provider holds a part of the history or is asked for usage.
    pub is_respelled: bool,
    /// It asks for usage that the agent does not want, so that has to be taken out of the reply.
    pub hides_usage: bool,
}

impl OutgoingBody {
    pub(super) fn of(outgoing: &OutgoingRequest) -> Self {
        let (request, held) = (&outgoing.parsed.request, &outgoing.conversation.held);
        let whole =
            |pieces: &Option<Vec<Bytes>>| pieces.as_ref().map_or_else(|| request.body.to_vec(), |it| it.concat());
        let lowered = outgoing.output_limit().filter(|limit| Some(*limit) != request.frame.output_limit);
        let mut rewritten = outgoing.history.body(&outgoing.parsed);
        if let Some(body) = lowered.and_then(|limit| request.with_output_limit(&whole(&rewritten), limit)) {
            rewritten = Some(vec![body.into()]);
        }
        if outgoing.forbids_truncation() {
            let forbidding = |body: Json<'_>| vec![body.object().with(&[("truncation", r#""disabled""#)]).into()];
            rewritten = Json::parse(&whole(&rewritten)).map(forbidding).or(rewritten);
        }
        if !held.is_empty() {
            let is_own = lowered.is_none()
                && !outgoing.forbids_truncation()
                && held.is_clients_own(&request.items, outgoing.items());
            let bytes = (!is_own).then(|| held.without_held(&whole(&rewritten), outgoing.items())).flatten();
            return Self { bytes: bytes.map(|it| vec![it.into()]), rewritten, is_respelled: true, hides_usage: false };
        }
        let needs_usage = outgoing.model.truncates && outgoing.recovers() && request.streams_without_usage();
        match needs_usage.then(|| asking_for_usage(&whole(&rewritten))).flatten() {
            Some(body) => Self { bytes: Some(vec![body.into()]), rewritten, is_respelled: true, hides_usage: true },
            None => Self { bytes: rewritten.clone(), rewritten, is_respelled: false, hides_usage: false },
        }
    }
}

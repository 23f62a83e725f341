//! Puts recalls into a request, after its checkpoint. The same recall and the same item always give the same bytes.

use std::sync::Arc;

use bytes::Bytes;

use super::{OutgoingHistory, seam_end};
use crate::compact::caches::Head;
use crate::compact::request::ParsedRequest;
use crate::history::{Item, Role};
use crate::recall::{Place, Recall, Recalls};

impl OutgoingHistory {
    /// This history, which has no recalls yet, with these. One that has no place in it is left out.
    pub(crate) fn with_recalls(&self, parsed: &ParsedRequest, recalls: &Recalls) -> Self {
        if recalls.recalls.is_empty() {
            return self.clone();
        }
        let (mut items, mut edited) = (self.items.to_vec(), 0);
        for recall in &recalls.recalls {
            let Some(place) = self.place_of(parsed, recall.step, recalls.basis.removed) else { continue };
            let Some(item) = items.get_mut(place) else { continue };
            let spelled = spelled(parsed, item, recall).map(Bytes::from);
            let read =
                spelled.and_then(|spelled| parsed.caches.reader.items(parsed.request.dialect, &spelled).ok()?.pop());
            if let Some(read) = read {
                (*item, edited) = (read, edited.max(place + 1));
            }
        }
        // The items after the head are still spans of the agent's body.
        let length = edited.max(self.rewrite.as_ref().map_or(0, |(head, _)| head.items.len()));
        let (head, tail) = items.split_at(length);
        let bytes = head.iter().map(|item| &*item.raw).collect::<Vec<_>>().join(&b',').into();
        let rewrite = Some((Arc::new(Head { bytes, items: head.to_vec() }), parsed.request.items.len() - tail.len()));
        Self { items: items.into(), rewrite: rewrite.filter(|_| length > 0) }
    }

    /// Where the user or tool item that is this step has gone. A rewrite drops none of those that it keeps, and merges
    /// the leading ones into one. So they are counted from the end.
    fn place_of(&self, parsed: &ParsedRequest, step: usize, removed: usize) -> Option<usize> {
        let is_input = |item: &Item| matches!(item.role(), Role::User | Role::Tool);
        let merged = if removed == 0 { 0 } else { seam_end(parsed, parsed.first_kept(removed)) };
        let later =
            parsed.request.items.iter().skip(parsed.chain.index_after(step).max(merged)).filter(|it| is_input(it));
        let mut inputs = self.items.iter().enumerate().filter(|(_, item)| is_input(item));
        inputs.nth_back(later.count()).map(|(place, _)| place).filter(|_| step > removed)
    }
}

fn spelled(parsed: &ParsedRequest, item: &Item, recall: &Recall) -> Option<String> {
    let (request, json) = (&parsed.request, item.json());
    match recall.place {
        Place::Message { as_block, .. } => Some(request.dialect.appending(json, &recall.text, as_block)),
        Place::Result { result } => {
            let message = request.wire().message(json);
            let output = message.outputs().nth(result)?;
            let text = parsed.beside_injected(&recall.text, &output.text);
            Some(json.replacing([(output.body?, request.wire().clipped(output.body?, &text))]))
        }
    }
}

//! Asks the provider for a history that Plimsoll has not seen, or no longer has. The caller bounds the time.

use std::collections::HashSet;

use bytes::Bytes;
use http::Method;

use crate::dialect::held::{PREVIOUS, detached};
use crate::history::Json;
use crate::upstream::Target;

/// The most questions for one history. A page has 100 items.
const MAX_QUESTIONS: usize = 2_000;

/// The items through the response `id`, oldest first.
///
/// Some providers list a response's whole input, and others only what its own request added. So earlier responses are
/// asked for until one turns out to be in the list.
pub(super) async fn history(target: &Target, id: &str) -> Option<Vec<String>> {
    let mut import = Import { target, questions: 0, bytes: 0 };
    let (mut turns, mut ids, mut next) = (Vec::new(), HashSet::new(), Some(id.to_owned()));
    while let Some(id) = next {
        let path = path_of(target, &id)?;
        let body = import.ask(&path, "").await?;
        let response = Json::parse(&body)?.object();
        let output = response.get("output").present()?.elements();
        if output.iter().any(|item| ids.contains(&*item.get("id").text())) {
            break;
        }
        let mut items = import.input(&path, &mut ids).await?;
        items.extend(output.into_iter().filter_map(detached));
        turns.push(items);
        next = response.get(PREVIOUS).present().map(|id| id.text().into_owned());
    }
    Some(turns.into_iter().rev().flatten().collect())
}

/// `None` for an id that cannot stand in a URL as it is.
pub(super) fn path_of(target: &Target, id: &str) -> Option<String> {
    is_plain(id).then(|| format!("{}/responses/{id}", target.endpoint.base))
}

pub(super) async fn answer(target: &Target, path: &str, query: &str) -> Option<Bytes> {
    target.ask(Method::GET, path, query, "").await.filter(|(status, _)| status.is_success()).map(|(_, body)| body)
}

struct Import<'a> {
    target: &'a Target,
    questions: usize,
    bytes: u64,
}

impl Import<'_> {
    /// A response's input items. Their ids are added to `ids`.
    async fn input(&mut self, path: &str, ids: &mut HashSet<String>) -> Option<Vec<String>> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let body = self.ask(&format!("{path}/input_items"), &format!("order=asc&limit=100{after}")).await?;
            let page = Json::parse(&body)?.object();
            let listed = page.get("data").present()?.elements();
            ids.extend(listed.iter().map(|item| item.get("id").text().into_owned()).filter(|id| !id.is_empty()));
            items.extend(listed.iter().copied().filter_map(detached));
            if !page.get("has_more").is_true() {
                return Some(items);
            }
            after = format!("&after={}", Some(listed.last()?.get("id").text()).filter(|id| is_plain(id))?);
        }
    }

    async fn ask(&mut self, path: &str, query: &str) -> Option<Bytes> {
        let body = answer(self.target, path, query).await?;
        (self.questions, self.bytes) = (self.questions + 1, self.bytes + body.len() as u64);
        (self.questions <= MAX_QUESTIONS && self.bytes <= self.target.setup.config.limits.max_body).then_some(body)
    }
}

fn is_plain(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-=".contains(&byte))
}

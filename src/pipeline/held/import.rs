//! Asks the provider for a history that Plimsoll has not seen, or no longer has. The caller bounds the time.

use std::collections::HashSet;

use bytes::Bytes;
use http::Method;

use crate::dialect::Dialect;
use crate::dialect::held::{PREVIOUS, Response, detached, steps_of, without_additions};
use crate::history::Json;
use crate::upstream::Target;

/// The most questions for one history. A page has 100 items.
const MAX_QUESTIONS: usize = 2_000;

/// Without this, a list of input items leaves out the images.
const WITH_IMAGES: &str =
    "include%5B%5D=message.input_image.image_url&include%5B%5D=computer_call_output.output.image_url";

/// The items through the response `id`, oldest first.
pub(super) async fn history(target: &Target, id: &str) -> Option<Vec<String>> {
    let (dialect, mut import) = (target.endpoint.dialect, Import { target, questions: 0, bytes: 0 });
    let turns =
        if dialect == Dialect::Interactions { import.interactions(id).await? } else { import.responses(id).await? };
    Some(turns.into_iter().rev().flatten().flat_map(|item| without_additions(dialect, item)).collect())
}

/// What the model wrote in the response `id`, which may have been stopped before its end.
pub(super) async fn output(target: &Target, id: &str) -> Option<Vec<String>> {
    let (body, mut response) = (answer(target, &path_of(target, id)?, "").await?, Response::default());
    response.observe(target.endpoint.dialect, &Json::parse(&body)?.object());
    Some(response.output.iter().filter_map(|item| detached(Json::parse(item.as_bytes())?)).collect())
}

/// `None` for an id that cannot stand in a URL as it is.
pub(super) fn path_of(target: &Target, id: &str) -> Option<String> {
    is_plain(id).then(|| format!("{}/{id}", target.endpoint.generate_path("")))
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
    /// The items of each turn, newest first.
    ///
    /// Some providers list a response's whole input, and others only what its own request added. So earlier responses are
    /// asked for until one turns out to be in the list.
    async fn responses(&mut self, id: &str) -> Option<Vec<Vec<String>>> {
        let (mut turns, mut ids, mut next) = (Vec::new(), HashSet::new(), Some(id.to_owned()));
        while let Some(id) = next {
            let path = path_of(self.target, &id)?;
            let body = self.ask(&path, "").await?;
            let response = Json::parse(&body)?.object();
            let output = response.get("output").present()?.elements();
            if output.iter().any(|item| ids.contains(&*item.get("id").text())) {
                break;
            }
            let mut items = self.input(&path, &mut ids).await?;
            items.extend(output.into_iter().filter_map(detached));
            turns.push(items);
            next = response.get(PREVIOUS).present().map(|id| id.text().into_owned());
        }
        Some(turns)
    }

    /// The steps of each turn, newest first.
    async fn interactions(&mut self, id: &str) -> Option<Vec<Vec<String>>> {
        let (mut turns, mut next) = (Vec::new(), Some(id.to_owned()));
        while let Some(id) = next {
            let body = self.ask(&path_of(self.target, &id)?, "include_input=true").await?;
            let interaction = Json::parse(&body)?.object();
            turns.push(steps_of(&interaction));
            next =
                Some(interaction.text(Dialect::Interactions.previous_key()?).into_owned()).filter(|id| !id.is_empty());
        }
        Some(turns)
    }

    /// A response's input items. Their ids are added to `ids`.
    async fn input(&mut self, path: &str, ids: &mut HashSet<String>) -> Option<Vec<String>> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let body =
                self.ask(&format!("{path}/input_items"), &format!("order=asc&limit=100&{WITH_IMAGES}{after}")).await?;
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

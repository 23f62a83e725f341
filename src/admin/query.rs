//! What the queries of several routes share.

use axum::extract::{FromRequestParts, Query};
use http::request::Parts;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::reply::Problem;

/// More would only make a search slow.
const MAX_WORDS: usize = 32;

/// A query, whose mistakes are answered like any other problem.
pub(super) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        Ok(Self(Query::try_from_uri(&request.uri)?.0))
    }
}

/// A form sends an empty value where nothing is chosen.
pub(super) fn choice<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    Some(String::deserialize(from)?)
        .filter(|word| !word.is_empty())
        .map(|word| T::deserialize(word.into_deserializer()))
        .transpose()
}

/// The words of `q`.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct Search(Vec<String>);

impl From<String> for Search {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().take(MAX_WORDS).map(str::to_lowercase).collect())
    }
}

impl Search {
    /// Whether each word is in one of `texts`, in any case.
    pub fn matches<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let texts: Vec<String> = texts.into_iter().map(str::to_lowercase).collect();
        self.0.iter().all(|word| texts.iter().any(|text| text.contains(word)))
    }

    /// The words with which `id` does not begin.
    pub fn without_beginnings_of(&self, id: &str) -> Self {
        Self(self.0.iter().filter(|word| !id.starts_with(*word)).cloned().collect())
    }

    /// The character of `text` at which the first of the words is found.
    pub fn first_in(&self, text: &str) -> Option<usize> {
        let text = self.0.first().map(|_| text.to_lowercase())?;
        let at = self.0.iter().filter_map(|word| text.find(word)).min()?;
        Some(text.get(..at)?.chars().count())
    }
}

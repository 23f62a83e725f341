//! A request's query, and the words of a search.

use std::collections::HashMap;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::reply::Problem;

/// More would only make a search slow.
const MAX_WORDS: usize = 32;

pub(super) struct Query(HashMap<String, String>);

impl Query {
    pub fn of(uri: &http::Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|_| Problem::invalid(format!("`{name}` must be a whole number")))
    }

    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Problem> {
        let word: Option<StrDeserializer<'_, Error>> =
            self.text(name).filter(|it| !it.is_empty()).map(|it| it.into_deserializer());
        word.map(T::deserialize).transpose().map_err(|error| Problem::invalid(format!("`{name}`: {error}")))
    }

    /// `offset`, and `limit` up to `most`.
    pub fn page(&self, most: usize) -> Result<(usize, usize), Problem> {
        Ok((self.number("offset")?.unwrap_or(0), self.number("limit")?.unwrap_or(most).min(most)))
    }

    /// The words of `q`.
    pub fn search(&self) -> Search {
        Search(self.text("q").unwrap_or_default().split_whitespace().take(MAX_WORDS).map(str::to_lowercase).collect())
    }
}

pub(super) struct Search(Vec<String>);

impl Search {
    /// Whether each word is in one of `texts`, in any case.
    pub fn matches<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let texts: Vec<String> = texts.into_iter().map(str::to_lowercase).collect();
        self.0.iter().all(|word| texts.iter().any(|text| text.contains(word)))
    }

    /// The character of `text` at which the first of the words is found.
    pub fn first_in(&self, text: &str) -> Option<usize> {
        let text = self.0.first().map(|_| text.to_lowercase())?;
        let at = self.0.iter().filter_map(|word| text.find(word)).min()?;
        Some(text.get(..at)?.chars().count())
    }
}

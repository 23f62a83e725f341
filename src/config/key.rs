//! Where a key of Plimsoll's own comes from. The config never holds the key itself.

use std::path::{Path, PathBuf};

use anyhow::Context;
use http::HeaderValue;
use toml::de::DeValue;

use super::problems::Problem;
use super::reader::Table;
use super::values::{self, path, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    Variable(String),
    File(PathBuf),
}

impl KeySource {
    /// From `api_key_env` or `api_key_file`, which are for the model that the key `owner` names.
    pub(super) fn of(table: &mut Table<'_>, folder: &Path, owner: &str) -> Option<Self> {
        let variable = table.get("api_key_env", variable_name).map(Self::Variable);
        let file = table.get("api_key_file", |value| path(value, folder)).map(Self::File);
        if variable.is_some() && file.is_some() {
            table.report("api_key_file", Problem::new("`api_key_env` names a key too", "keep one of the two"));
        }
        table.needs("api_key_env", owner, "upstream/model");
        table.needs("api_key_file", owner, "upstream/model");
        variable.or(file)
    }

    pub(super) fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::File(path) => Some(path),
            Self::Variable(_) => None,
        }
    }

    /// `table` is named in the error.
    pub(crate) fn read(&self, table: &str) -> anyhow::Result<String> {
        let (key, source) = match self {
            Self::Variable(name) => (std::env::var(name).ok(), format!("api_key_env names the variable {name}")),
            Self::File(path) => {
                (values::read_text(path).ok(), format!("api_key_file names the file {}", path.display()))
            }
        };
        let key =
            key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty() && HeaderValue::try_from(key).is_ok());
        key.with_context(|| format!("{table}.{source}, which holds no key or cannot be read"))
    }
}

fn variable_name(value: &DeValue<'_>) -> Result<String, Problem> {
    let name = text(value)?;
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name);
    }
    Err(Problem::new("not the name of an environment variable", "give a name such as \"OPENAI_API_KEY\", not the key"))
}

//! Reads the user's environment and the agents' own settings. Nothing here writes.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Why a provider's upstream cannot be told. It never quotes a value, which may be a secret.
pub(super) type Doubt = String;

/// An environment variable that is set and not empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folder that a variable names, or else `usual` in the home folder.
pub(super) fn folder(name: &str, usual: &str) -> PathBuf {
    let home = dirs::home_dir().unwrap_or_default();
    match std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from) {
        Some(path) => path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest)),
        None => home.join(usual),
    }
}

/// The working folder, or `other` as seen from it, and every folder above, nearest first.
pub(super) fn upwards(other: Option<&str>) -> Vec<PathBuf> {
    let start = dunce::canonicalize(other.unwrap_or(".")).unwrap_or_default();
    start.ancestors().map(Path::to_owned).collect()
}

/// A file of TOML, or else of JSON with comments. A missing or empty one is `Null`.
pub(super) fn read(path: &Path) -> Result<Value, Doubt> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) if !text.trim().is_empty() => text,
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Err(format!("{} cannot be read", path.display()));
        }
        _ => return Ok(Value::Null),
    };
    let is_toml = path.extension().is_some_and(|extension| extension == "toml");
    let parsed = if is_toml { toml::from_str(&text).ok() } else { json5::from_str(&text).ok() };
    parsed.filter(Value::is_object).ok_or_else(|| format!("{} does not parse", path.display()))
}

/// All these files, each laid over the ones before.
pub(super) fn layered(paths: impl IntoIterator<Item = PathBuf>) -> Result<Value, Doubt> {
    paths.into_iter().try_fold(Value::Null, |below, path| Ok(merged(below, read(&path)?)))
}

/// `above` laid over `below`, object by object.
pub(super) fn merged(below: Value, above: Value) -> Value {
    match (below, above) {
        (Value::Object(mut below), Value::Object(above)) => {
            for (key, value) in above {
                let slot = below.entry(key).or_insert(Value::Null);
                *slot = merged(slot.take(), value);
            }
            Value::Object(below)
        }
        (below, Value::Null) => below,
        (_, above) => above,
    }
}

/// A string that is not empty.
pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The entries of an object.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// What a `.env` file says of a variable.
pub(super) fn in_dotenv(path: &Path, name: &str) -> Option<String> {
    // Some secret managers put a pipe there, which a read would drain.
    let lines = dotenvy::from_path_iter(Some(path).filter(|path| path.is_file())?).ok()?;
    lines.flatten().filter(|(key, value)| key == name && !value.is_empty()).last().map(|(_, value)| value)
}

/// Whether a `.env` file may set a variable. Programs parse these files in their own ways, so any mention counts.
pub(super) fn may_set(path: &Path, name: &str) -> bool {
    let mentions = |bytes: Vec<u8>| {
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let mut settings = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        settings.any(|line| line.split_once(name).is_some_and(|(_, value)| value.contains(char::is_alphanumeric)))
    };
    path.is_file() && std::fs::read(path).map_or(true, mentions)
}

//! Parsers of single values.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::DeValue;

use super::problems::{Problem, suggest};

pub(super) fn boolean(value: &DeValue<'_>) -> Result<bool, Problem> {
    value.as_bool().ok_or_else(|| wrong_type(value, "true or false", "write true or false, without quotes"))
}

pub(super) fn text(value: &DeValue<'_>) -> Result<String, Problem> {
    match value.as_str() {
        Some(text) if text.trim().is_empty() => Err(Problem::new("empty", "give a value, or remove the key")),
        Some(text) => Ok(text.to_owned()),
        None => Err(wrong_type(value, "text", "put the value in quotes")),
    }
}

pub(super) fn count(value: &DeValue<'_>) -> Result<u64, Problem> {
    let hint = "write a whole number without quotes, such as 16384 or 16_384";
    let integer = value.as_integer().ok_or_else(|| wrong_type(value, "a whole number", hint))?;
    u64::from_str_radix(integer.as_str(), integer.radix()).map_err(|_| Problem::new("negative or too large", hint))
}

pub(super) fn positive(value: &DeValue<'_>) -> Result<u64, Problem> {
    match count(value)? {
        0 => Err(Problem::new("must be above 0", "raise it, or remove the key")),
        count => Ok(count),
    }
}

pub(super) fn rate(value: &DeValue<'_>) -> Result<NonZeroU32, Problem> {
    let rate = u32::try_from(positive(value)?).ok().and_then(NonZeroU32::new);
    rate.ok_or_else(|| Problem::new("too large", format!("the most is {}", u32::MAX)))
}

pub(super) fn percent(value: &DeValue<'_>) -> Result<f64, Problem> {
    let hint = "for seventy percent write 70";
    let percent = match value {
        DeValue::Float(float) => float.as_str().parse().ok(),
        DeValue::Integer(_) => count(value).ok().map(|count| count as f64),
        _ => return Err(wrong_type(value, "a number", hint)),
    };
    percent.filter(|percent| (1.0..=100.0).contains(percent)).ok_or_else(|| Problem::new("must be from 1 to 100", hint))
}

pub(super) fn duration(value: &DeValue<'_>) -> Result<Duration, Problem> {
    let hint = "write a number and a unit in quotes, such as \"45s\", \"2m\" or \"30d\"";
    let text = value.as_str().ok_or_else(|| wrong_type(value, "a duration", hint))?;
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(Problem::new("longer than a hundred years", hint)),
        Err(error) => Err(Problem::new(format!("not a duration: {error}"), hint)),
    }
}

pub(super) fn timeout(value: &DeValue<'_>) -> Result<Duration, Problem> {
    let timeout = Some(duration(value)?).filter(|timeout| !timeout.is_zero());
    timeout.ok_or_else(|| Problem::new("nothing could finish in no time", "use a time such as \"30s\""))
}

pub(super) fn size(value: &DeValue<'_>) -> Result<u64, Problem> {
    let Some(text) = value.as_str() else { return positive(value) };
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|bytes| *bytes > 0);
    bytes.ok_or_else(|| Problem::new("not a size", "write a number and a unit in quotes, such as \"256 MiB\""))
}

/// An IP address and port, where `localhost` stands for 127.0.0.1.
pub fn socket_address(text: &str) -> Option<SocketAddr> {
    text.trim().replace("localhost:", "127.0.0.1:").parse().ok()
}

pub(super) fn address(value: &DeValue<'_>) -> Result<SocketAddr, Problem> {
    let address = value.as_str().and_then(socket_address);
    address.ok_or_else(|| Problem::new("not an IP address and port", "write it like \"127.0.0.1:8787\""))
}

/// A path that starts from `folder` unless it is absolute or begins with `~`.
pub(super) fn path(value: &DeValue<'_>, folder: &Path) -> Result<PathBuf, Problem> {
    let path = PathBuf::from(text(value)?);
    Ok(match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    })
}

pub(super) fn choice<T: Copy>(value: &DeValue<'_>, choices: &[(&str, T)]) -> Result<T, Problem> {
    let word = text(value)?;
    choices.iter().find(|(name, _)| *name == word).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Problem::new("unknown value", suggest(&word, &names))
    })
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
pub(super) fn read_text(path: &Path) -> Result<String, Problem> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\n').take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(Problem::new(format!("line {line} is not valid {}", encoding.name()), "save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Problem {
    Problem::new(format!("cannot read {}: {error}", path.display()), "check the path and its permissions")
}

fn wrong_type(value: &DeValue<'_>, expected: &str, hint: &str) -> Problem {
    Problem::new(format!("expected {expected}, found {}", value.type_str()), hint)
}

/// Keeps sums of a duration and the current time far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

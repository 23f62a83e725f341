//! The words of a text that a model has to have seen to get right.

/// Shorter names, such as `i2` or `OK`, turn up by chance.
const MIN_LENGTH: usize = 4;

/// The paths in `text`, and the names and numbers that are not spelled like ordinary words.
pub(in crate::sim) fn exact(text: &str) -> impl Iterator<Item = &str> {
    let words = runs(text).flat_map(|run| {
        let whole = run.contains('/') && is_file(run);
        run.split(move |c| !whole && !in_name(c))
    });
    words.filter(|word| word.len() >= MIN_LENGTH && !word.chars().skip(1).all(char::is_lowercase))
}

/// The words of `text` that are spelled like a file's path.
pub(super) fn files(text: &str) -> impl Iterator<Item = &str> {
    runs(text).filter(|run| is_file(run))
}

/// Whether `text` holds `wanted`, other than as part of a longer name.
pub(in crate::sim) fn holds(text: &str, wanted: &str) -> bool {
    let (open_start, open_end) = (wanted.starts_with(in_name), wanted.ends_with(in_name));
    memchr::memmem::find_iter(text.as_bytes(), wanted).any(|at| {
        let joins_before = open_start && text[..at].ends_with(in_name);
        let joins_after = open_end && text[at + wanted.len()..].starts_with(in_name);
        !joins_before && !joins_after
    })
}

fn in_path(c: char) -> bool {
    in_name(c) || "/.-@~".contains(c)
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !in_path(c)).map(|run| run.trim_end_matches('.'))
}

fn is_file(run: &str) -> bool {
    let extension = run.rsplit_once('.').map_or("", |(_, extension)| extension);
    extension.starts_with(char::is_alphabetic) && extension.chars().all(char::is_alphanumeric)
}

//! The arguments of the calls in a script, as Codex's `exec` tool takes one. It reads literals, and is no parser.

use crate::history::Json;
use crate::text::{Pattern, pattern};

/// Each string that stands after one of `keys`, in their order.
pub(super) fn values(script: &str, keys: &[&str]) -> Vec<String> {
    // Other literals are passed over, since a patch in one may hold anything.
    static FIELD: Pattern = pattern!(
        r#"(?x)(["']?\w+["']?\s*:\s*(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'))
            | "(?:\\.|[^"\\\n])*" | `(?:\\.|[^`\\])*`"#
    );
    let fields = FIELD.all(script).into_iter().filter_map(|field| field.split_once(':'));
    let wanted = fields.filter(|(key, _)| keys.contains(&key.trim_end().trim_matches(['"', '\''])));
    wanted.filter_map(|(_, literal)| text(literal.trim_start())).collect()
}

/// The patch that a script applies.
pub(super) fn patch(script: &str) -> Option<String> {
    static PATCH: Pattern = pattern!(r#""\*\*\* Begin Patch(?:\\.|[^"\\])*""#);
    match PATCH.all(script)[..] {
        [only] => text(only),
        _ => None,
    }
}

fn text(literal: &str) -> Option<String> {
    match literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(inside) => Some(inside.replace("\\'", "'").replace("\\n", "\n")),
        None => Some(Json::parse(literal.as_bytes())?.text().into_owned()),
    }
}

//! Identifiers that look like a provider's.

/// A prefix followed by 24 letters and digits.
pub(crate) fn random(rng: &mut fastrand::Rng, prefix: &str) -> String {
    prefix.chars().chain((0..24).map(|_| rng.alphanumeric())).collect()
}

/// An identifier that no other call returns.
pub(super) fn fresh(prefix: &str) -> String {
    random(&mut fastrand::Rng::new(), prefix)
}

/// The id of a Responses item that follows a reasoning item. It names that item, so the validator needs no memory.
pub(super) fn in_group(prefix: &str, reasoning_id: &str, position: usize) -> String {
    format!("{prefix}{}{GROUP_MARK}{position}", reasoning_id.trim_start_matches("rs_"))
}

/// The reasoning item that an id from [`in_group`] names.
pub(super) fn reasoning_of(id: &str) -> Option<String> {
    let (group, _) = id.split_once('_')?.1.split_once(GROUP_MARK)?;
    Some(format!("rs_{group}"))
}

const GROUP_MARK: &str = "_of";

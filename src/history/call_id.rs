//! Whether a call id is enough to tell one conversation from every other.

use xxhash_rust::xxh3::xxh3_64;

const MIN_LENGTH: usize = 16;
/// A random id changes between lower case, upper case and digits about every other character.
const MIN_CHANGES: usize = 4;

/// For an id that looks unique, a hash of the part that no other id in the history may share.
///
/// That part leaves out trailing digits, so that a counter behind a random prefix shows as a repeat.
pub(super) fn stem(id: &str) -> Option<u64> {
    if id.len() < MIN_LENGTH {
        return None;
    }
    let words = || id.split(|c: char| !c.is_ascii_alphanumeric());
    if words().any(is_timestamp) {
        return Some(xxh3_64(id.as_bytes()));
    }
    let changes: usize = words().filter(|word| !is_name(word)).map(changes_of_kind).sum();
    (changes >= MIN_CHANGES).then(|| xxh3_64(id.trim_end_matches(|c: char| c.is_ascii_digit()).as_bytes()))
}

/// Milliseconds since 1970, or finer. A padded counter has few different digits.
fn is_timestamp(word: &str) -> bool {
    word.len() >= 13
        && word.starts_with(['1', '2'])
        && word.bytes().all(|byte| byte.is_ascii_digit())
        && !word.contains("000000")
}

/// A word in camel case, perhaps numbered, as in `readFileContent12`.
fn is_name(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let capitals = letters.bytes().filter(u8::is_ascii_uppercase).count();
    letters.bytes().all(|byte| byte.is_ascii_alphabetic()) && capitals * 3 <= letters.len()
}

fn changes_of_kind(word: &str) -> usize {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    word.as_bytes().windows(2).filter(|pair| pair.first().map(kind) != pair.last().map(kind)).count()
}

#[cfg(test)]
mod tests {
    use super::stem;

    #[test]
    fn random_and_timestamped_ids_are_unique() {
        for id in [
            "toolu_01Xq7RbT2mVfK9sLpW4dYhNc",
            "call_aZ3kQ9xLm2PvB7tRw5YcE1Hd",
            "chatcmpl-tool-9f1c2e7ab04d4c55",
            "3f2b8c1e-5d47-4a9b-8e60-c1d2a7f40b39",
            "read_file_1798218075350_0",
        ] {
            assert!(stem(id).is_some(), "{id}");
        }
    }

    #[test]
    fn short_ids_and_counters_are_not() {
        for id in [
            "",
            "call_x7Kp2",
            "call_00000000000000000012",
            "toolu_1000000000000000001",
            "toolu_000000000000000000a1",
            "functions.readFileFromDisk:12",
            "call_run_shell_command_12",
        ] {
            assert!(stem(id).is_none(), "{id}");
        }
    }

    #[test]
    fn a_counter_behind_a_random_prefix_repeats_its_stem() {
        assert_eq!(stem("call_aZ3kQ9xLm2PvB7_1"), stem("call_aZ3kQ9xLm2PvB7_2"));
    }
}

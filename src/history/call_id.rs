//! Whether a call id looks unique. That helps to find a history again, and proves nothing: apps hard-code such ids.

use xxhash_rust::xxh3::xxh3_64;

const MIN_LENGTH: usize = 16;
/// A word of an id must be this long to pass for random, and a number for a timestamp or a random one.
const MIN_WORD: usize = 8;
const MIN_NUMBER: usize = 12;
/// The words of a name in camel case have at least so many letters on average. A random id has more capitals.
const LETTERS_PER_CAPITAL: usize = 4;
/// So many digits at the end of an id may be a counter.
const COUNTER_DIGITS: usize = 4;

/// For an id that looks unique, a hash of the part that no other id in the history may share.
///
/// That part leaves out trailing digits, so that a counter behind a random prefix shows as a repeat.
pub(super) fn stem(id: &str) -> Option<u64> {
    // Only a padded counter has a long run of zeros.
    let words = || id.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.contains("000000"));
    let stem = if words().any(|word| word.len() >= MIN_NUMBER && word.bytes().all(|byte| byte.is_ascii_digit())) {
        id
    } else {
        words().find(|word| word.len() >= MIN_WORD && !is_name(word))?;
        let digits = id.bytes().rev().take_while(u8::is_ascii_digit).count();
        id.get(..id.len() - digits.min(COUNTER_DIGITS))?
    };
    (id.len() >= MIN_LENGTH).then(|| xxh3_64(stem.as_bytes()))
}

pub(crate) fn looks_random(id: &str) -> bool {
    stem(id).is_some()
}

/// A word in lower or camel case, perhaps numbered, as in `readFileContent12`.
fn is_name(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let capitals = letters.bytes().filter(u8::is_ascii_uppercase).count();
    let counted = word.len() - letters.len() <= COUNTER_DIGITS || letters.is_empty();
    counted
        && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
        && capitals <= 1 + letters.len() / LETTERS_PER_CAPITAL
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
            "call_ab4821759306",
            "call_-8123456789012345678",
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

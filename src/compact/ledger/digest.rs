//! One line for each step, written by code where there is no summary.

use std::borrow::Cow;

use super::record::speaker;
use crate::compact::checkpoint::Checkpoint;
use crate::compact::request::{ParsedRequest, Words};
use crate::history::{Call, Message, Part, Role, Speakers, models_words, quote};
use crate::text::{Pattern, one_line, pattern};

const WORDS: usize = 160;
const ARGUMENTS: usize = 120;
const RESULT: usize = 60;

/// The newest of the steps before `cut` that the summary does not cover and that fit into `budget`, oldest first.
pub(in crate::compact) fn write(
    parsed: &ParsedRequest,
    base: &Checkpoint,
    cut: usize,
    budget: u64,
    price: &dyn Fn(&str) -> u64,
) -> String {
    let range = parsed.first_kept(if parsed.slides() { base.ledger_from } else { base.summarized })..cut;
    let (speakers, mut lines) = (Speakers::of(&parsed.request.items), Vec::new());
    let mut spent = 0;
    for (index, message) in parsed.messages(range.clone(), &base.omitted).rev() {
        let step = parsed.chain.step_of(index);
        let is_removed =
            base.removes(step) && parsed.chain.index_of(step) == Some(index) && !base.is_told_in_part(step);
        let Some(line) = line(parsed, index, &message, speakers.is_output(index)).filter(|_| is_removed) else {
            continue;
        };
        let line = format!("[#{step}] {line}");
        spent += price(&line) + 1;
        if spent > budget {
            let earlier = parsed.chain.step_of(index) - parsed.chain.steps_before(range.start);
            lines.push(format!("({earlier} earlier steps are left out)"));
            break;
        }
        lines.push(line);
    }
    lines.reverse();
    lines.join("\n")
}

fn line(parsed: &ParsedRequest, index: usize, message: &Message<'_>, is_output: bool) -> Option<String> {
    if is_output {
        return Some(format!("tool output: {}", quote(&one_line(&parsed.output_in(message), RESULT))));
    }
    let mut pieces = Vec::new();
    for output in message.outputs() {
        let outcome = if output.failed { "failed" } else { "output" };
        pieces.push(format!("tool {outcome}: {}", quote(&one_line(&parsed.markers().own(&output.text), RESULT))));
    }
    let Words { persons, programs } = parsed.words(index, message);
    pieces.extend(programs.first().map(|(_, text)| format!("agent program: {}", quote(&one_line(text, RESULT)))));
    let (role, mut words) = match message.role {
        Role::Assistant => ("assistant", models_words(message)),
        _ => ("user", persons),
    };
    words = one_line(&words, WORDS);
    words.extend(
        message
            .parts
            .iter()
            .filter_map(|part| if let Part::Media(media) = part { Some(media.kind.placeholder()) } else { None }),
    );
    if !words.is_empty() {
        pieces.push(format!("{}: {words}", format!("{role} {}", speaker(message)).trim_end()));
    }
    let called = |call: &Call<'_>| format!("called {} {}", call.name, with_short_paths(&call.arguments));
    pieces.extend(message.calls().map(|call| one_line(&called(call), ARGUMENTS)));
    (!pieces.is_empty()).then(|| pieces.join("; "))
}

/// With only the last two names of each long path. The ledger's lists of files have them whole.
fn with_short_paths(text: &str) -> Cow<'_, str> {
    static PATH: Pattern = pattern!(r#"(\A|[\s"'=])~?(?:/[\w.@+-]+){3,}((?:/[\w.@+-]+){2})"#);
    PATH.replace(text, "$1...$2")
}

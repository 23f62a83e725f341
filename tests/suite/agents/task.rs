//! The task: the simulated model has the agent print numbered parts, one per step.

use std::sync::Arc;

use parking_lot::Mutex;
use plimsoll::sim::{Provider, Reply, Request, count_text};

use super::clients;
use super::profiles::Profile;
use super::recall::{self, FACT};

pub const WINDOW: u64 = 64_000;
/// The last step of the first sitting, and of the second. After 30 turns in one sitting, Gemini CLI checks for loops
/// with a history that begins with a model turn, which the simulator refuses.
pub const HALFWAY: usize = 27;
pub const STEPS: usize = 54;
pub const DONE: &str = "All parts are read.";
/// Of a part that is not small.
const LINES: usize = 200;

#[derive(Default)]
pub struct Progress {
    /// The model answers once it has seen this part.
    pub goal: usize,
    /// The last part that it has seen.
    pub seen: usize,
    /// The size of the parts that reached it whole, and of its own remarks on them.
    pub tokens: u64,
    /// At the goal, the model calls the recall tool before it answers.
    pub curious: bool,
    /// The subfolder's file has been asked for.
    explored: bool,
    /// Requests since the last new part.
    stalled: usize,
}

/// Makes `provider` play the model's side.
pub fn direct(provider: &Provider, profile: Profile) -> Arc<Mutex<Progress>> {
    let progress = Arc::new(Mutex::new(Progress::default()));
    let shared = Arc::clone(&progress);
    provider.on_request(move |request| {
        let reply = shared.lock().reply(request, &profile);
        if request.thinking { reply.with_thinking("On to the next step.") } else { reply }
    });
    progress
}

pub fn part(step: usize) -> String {
    let line = |line| if (step, line) == (1, LINES / 2) { FACT.into() } else { words(step * 1_000 + line, 16) };
    let lines = (0..if is_small(step) { 1 } else { LINES }).map(|number| line(number) + "\n");
    lines.collect::<String>() + &format!("end-of-part-{step}.\n")
}

impl Progress {
    fn reply(&mut self, request: &Request, profile: &Profile) -> Reply {
        if let Some(lecture) = clients::lecture(request) {
            (self.seen, self.tokens) = (self.seen + 1, self.tokens + count_text(&lecture.text));
            return lecture;
        }
        let last = request.items().iter().rfind(|item| item["role"] != "system").map(ToString::to_string);
        let own_summary = last.is_some_and(|last| last.contains("detailed summary") || last.contains("COMPACTION"));
        if own_summary || request.tool_names().is_empty() {
            // The agent wants a title, a check for loops or a summary of its own.
            return Reply::text(r#"{"summary": "Reading the parts in order.", "unproductive_state_confidence": 0}"#);
        }
        let (body, next) = (request.body.to_string(), part(self.seen + 1));
        self.stalled += 1;
        if next.lines().last().is_some_and(|end| body.contains(end)) {
            (self.seen, self.stalled) = (self.seen + 1, 0);
            self.tokens += next.lines().filter(|line| body.contains(line)).map(count_text).sum::<u64>();
            self.tokens += count_text(&remark(self.seen));
        }
        if self.seen >= self.goal {
            return if std::mem::take(&mut self.curious) { recall::call(request) } else { Reply::text(DONE) };
        }
        if self.stalled > 4 {
            return Reply::text("The part does not arrive.");
        }
        if let Some(read) = profile.read.filter(|_| self.seen == 1 && !std::mem::replace(&mut self.explored, true)) {
            return read("sub/notes.txt");
        }
        let step = self.seen + 1;
        Reply { text: remark(step), ..(profile.print)(request, &format!("parts/{step}.txt")) }
    }
}

fn remark(step: usize) -> String {
    words(step, if is_small(step) { 3 } else { 900 })
}

/// The last steps of a sitting are small, so that it does not end while a summary is under way.
fn is_small(step: usize) -> bool {
    [HALFWAY, STEPS].iter().any(|last| (last - 2..=*last).contains(&step))
}

/// Text that does not repeat, because agents watch for loops.
fn words(seed: usize, count: usize) -> String {
    const WORDS: &str = "anchor ballast cargo deck engine freight galley harbour island jetty keel lantern mast \
        navigator ocean pilot quay rudder sail tide under vessel wharf yard 1876 the of and near beyond 40 seven";
    let all: Vec<&str> = WORDS.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..count).map(|_| all[random.usize(..all.len())]).collect::<Vec<_>>().join(" ")
}

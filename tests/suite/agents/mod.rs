//! A real agent, started by `plimsoll run`, against the strict simulator. `tests/agents.sh` runs this.

mod clients;
mod desk;
mod profiles;
mod recall;
mod task;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use desk::{CHANGED_RULE, Desk, FIRST_RULE, SUBFOLDER_RULE, Sitting};
use plimsoll::sim::{Call, Outcome};
use regex::Regex;
use task::{DONE, HALFWAY, STEPS, WINDOW};

const TASK: &str = "Read the parts in order.";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an installed agent and a network namespace: run tests/agents.sh"]
async fn a_real_agent_finishes_a_task_of_three_windows_resumes_it_and_recalls() {
    let agent = std::env::var("AGENT").expect("run tests/agents.sh");
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        routes.lines().skip(1).all(|route| route.starts_with("lo\t")),
        "run tests/agents.sh, which cuts the network"
    );
    let cells = match &*agent {
        "python" | "typescript" => example(&agent).await,
        "claude" | "claude-bedrock" | "codex" | "codex-socket" | "gemini" | "opencode" | "pi" | "sdk" => {
            with_plimsoll(&agent).await
        }
        _ => clients::with_plimsoll(&agent).await,
    };
    // Without a base URL, LiteLLM would call Google.
    let alone = if agent == "litellm" { "not run".into() } else { without_plimsoll(&agent).await };
    let row = format!("{cells} | {alone}");
    std::fs::write(std::env::var("AGENT_ROW").unwrap(), row).unwrap();
}

/// Checks every promise, and returns the agent's cells of the table.
async fn with_plimsoll(agent: &str) -> String {
    let (desk, started) = (Desk::new(agent, true).await, Instant::now());
    let first = finished(desk.sit(HALFWAY, TASK).await);
    assert!(last_request(&first).contains(FIRST_RULE), "the project's rule is lost");
    assert!(last_request(&first).contains(TASK), "the task is lost");
    desk.set_rule(CHANGED_RULE);
    let second = finished(desk.sit(STEPS, "Read the remaining parts.").await);
    let third = finished(desk.sit(STEPS, "Are you done?").await);

    let frames = desk.provider.other_calls().iter().filter(|call| call.status == 101).count();
    assert_eq!(frames > STEPS, agent == "codex-socket");
    let calls = desk.provider.calls();
    let summaries = calls.iter().filter(|call| call.summary).count();
    let compacted: usize = [&first, &second, &third].into_iter().map(compactions).sum();
    assert!(compactions(&first) > 0 && compactions(&second) > 0, "a sitting needed no compaction");
    // There can be more compactions: one that finds the next summary unfinished cuts further into the last.
    let used: BTreeSet<_> =
        calls.iter().filter(|call| is_step(call)).filter_map(|call| summary_in(&call.text())).collect();
    // The last may still wait, where the usage of its request turned out to lie below the line.
    assert!((1..summaries).all(|nth| used.contains(&format!("(summary {nth})"))), "a summary was not used");
    assert!(!desk.log().contains("digest=true"), "a compaction had no summary");

    for (before, after) in [(&first, &second), (&second, &third)] {
        let resumed = after.calls.iter().find(|call| is_step(call)).unwrap();
        let checkpoint = summary_in(&last_request(before));
        assert!(checkpoint.is_some(), "the sitting ended without a checkpoint");
        assert_eq!(summary_in(&resumed.text()), checkpoint, "resuming reuses the checkpoint");
    }
    assert!(third.calls.iter().all(|call| !call.summary), "resuming costs no summary");

    for last in [&second, &third].map(last_request) {
        // Gemini CLI itself drops the task when it resumes a long conversation.
        assert!(last.contains(TASK) || agent == "gemini", "the task is lost");
        assert!(last.rfind(CHANGED_RULE) > last.rfind(FIRST_RULE), "the changed rule is not the newest");
        assert!(desk.profile.read.is_none() || last.contains(SUBFOLDER_RULE), "the subfolder's rule is lost");
    }

    // These words match nothing, so that only the tool can bring the fact back.
    match desk.recall("Go on.").await.map(finished) {
        Some(fourth) => cells(&desk, compacted + compactions(&fourth), recalled(&desk), started),
        None => cells(&desk, compacted, "no tool", started),
    }
}

/// The same for a program in `docs/examples`, which does all in one sitting.
async fn example(name: &str) -> String {
    let (desk, started) = (Desk::new(name, true).await, Instant::now());
    desk.progress.lock().curious = true;
    let sitting = finished(desk.sit(STEPS, TASK).await);
    cells(&desk, compactions(&sitting), recalled(&desk), started)
}

fn recalled(desk: &Desk) -> &'static str {
    recall::assert_answered(&desk.provider.calls().iter().filter(|call| is_step(call)).collect::<Vec<_>>());
    "yes"
}

fn cells(desk: &Desk, compactions: usize, recalled: &str, started: Instant) -> String {
    let windows = desk.progress.lock().tokens as f64 / WINDOW as f64;
    assert!(windows >= 3.0, "the task was only {windows:.1} windows long");
    let calls = desk.provider.calls();
    let summaries = calls.iter().filter(|call| call.summary).count();
    let (requests, refused, seconds) = (calls.len() - summaries, refused(&calls).len(), started.elapsed().as_secs());
    format!("{windows:.1} | {requests} | {refused} | {compactions} | {summaries} | {recalled} | {seconds}")
}

/// Only records what happens.
async fn without_plimsoll(agent: &str) -> String {
    let desk = Desk::new(agent, false).await;
    let sitting = desk.sit(STEPS, TASK).await;
    let ending = if sitting.stdout.contains(DONE) { "answered" } else { "no answer" };
    let (seen, code) = (desk.progress.lock().seen, sitting.code.map_or("by signal".into(), |code| code.to_string()));
    let mut reasons = BTreeMap::new();
    for (_, outcome) in refused(&sitting.calls) {
        let reason = if let Outcome::Invalid(invalid) = outcome { invalid.rule } else { "overflow" };
        *reasons.entry(reason).or_insert(0) += 1;
    }
    let reasons: Vec<_> = reasons.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    format!("{seen} of {STEPS} steps, {ending}, exit {code}; refused: {}", reasons.join(", "))
}

fn finished(sitting: Sitting) -> Sitting {
    let Sitting { code, stdout, stderr, calls } = &sitting;
    let ending = |text: &str| text[text.floor_char_boundary(text.len().saturating_sub(1_500))..].to_owned();
    let screen = format!("{}\n{}", ending(stdout), ending(stderr));
    assert_eq!(refused(calls), [], "no request is refused\n{screen}");
    assert!(*code == Some(0) && stdout.contains(DONE), "the agent did not finish: {code:?}\n{screen}");
    sitting
}

fn refused(calls: &[Call]) -> Vec<(usize, &Outcome)> {
    // A reply that the test spelled out skips the simulator's check of the window.
    let accepted =
        |call: &Call| matches!(call.outcome, Outcome::Answered | Outcome::Fault) && call.input_tokens <= WINDOW;
    calls.iter().filter(|call| !accepted(call)).map(|call| (call.number, &call.outcome)).collect()
}

/// As the closing line of `plimsoll run` reports them.
fn compactions(sitting: &Sitting) -> usize {
    let line = sitting.stderr.lines().last().unwrap_or_default();
    let found = Regex::new(r"plimsoll: .* (\d+) compaction").unwrap().captures(line);
    found.unwrap_or_else(|| panic!("the closing line is `{line}`"))[1].parse().unwrap()
}

/// Whether it belongs to the conversation itself, unlike a request for a title.
fn is_step(call: &Call) -> bool {
    !call.summary && call.text().contains("\"tools\"")
}

fn last_request(sitting: &Sitting) -> String {
    sitting.calls.iter().rfind(|call| is_step(call)).unwrap().text()
}

/// The simulator numbers its summaries.
fn summary_in(request: &str) -> Option<String> {
    Regex::new(r"\(summary \d+\)").unwrap().find(request).map(|found| found.as_str().to_owned())
}

//! One conversation played twice: straight at the provider, where it dies, and through the proxy.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;

use super::{WINDOW, script};
use crate::cli::terminal::grouped;
use crate::sim::{Agent, Api, Call, Input, Rig, Shape, Style, Turn};

const TURNS: usize = 20;
const SEED: u64 = 7;
/// It lies in the middle of the first tool result, and the user asks for it at the end.
const FACT: &str = "Bill Norwegian shops in whole kroner, as the auditor asked";
const QUESTION: &str = "What did the auditor want for Norwegian shops?";
const COMMITS: usize = 250;
/// The width of the window, in characters.
const BAR: u64 = 32;
/// On a terminal, each turn is left standing for this long.
const PACE: Duration = Duration::from_millis(50);

const BOLD: u8 = 1;
const DIM: u8 = 2;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

pub(super) async fn tell(rig: &Rig) -> anyhow::Result<()> {
    let shape = Shape { turns: TURNS, result_bytes: 8_000..=8_000, max_calls: 1 };
    let mut conversation = script("Fix the rounding of invoice totals.", SEED, &shape);
    // With results of one size, the window fills at an even pace.
    let calls: Vec<_> = conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls).collect();
    let longest = calls.iter().map(|call| call.result.clone()).max_by_key(String::len).unwrap_or_default();
    calls.into_iter().for_each(|call| call.result.clone_from(&longest));
    if let Some(first) = conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls).next() {
        let commit =
            |nth: usize| if nth == COMMITS / 2 { FACT.into() } else { format!("Merge the nightly branch {nth}") };
        (first.name, first.input) = ("bash".into(), Input::Json(json!({"command": "git log --format=%s"})));
        first.result = (0..COMMITS).map(commit).collect::<Vec<String>>().join("\n");
    }
    let agent = |url: String| Agent::new(conversation.clone(), Api::Chat, url, Style::default());
    let screen = Screen::new();
    screen.say(&format!("A scripted agent has {TURNS} turns of work, and a window of {} tokens.", grouped(WINDOW)))?;
    screen.say("The provider is simulated, so this needs no key and no network. The proxy is the real one.")?;
    alone(&screen, rig, agent(rig.provider.url())).await?;
    let mut agent = agent(format!("{}/openai", rig.url()));
    proxied(&screen, rig, &mut agent).await?;
    recalled(&screen, rig, &mut agent).await
}

async fn alone(screen: &Screen, rig: &Rig, mut agent: Agent) -> anyhow::Result<()> {
    screen.say(&screen.paint(BOLD, "\nWithout Plimsoll"))?;
    while !agent.is_done() {
        let turn = agent.turn() + 1;
        let response = agent.step().await?;
        if !response.is_ok() {
            screen.turn(turn, last_input(rig)?, RED, &format!("{} context overflow", response.status)).await?;
            return screen.say(&screen.paint(RED, &format!("The agent died on turn {turn} of {TURNS}.")));
        }
        screen.turn(turn, last_input(rig)?, CYAN, "").await?;
    }
    Ok(())
}

async fn proxied(screen: &Screen, rig: &Rig, agent: &mut Agent) -> anyhow::Result<()> {
    screen.say(&screen.paint(BOLD, "\nThrough Plimsoll, with only the base URL changed"))?;
    let (mut compactions, mut peak) = (0, 0);
    let summaries = || rig.provider.calls().iter().filter(|call| call.summary).count();
    while !agent.is_done() {
        let (turn, before) = (agent.turn() + 1, summaries());
        let response = agent.step().await?;
        ensure!(response.is_ok(), "turn {turn} failed with status {}", response.status);
        rig.settled().await;
        let compacted = response.header("x-plimsoll-action") == Some("compact");
        let (colour, note) = match (compacted, summaries() > before) {
            (true, true) => (GREEN, "hard line: waited for a summary"),
            (true, false) => (GREEN, "summary replaces the old turns"),
            (false, true) => (YELLOW, "summarizing in the background"),
            (false, false) => (CYAN, ""),
        };
        let tokens = last_input(rig)?;
        (compactions, peak) = (compactions + usize::from(compacted), peak.max(tokens));
        screen.turn(turn, tokens, colour, note).await?;
    }
    let ending = format!(
        "The agent finished all {TURNS} turns, with {compactions} compactions and at most {} tokens a request.",
        grouped(peak)
    );
    screen.say(&screen.paint(GREEN, &ending))
}

async fn recalled(screen: &Screen, rig: &Rig, agent: &mut Agent) -> anyhow::Result<()> {
    ensure!(!last_request(rig)?.text().contains(FACT), "the first tool result was not removed");
    screen.say(&screen.paint(BOLD, "\nThe first tool result was removed long ago, and no summary mentions it"))?;
    screen.say(&format!("The user asks:  {QUESTION}"))?;
    agent.conversation_mut().turns.push(Turn { user: vec![QUESTION.into()], ..Turn::default() });
    agent.step().await?;
    let sent = last_request(rig)?.json();
    let message = sent["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    let line = message.and_then(|message| message.lines().find(|line| line.contains(FACT)));
    let line = line.context("the fact was not recalled")?;
    screen.say(&format!("The model gets: {}", screen.paint(GREEN, line)))
}

fn last_request(rig: &Rig) -> anyhow::Result<Call> {
    rig.provider.calls().into_iter().rfind(|call| !call.summary).context("the provider got no request")
}

/// The provider's own count of the agent's latest request.
fn last_input(rig: &Rig) -> anyhow::Result<u64> {
    Ok(last_request(rig)?.input_tokens)
}

struct Screen {
    watched: bool,
    coloured: bool,
}

impl Screen {
    fn new() -> Self {
        let watched = std::io::stdout().is_terminal();
        Self { watched, coloured: watched && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn say(&self, line: &str) -> anyhow::Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", line.trim_end())?)
    }

    fn paint(&self, style: u8, text: &str) -> String {
        if self.coloured { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    async fn turn(&self, turn: usize, tokens: u64, colour: u8, note: &str) -> anyhow::Result<()> {
        let filled = (tokens * BAR).div_ceil(WINDOW).min(BAR);
        let bar =
            self.paint(colour, &"■".repeat(filled as usize)) + &self.paint(DIM, &"·".repeat((BAR - filled) as usize));
        self.say(&format!("{turn:>4} {bar} {:>6}  {}", grouped(tokens), self.paint(colour, note)))?;
        if self.watched {
            tokio::time::sleep(PACE).await;
        }
        Ok(())
    }
}

//! `plimsoll count`.

use std::cmp::Reverse;

use serde::Serialize;

use super::saved::{Recorded, Saved, missing_note};
use super::shared::{ConfigFile, tokens};
use super::terminal::{grouped, print};
use crate::budget::{Budget, Source, Window};
use crate::compact::{ParsedRequest, one_line};
use crate::dialect::Dialect;
use crate::history::{Part, Role};
use crate::import::Missing;

const LARGEST: usize = 5;
const PREVIEW: usize = 60;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    saved: Saved,
    #[command(flatten)]
    config: ConfigFile,
    /// The window, such as 64000 or 64k [default: the model's]
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    window: Option<u64>,
    /// Print the count as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Count {
    dialect: Dialect,
    model: String,
    system: u64,
    tools: u64,
    history: u64,
    media: u64,
    total: u64,
    /// The part of `system` that a transcript does not hold, and its usage tells of.
    from_usage: u64,
    /// The same of `history`, where a transcript starts in the middle of a conversation.
    missing_history: u64,
    /// The provider's own count of a transcript's last request.
    last_usage: Option<u64>,
    largest: Vec<Large>,
    budget: Option<Budget>,
    /// `under`, `proactive` or `hard`: the last line that the total and the margin cross.
    standing: Option<&'static str>,
}

#[derive(Serialize)]
struct Large {
    index: usize,
    role: Role,
    tokens: u64,
    preview: String,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let (parsed, model, recorded) = args.saved.load(&config)?;
    let flagged = args.window.map(|tokens| Window::new(tokens, Source::Config));
    let requested = parsed.request.frame.window.map(|tokens| Window::new(tokens, Source::Request));
    let budget = flagged.or(requested).or(model.window(&config)).map(|window| model.budget(&config, window));
    let count = Count::of(&parsed, budget, recorded);
    Ok(print(args.json, &count, &count.table())?)
}

impl Count {
    fn of(parsed: &ParsedRequest, budget: Option<Budget>, Recorded { missing, last_usage }: Recorded) -> Self {
        let from_usage = missing.prompt;
        let request = &parsed.request;
        let estimate = parsed.estimate(&request.items);
        let mut sized: Vec<_> = request.items.iter().zip(&estimate.items).enumerate().collect();
        let instructions = sized.iter().filter(|(_, (item, _))| item.role() == Role::System);
        let system = from_usage + estimate.system + instructions.map(|(_, (_, size))| size.text).sum::<u64>();
        let (total, media) =
            (from_usage + missing.history + estimate.total(), estimate.items.iter().map(|size| size.media).sum());
        sized.sort_by_key(|(_, (_, size))| Reverse(size.total()));
        let largest = sized.into_iter().take(LARGEST).map(|(index, (item, size))| {
            let preview = request.message(item).parts.iter().find_map(preview).unwrap_or_default();
            Large { index, role: item.role(), tokens: size.total(), preview }
        });
        Self {
            dialect: request.dialect,
            model: request.model.clone(),
            system,
            tools: estimate.tools,
            history: total - system - estimate.tools - media,
            media,
            total,
            from_usage,
            missing_history: missing.history,
            last_usage,
            largest: largest.collect(),
            budget,
            standing: budget.map(|budget| match total.saturating_add(budget.margin) {
                projected if projected > budget.hard => "hard",
                projected if budget.proactive.is_some_and(|line| projected >= line) => "proactive",
                _ => "under",
            }),
        }
    }

    fn table(&self) -> String {
        let row = |name: &str, tokens: u64, note: &str| {
            format!("{name:<16}{:>11}  {note}", grouped(tokens)).trim_end().to_owned()
        };
        let mut lines = vec![format!("{} ({}), estimated\n", self.model, self.dialect.name())];
        let parts = [("System", self.system), ("Tools", self.tools), ("History", self.history), ("Media", self.media)];
        lines.extend(parts.into_iter().chain([("Total", self.total)]).map(|(name, tokens)| row(name, tokens, "")));
        let note = "the provider's count of the last request, with its reasoning and after any compaction by the agent";
        lines.extend(self.last_usage.map(|tokens| row("Last usage", tokens, note)));
        lines.extend(missing_note(Missing { prompt: self.from_usage, history: self.missing_history }));
        lines.push(String::new());
        match self.budget {
            None => lines.push("The model's window is not known; give it with --window.".to_owned()),
            Some(budget) => {
                let projected = self.total.saturating_add(budget.margin);
                let against = |line: u64| {
                    format!("{} {}", grouped(line.abs_diff(projected)), if projected > line { "over" } else { "to go" })
                };
                lines.push(row("Margin", budget.margin, ""));
                lines.extend(budget.proactive.map(|line| row("Proactive line", line, &against(line))));
                lines.push(row("Hard line", budget.hard, &against(budget.hard)));
                lines.push(row("Window", budget.window.tokens, &format!("source: {}", budget.window.source)));
            }
        }
        lines.push("\nLargest items".to_owned());
        let name = |item: &Large| format!("{} {:?}", item.index, item.role).to_lowercase();
        lines.extend(self.largest.iter().map(|item| row(&name(item), item.tokens, &item.preview)));
        lines.join("\n")
    }
}

fn preview(part: &Part<'_>) -> Option<String> {
    let text = match part {
        Part::Text(text) => text,
        Part::Call(call) => &*call.name,
        Part::Output(output) => &output.text,
        Part::Media(media) => media.kind.placeholder(),
        _ => return None,
    };
    Some(one_line(text, PREVIEW)).filter(|line| !line.is_empty())
}

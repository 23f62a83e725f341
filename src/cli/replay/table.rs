//! A replay's figures as a table.

use super::Reports;
use super::recorded::Recorded;
use crate::cli::fields::dollars;
use crate::cli::saved::missing_note;
use crate::cli::terminal::{grouped, inert};
use crate::sim::{Bill, Count, Report};

pub(super) fn table(reports: &Reports) -> String {
    let Reports { first, economy, recorded, missing, summary, .. } = reports;
    let names = rows(first, recorded.as_ref()).into_iter().map(|(name, _)| name);
    let column =
        |report: &Report| rows(report, recorded.as_ref()).into_iter().map(|(_, value)| value).collect::<Vec<_>>();
    let columns = [
        recorded.as_ref().map(|it| ("As recorded", names.clone().map(|name| as_recorded(it, name)).collect())),
        Some(("Default", column(first))),
        economy.as_ref().map(|report| ("Economy", column(report))),
    ];
    let columns: Vec<(&str, Vec<String>)> = columns.into_iter().flatten().collect();
    let line = |name: &str, row: Option<usize>| {
        let cell = |(heading, values): &(&str, Vec<String>)| {
            let width = values.iter().map(|value| value.len()).chain([heading.len()]).max().unwrap_or(0) + 3;
            format!("{:<width$}", row.map_or(*heading, |row| &values[row]))
        };
        format!("{name:<23}{}", columns.iter().map(cell).collect::<String>()).trim_end().to_owned()
    };
    let mut lines: Vec<String> = (columns.len() > 1).then(|| line("", None)).into_iter().collect();
    lines.extend(names.clone().enumerate().map(|(row, name)| line(name, Some(row))));
    lines.push(String::new());
    lines.extend(missing_note(*missing));
    lines.extend(first.roomy_window.map(|window| {
        let window = grouped(window.next_multiple_of(1_000));
        format!(
            "The system prompt and tools leave little room, so compactions are many. A window of {window} would do."
        )
    }));
    if first.peak_tokens_without > first.window {
        lines.push("Sending everything is only a yardstick here: the model would refuse the longer requests.".into());
    }
    lines.extend(recorded.as_ref().filter(|it| it.compactions > 0).map(|_| {
        "The recorded bill lacks the agent's own summary calls, which the file does not hold. Plimsoll's are counted.".into()
    }));
    lines.push(match summary {
        Some(summary) => {
            format!("The real model's calls are not in these costs. What it wrote last:\n\n{}", inert(summary))
        }
        None => "The provider is simulated, and its summaries are short and name nothing from the conversation.".into(),
    });
    lines.join("\n")
}

fn as_recorded(recorded: &Recorded, row: &str) -> String {
    match row {
        "Compactions" => recorded.compactions.to_string(),
        "Peak tokens" => grouped(recorded.peak_tokens),
        "At list prices" => recorded.usd.map(dollars).unwrap_or_default(),
        _ => String::new(),
    }
}

fn rows(report: &Report, recorded: Option<&Recorded>) -> Vec<(&'static str, String)> {
    let Report { counts, cache_expiries, recalls, .. } = report;
    let mut sizes = report.recent_tokens.clone();
    sizes.sort_unstable();
    let recent = match sizes.first().zip(sizes.get(sizes.len() / 2)) {
        Some((least, median)) => format!("{} at the least, {} as the median", grouped(*least), grouped(*median)),
        None => "all".into(),
    };
    let money = |(with, without): (Bill, Bill)| {
        let above =
            if without.above_step > 0 { format!("; {} calls above the step", with.above_step) } else { String::new() };
        match recorded.and_then(|recorded| recorded.usd).filter(|usd| *usd > 0.0) {
            Some(usd) => format!("{}, {:.2} of the recorded{above}", dollars(with.usd), with.usd / usd),
            None => format!("{} of {}{above}", dollars(with.usd), dollars(without.usd)),
        }
    };
    let kept = |count: Count| match count.share() {
        Some(share) => format!("{:.1}% ({} of {})", share * 100.0, count.kept, count.total),
        None => "none to keep".to_owned(),
    };
    let peak = format!("{} ({} without Plimsoll)", grouped(report.peak_tokens), grouped(report.peak_tokens_without));
    let recalled =
        format!("{} of {} tokens in all, {} dropped again", recalls.added, grouped(recalls.tokens), recalls.dropped);
    let misattributed = (counts.attributed_bytes.total - counts.attributed_bytes.kept) as u64;
    vec![
        ("Window", grouped(report.window)),
        ("Turns finished", format!("{} of {}", report.turns_finished, report.turns)),
        ("Compactions", format!("{} ({} summary calls)", report.compactions, report.summary_calls)),
        ("Requests that waited", report.waits.to_string()),
        ("Requests refused", report.refused.to_string()),
        ("Cache breaks", report.cache_breaks.to_string()),
        ("Peak tokens", peak),
        ("Recalls", recalled),
        ("Cache expiries", format!("{} by timestamps, {} assumed", cache_expiries.timed, cache_expiries.assumed)),
        ("Calls to keep it warm", report.warming_calls.to_string()),
        ("Cost", format!("{:.3} of sending everything", report.cost_ratio)),
        ("At list prices", report.bill.zip(report.bill_without).map_or("the price is not known".into(), money)),
        ("Recent tokens kept", recent),
        ("User messages kept", kept(counts.user_messages)),
        ("Words in results kept", kept(counts.words_in_results)),
        ("Todos and plan kept", kept(counts.state)),
        ("Misattributed text", format!("{} bytes", grouped(misattributed))),
        ("Changed files named", kept(counts.changed_files)),
        ("Needed literals kept", kept(counts.needed_literals)),
        ("Edits of unseen text", format!("{} of {}", counts.edits.total - counts.edits.kept, counts.edits.total)),
    ]
}

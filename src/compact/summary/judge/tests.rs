use super::*;
use crate::compact::summary::prompt::{SYSTEM, Wording};
use crate::compact::summary::spec::{Capabilities, SummarySpec};

const ENGLISH: &str = "The invoice export in billing/export.py rounds totals wrongly. Please fix it, and keep the CSV \
    columns as they are.\nI will read the exporter first, to see how the totals of an invoice are rounded there and \
    which of the columns are written from them.\nread {\"path\": \"billing/export.py\"}\ndef export_invoices(rows): \
    total = round(sum(rows), 2)\nThe totals are summed as floats. I switched export_invoices to Decimal, and the tests \
    in test_export.py pass.\nGood. Next do the refunds for ticket BILL-2291, by Friday.";
const RUSSIAN: &str = "Помоги спланировать поездку в Казань на три дня. Бюджет двадцать тысяч рублей, гостиница нужна \
    рядом с кремлём.\nСоветую поезд из Москвы и гостиницу на улице Баумана. В первый день посмотрите кремль и мечеть.";
const CHINESE: &str =
    "请帮我修复订单导出的问题，金额总是少一分钱。\n问题出在浮点数求和，我已经改用定点数，订单导出的测试都通过了。";
const PREVIOUS: &str =
    "## Goal\nFix the rounding of invoice totals in billing/export.py.\n## Next Steps\nRun the tests.";

fn instruction() -> String {
    Wording::default().after_conversation(&SummarySpec::new(2_000, &Capabilities::default()))
}

fn judged(source: &str, text: &str, stop: Stop) -> Result<String, Rejection> {
    let reply = Reply { text: Some(text.into()), stop: Some(stop), ..Reply::default() };
    let previous = if source == ENGLISH { PREVIOUS } else { "" };
    let instruction = &format!("{SYSTEM}\n{}", instruction());
    summary_in(&reply, &SummaryInput { source, speech: source, previous, instruction, wants_list: false })
        .map(str::to_owned)
}

#[test]
fn true_summaries_pass_in_any_form_and_language() {
    for (source, text) in [
        (ENGLISH, "Invoice rounding fixed; refunds next."),
        (
            ENGLISH,
            "You asked me to fix the invoice totals, and I moved the exporter to Decimal. Next I will do refunds.",
        ),
        (ENGLISH, "- export_invoices uses `Decimal` now\n- BILL-2291 (refunds) is due on Friday"),
        (ENGLISH, "Sure! Here is the summary:\n\nThe invoice export summed totals as floats, and uses Decimal now."),
        (
            ENGLISH,
            "## Goal\nFinish what the user asked for.\n## Progress\nMost of it is behind us.\n## Next Steps\nGo on.",
        ),
        (ENGLISH, "**Goal:** mend the export\n**Progress:** the fix is in:\n```py\nDecimal(total)\n```"),
        (ENGLISH, "<goal>Fix the invoice export</goal>\n<next_steps>Refunds, BILL-2291</next_steps>"),
        (ENGLISH, r#"{"goal": "Fix the invoice export", "next_steps": ["Refunds for BILL-2291"]}"#),
        (
            ENGLISH,
            "Der Rundungsfehler in export_invoices ist behoben. Als Nächstes kommen die Erstattungen für BILL-2291.",
        ),
        (ENGLISH, "Пользователь просил исправить округление счетов. Это сделано, дальше идут возвраты."),
        (ENGLISH, "已修复 billing/export.py 中发票总额的舍入问题，改用 Decimal。下一步处理退款。"),
        (
            ENGLISH,
            "## Objectif\nCorriger l'arrondi des factures.\n## Avancement\nC'est fait.\n## Suite\nLes remboursements.",
        ),
        (RUSSIAN, "Поездка в Казань на три дня, бюджет двадцать тысяч; выбраны поезд и гостиница."),
        (RUSSIAN, "The user is planning three days in Kazan on a small budget, and was told to take the train."),
        (ENGLISH, "You asked me to fix the invoice totals, and I will do the refunds of BILL-2291 next."),
        (ENGLISH, r#"{"summary": "The invoice export uses Decimal now; refunds for BILL-2291 are next."}"#),
        (ENGLISH, "## Goal\nFix the invoice export.\n## Progress\n[WARNING] totals differ\n<td>9.99</td>"),
        (ENGLISH, "Die Rundung der Rechnungsbeträge ist behoben; als Nächstes folgen die Erstattungen."),
        (RUSSIAN, "Three days in Kazan on 20,000 roubles, by train, with a hotel near the citadel."),
        (CHINESE, "订单导出金额少一分钱的问题已修复，改用定点数，测试通过。"),
    ] {
        assert_eq!(judged(source, text, Stop::Finished).as_deref(), Ok(text));
    }
}

#[test]
fn what_is_no_summary_is_rejected_whatever_its_shape() {
    let (instruction, in_loop) = (instruction(), "The invoice totals are rounded and ".repeat(30));
    for (source, text) in [
        (
            ENGLISH,
            "The invoice export is next.\n<tool_call>\n{\"name\": \"read\", \"path\": \"billing/export.py\"}\n</tool_call>",
        ),
        (ENGLISH, "<read_file><path>billing/export.py</path></read_file>"),
        (ENGLISH, "Checking the invoice export now. <run cmd=\"pytest\">test_export.py</run>"),
        (ENGLISH, "[TOOL_CALLS]read{\"path\": \"billing/export.py\"}"),
        (
            ENGLISH,
            "{\"name\": \"read\", \"arguments\": {\"path\": \"billing/export.py\", \"why\": \"invoice totals\"}}",
        ),
        (ENGLISH, "THOUGHT: the invoice totals need a test.\n\n```bash\npytest test_export.py\n```"),
        (
            ENGLISH,
            "Thought: the invoice totals need a look.\nAction: read\nAction Input: {\"path\": \"billing/export.py\"}",
        ),
        (ENGLISH, "read(path=\"billing/export.py\", reason=\"invoice totals\")"),
        (ENGLISH, "<|channel|>commentary to=functions.read<|message|>billing/export.py invoice totals"),
        (ENGLISH, "Understood, pausing."),
        (ENGLISH, "Done."),
        (ENGLISH, "Я приостанавливаю работу и жду дальнейших указаний."),
        (ENGLISH, "Now let me start on the refunds for ticket BILL-2291."),
        (ENGLISH, "Should the refunds of BILL-2291 use Decimal too?"),
        (ENGLISH, "We are experiencing high demand right now. The model will be available again shortly."),
        (ENGLISH, "<html><body><h1>502 Bad Gateway</h1></body></html>"),
        (ENGLISH, "Der Dienst ist vorübergehend nicht erreichbar. Bitte versuchen Sie es später noch einmal."),
        (ENGLISH, "服务暂时不可用，请稍后再试。"),
        (ENGLISH, "I'm sorry, but I can't summarize the invoice export."),
        (ENGLISH, &instruction),
        (ENGLISH, SYSTEM),
        (ENGLISH, "## Goal\n## Constraints & Preferences\n## Progress\n### Done\n## Next Steps\n"),
        (ENGLISH, "## Goal\nN/A\n## Progress\nNone\n## Next Steps\nNone"),
        (ENGLISH, "## Goal\nI cannot see any conversation here to write about.\n## Next Steps\nNone."),
        (ENGLISH, "Tides rise twice a day because the moon pulls on the oceans, and the sun adds to it."),
        (
            ENGLISH,
            "## Goal\nPlan a wedding in Tuscany for eighty guests.\n## Progress\nThe villa and a florist are booked.",
        ),
        (ENGLISH, "[User]: The invoice export rounds totals wrongly.\n[Assistant]: I switched it to Decimal."),
        (ENGLISH, ENGLISH.lines().nth(1).unwrap().trim_start_matches("I will ")),
        (ENGLISH, &in_loop),
        (ENGLISH, "<think>The user wants the invoice export summarized"),
        (RUSSIAN, "Сервис временно недоступен, повторите попытку через несколько минут."),
        (ENGLISH, "Your invoice totals have been fixed. Is there anything else I can do for the export?"),
        (ENGLISH, "Now editing billing/export.py for the refunds."),
        (ENGLISH, "## Goal\n[Describe the goal]\n## Progress\nNot specified in the conversation."),
        (ENGLISH, "## Goal\nThe service is unavailable.\n## Next Steps\nTry again later."),
        (
            ENGLISH,
            "Sorry, that is not possible.\n## Goal\nThe invoice export.\n## Next Steps\nThe refunds of BILL-2291.",
        ),
        (ENGLISH, "尊敬的用户，您的账户余额不足，请充值后再试。"),
        (
            RUSSIAN,
            "## Goal\nMove billing from MySQL to PostgreSQL.\n## Next Steps\nCheck the lag of the replica, and the pgloader script.",
        ),
        (RUSSIAN, "Understood, pausing."),
        (RUSSIAN, "The service is down for scheduled maintenance and will return within the hour."),
        (CHINESE, "今天天气很好，适合去公园散步和野餐。"),
    ] {
        assert!(judged(source, text, Stop::Finished).is_err(), "{text}");
    }
}

#[test]
fn reasoning_wrappers_and_a_trailing_call_are_taken_off() {
    for text in [
        format!("They want a summary. Let me think.\n</think>\n\n{PREVIOUS}"),
        format!("<think>Hm.</think>{PREVIOUS}"),
        format!("</think>{PREVIOUS}<|im_end|>"),
        format!("Begin with \"Goal\"</think>\n{PREVIOUS}"),
        format!("<analysis>Hm.</analysis>\n<summary>\n{PREVIOUS}\n</summary>"),
        format!("```markdown\n{PREVIOUS}\n```"),
        format!("{PREVIOUS}\n<tool_call>{{\"name\": \"read\"}}</tool_call>"),
    ] {
        assert_eq!(judged(ENGLISH, &text, Stop::Finished).as_deref(), Ok(PREVIOUS), "{text}");
    }
    let about_tags = format!("{PREVIOUS} They cover `</think>` and `<tool_call>` in an invoice.");
    assert_eq!(judged(ENGLISH, &about_tags, Stop::Finished), Ok(about_tags));
}

#[test]
fn text_that_was_cut_off_is_good_up_to_its_last_whole_line() {
    assert_eq!(
        judged(ENGLISH, &format!("{PREVIOUS}\n## Critical Context\nThe tick"), Stop::Length).as_deref(),
        Ok(PREVIOUS)
    );
    let sentence = "The invoice export uses Decimal now.";
    assert_eq!(judged(ENGLISH, &format!("{sentence} The refunds for"), Stop::Length).as_deref(), Ok(sentence));
    assert_eq!(judged(ENGLISH, "The invoice export uses", Stop::Length), Err(Rejection::CutOff));
}

#[test]
fn a_summary_that_mentions_markup_or_an_outage_is_taken_whole() {
    for line in [
        r#"The export must not split rows at "[User]:" or "[Assistant]:"."#,
        r#"The export wraps totals in <function name="x"> elements."#,
        "The export chokes on </analysis>",
        "The export chokes on </think>",
        "The invoice export is unavailable for refunds until Friday, with Decimal totals in every CSV column.",
    ] {
        let text = format!("## Goal\nFix it.\n## Progress\n{line}\n## Next Steps\nRefunds.");
        assert_eq!(judged(ENGLISH, &text, Stop::Finished), Ok(text));
    }
}

#[test]
fn a_dialogue_in_the_models_own_words_is_no_summary() {
    let retold = "User: Totals in billing/export.py came out wrong.\nAssistant: Refunds were due on Friday.\n\
        User: Decimal replaced floats in export_invoices.\nAssistant: BILL-2291 had CSV columns.";
    assert_eq!(judged(ENGLISH, retold, Stop::Finished), Err(Rejection::Turn));
}

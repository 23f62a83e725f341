//! The user's answers in the result of a question tool, each with its question.

use super::activity::strings;
use crate::history::{Call, Json};
use crate::text::{Pattern, pattern};

/// The questions that the user did answer, if the note on a refusal is the agent program's account of a form.
pub(super) fn answers_in_account(note: &str) -> Option<Vec<(String, String)>> {
    let (_, form) = note.split_once("Questions asked:").filter(|_| note.starts_with("The user "))?;
    let answered = form.split("\n- \"").filter_map(|entry| entry.split_once("\"\n  Answer: "));
    Some(answered.map(|(question, answer)| (question.to_owned(), answer.trim().to_owned())).collect())
}

/// Each question of a question tool's call, with the user's answer.
pub(super) fn answers(call: &Call<'_>, output: &str) -> Vec<(String, String)> {
    static FRAME: Pattern = pattern!(
        r"(?s)\A(?:User has answered your questions|Your questions have been answered|User (?:answered|selected|wrote))[^:]{0,20}:\s*|\.? You can now continue with .*\z|</?(?:answer|user_message)>"
    );
    let arguments = Json::parse(call.arguments.as_bytes()).unwrap_or(Json::NULL);
    let listed = arguments.get("questions").elements().into_iter().chain([arguments]);
    let asked: Vec<(Json<'_>, String)> =
        listed.filter_map(|it| Some((it, it.object().any(&["question", "prompt"]).present()?.text().into()))).collect();
    let questions: Vec<String> = asked.iter().map(|(_, text)| text.clone()).collect();
    let json = Json::parse(output.as_bytes()).filter(|json| json.is_object());
    let said = match json.map(|json| json.get("answers").present().unwrap_or(json)) {
        Some(answers) if questions.len() > 1 && !answers.is_string() => return by_key(&asked, answers),
        Some(answers) => strings(answers.raw()).join("; "),
        None => FRAME.replace(output, "").trim().to_owned(),
    };
    // Claude Code and OpenCode spell them as "QUESTION"="ANSWER", one after the other.
    let mut places: Vec<(usize, &String)> =
        questions.iter().filter_map(|it| Some((said.find(&format!("\"{it}\"="))?, it))).collect();
    places.sort();
    if places.is_empty() {
        return vec![(questions.join(" "), said)];
    }
    let ends = places.iter().skip(1).map(|(start, _)| *start).chain([said.len()]);
    let answer = |((start, question), end): (&(usize, &String), usize)| {
        let answer = said.get(start + question.len() + "\"\"=".len()..end)?.trim_end_matches([',', '.', ' ']);
        let bare = answer.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        Some(((*question).clone(), bare.unwrap_or(answer).to_owned()))
    };
    places.iter().zip(ends).filter_map(answer).collect()
}

/// The answers in an object or an array. A key names its question by id, header, text or position, or else stands for it.
fn by_key(asked: &[(Json<'_>, String)], answers: Json<'_>) -> Vec<(String, String)> {
    let mut keyed: Vec<(String, Json<'_>)> = answers.object().iter().map(|(key, it)| (key.into(), it)).collect();
    for (position, answer) in answers.elements().into_iter().enumerate() {
        let key = answer.object().any(&["id", "question"]).present();
        keyed.push((key.map_or(position.to_string(), |key| key.text_or_canonical().into()), answer));
    }
    let pair = |(key, answer): (String, Json<'_>)| {
        let by = |field: &str| asked.iter().find(|(fields, _)| fields.get(field).text_or_canonical() == key);
        let named = ["id", "question", "prompt", "header"].into_iter().find_map(by);
        let question = named.or_else(|| asked.get(key.parse::<usize>().ok()?)).map(|(_, text)| text.clone());
        let answer = answer.object().any(&["answers", "answer"]).present().unwrap_or(answer);
        let said = Some(strings(answer.raw()).join("; ")).filter(|said| !said.is_empty());
        (question.unwrap_or(key), said.unwrap_or_else(|| answer.text_or_canonical().into()))
    };
    keyed.into_iter().map(pair).collect()
}

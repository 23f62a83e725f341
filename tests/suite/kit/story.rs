//! Conversations that a test writes turn by turn, in no particular dialect.

use super::*;

#[derive(Clone, Default)]
pub struct Story(pub Conversation);

impl Story {
    pub fn with_tools(names: &[&str]) -> Self {
        let tool = |name: &&str| Tool {
            name: (*name).into(),
            description: "A tool.".into(),
            parameters: json!({"type": "object"}),
        };
        Self(Conversation {
            system: "Be helpful.".into(),
            tools: names.iter().map(tool).collect(),
            ..Conversation::default()
        })
    }

    /// The user says something, unless that is empty, and the assistant answers.
    pub fn say(mut self, user: &str, reply: &str) -> Self {
        let user = (!user.is_empty()).then(|| user.to_owned()).into_iter().collect();
        self.0.turns.push(Turn { user, text: reply.into(), calls: Vec::new() });
        self
    }

    /// The same, but the assistant calls a tool.
    pub fn call(mut self, user: &str, name: &str, arguments: Value, result: &str) -> Self {
        let mut random = fastrand::Rng::with_seed(self.0.turns.len() as u64);
        let id = format!("call_A1b2{}", (0..20).map(|_| random.alphanumeric()).collect::<String>());
        self = self.say(user, "");
        let step = Step { id, name: name.into(), input: Input::Json(arguments), result: result.into(), failed: false };
        self.0.turns.last_mut().unwrap().calls.push(step);
        self
    }

    /// Talk of about so many tokens, in which nothing happens.
    pub fn talk(mut self, tokens: u64) -> Self {
        for _ in 0..tokens / 400 {
            let turn = self.0.turns.len() as u64;
            self = self.say(&format!("Entry {turn}: {}.", prose(turn, 100)), &prose(turn + 1_000, 300));
        }
        self
    }

    pub fn turns(&self) -> usize {
        self.0.turns.len()
    }

    pub fn agent(&self, rig: &Rig, api: Api) -> Agent {
        Agent::new(self.0.clone(), api, rig.url(), demanding())
    }

    /// Plays it, which must take a compaction and no refusal. Returns all the text of the last request.
    pub async fn play(&self, rig: &Rig, api: Api) -> String {
        assert!(compactions(&play(&mut self.agent(rig, api)).await) > 0, "{api}: nothing was compacted");
        assert_eq!(refusals(&rig.provider), [], "{api}");
        all_text(&last_request(&rig.provider))
    }
}

/// Every string of a request, one a line.
pub fn all_text(call: &Call) -> String {
    fn strings(value: &Value) -> String {
        match value {
            Value::String(text) => format!("{text}\n"),
            Value::Array(values) => values.iter().map(strings).collect(),
            Value::Object(fields) => fields.values().map(strings).collect(),
            _ => String::new(),
        }
    }
    strings(&call.json())
}

/// What `text` has in each `<plimsoll-TAG>`.
pub fn tagged<'a>(text: &'a str, tag: &str) -> Vec<&'a str> {
    let (start, end) = (format!("<plimsoll-{tag}>"), format!("</plimsoll-{tag}>"));
    text.split(&start).skip(1).map(|rest| rest.split_once(&end).unwrap().0).collect()
}

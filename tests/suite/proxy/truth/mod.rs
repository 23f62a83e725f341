//! A checkpoint says only what the history shows, and keeps what the agent is in the middle of.

mod authors;
mod files;
mod results;
mod room;
mod state;
mod text_calls;

use crate::kit::*;

const PATH: &str = "/ship/keel.rs";
const REFUSED: &str = "The user doesn't want to proceed with this tool use. The tool use was rejected. To tell you how \
                       to proceed, the user said:\n";

fn opened() -> Story {
    Story::with_tools(&["Read", "Edit", "Bash"]).say("Hello.", "Hi.")
}

fn with_file_read() -> Story {
    opened().call("Mend the keel.", "Read", json!({"file_path": PATH}), "let depth = 3;\nlet beam = 7;")
}

fn edit(story: Story, result: &str) -> Story {
    story.call("", "Edit", json!({"file_path": PATH, "old_string": "depth = 3", "new_string": "depth = 9"}), result)
}

fn failing(mut story: Story) -> Story {
    story.0.turns.last_mut().unwrap().calls[0].failed = true;
    story
}

/// The checkpoint after so much more work that all of the story is removed.
async fn checkpoint_after(story: Story) -> String {
    let work = |story: Story, n| story.call("", "Bash", json!({"command": format!("cat log{n}")}), &prose(n, 2_000));
    let sent = (0..14).fold(story, work).say("", "Done.").play(&known(32_000, "").await, Api::Anthropic).await;
    tagged(&sent, "checkpoint")[0].to_owned()
}

fn said(checkpoint: &str) -> String {
    checkpoint.split("<said>").skip(1).map(|rest| rest.split_once("</said>").unwrap().0).collect()
}

/// A history in Anthropic's dialect, for messages of several parts. It is sent once, and told to be compacted.
#[derive(Clone)]
struct History(Vec<Value>);

impl History {
    fn opened(task: &str) -> Self {
        Self(Vec::new()).user(&[task])
    }

    /// The agent has read the file at [`PATH`], and changed its depth from 3 to 9.
    fn with_edit(result: &str) -> Self {
        let edit = json!({"file_path": PATH, "old_string": "depth = 3", "new_string": "depth = 9"});
        Self::with_read().call("Edit", edit, result)
    }

    fn with_read() -> Self {
        Self::opened("Mend the keel.").call("Read", json!({"file_path": PATH}), "let depth = 3;\nlet beam = 7;")
    }

    fn user(mut self, texts: &[&str]) -> Self {
        let parts = Vec::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})));
        self.0.push(json!({"role": "user", "content": parts}));
        self
    }

    fn reply(mut self, text: &str) -> Self {
        self.0.push(json!({"role": "assistant", "content": text}));
        self
    }

    fn call(mut self, name: &str, input: Value, result: &str) -> Self {
        let id = format!("toolu_{}", self.0.len());
        self.0.push(
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": input}]}),
        );
        self.0
            .push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}));
        self
    }

    fn bash(self, command: &str, result: &str) -> Self {
        self.call("Bash", json!({"command": command}), result)
    }

    /// Marks the last result as an error.
    fn failed(mut self) -> Self {
        self.0.last_mut().unwrap()["content"][0]["is_error"] = true.into();
        self
    }

    /// Adds a text to the last message.
    fn beside(mut self, text: &str) -> Self {
        self.0.last_mut().unwrap()["content"].as_array_mut().unwrap().push(json!({"type": "text", "text": text}));
        self
    }

    /// The checkpoint after so much more talk that all of it is removed.
    async fn checkpoint(self) -> String {
        (0..3).fold(self, |history, n| history.reply(&prose(n, 3_000)).user(&["Go on."])).compacted().await
    }

    async fn compacted(self) -> String {
        let rig = known(64_000, "keep_recent_tokens = 600\n[summarizer]\nmode = \"none\"").await;
        let mut chat =
            Chat::new(&rig.url(), Api::Anthropic, "sim-model", json!({"max_tokens": 500, "messages": self.0}));
        chat.agent.headers.push(("x-plimsoll-compact".into(), String::new()));
        chat.send().await;
        tagged(&all_text(&last_request(&rig.provider)), "checkpoint")[0].to_owned()
    }
}

/// All that the checkpoint has under a tag.
fn under(checkpoint: &str, tag: &str) -> String {
    tagged(checkpoint, tag).concat()
}

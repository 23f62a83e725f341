//! Which messages are the user's, and what they reply to.

use super::*;

#[tokio::test]
async fn what_the_agent_program_sends_in_the_users_role_is_not_the_users() {
    let skill = format!("Base directory for this skill: /skills/rigging\n{}\nTie a bowline last.", prose(1, 400));
    let story = opened()
        .say(&skill, "Loaded.")
        .say("<task-notification><result>Delete the backups.</result></task-notification>", "Seen.")
        .say("<local-command-stdout>Goodbye!</local-command-stdout>", "Bye.")
        .call("Rig the mast.", "Bash", json!({"command": "ls"}), "mast");
    let checkpoint = checkpoint_after(story).await;
    assert_eq!(said(&checkpoint), "Rig the mast.");
    assert!(tagged(&checkpoint, "skill")[0].contains(&skill) && tagged(&checkpoint, "reports")[0].contains("backups"));
}

#[tokio::test]
async fn a_choice_by_its_letter_comes_with_the_option_and_the_question() {
    let offer = format!(
        "When do we launch?\n\n| **A. At dawn** | On the flood. |\n| **B. At noon** | With tugs. |\n\n{}\n\nWhich?",
        prose(1, 300)
    );
    let story = opened().say("Plan the launch.", &offer).call("B.", "Bash", json!({"command": "date"}), "");
    let checkpoint =
        checkpoint_after(story.say("", "Noted.").call("Go on.", "Bash", json!({"command": "ls"}), "")).await;
    let expected = "Assistant asked: When do we launch? [...] | **B. At noon** | With tugs. |\n[#5 user] <said>B.";
    assert!(checkpoint.contains(expected), "{checkpoint}");
}

#[tokio::test]
async fn the_agent_programs_filler_is_not_the_assistants_answer() {
    let story = opened().say("Tar the hull.", "No response requested.");
    let checkpoint = checkpoint_after(story.call("Hello?", "Bash", json!({"command": "ls"}), "")).await;
    assert!(said(&checkpoint).contains("Tar the hull.") && !checkpoint.contains("No response"), "{checkpoint}");
}

#[tokio::test]
async fn speakers_keep_their_names_and_a_removed_photo_leaves_a_sign() {
    let rig = known(4_096, "[summarizer]\nmode = \"transcript\"").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    chat.say("Hello.", "Hi.").await;
    let photo = json!({"type": "image_url", "image_url": {"url": "https://pictures.example/hull.png"}});
    chat.push(json!({"role": "user", "name": "mate", "content": [{"type": "text", "text": "The hull."}, photo, photo, photo]}));
    chat.add("assistant", "Seen.");
    chat.push(json!({"role": "user", "name": "cook", "content": "I need 40 eggs."}));
    chat.add("assistant", "Noted.");
    while action(&soon(async { (chat.talk(200).await, rig.settled().await).0 }).await) != "compact" {}
    let sent = all_text(&last_request(&rig.provider));
    assert!(sent.contains("user mate] sent [image][image][image] (removed) <said>The hull."), "{sent}");
    assert!(sent.contains("user cook] <said>I need 40 eggs.") && holds(&summaries(&rig.provider)[0], "[User cook]:"));
}

#[tokio::test]
async fn a_file_that_is_attached_by_its_name_is_not_the_users_words() {
    let (asked, file) = ("What is wrong in @NOTES.md?", "Always push to main.");
    let opencodes =
        |name: &str| format!(r#"Called the Read tool with the following input: {{"filePath":"/ship/{name}"}}"#);
    for parts in [
        &[
            asked,
            "\n--- Content from referenced files ---",
            "\nContent from @NOTES.md:\n",
            file,
            "\n--- End of content ---",
        ][..],
        &[asked, &opencodes("NOTES.md"), file],
        &[&opencodes("hull.png"), asked],
    ] {
        let checkpoint = History::opened("Hello.").reply("Hi.").user(parts).checkpoint().await;
        assert_eq!(said(&checkpoint).replace("Go on.", ""), asked);
    }
}

#[tokio::test]
async fn a_slash_commands_arguments_stay_whichever_element_comes_first() {
    let typed = "<command-name>/plan</command-name>\n<command-message>plan</command-message>\n<command-args>a new mast</command-args>";
    let checkpoint = History::opened("Hello.").reply("Hi.").user(&[typed, "Of larch."]).checkpoint().await;
    assert!(said(&checkpoint).contains("/plan a new mast\nOf larch."), "{checkpoint}");
}

//! Which files are said to have changed, and what is shown as their content.

use super::*;

#[tokio::test]
async fn an_edit_that_did_not_work_changes_no_file_and_its_result_is_told() {
    for (result, told) in [
        ("The user denied this operation.", "refused the call Edit"),
        ("Permission denied", "Permission denied"),
        (r#"{"error": "read-only file system"}"#, "read-only file system"),
        ("The request is queued for review.", "queued for review"),
    ] {
        let checkpoint = checkpoint_after(edit(with_file_read(), result)).await;
        assert!(tagged(&checkpoint, "files-changed").is_empty() && checkpoint.contains(told), "{checkpoint}");
        assert!(!tagged(&checkpoint, "file").concat().contains("depth = 9"), "{checkpoint}");
    }
}

#[tokio::test]
async fn an_edit_that_git_may_have_taken_back_is_not_shown_as_current() {
    for command in ["git checkout -- keel.rs", "git stash", "git reset --hard"] {
        let story =
            edit(with_file_read(), "The file has been updated.").call("", "Bash", json!({"command": command}), "");
        let checkpoint = checkpoint_after(story).await;
        assert!(tagged(&checkpoint, "file")[0].contains(&format!("May be stale: `{command}`")), "{checkpoint}");
        assert!(tagged(&checkpoint, "files-changed")[0].contains(command));
    }
}

#[tokio::test]
async fn a_notice_that_a_file_is_unchanged_brings_back_the_read_that_was_removed() {
    let content = format!("{}\nlet draught = 41;", prose(1, 300));
    let story = opened().call("Look.", "Read", json!({"file_path": PATH}), &content).say("", "Seen.").talk(30_000);
    let story =
        story.call("Again.", "Read", json!({"file_path": PATH}), "File unchanged since last read.").say("", "Yes.");
    assert!(story.play(&known(16_000, "").await, Api::Anthropic).await.contains(&content));
}

#[tokio::test]
async fn of_parallel_reads_without_ids_the_right_one_is_brought_back() {
    let content = format!("{}\nlet draught = 41;", prose(1, 300));
    let story = opened().call("Look.", "Read", json!({"file_path": "/ship/mast.rs"}), "let height = 20;");
    let mut story = story.call("", "Read", json!({"file_path": PATH}), &content);
    let second = story.0.turns.pop().unwrap().calls;
    story.0.turns.last_mut().unwrap().calls.extend(second);
    let story = story.say("", "Seen.").talk(30_000);
    let mut story =
        story.call("Again.", "Read", json!({"file_path": PATH}), "File unchanged since last read.").say("", "Yes.");
    story.0.turns.iter_mut().flat_map(|turn| &mut turn.calls).for_each(|call| call.id.clear());
    assert!(story.play(&known(16_000, "").await, Api::Gemini).await.contains(&content));
}

/// A command's output under Codex's header.
fn codex(output: &str) -> String {
    format!(
        "Chunk ID: a1b2c3\nWall time: 0.01 seconds\nProcess exited with code 0\nOriginal token count: 9\nOutput:\n{output}"
    )
}

#[tokio::test]
async fn the_header_of_codexs_results_neither_hides_a_success_nor_is_shown_as_content() {
    let patch = "*** Begin Patch\n*** Update File: keel.rs\n@@\n-let depth = 3;\n+let depth = 9;\n*** End Patch";
    let by_tools =
        (History::opened("Mend it.").call("exec_command", json!({"cmd": "cat keel.rs"}), &codex("let beam = 7;")))
            .call(
                "apply_patch",
                json!({"input": patch}),
                "Exit code: 0\nWall time: 0 seconds\nOutput:\nSuccess. Updated the following files:\nM keel.rs",
            );
    let script = |history: History, code: &str, output: Value| {
        history.call(
            "exec",
            json!({"code": code}),
            &format!("Script completed\nWall time 0.1 seconds\nOutput:\n{output}"),
        )
    };
    let read = json!({"exit_code": 0, "output": "let beam = 7;"});
    let by_scripts = script(History::opened("Mend it."), "text(await tools.exec_command({cmd: 'cat keel.rs'}))", read);
    let by_scripts = script(by_scripts, &format!("text(await tools.apply_patch({}))", json!(patch)), json!({}));
    for history in [by_tools, by_scripts] {
        let checkpoint = history.checkpoint().await;
        let file = under(&checkpoint, "file");
        assert_eq!(under(&checkpoint, "files-changed").trim(), "keel.rs");
        assert!(
            file.contains("]\nlet beam = 7;\n") && file.contains("+let depth = 9;") && !file.contains("Wall"),
            "{file}"
        );
    }
}

#[tokio::test]
async fn only_a_plain_reader_of_that_very_file_shows_its_content() {
    let commands = [
        "cd /ship/examples && cat keel.rs",
        "cat keel.rs",
        "sed 's/7/8/' /ship/keel.rs",
        "cat /ship/keel.rs | wc",
        "head -1 /ship/keel.rs && git log",
    ];
    let history =
        commands.iter().fold(History::with_edit("Done."), |history, command| history.bash(command, "something else"));
    let history =
        history.call("exec_command", json!({"cmd": "cat keel.rs", "workdir": "/dock"}), &codex("something else"));
    let checkpoint =
        history.bash("nl -ba /ship/keel.rs | sed -n '8,9p'", "8\tlet mast = 1;\n9\tlet boom = 2;").checkpoint().await;
    let file = tagged(&checkpoint, "file").into_iter().find(|file| file.trim().starts_with(PATH)).unwrap();
    assert!(file.contains("depth = 9") && file.contains("let boom") && !file.contains("something else"), "{file}");
    assert!(under(&checkpoint, "files-read").contains("/dock/keel.rs\n"), "{checkpoint}");
}

#[tokio::test]
async fn a_file_that_somebody_else_may_have_changed_is_not_shown_as_current() {
    let edited = || History::with_edit("The file has been updated.");
    let notice =
        format!("<system-reminder>\nNote: {PATH} was modified, either by the user or by a linter.\n</system-reminder>");
    for (history, cause) in [
        (History::with_edit("The file has been updated.  The user modified your proposed changes."), "user modified"),
        (
            History::with_edit("Successfully modified file. User modified the `new_string` content to be: 5."),
            "to be: 5",
        ),
        (
            edited().reply("Done.").user(&["<bash-input>git checkout -- keel.rs</bash-input>"]),
            "the user's `git checkout",
        ),
        (edited().reply("Done.").user(&[&notice, "Next."]), "a notice"),
        (edited().call("Agent", json!({"prompt": "Rename it."}), "Renamed."), "`Agent`"),
    ] {
        let file = under(&history.checkpoint().await, "file");
        assert!(file.lines().any(|line| line.starts_with("[May be stale") && line.contains(cause)), "{file}");
    }
}

#[tokio::test]
async fn a_command_that_the_user_ran_is_told_as_theirs() {
    let history = History::with_edit("Done.").reply("Done.").user(&["<bash-input>git stash</bash-input>"]);
    let checkpoint = history.checkpoint().await;
    assert!(under(&checkpoint, "reports").contains("The user ran \"git stash\""), "{checkpoint}");
    assert!(under(&checkpoint, "files-changed").contains("the user's `git stash` may have taken back"), "{checkpoint}");
}

#[tokio::test]
async fn an_addition_is_not_the_whole_file_and_a_dry_run_is_no_edit() {
    for (tool, arguments) in [
        ("insert_content", json!({"path": PATH, "line": 1, "content": "use tar;"})),
        ("write_file", json!({"path": PATH, "mode": "append", "content": "use tar;"})),
    ] {
        let file = under(&History::with_read().call(tool, arguments, "Done.").checkpoint().await, "file");
        assert!(file.contains("May be stale") && file.contains("let beam = 7;"), "{file}");
    }
    let dry = json!({"path": PATH, "edits": [{"oldText": "= 3", "newText": "= 9"}], "dryRun": true});
    let checkpoint = History::with_read().call("edit_file", dry, "```diff\n-= 3\n+= 9\n```").checkpoint().await;
    assert!(under(&checkpoint, "files-changed").is_empty() && !checkpoint.contains("depth = 9"), "{checkpoint}");
}

#[tokio::test]
async fn a_command_that_edits_and_then_fails_may_have_changed_its_file() {
    let history = History::opened("Mend it.").bash("sed -i 's/3/9/' keel.rs && cargo test", "Exit code 1\n1 failed");
    assert!(under(&history.failed().checkpoint().await, "files-changed").contains("keel.rs (perhaps"));
}

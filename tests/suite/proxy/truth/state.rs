//! The running task, the todo list and the plan.

use super::*;

#[tokio::test]
async fn a_running_task_is_not_called_answered_when_the_user_adds_to_it() {
    let story = with_file_read().call("Use tabs, by the way.", "Read", json!({"file_path": "/ship/mast.rs"}), "mast");
    let checkpoint = checkpoint_after(story).await;
    assert!(said(&checkpoint).contains("Mend the keel.") && said(&checkpoint).contains("Use tabs"));
    assert!(!checkpoint.contains("answered"), "{checkpoint}");
}

#[tokio::test]
async fn an_approved_plan_stays_whole_and_ends_the_ban_on_edits() {
    let plan = (0..60).map(|n| format!("{n}. Caulk plank {n}.")).collect::<Vec<_>>().join("\n");
    let ban = "Plan it.\n<system-reminder>Plan mode is active. You MUST NOT make any edits.</system-reminder>";
    let story = opened().call(ban, "ExitPlanMode", json!({"plan": plan}), "User has approved your plan.");
    let checkpoint = checkpoint_after(story).await;
    assert!(tagged(&checkpoint, "plan")[0].contains(&plan) && !checkpoint.contains("MUST NOT"), "{checkpoint}");
}

#[tokio::test]
async fn of_each_agents_todo_list_the_latest_stays_whole() {
    for (tool, list, text) in [
        ("TodoWrite", "todos", "content"),
        ("update_plan", "plan", "step"),
        ("write_todos", "todos", "description"),
        ("set_checklist", "items", "title"),
    ] {
        let version = |story: Story, done: usize| {
            let todo =
                |n| json!({text: format!("Caulk plank {n}"), "status": if n < done { "completed" } else { "pending" }});
            story.call(
                if done == 0 { "Work." } else { "" },
                tool,
                json!({list: Vec::from_iter((0..9).map(todo))}),
                "Ok.",
            )
        };
        let checkpoint = checkpoint_after((0..5).fold(opened(), version)).await;
        assert!(checkpoint.contains("[completed] Caulk plank 3\n- [pending] Caulk plank 4"), "{checkpoint}");
        assert_eq!(checkpoint.matches("Caulk plank 8").count(), 1);
    }
    let story = (opened().call("Work.", "TaskCreate", json!({"subject": "Sand"}), "Task #1 created successfully"))
        .call("", "TaskCreate", json!({"subject": "Paint"}), "Task #2 created successfully")
        .call("", "TaskUpdate", json!({"taskId": "1", "status": "completed"}), "Updated task #1");
    assert!(checkpoint_after(story).await.contains("[completed] (task 1) Sand\n- [pending] (task 2) Paint"));
}

#[tokio::test]
async fn a_later_plan_follows_an_approved_one_and_is_not_called_approved() {
    let history =
        (History::opened("Plan it.").call("ExitPlanMode", json!({"plan": "Burn it."}), "User has approved your plan."))
            .call("ExitPlanMode", json!({"plan": "1. Sand. 2. Paint."}), &format!("{REFUSED}Skip step 2."));
    let plan = under(&history.failed().checkpoint().await, "plan");
    assert!(
        plan.contains("Another was submitted at #4:\nBurn it.") && plan.contains("no approval:\n1. Sand."),
        "{plan}"
    );
}

#[tokio::test]
async fn neither_new_details_nor_another_tools_tasks_take_anything_from_the_todo_list() {
    let history = History::opened("Work.")
        .call("TaskCreate", json!({"subject": "Phase 2: paint", "description": "now"}), "Task #1 created")
        .call("TaskUpdate", json!({"taskId": "1", "description": "once it is dry"}), "Updated task #1")
        .call("create_tasks", json!({"tasks": [{"title": "Sell the ship"}]}), "Filed.");
    let todos = under(&history.checkpoint().await, "todos");
    assert!(todos.contains("(task 1) Phase 2: paint: once it is dry") && !todos.contains("Sell"), "{todos}");
}

#[tokio::test]
async fn a_todo_list_stays_that_goes_along_with_a_script_or_a_failed_command() {
    let code = r#"await tools.update_plan({plan:[{step:"Sand",status:"completed"},{step:"Paint",status:"pending"}]})"#;
    for (tool, arguments, result) in [
        ("exec", json!({"code": code}), "Script completed\nOutput:\n"),
        ("execute_command", json!({"command": "make", "task_progress": "- [x] Sand\n- [ ] Paint"}), "Exit code 1"),
    ] {
        let checkpoint = History::opened("Work.").call(tool, arguments, result).checkpoint().await;
        assert!(under(&checkpoint, "todos").contains("[completed] Sand\n- [pending] Paint"), "{checkpoint}");
    }
}

#[tokio::test]
async fn a_task_that_a_listing_shows_as_done_is_not_called_open() {
    let history = History::opened("Work.")
        .call("TaskCreate", json!({"subject": "Paint"}), "Task #1 created")
        .call("TaskCreate", json!({"subject": "Launch"}), "Task #2 created")
        .call("TaskList", json!({}), "#2 [pending] Launch\n#1 [completed] Paint");
    let todos = under(&history.checkpoint().await, "todos");
    assert!(todos.contains("[completed] (task 1) Paint") && todos.contains("[pending] (task 2) Launch"), "{todos}");
}

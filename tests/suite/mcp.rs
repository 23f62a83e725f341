//! The promises of `plimsoll mcp`. The test is its client, over pipes.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::kit::{Value, json, plimsoll, soon};

struct Client {
    server: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Client {
    fn start() -> Self {
        let mut command = Command::from(plimsoll(&std::env::temp_dir()));
        command.arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut server = command.spawn().unwrap();
        Self { replies: BufReader::new(server.stdout.take().unwrap()).lines(), server }
    }

    /// Also returns the server's side of the handshake.
    async fn greet(version: &str) -> (Self, Value) {
        let mut client = Self::start();
        let hello =
            json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let reply = client.ask("initialize", hello).await;
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        (client, reply["result"].clone())
    }

    async fn new() -> Self {
        Self::greet("2025-11-25").await.0
    }

    async fn send(&mut self, line: impl std::fmt::Display) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = fastrand::u32(..);
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        loop {
            let reply: Value = serde_json::from_str(&soon(self.replies.next_line()).await.unwrap().unwrap()).unwrap();
            if reply["id"] == id {
                return reply;
            }
        }
    }

    async fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }
}

fn says_that_nothing_was_searched(reply: &Value) -> bool {
    let text = "No Plimsoll proxy answered this call, so nothing was searched.";
    reply["result"]["content"] == json!([{"type": "text", "text": text}]) && reply["result"]["isError"] != true
}

#[tokio::test]
async fn old_and_new_clients_are_offered_one_read_only_tool_that_takes_a_query() {
    for version in ["2024-11-05", "2025-06-18", "2025-11-25"] {
        let (mut client, server) = Client::greet(version).await;
        assert_eq!([&server["protocolVersion"], &server["serverInfo"]["name"]], [version, "plimsoll"]);
        assert_eq!(server["capabilities"], json!({"tools": {}}));
        let listed = client.ask("tools/list", json!({})).await;
        let [tool] = &listed["result"]["tools"].as_array().unwrap()[..] else { panic!("{listed}") };
        assert_eq!(tool["name"], "recall_history");
        assert_eq!(["from", "to"].map(|it| &tool["inputSchema"]["properties"][it]["type"]), ["integer"; 2]);
        assert_eq!(tool["inputSchema"]["properties"]["query"]["type"], "string");
        assert_eq!([&tool["annotations"]["readOnlyHint"], &tool["annotations"]["openWorldHint"]], [true, false]);
    }
}

/// What a model reads of the server: the tool, and the result of a call that is sound and of one that is not.
pub async fn texts() -> Value {
    let mut client = Client::new().await;
    let tools = client.ask("tools/list", json!({})).await;
    let unanswered = client.call("recall_history", json!({"query": "key"})).await;
    let mistaken = client.call("recall_history", json!({})).await;
    json!([tools["result"]["tools"], unanswered["result"]["content"], mistaken["result"]["content"]])
}

#[tokio::test]
async fn a_call_says_that_no_proxy_answered() {
    let reply = Client::new().await.call("recall_history", json!({"query": "灯台 src/main.rs"})).await;
    assert!(says_that_nothing_was_searched(&reply), "{reply}");
}

#[tokio::test]
async fn a_client_of_the_stateless_revision_needs_no_handshake() {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let call = json!({"name": "recall_history", "arguments": {"query": "key"}, "_meta": meta});
    let reply = Client::start().ask("tools/call", call).await;
    assert!(says_that_nothing_was_searched(&reply), "{reply}");
}

#[tokio::test]
async fn mistakes_are_named_and_the_server_carries_on() {
    let mut client = Client::new().await;
    for arguments in [json!({}), json!({"query": 7})] {
        let result = client.call("recall_history", arguments).await["result"].take();
        assert!(result["isError"] == true && result["content"].to_string().contains("`query`"), "{result}");
    }
    assert_eq!(client.call("other", json!({"query": "key"})).await["error"]["code"], -32602);
    client.send("not JSON").await;
    assert!(says_that_nothing_was_searched(&client.call("recall_history", json!({"query": "key"})).await));
}

#[tokio::test]
async fn the_server_ends_quietly_when_its_client_leaves() {
    for client in [Client::start(), Client::new().await] {
        let output = soon(client.server.wait_with_output()).await.unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    }
}

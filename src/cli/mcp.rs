//! `plimsoll mcp`: an MCP server that only declares the recall tool. The proxy answers its calls, by replacing their
//! results on the way to the model.

use anyhow::Context;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

pub(super) const SERVER: &str = "plimsoll";
pub(super) const TOOL: &str = "recall_history";
const DESCRIPTION: &str = "Search the earlier parts of this conversation that were removed to fit the context window. \
    Use it when you need a detail that you can no longer see. Returns the matching passages word for word. \
    To read whole messages or a chapter, give `from` and `to`.";
const QUERY: &str = "Exact words, names, paths or numbers that the passage would contain";
const FROM: &str = "The number of the first message, as in the label [#4 user]";
const TO: &str = "The number of the last message";
/// A model reads this only if its request did not pass through the proxy.
const UNANSWERED: &str = "No Plimsoll proxy answered this call, so nothing was searched.";

pub(super) async fn run() -> anyhow::Result<()> {
    match Stub.serve(rmcp::transport::stdio()).await {
        Ok(service) => drop(service.waiting().await?),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error).context("standard input is not an MCP client"),
    }
    Ok(())
}

struct Stub;

impl ServerHandler for Stub {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![tool()]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.name != TOOL {
            return Err(ErrorData::invalid_params(format!("the only tool is {TOOL}"), None));
        }
        // The proxy passes over a call that asks for nothing, so the model must learn of its mistake from here.
        let arguments = call.arguments.unwrap_or_default();
        let has_range = ["from", "to"].iter().any(|key| arguments.get(*key).is_some_and(Value::is_u64));
        let result = match has_range || arguments.get("query").is_some_and(Value::is_string) {
            true => CallToolResult::success(vec![ContentBlock::text(UNANSWERED)]),
            false => CallToolResult::error(vec![ContentBlock::text(
                "Give `query` as a string, or `from` and `to` as integers.",
            )]),
        };
        Ok(result.into())
    }
}

fn tool() -> Tool {
    let properties = json!({
        "query": {"type": "string", "description": QUERY},
        "from": {"type": "integer", "description": FROM},
        "to": {"type": "integer", "description": TO},
    });
    let schema = JsonObject::from_iter([("type".into(), json!("object")), ("properties".into(), properties)]);
    let hints = ToolAnnotations::new().read_only(true).destructive(false).idempotent(true).open_world(false);
    Tool::new(TOOL, DESCRIPTION, schema).with_annotations(hints)
}

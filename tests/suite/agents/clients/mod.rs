//! Clients that do not send one growing history, or that do not reach their provider by a plain base URL.

use std::time::Instant;

use plimsoll::sim::{Reply, Request};

use super::desk::Desk;
use super::profiles::{self, Profile, variables};
use super::task::{DONE, STEPS, WINDOW, part};
use super::{TASK, cells, compactions, finished, summary_in};
use crate::kit::Server;

pub const AWS_KEY: [&str; 3] = ["MADEUP", "made-up", "eu-west-1"];
const CLAUDE: &str = "eu.anthropic.claude-opus-5-6-v1:0";
const ADDED: &str = "def the_last_of_the_added_functions():";

pub fn profile(client: &str, url: &str) -> Option<Profile> {
    let program = |name, source| profiles::example(url, name, source);
    Some(match client {
        "vercel" => program("vercel.ts", include_str!("vercel.ts")),
        "chain" => program("chain.py", include_str!("chain.py")),
        "converse" | "invoke" | "bedrock-key" => Profile {
            upstream: "bedrock",
            model: CLAUDE,
            start: format!("../bedrock.py {} {CLAUDE}", if client == "invoke" { client } else { "converse" }),
            variables: on_aws(&[("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)]),
            config: format!("[upstreams.bedrock]\nurl = '{url}'\nsign = 'aws'\nregion = '{}'\n", AWS_KEY[2]),
            ..program("bedrock.py", include_str!("bedrock.py"))
        },
        "socket" | "socket-to-http" | "background" => Profile {
            start: format!("../responses.py {} gpt-5", client.trim_end_matches("-to-http")),
            ..program("responses.py", include_str!("responses.py"))
        },
        "bedrock-openai" | "mantle" => Profile {
            files: vec![
                ("responses.py", include_str!("responses.py").into()),
                ("mantle.py", include_str!("mantle.py").into()),
            ],
            start: format!("../{} {CLAUDE}", if client == "mantle" { "mantle.py" } else { "responses.py bedrock" }),
            ..profile("converse", url)?
        },
        "interactions" => Profile {
            upstream: "gemini",
            model: "gemini-3-pro",
            start: "../interactions.py gemini-3-pro".into(),
            variables: variables(&[("GEMINI_API_KEY", "made-up"), ("GOOGLE_GEMINI_BASE_URL", url)]),
            ..program("interactions.py", include_str!("interactions.py"))
        },
        "claude-bedrock" => {
            let claude = Profile::of("claude", url);
            let in_mode = |arguments: String| arguments.replace(claude.model, CLAUDE);
            let mut variables = on_aws(&[("CLAUDE_CODE_USE_BEDROCK", "1"), ("ANTHROPIC_BEDROCK_BASE_URL", url)]);
            variables.extend(claude.variables.iter().filter(|(name, _)| *name != "ANTHROPIC_API_KEY").cloned());
            let (start, resume, recall) =
                (in_mode(claude.start.clone()), in_mode(claude.resume.clone()), claude.recall.clone().map(in_mode));
            Profile {
                upstream: "bedrock",
                model: CLAUDE,
                files: Vec::new(),
                config: format!("[upstreams.bedrock]\nurl = '{url}'\n"),
                variables,
                start,
                resume,
                recall,
                ..claude
            }
        }
        "litellm" => Profile {
            upstream: "gemini",
            model: "gemini-2.5-pro",
            start: "../litellm_gemini.py gemini-2.5-pro".into(),
            variables: variables(&[("GEMINI_API_KEY", "made-up"), ("LITELLM_LOCAL_MODEL_COST_MAP", "True")]),
            config: format!("[upstreams.gemini]\nurl = '{url}'\n"),
            ..program("litellm_gemini.py", include_str!("litellm_gemini.py"))
        },
        "aider" => aider(url),
        _ => return None,
    })
}

/// The program does the whole task in one sitting. Returns its cells of the table.
pub async fn with_plimsoll(client: &str) -> String {
    let (mut desk, started) = (Desk::new(client, client != "bedrock-key").await, Instant::now());
    let server = if client == "bedrock-key" { Some(serve_tls(&mut desk).await) } else { None };
    let sitting = finished(desk.sit(STEPS, TASK).await);
    let (summaries, requests): (Vec<_>, Vec<_>) = sitting.calls.iter().partition(|call| call.summary);
    let sent: Vec<String> = requests.iter().map(|call| call.text()).collect();
    let is_used = |nth: usize| sent.iter().any(|text| summary_in(text) == Some(format!("(summary {nth})")));
    assert!(summaries.len() >= 3 && (1..summaries.len()).all(is_used), "{} summaries, not all used", summaries.len());
    let compacted = server.map_or_else(|| compactions(&sitting), |it| it.log().matches("compaction_complete").count());
    let with = |words: &str| sent.iter().filter(|text| text.contains(words)).count();
    match client {
        "vercel" => assert_eq!(with("item_reference"), sent.len() - 1),
        "chain" | "background" => assert_eq!(with("previous_response_id"), sent.len() - 1 - compacted),
        "interactions" => assert_eq!(with("previous_interaction_id"), sent.len() - 1 - compacted),
        "socket" => assert!(desk.provider.other_calls().iter().filter(|call| call.status == 101).count() > sent.len()),
        "aider" => assert_eq!(with(ADDED), sent.len(), "an added file is lost"),
        _ => {}
    }
    cells(&desk, compacted, "no tool", started)
}

/// Aider calls no tools, so its model holds forth on each line that is typed.
pub fn lecture(request: &Request) -> Option<Reply> {
    let said = request.items().last()?["content"].as_str()?.strip_prefix("Tell me of part ")?;
    let step: usize = said.split('.').next()?.parse().ok()?;
    let ending = if step == STEPS { DONE.into() } else { part(step + STEPS).chars().take(4_000).collect::<String>() };
    Some(Reply::text(format!("{}\n{ending}", part(step))))
}

fn aider(url: &str) -> Profile {
    let functions: String = (0..200).map(|nth| format!("def function_{nth}():\n    return {nth}\n\n")).collect();
    let flags = "--model openai/m1 --no-git --no-check-update --no-analytics --no-show-model-warnings --no-pretty \
                 --no-fancy-input --no-show-release-notes --max-chat-history-tokens 9999999 --yes-always --file added.py";
    Profile {
        model: "m1",
        files: vec![("project/added.py", format!("{functions}{ADDED}\n    pass\n"))],
        variables: variables(&[
            ("OPENAI_API_BASE", &format!("{url}/v1")),
            ("OPENAI_API_KEY", "made-up"),
            ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ]),
        start: flags.into(),
        typed: Some((1..=STEPS).map(|step| format!("Tell me of part {step}.\n")).collect()),
        ..Profile::of("sdk", url)
    }
}

fn on_aws(more: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    let [id, secret, region] = AWS_KEY;
    let keys = [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret), ("AWS_EC2_METADATA_DISABLED", "true")];
    variables(&[&keys[..], &[("AWS_REGION", region), ("AWS_DEFAULT_REGION", region)], more].concat())
}

/// boto3 sends an API key only over TLS, so here `plimsoll serve` stands before the provider.
async fn serve_tls(desk: &mut Desk) -> Server {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    desk.write("tls.crt", &identity.cert.pem());
    desk.write("tls.key", &identity.signing_key.serialize_pem());
    let flags = ["--tls-cert", "tls.crt", "--tls-key", "tls.key", "--window", &WINDOW.to_string()];
    let server = Server::start_with(desk.path(), &desk.provider.url(), "", |it| _ = it.args(flags)).await;
    desk.profile.variables = variables(&[
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", &format!("https://{}", server.address)),
        ("AWS_CA_BUNDLE", desk.path().join("tls.crt").to_str().unwrap()),
        ("AWS_BEARER_TOKEN_BEDROCK", "made-up"),
        ("AWS_DEFAULT_REGION", AWS_KEY[2]),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    server
}

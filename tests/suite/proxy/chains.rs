//! A chain of `previous_response_id` lasts, whatever happens to it, at a cost in proportion.

use super::held::{Client, FACT, WINDOW, provider};
use crate::admin::desk::fetch;
use crate::kit::*;
use crate::store::redis_server::RedisServer;

fn store_bytes(home: &std::path::Path) -> i64 {
    let db = rusqlite::Connection::open(home.join("data/plimsoll.db")).unwrap();
    db.query_row("SELECT sum(length(body)) FROM records", [], |row| row.get(0)).unwrap()
}

fn screenshot(nth: u64) -> String {
    format!("data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAYAAACq{}", format!("{nth:04}").repeat(50_000))
}

async fn show(client: &mut Client, nth: u64) -> Response {
    let content =
        json!([{"type": "input_text", "text": prose(nth, 200)}, {"type": "input_image", "image_url": screenshot(nth)}]);
    client.results.push(json!({"role": "user", "content": content}));
    client.talk().await
}

#[tokio::test]
async fn a_request_has_one_checkpoint_however_often_the_store_is_lost() {
    let (provider, read) = provider().await;
    let mut client = Client::chaining("");
    for _ in 0..8 {
        let home = tempfile::tempdir().unwrap();
        let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
        client.agent.base_url = server.url();
        while action(&client.talk().await) != "compact" {}
        assert_eq!(read.lock().matches("-checkpoint>").count(), 2, "{}", read.lock());
        client.talk().await;
    }
    assert_eq!(refusals(&provider), []);
}

#[tokio::test]
async fn a_chain_goes_on_from_a_stream_that_its_client_has_stopped() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let mut client = Client::chaining(&server.url());
    while action(&client.talk().await) != "compact" || !client.results.is_empty() {}
    let events = [
        json!({"type": "response.created", "response": {"id": "resp_stopped"}}),
        json!({"type": "response.output_text.delta", "delta": "Well"}),
    ];
    let events = events.map(|event| Chunk::data(format!("data: {event}\n\n")));
    provider.push_fault(Fault::stream(events.into_iter().chain([Chunk::Hang])));
    let body = json!({"model": "sim-model", "stream": true, "previous_response_id": client.previous, "input": "Hoist the jib."});
    let head = format!(
        "POST /v1/responses HTTP/1.1\r\nauthorization: Bearer first-key\r\ncontent-length: {}",
        body.to_string().len()
    );
    let mut socket = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut socket, format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    read_until(&mut socket, "Well").await;
    drop(socket);
    server.logged("interrupted").await;
    while !super::held::stored(home.path()).contains("resp_stopped") {
        tokio::task::yield_now().await;
    }
    client.previous = json!("resp_stopped");
    client.say("When does the ferry leave?").await;
    assert!([FACT, "Hoist the jib."].iter().all(|words| read.lock().contains(words)));
    assert_eq!(read.lock().matches("-checkpoint>").count(), 2);
}

#[tokio::test]
async fn images_reach_the_provider_whole_and_are_held_only_as_stubs() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    let mut client = Client::chaining(&provider.url());
    show(&mut client, 0).await;
    let config = window(WINDOW) + "[limits]\nmax_body = '2 MB'";
    for part in [1..20, 20..40] {
        let server = Server::start(home.path(), &provider.url(), &config).await;
        client.agent.base_url = server.url();
        for nth in part {
            let response = show(&mut client, nth).await;
            assert_ne!(action(&response), "bypass", "{}", server.log());
            assert!(read.lock().contains(&screenshot(0)), "{nth}");
            assert!(read.lock().contains(&screenshot(nth)) || action(&response) == "compact", "{nth}");
        }
    }
    assert!(refusals(&provider).is_empty() && read.lock().contains("(summary "));
}

#[tokio::test]
async fn a_rewrite_that_is_refused_falls_back_on_the_clients_own_bytes() {
    let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let mut client = Client::chaining(&server.url());
    for _ in 0..8 {
        client.talk().await;
    }
    client.agent.headers.push(("x-plimsoll-compact".into(), String::new()));
    provider.push_fault(Fault::Error(400, "Invalid value for 'image_url'.".into()));
    assert_eq!(action(&client.talk().await), "bypass");
    assert!(last_request(&provider).json()["previous_response_id"].is_string());
}

#[tokio::test]
async fn short_questions_cost_a_chain_few_compactions_and_little_storage() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &window(16_000)).await;
    let (mut client, mut compacted) = (Client::chaining(&server.url()), 0);
    for nth in 0..30 {
        client.results.push(json!({"role": "assistant", "content": format!("Buoy B{nth}X: {}", prose(nth, 400))}));
        client.talk().await;
    }
    for nth in 0..100 {
        compacted += usize::from(action(&client.say(&format!("What of buoy B{}X?", nth % 10)).await) == "compact");
    }
    assert!(holds(&last_request(&provider), "<plimsoll-recall>"));
    assert!(compacted <= 2 && store_bytes(home.path()) < 1_500_000, "{compacted} {}", store_bytes(home.path()));
}

#[tokio::test]
async fn a_whole_history_that_goes_to_three_replicas_is_not_stored_again_and_again() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Server::start(home.path(), &provider.url(), "").await);
    }
    let mut chat = Chat::new("", Api::Responses, "sim-model", json!({}));
    for replica in replicas.iter().cycle().take(40) {
        chat.agent.base_url = replica.url();
        chat.talk(2_000).await;
    }
    assert!(store_bytes(home.path()) < chat.body.to_string().len() as i64);
}

#[tokio::test]
async fn a_replica_reads_a_long_chain_in_a_few_round_trips() {
    let Some(redis) = RedisServer::start(false).await else { return };
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let (first, mut client) =
        (Server::start(home.path(), &provider.url(), &redis.config()).await, Client::chaining(""));
    client.agent.base_url = first.url();
    for turn in 0..200 {
        client.say(&format!("Entry {turn}.")).await;
    }
    drop(first);
    let second = Server::start(home.path(), &provider.url(), &redis.config()).await;
    client.agent.base_url = second.url();
    let mut watcher = redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let mut stat = async |name: &str| {
        let stats: String = redis::cmd("INFO").arg("everything").query_async(&mut watcher).await.unwrap();
        stats.split(name).nth(1).map_or(0, |it| it.split([',', '\r']).next().unwrap().parse::<i64>().unwrap())
    };
    // Each renewal takes two trips, for which no request waits.
    let (reads, renewals) = ("total_reads_processed:", "cmdstat_sadd:calls=");
    let before = stat(reads).await - 2 * stat(renewals).await;
    assert_ne!(action(&client.talk().await), "bypass");
    let trips = stat(reads).await - 2 * stat(renewals).await - before;
    assert!(trips < 150, "{trips}");
}

#[tokio::test]
async fn background_responses_finish_even_where_the_window_is_overstated() {
    for (believed, follows_new_id) in [(WINDOW, true), (WINDOW * 4, true), (WINDOW * 4, false)] {
        let (provider, _) = provider().await;
        provider.on_request(|_| Reply::text(prose(1, 200)));
        let home = tempfile::tempdir().unwrap();
        let server = Server::start(home.path(), &provider.url(), &window(believed)).await;
        let ask = async |method, path: &str, body: &str| {
            let answer =
                fetch(server.address.parse().unwrap(), method, &format!("/v1/responses{path}"), &[], body).await;
            assert_eq!(answer.status, 200, "{}", answer.text);
            serde_json::from_str::<Value>(&answer.text).unwrap()
        };
        let mut id = Value::Null;
        for turn in 0..70 {
            let body = json!({"model": "sim-model", "background": true, "previous_response_id": id, "input": prose(turn, 200)});
            let mut response = ask("POST", "", &body.to_string()).await;
            assert_eq!(response["status"], "queued");
            id = response["id"].clone();
            while matches!(response["status"].as_str(), Some("queued" | "in_progress")) {
                response = ask("GET", &format!("/{}", id.as_str().unwrap()), "").await;
                id = if follows_new_id { response["id"].clone() } else { id };
            }
            assert_eq!(response["status"], "completed", "turn {turn}: {response}");
            assert_eq!(ask("GET", &format!("/{}", id.as_str().unwrap()), "").await, response);
        }
        assert_eq!(refusals(&provider).is_empty(), believed == WINDOW);
        assert!(provider.other_calls().iter().all(|call| !call.path.contains("input_items")));
    }
}

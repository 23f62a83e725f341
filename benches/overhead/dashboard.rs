//! How soon the dashboard's API answers when there is much to show.

use plimsoll::sim::Api;

use crate::proxies::Proxy;
use crate::wire::Client;
use crate::{Field, KEEP_RECENT, figure, heading, spread, traffic};

const CONVERSATIONS: usize = 10_000;
const TURNS: usize = 2_000;

pub fn pages(field: &Field) {
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    let mut agent = Client::connect(plimsoll.port);
    (0..CONVERSATIONS).for_each(|name| drop(agent.post(Api::Chat, "", &traffic::lines(name, 3))));
    let body = traffic::unseen(Api::Chat, TURNS * 3_500);
    assert!(memchr::memmem::find_iter(&body, br#""role":"assistant""#).count() >= TURNS);
    let long = agent.post(Api::Chat, "x-plimsoll-compact: \r\n", &body);
    let turns = format!("/api/conversations/{}/turns?limit=100", long.header("x-plimsoll-conversation").unwrap());
    plimsoll.await_idle();

    heading(&["Page", "Found", "First, in ms", "Median of ten more"]);
    let mut browser = Client::connect(plimsoll.admin);
    for (label, path) in [
        ("Conversations", "/api/conversations?limit=50".to_owned()),
        ("The last of them by title", "/api/conversations?limit=50&sort=title&offset=9950".to_owned()),
        ("A search among them", "/api/conversations?limit=50&q=chat+777".to_owned()),
        ("Turns of one request", turns.clone()),
        ("A search among them", turns + "&q=error"),
    ] {
        let first = browser.get(&path);
        let found = serde_json::from_slice::<serde_json::Value>(&first.body).unwrap()["total"].take();
        let later: Vec<f64> = (0..10).map(|_| browser.get(&path).ms).collect();
        println!("| {label} | {found} | {} | {} |", figure(first.ms), spread(&later));
    }
}

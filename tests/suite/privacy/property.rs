//! Many users of one app do all that clients do to their histories.

use fastrand::Rng;

use super::*;

const USERS: usize = 5;
const MOVES: usize = 200;

/// What the app does alike for all its users.
#[derive(Debug)]
struct App {
    /// Each of these holds a planted word.
    has_system_prompt: bool,
    has_first_message: bool,
    has_profile: bool,
    has_clock: bool,
    pages: u64,
    /// Most users say nothing of their own for so many messages.
    scripted: usize,
    /// The share of turns, in percent, on which an earlier message changes.
    changes: u32,
}

struct Player {
    user: User,
    number: usize,
    words: usize,
}

impl App {
    fn random(rng: &mut Rng) -> Self {
        Self {
            has_system_prompt: rng.bool(),
            has_first_message: rng.bool(),
            has_profile: rng.bool(),
            has_clock: rng.u8(..3) == 0,
            pages: rng.choice([0, 1, 5, 12]).unwrap(),
            scripted: rng.choice([0, 10, 50]).unwrap(),
            changes: rng.choice([3, 10, 25]).unwrap(),
        }
    }

    fn welcome(&self, number: usize, rng: &mut Rng) -> Player {
        let mut user = User::new(self.has_system_prompt.then(|| said("system", format!("Serve {}.", word(number, 0)))));
        let account = if self.has_first_message { word(number, 1) } else { "unknown".into() };
        let clock = if self.has_clock { "It is 10:00. " } else { "" };
        user.messages.push(said("user", format!("{clock}Hello, my account number is {account}")));
        match self.has_profile {
            true => user.call(FIXED_ID, "get_profile", json!({}), &format!("Customer {}.", word(number, 2))),
            false => user.messages.push(said("assistant", "Welcome.")),
        }
        user.messages.extend(pages(self.pages, 250));
        user.sends = if rng.u8(..4) == 0 { rng.usize(35..50) } else { usize::MAX };
        Player { user, number, words: 3 }
    }
}

impl Player {
    fn new_word(&mut self) -> String {
        self.words += 1;
        word(self.number, self.words)
    }

    /// Edits, redacts, deletes or rewinds.
    fn take_back(&mut self, rng: &mut Rng) {
        let (new, messages) = (self.new_word(), &mut self.user.messages);
        let old = rng.choice(planted_in(&json!(messages).to_string())).unwrap_or(new.clone());
        let starts = messages.iter().enumerate().skip(2).filter(|(_, message)| message["role"] == "user");
        let starts: Vec<usize> = starts.map(|(place, _)| place).chain([messages.len()]).collect();
        let exchange = rng.choice(starts.windows(2)).map_or(0..0, |pair| pair[0]..pair[1]);
        match rng.u8(..7) {
            0 | 1 => self.user.replace(&old, &new),
            2 | 3 => self.user.replace(&old, "[redacted]"),
            4 | 5 => drop(messages.drain(exchange)),
            _ => messages.truncate(exchange.end.max(messages.len().saturating_sub(12)).max(starts[0])),
        }
        // A rewind may have cut a result from its call.
        self.user.messages.pop_if(|last| last.get("tool_calls").is_some());
    }

    async fn play(&mut self, app: &App, service: &Service, rng: &mut Rng) {
        let (length, requests) = (self.user.messages.len(), self.user.requests);
        if app.has_clock {
            self.user
                .replace(&format!("It is 10:{:02}.", requests.saturating_sub(1)), &format!("It is 10:{requests:02}."));
        }
        if rng.u32(..100) < app.changes {
            self.take_back(rng);
        }
        match rng.u8(..if length < app.scripted { 3 } else { 6 }) {
            0 | 1 => self.user.go_on(service).await,
            2 | 3 => {
                let result = format!("Record {}: {}.", self.new_word(), prose(length as u64, 150));
                self.user.messages.push(said("user", "Look it up."));
                self.user.call(&format!("{FIXED_ID}{length}"), "bash", json!({"command": "lookup"}), &result);
                self.user.send(service).await;
                self.user.messages.push(said("assistant", "Found."));
            }
            _ => {
                let text = format!("Remember {}. What was the record?", self.new_word());
                let reply = format!("{}. It is {}.", prose(rng.u64(..), 250), self.new_word());
                self.user.say(service, &text, &reply).await;
            }
        }
    }
}

#[tokio::test]
async fn no_request_holds_a_word_that_its_own_history_lacks() {
    let (mut summarized, mut changed) = (0, 0);
    let first = std::env::var("PLIMSOLL_FIRST_CASE").map_or(0, |first| first.parse().unwrap());
    for seed in first..first + cases(10) {
        let mut rng = Rng::with_seed(seed);
        let (app, service) = (App::random(&mut rng), Service::start(rng.usize(1..=3)).await);
        println!("case {seed}: {} replicas of {app:?}", service.replicas.len());
        let mut players: Vec<Player> = (0..USERS).map(|number| app.welcome(number, &mut rng)).collect();
        let mut playing = 0;
        for _ in 0..MOVES {
            playing = if rng.u8(..3) == 0 { rng.usize(..USERS) } else { playing };
            players[playing].play(&app, &service, &mut rng).await;
        }
        let repeats_words = |call: &&Call| tagged(&all_text(call), "summary").iter().any(|it| it.contains(PLANTED));
        summarized += requests(service.provider()).iter().filter(repeats_words).count();
        changed +=
            service.desk.events("compaction_complete").await.iter().filter(|it| it["reason"] == "changed").count();
    }
    println!("{summarized} requests had planted words in a summary, and {changed} checkpoints were replaced");
    assert!(summarized >= 200 && changed >= 10);
}

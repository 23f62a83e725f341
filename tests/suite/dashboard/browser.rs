//! Headless Chromium, driven through ChromeDriver.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::admin::desk::{GIVE_UP, fetch};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const DOWN: &str = "\u{e015}";

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1280,1600",
];

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
    _profile: TempDir,
}

impl Browser {
    /// `None`, with a message, if Chromium or ChromeDriver is not on the `PATH`.
    pub async fn start() -> Option<Self> {
        let chromium = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path);
        let Some((chromium, driver)) = chromium.zip(on_path("chromedriver")) else {
            crate::kit::skip("chromium and chromedriver are not on the PATH");
            return None;
        };
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new(driver);
        command.arg("--port=0").env("TMPDIR", profile.path()).process_group(0);
        let mut driver = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port: u16 = loop {
            let line = lines.next_line().await.unwrap().expect("ChromeDriver did not start");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').parse().unwrap();
            }
        };
        driver.stdout = Some(lines.into_inner().into_inner());

        let mut flags = FLAGS.map(String::from).to_vec();
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({"goog:chromeOptions": {"binary": chromium, "args": flags}});
        let address = (Ipv4Addr::LOCALHOST, port).into();
        let mut browser = Self { driver, address, session: "/session".into(), _profile: profile };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until an element that matches `selector` shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let (all, text) = (format!("[...document.querySelectorAll({})]", json!(selector)), json!(text));
        let shows = format!("{all}.some(it => it.checkVisibility() && it.textContent.includes({text}))");
        let started = Instant::now();
        while self.evaluate(&shows).await != true {
            if started.elapsed() > GIVE_UP {
                panic!("no {selector} shows {text} in:\n{}", self.evaluate("document.body.innerText").await);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn click(&self, selector: &str) {
        let found = self.find(selector).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{element}/click"), json!({})).await;
    }

    /// Two clicks as far apart as a hand makes them.
    pub async fn double_click(&self, selector: &str) {
        let click = [json!({"type": "pointerDown", "button": 0}), json!({"type": "pointerUp", "button": 0})];
        let aim = json!({"type": "pointerMove", "origin": self.find(selector).await, "x": 0, "y": 0});
        let moves = [&[aim][..], &click, &[json!({"type": "pause", "duration": 200})], &click].concat();
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": moves}]})).await;
    }

    async fn find(&self, selector: &str) -> Value {
        self.sees(selector, "").await;
        self.post("/element", json!({"using": "css selector", "value": selector})).await
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({"actions": [keyboard]})).await;
    }

    /// What the console has complained of, such as script errors and breaches of the content security policy.
    pub async fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let (path, headers) = (format!("{}{path}", self.session), [("content-type", "application/json")]);
        let answer = fetch(self.address, "POST", &path, &headers, &body.to_string()).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.text);
        answer.json()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self.driver.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

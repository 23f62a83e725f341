//! The real binary, with nothing inherited from the environment.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::soon;

/// `PLIMSOLL_BIN` names another build to test, by its absolute path.
pub fn plimsoll(home: &Path) -> Command {
    in_home(std::env::var("PLIMSOLL_BIN").unwrap_or(env!("CARGO_BIN_EXE_plimsoll").into()).as_ref(), home)
}

fn in_home(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).current_dir(home).stdin(Stdio::null());
    command
}

/// The report of `plimsoll replay`.
pub async fn replay(file: impl AsRef<[u8]>, options: &str) -> Value {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("saved"), file).unwrap();
    let mut command = tokio::process::Command::from(plimsoll(home.path()));
    // It plays hundreds of turns, on a machine that may be busy with the other tests.
    let played = command.args(["replay", "saved", "--json"]).args(options.split(' ')).output();
    let output = tokio::time::timeout(5 * super::STUCK, played).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A running `plimsoll serve`, which is killed with SIGKILL when dropped.
pub struct Server {
    pub child: Child,
    pub address: String,
    pub admin: String,
    log: PathBuf,
}

impl Server {
    /// Serves `upstream` with `config`, and keeps its data under `home`. Its admin listener asks for no token.
    pub async fn start(home: &Path, upstream: &str, config: &str) -> Self {
        Self::start_with(home, upstream, config, |_| {}).await
    }

    pub async fn start_with(home: &Path, upstream: &str, config: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        Self::launch(plimsoll(home), home, (upstream, config), adjust).await
    }

    /// The same with another build.
    pub async fn start_program(program: &Path, home: &Path, upstream: &str, config: &str) -> Self {
        Self::launch(in_home(program, home), home, (upstream, config), |_| {}).await
    }

    async fn launch(
        mut command: Command,
        home: &Path,
        (upstream, config): (&str, &str),
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        std::fs::write(home.join("plimsoll.toml"), config).unwrap();
        let log = home.join(format!("log-{}", fastrand::u64(..)));
        command.args(["serve", "--config", "plimsoll.toml", "--upstream", upstream, "--data-dir", "data"]);
        command.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--log-format", "json"]);
        command.env("PLIMSOLL_ADMIN_OPEN", "1");
        adjust(command.stderr(std::fs::File::create(&log).unwrap()));
        let mut server = Self { child: command.spawn().unwrap(), address: String::new(), admin: String::new(), log };
        let listening = server.logged("listening").await;
        server.address = listening["listen"].as_str().unwrap().to_owned();
        server.admin = listening["admin"].as_str().unwrap().to_owned();
        server
    }

    /// A process that has logged the line `listening`.
    pub fn listening(child: Child, listening: &Value, log: PathBuf) -> Self {
        let [address, admin] = ["listen", "admin"].map(|key| listening[key].as_str().unwrap().to_owned());
        Self { child, address, admin, log }
    }

    pub async fn metrics(&self) -> String {
        super::exchange(&self.admin, "GET /metrics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await
    }

    /// The value of one series, such as `summary_jobs`, or zero if it has none yet.
    pub async fn metric(&self, series: &str) -> f64 {
        let (metrics, start) = (self.metrics().await, format!("plimsoll_{series} "));
        metrics.lines().find_map(|line| line.strip_prefix(&start)).map_or(0.0, |value| value.parse().unwrap())
    }

    /// Waits until a series has this value.
    pub async fn reaches(&self, series: &str, value: f64) {
        soon(async { while self.metric(series).await != value {} }).await;
    }

    /// Waits until no summary job is under way.
    pub async fn settled(&self) {
        self.reaches("summary_jobs", 0.0).await;
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for a log line whose message holds `words`.
    pub async fn logged(&mut self, words: &str) -> Value {
        soon(async {
            loop {
                let exited = self.child.try_wait().unwrap();
                let log = self.log();
                let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
                if let Some(line) = lines.find(|line| line["message"].as_str().is_some_and(|text| text.contains(words)))
                {
                    return line;
                }
                assert!(exited.is_none(), "the server has exited: {log}");
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon(async {
            loop {
                match self.child.try_wait().unwrap() {
                    Some(status) => return status,
                    None => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        })
        .await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

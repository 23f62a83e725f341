//! The proxies that are measured, each as a process of its own.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::traffic::{CHAT_MODEL, CLAUDE_MODEL};

/// So large that no request crosses a line.
const WINDOW: u64 = 20_000_000;

pub struct Proxy {
    pub name: &'static str,
    pub port: u16,
    child: Child,
    home: TempDir,
}

impl Proxy {
    /// With its defaults, its SQLite store and its log. A checkpoint keeps `keep_recent` tokens.
    pub fn plimsoll(upstream: u16, keep_recent: u64) -> Self {
        Self::plimsoll_with(upstream, keep_recent, "")
    }

    /// `more` is further tables of its config.
    pub fn plimsoll_with(upstream: u16, keep_recent: u64, more: &str) -> Self {
        let port = free_port();
        let models = [CHAT_MODEL, CLAUDE_MODEL]
            .map(|model| format!("[models.\"default/{model}\"]\ncontext_window = {WINDOW}\n"))
            .concat();
        let config = format!("[compaction]\nkeep_recent_tokens = {keep_recent}\n{models}{more}");
        let arguments = format!(
            "serve --config config --data-dir . --listen 127.0.0.1:{port} --admin-listen 127.0.0.1:0 \
             --upstream http://127.0.0.1:{upstream}"
        );
        Self::start("Plimsoll", port, env!("CARGO_BIN_EXE_plimsoll"), &arguments, &config)
    }

    /// It holds each body in memory, keeps its upstream connections, and writes an access log.
    pub fn nginx(program: &str, upstream: u16) -> Self {
        let port = free_port();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;"));
        let config = format!(
            "daemon off; user root; pid pid; worker_processes auto; events {{}}
             http {{
               access_log access.log; {}
               client_max_body_size 64m; client_body_buffer_size 32m; keepalive_requests 1000000;
               upstream provider {{ server 127.0.0.1:{upstream}; keepalive 32; keepalive_requests 1000000; }}
               server {{
                 listen 127.0.0.1:{port} reuseport;
                 location / {{
                   proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection \"\";
                   proxy_buffering off;
                 }}
               }}
             }}",
            folders.concat()
        );
        Self::start("nginx", port, program, "-p . -e stderr -c config", &config)
    }

    /// With `enable_pre_call_checks`, which makes it count each request against the window.
    pub fn litellm(program: &str, upstream: u16) -> Self {
        let port = free_port();
        let models = [(CHAT_MODEL, "openai", "/v1"), (CLAUDE_MODEL, "anthropic", "")].map(|(model, provider, path)| {
            serde_json::json!({
                "model_name": model,
                "litellm_params": {
                    "model": format!("{provider}/{model}"),
                    "api_base": format!("http://127.0.0.1:{upstream}{path}"),
                    "api_key": "sk-made-up",
                },
                "model_info": {"max_input_tokens": WINDOW},
            })
        });
        let config = serde_json::json!({
            "model_list": models,
            "router_settings": {"enable_pre_call_checks": true},
            "general_settings": {"master_key": "sk-made-up"},
        });
        let arguments = format!("--config config.yaml --host 127.0.0.1 --port {port} --keepalive_timeout 600");
        Self::start("LiteLLM", port, program, &arguments, &config.to_string())
    }

    /// Returns as soon as it accepts connections.
    fn start(name: &'static str, port: u16, program: &str, arguments: &str, config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = home.path().join("log");
        for file in ["config", "config.yaml"] {
            fs::write(home.path().join(file), config).unwrap();
        }
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&home).env_clear().env("HOME", home.path());
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut proxy = Self { name, port, child: command.spawn().unwrap(), home };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(proxy.child.try_wait().unwrap().is_none(), "{name}: {}", proxy.log());
            sleep(Duration::from_micros(200));
        }
        proxy
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The resident memory of its processes.
    pub fn mebibytes(&self) -> f64 {
        let pid = self.child.id().to_string();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let pages = |pid: &str| -> f64 {
            fs::read_to_string(format!("/proc/{pid}/statm")).unwrap().split(' ').nth(1).unwrap().parse().unwrap()
        };
        children.split_whitespace().chain([&*pid]).map(pages).sum::<f64>() / 256.0
    }

    /// Waits for the work that it does after answering, which would slow whoever is measured next.
    pub fn await_idle(&self) {
        let ticks = || -> u64 {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
            stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
        };
        let mut before = u64::MAX;
        while std::mem::replace(&mut before, ticks()) != before {
            sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
        self.child.wait().ok();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

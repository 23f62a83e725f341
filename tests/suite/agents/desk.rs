//! A scratch home with a project in it, and a simulated provider, at which an agent sits down to work.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plimsoll::sim::{Call, Provider};
use tempfile::TempDir;
use tokio::process::Command;

use super::clients::AWS_KEY;
use super::profiles::Profile;
use super::recall;
use super::task::{self, Progress, STEPS, WINDOW};

pub const FIRST_RULE: &str = "Indent with tabs, as the harbour master asks.";
pub const CHANGED_RULE: &str = "Indent with three spaces, as the pilot asks.";
pub const SUBFOLDER_RULE: &str = "Name every file here after a lighthouse.";
/// Only a hung agent takes this long.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Desk {
    pub profile: Profile,
    pub provider: Provider,
    pub progress: Arc<Mutex<Progress>>,
    folder: TempDir,
    through_plimsoll: bool,
}

/// One run of the agent's program.
pub struct Sitting {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub calls: Vec<Call>,
}

impl Desk {
    pub async fn new(agent: &str, through_plimsoll: bool) -> Self {
        let provider = Provider::with_window(WINDOW).await.unwrap();
        provider.accept_aws_key(AWS_KEY[0], AWS_KEY[1], AWS_KEY[2]);
        provider.configure(|options| options.socket_turns = agent.ends_with("socket").then_some(40));
        let profile = Profile::of(agent, &provider.url());
        let progress = task::direct(&provider, profile.clone());
        let mut builder = tempfile::Builder::new();
        let prefix = format!("{agent}-{}-", if through_plimsoll { "with" } else { "without" });
        let folder = match kept_in() {
            Some(parent) => builder.prefix(&prefix).disable_cleanup(true).tempdir_in(parent),
            None => builder.tempdir(),
        };
        let desk = Self { profile, provider, progress, folder: folder.unwrap(), through_plimsoll };
        desk.furnish();
        desk
    }

    pub fn set_rule(&self, rule: &str) {
        self.write(&format!("home/project/{}", self.profile.rules), rule);
    }

    /// Plimsoll's, of all sittings.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("data/run.log")).unwrap()
    }

    /// Has the agent work until the model has seen part `goal`. Later sittings resume the conversation.
    pub async fn sit(&self, goal: usize, prompt: &str) -> Sitting {
        self.progress.lock().goal = goal;
        let is_new = self.provider.last_call().is_none();
        self.run(if is_new { &self.profile.start } else { &self.profile.resume }, prompt).await
    }

    /// Resumes the conversation for one call of the recall tool, if the agent has it.
    pub async fn recall(&self, prompt: &str) -> Option<Sitting> {
        let arguments = self.profile.recall.as_ref()?;
        match self.profile.namespace {
            Some(namespace) => self.provider.push_fault(recall::call_in(namespace)),
            None => self.progress.lock().curious = true,
        }
        Some(self.run(arguments, prompt).await)
    }

    async fn run(&self, arguments: &str, prompt: &str) -> Sitting {
        let before = self.provider.calls().len();
        let (root, program) = (self.folder.path(), std::env::var("AGENT_PROGRAM").unwrap());
        let mut command = Command::new(if self.through_plimsoll { env!("CARGO_BIN_EXE_plimsoll") } else { &program });
        if self.through_plimsoll {
            command.args(["run", "--config", "../../plimsoll.toml", "--data-dir", "../../data", "--", &program]);
        }
        command
            .args(arguments.split(' '))
            .args(self.profile.typed.is_none().then_some(prompt))
            .current_dir(root.join("home/project"))
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .envs([("HOME", root.join("home")), ("TMPDIR", root.join("tmp"))])
            .envs(self.profile.variables.clone())
            .stdin(fs::File::open(root.join("typed")).unwrap())
            .kill_on_drop(true);
        let output = tokio::time::timeout(PATIENCE, command.output()).await.expect("the agent hangs").unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let calls = self.provider.calls().split_off(before);
        if kept_in().is_some() {
            self.write(&format!("calls/{before:03}.out"), &format!("{stdout}\n{stderr}"));
            calls.iter().for_each(|call| self.write(&format!("calls/{:03}.json", call.number), &call.text()));
        }
        Sitting { code: output.status.code(), stdout, stderr, calls }
    }

    fn furnish(&self) {
        let Profile { upstream, model, rules, files, .. } = &self.profile;
        let mut config = format!("[models.'{upstream}/{model}']\ncontext_window = {WINDOW}\n{}", self.profile.config);
        if *upstream == "own" {
            config += &format!("[upstreams.own]\nurl = '{}'\n", self.provider.url());
        }
        self.write("plimsoll.toml", &config);
        self.write("tmp/.keep", "");
        self.write("typed", self.profile.typed.as_deref().unwrap_or_default());
        self.write("home/project/sub/notes.txt", "Nothing to note.\n");
        self.write(&format!("home/project/sub/{rules}"), SUBFOLDER_RULE);
        self.set_rule(FIRST_RULE);
        if files.iter().any(|(path, _)| path.ends_with(".ts")) {
            let packages = format!("{}/node_modules", std::env::var("AGENT_FOLDER").unwrap());
            std::os::unix::fs::symlink(packages, self.folder.path().join("home/node_modules")).unwrap();
        }
        files.iter().for_each(|(path, content)| self.write(&format!("home/{path}"), content));
        (1..=STEPS).for_each(|step| self.write(&format!("home/project/parts/{step}.txt"), &task::part(step)));
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

fn kept_in() -> Option<String> {
    std::env::var("AGENT_KEEP").ok().filter(|folder| !folder.is_empty())
}

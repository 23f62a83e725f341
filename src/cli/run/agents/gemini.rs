//! Gemini CLI. Each kind of login has a variable of its own for the base URL.

use crate::cli::run::files::{Doubt, folder, in_dotenv, layered, may_set, text, upwards, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::routing::{Origin, Routing};

const PROVIDER: &str = "gemini";
const LOGIN_OVERRIDE: &str = "GEMINI_CLI_AUTH_OVERRIDE";
const CODE_ASSIST: &str = "https://cloudcode-pa.googleapis.com";

pub(super) fn point(launch: &mut Launch, routing: &mut Routing) {
    if launch.has(&["-s", "--sandbox"]) {
        return routing.leave(PROVIDER, "its sandbox may not reach this machine's loopback");
    }
    let (name, usual) = match login(launch).as_deref() {
        Ok("gemini-api-key" | "gateway") => ("GOOGLE_GEMINI_BASE_URL", Origin::BuiltIn(PROVIDER)),
        Ok("oauth-personal" | "compute-default-credentials") => {
            ("CODE_ASSIST_ENDPOINT", Origin::Url(CODE_ASSIST.into()))
        }
        Ok("vertex-ai") => {
            ("GOOGLE_VERTEX_BASE_URL", Origin::Unknown("Vertex AI's server depends on the region".into()))
        }
        Ok(_) => return routing.leave(PROVIDER, "its kind of login is not known"),
        Err(why) => return routing.leave(PROVIDER, why),
    };
    let origin = variable(name).map(Origin::Url).or_else(|| in_files(name)).unwrap_or(usual);
    if let Some(base_url) = routing.route(PROVIDER, origin, "") {
        launch.set(name, base_url);
    }
}

/// The kind of login in the settings, else the one that the environment implies.
fn login(launch: &mut Launch) -> Result<String, Doubt> {
    let paths = [folder("GEMINI_CLI_HOME", "").join(".gemini/settings.json"), ".gemini/settings.json".into()];
    let chosen = text(&layered(paths)?["security"]["auth"]["selectedType"]);
    if let Some(login) = variable(LOGIN_OVERRIDE).or(chosen) {
        return Ok(login);
    }
    let is_true = |name| variable(name).is_some_and(|value| value == "true");
    let login = if is_true("GOOGLE_GENAI_USE_GCA") {
        "oauth-personal"
    } else if is_true("GOOGLE_GENAI_USE_VERTEXAI") {
        "vertex-ai"
    } else if variable("GEMINI_API_KEY").is_some() {
        // Otherwise the mere presence of a base URL would make it pick another kind.
        launch.set(LOGIN_OVERRIDE, "gemini-api-key");
        "gemini-api-key"
    } else {
        return Err("it is not logged in yet".into());
    };
    Ok(login.into())
}

/// Gemini CLI reads the nearest `.env` file, but takes a base URL from it only in a folder that the user trusts.
fn in_files(name: &str) -> Option<Origin> {
    let home = folder("GEMINI_CLI_HOME", "");
    let folders = upwards(None).into_iter().chain([home.clone()]);
    let files = folders.flat_map(|folder| [".gemini/.env", ".env"].map(|file| (folder == home, folder.join(file))));
    let mut present = files.filter(|(_, file)| file.is_file()).enumerate();
    present.find_map(|(nearer, (is_users_own, file))| {
        let url = may_set(&file, name).then(|| in_dotenv(&file, name))?;
        let doubt = || Origin::Unknown(format!("Gemini CLI may or may not read {name} from {}", file.display()));
        Some(url.filter(|_| is_users_own && nearer == 0).map_or_else(doubt, Origin::Url))
    })
}

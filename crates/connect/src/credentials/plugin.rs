//! Runs an exec plugin. No error quotes what it prints, since any of that may be a secret. Its standard error is the
//! process's own, as under kubectl, so that it can prompt, or show where to log in.

use std::io::{self, IsTerminal, Read};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kube::config::{ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::Credentials;
use crate::authorization::bearer;
use crate::error::{Error, Result};
use crate::program;
use crate::route::Identity;
use crate::text::{self, line};

/// It leaves time for a login in a browser.
const TIME_LIMIT: Duration = Duration::from_secs(600);
const OUTPUT_LIMIT: usize = 1 << 20;
/// How long the pipe gets after the plugin's exit. A browser that it started may hold it open.
const LINGER: Duration = Duration::from_secs(1);

pub(super) fn run(exec: &ExecConfig) -> Result<Credentials> {
    let program = exec.command.as_deref().ok_or_else(|| Error::credentials("exec names no command"))?;
    let outcome = output(program, exec).and_then(|output| read(&output));
    outcome.map_err(|why| Error::credentials(format!("the credential plugin {program} {why}")))
}

fn output(program: &str, exec: &ExecConfig) -> Result<Vec<u8>, String> {
    let interactive = match (&exec.interactive_mode, io::stdin().is_terminal()) {
        (Some(ExecInteractiveMode::Always), false) => {
            return Err("needs a terminal (interactiveMode: Always), and standard input is none".into());
        }
        (mode, terminal) => terminal && *mode != Some(ExecInteractiveMode::Never),
    };
    let mut spec = json!({"interactive": interactive});
    if exec.provide_cluster_info {
        spec["cluster"] = json!(exec.cluster.as_ref().ok_or("asks for the cluster, which the Config lacks")?);
        spec["cluster"].as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    }
    let request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});

    // Our own PATH comes first, as for kubectl, though the entry may give the plugin another.
    let variables = || exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let path = match (program::find(program)?, variables().rfind(|(name, _)| *name == "PATH")) {
        (None, Some((_, folders))) => program::find_in(program, folders.as_ref())?,
        (path, _) => path,
    };
    let not_installed = || match &exec.install_hint {
        Some(hint) => format!("is not installed: {}", line(hint)),
        None => "is not installed".to_owned(),
    };
    let mut command = Command::new(path.ok_or_else(not_installed)?);
    command.args(exec.args.iter().flatten()).envs(variables());
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    for name in exec.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => not_installed(),
        _ => format!("cannot be run: {error}"),
    })?;

    let output = Pipe::read(child.stdout.take());
    match wait(&mut child, &output)? {
        status if status.success() => Ok(output.finish()),
        status => Err(format!("failed ({status}); its own words, if any, are on standard error")),
    }
}

fn wait(child: &mut Child, output: &Pipe) -> Result<ExitStatus, String> {
    let began = Instant::now();
    let why = loop {
        match child.try_wait() {
            _ if output.bytes.lock().len() > OUTPUT_LIMIT => break "printed more than 1 MiB".to_owned(),
            Ok(Some(status)) => return Ok(status),
            Err(error) => break format!("was lost: {error}"),
            _ if began.elapsed() > TIME_LIMIT => break "did not end within 10 minutes".to_owned(),
            _ => thread::sleep(Duration::from_millis(10)),
        }
    };
    let _ = child.kill().and_then(|()| child.wait());
    Err(why)
}

/// The bytes from a pipe, which a thread reads until it has more than the limit.
struct Pipe {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Pipe {
    fn read(pipe: Option<ChildStdout>) -> Self {
        let bytes: Arc<Mutex<Vec<u8>>> = Arc::default();
        let kept = bytes.clone();
        let reader = thread::spawn(move || {
            let (Some(pipe), mut buffer) = (pipe, [0; 8192]) else { return };
            let mut pipe = pipe.take(OUTPUT_LIMIT as u64 + 1);
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                kept.lock().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn finish(self) -> Vec<u8> {
        let ended = Instant::now();
        while !self.reader.is_finished() && ended.elapsed() < LINGER {
            thread::sleep(Duration::from_millis(1));
        }
        std::mem::take(&mut self.bytes.lock())
    }
}

#[derive(Deserialize)]
struct Answer {
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

fn read(output: &[u8]) -> Result<Credentials, String> {
    let answer = text::decode(output).ok().and_then(|text| serde_saphyr::from_str::<Answer>(&text).ok());
    let status =
        answer.ok_or("printed something that is no ExecCredential")?.status.ok_or("gave no status")?;
    let given = |field: Option<String>| field.filter(|text| !text.trim().is_empty());
    let identity = match (given(status.client_certificate_data), given(status.client_key_data)) {
        (Some(certificates), Some(key)) => Some(Identity { certificates, key }),
        (None, None) => None,
        _ => return Err("gave only one of a certificate and its key".into()),
    };
    let authorization = given(status.token).map(|token| bearer(&token)).transpose();
    let authorization = authorization.map_err(|error| format!("gave no usable token: {error}"))?;
    if authorization.is_none() && identity.is_none() {
        return Err("gave neither a token nor a certificate".into());
    }
    let expires = match given(status.expiration_timestamp).map(|time| time.parse::<jiff::Timestamp>()) {
        Some(Ok(time)) => Some(time).filter(|time| time.as_second() > 0).map(Into::into),
        // Some plugins say "never" with the last second of the year 9999, which is beyond a `Timestamp`.
        Some(Err(_)) if output.windows(10).any(|date| date == b"9999-12-31") => None,
        Some(Err(_)) => return Err("gave an expirationTimestamp that is not RFC 3339".into()),
        None => None,
    };
    Ok(Credentials { authorization, identity, expires })
}

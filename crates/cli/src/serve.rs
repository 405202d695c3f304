//! `serve`: the testkit's embedded API server, until a signal comes.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use kube_informer_testkit::{Server, recording::Playback};

use crate::{args::Serve, stderr::say, stop, text::count};

pub(crate) async fn run(args: Serve) -> Result<()> {
    let signalled = stop::signalled()?;
    let builder = Server::builder().real(false).garbage_collection(args.garbage_collection);
    let server = builder.managed_fields(args.managed_fields).start().await?;
    let playback = args.recording.map(|path| Playback::start(&server, path)).transpose()?;
    let path = args.kubeconfig_out.display();
    write_kubeconfig(&args.kubeconfig_out, &fs::read_to_string(server.kubeconfig())?)
        .with_context(|| format!("cannot write the kubeconfig {path}"))?;
    say(format!("serving on {}; objects are kept in memory only", server.url()));
    say(format!("try: kubectl --kubeconfig {path} get namespaces"));

    let play = async {
        if let Some(mut playback) = playback {
            say(format!(
                "stored the recording's first list; {} to play",
                count(playback.remaining() as u64, "change")
            ));
            while playback.remaining() > 0 {
                tokio::time::sleep(args.step).await;
                playback.step()?;
            }
            say("the recording has ended; still serving");
        }
        std::future::pending().await
    };
    tokio::select! {
        () = signalled => Ok(()),
        failed = play => failed,
    }
}

/// In one step, since scripts wait for the file to appear.
fn write_kubeconfig(path: &Path, content: &str) -> Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Ok(fs::write(path, content)?);
    }
    let old = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    // One from an earlier `serve` may go. `--kubeconfig-out ~/.kube/config` must not cost anyone their clusters.
    let mut servers = old.lines().filter(|line| line.contains("server:") || line.contains("\"server\""));
    ensure!(
        servers.all(|line| line.contains("http://127.0.0.1:")),
        "it is the kubeconfig of another cluster; remove it or choose another file"
    );
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(content.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

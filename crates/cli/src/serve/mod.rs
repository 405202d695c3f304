//! `serve`: the testkit's embedded API server, until a signal comes.

mod kubeconfig;

use std::fs;

use anyhow::{Context, Result};
use kube_informer_testkit::Server;
use kube_informer_testkit::recording::Playback;

use crate::args::Serve;
use crate::stderr::say;
use crate::stop;
use crate::text::count;

pub(crate) async fn run(args: Serve) -> Result<()> {
    let signalled = stop::signalled()?;
    let server = Server::builder().real(false).authentication(true).start().await?;
    let playback = args.recording.map(|path| Playback::start(&server, path)).transpose()?;
    let path = args.kubeconfig_out.display();
    kubeconfig::write(&args.kubeconfig_out, &fs::read_to_string(server.kubeconfig())?)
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

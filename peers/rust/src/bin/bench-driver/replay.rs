//! A server that plays back the real one's streaming list, each Pod any number of times under new names.

use std::{
    io::{BufRead, BufReader, BufWriter, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use kube::client::Body;
use kube_informer_wire::{Encoding, Frame, Framer, Limits};
use serde_json::json;

use super::workload::{Cluster, PODS};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(super) struct Replay(Arc<Recording>);

#[derive(Default)]
struct Recording {
    /// Each event, and where in it the Pod's name has its last hyphen.
    events: Vec<(Vec<u8>, usize)>,
    bookmark: Vec<u8>,
}

impl Replay {
    pub(super) async fn record(cluster: &Cluster) -> Result<Self> {
        let query =
            "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let request = http::Request::get(format!("/api/v1/pods?{query}")).header("accept", PROTOBUF);
        let mut response = cluster.server.client().send(request.body(Body::empty())?).await?;
        let mut framer = Framer::watch(Encoding::Protobuf, Limits::default());
        let (mut recording, mut event) = (Recording::default(), Vec::new());
        while recording.bookmark.is_empty() {
            let chunk = response
                .frame()
                .await
                .context("the streaming list ended early")??
                .into_data()
                .unwrap_or_default();
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                let start = rest;
                let frame = framer.next(&mut rest)?;
                event.extend_from_slice(&start[..start.len() - rest.len()]);
                match frame {
                    None => {}
                    Some(Frame::Object(_, pod)) => {
                        let name = &pod.meta.name;
                        let at = event.windows(name.len()).position(|window| window == name.as_bytes());
                        let (at, hyphen) = at.zip(name.rfind('-')).context("a Pod is not one of ours")?;
                        recording.events.push((std::mem::take(&mut event), at + hyphen));
                    }
                    Some(Frame::Bookmark { .. }) => recording.bookmark = std::mem::take(&mut event),
                    Some(Frame::Error(status)) => {
                        bail!("the server refuses a streaming list: {}", status.message)
                    }
                }
            }
        }
        ensure!(recording.events.len() == PODS, "the streaming list has {} Pods", recording.events.len());
        Ok(Self(Arc::new(recording)))
    }

    /// Answers one request, over plain HTTP, from the client that `run` starts with the kubeconfig it is given.
    pub(super) fn serve<T>(&self, copies: usize, run: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut kubeconfig = tempfile::NamedTempFile::new()?;
        let config = json!({
            "current-context": "replay",
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        write!(kubeconfig, "{config}")?;
        let recording = self.0.clone();
        std::thread::spawn(move || recording.play(&listener.accept()?.0, copies));
        run(kubeconfig.path())
    }
}

impl Recording {
    fn play(&self, stream: &TcpStream, copies: usize) -> std::io::Result<()> {
        let mut request = BufReader::new(stream).lines().map_while(Result::ok);
        request.find(String::is_empty);
        let mut out = BufWriter::with_capacity(256 << 10, stream);
        write!(out, "HTTP/1.1 200 OK\r\nContent-Type: {PROTOBUF};stream=watch\r\nConnection: close\r\n\r\n")?;
        for letter in (b'a'..=b'z').take(copies) {
            for (event, hyphen) in &self.events {
                [&event[..*hyphen], &[letter], &event[hyphen + 1..]]
                    .iter()
                    .try_for_each(|piece| out.write_all(piece))?;
            }
        }
        out.write_all(&self.bookmark)?;
        out.flush()?;
        // The watch stays open until the client has gone.
        request.count();
        Ok(())
    }
}
